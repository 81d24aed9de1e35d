"""Conversion of detected nuclei to rows of `nuclei.parquet`, and their numbering and sampling."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from acinus.geometry import Array, Box
from acinus.karyometry.contours import NucleusContours, trace_nucleus_contours
from acinus.karyometry.detection import TileNuclei
from acinus.karyometry.features import NUCLEI_UM_PER_PX, compute_nuclear_features
from acinus.karyometry.instance_decoder import decode_nucleus_instances
from acinus.study.nucleus_tables import (
    CENTROID_X_COLUMN,
    CENTROID_Y_COLUMN,
    NUCLEUS_CATEGORICAL_COLUMNS,
    compute_sampling_ranks,
    get_nucleus_centroids,
)
from acinus.tables.parquet import (
    CONTOUR_COLUMN,
    CONTOUR_COLUMN_TYPE,
    build_table,
    iter_rows,
    read_tables,
    replace_column,
)
from acinus.tissue import WhitePoint

NUCLEUS_COORDINATE_DECIMALS = 2


def build_nuclei_table(
    nuclei: TileNuclei,
    white_point: WhitePoint,
    slide_bounds: Box,
    slide_um_per_px: float,
    region_columns: dict[str, Array],
) -> pa.Table:
    """Measure a tile's nuclei, and return a row for each. `nucleus_id` is 0 until `sort_and_number_nuclei`.

    Args:
        nuclei: The nuclei, at NUCLEI_UM_PER_PX.
        white_point: The RGB value of the slide background.
        slide_bounds: The bounds of the slide, at NUCLEI_UM_PER_PX.
        slide_um_per_px: The full-resolution pixel size, which is that of the table's coordinates.
        region_columns: Each nucleus's `lesion_id`, and its value for each of NUCLEUS_CATEGORICAL_COLUMNS.
    """
    instances = nuclei.instances
    contours, touching_fractions = trace_nucleus_contours(instances)
    scale = NUCLEI_UM_PER_PX / slide_um_per_px
    centroid_x, centroid_y = (nuclei.centroids_px * scale).round(NUCLEUS_COORDINATE_DECIMALS).T
    bounding_boxes = instances.bounding_boxes + np.tile(nuclei.origin_px, 2)
    columns: dict[str, Array] = {
        "nucleus_id": np.zeros(len(instances), np.int64),
        "lesion_id": region_columns["lesion_id"].astype(np.int32),
    }
    for name in NUCLEUS_CATEGORICAL_COLUMNS:
        columns[name] = region_columns[name].astype(object)
    columns[CENTROID_X_COLUMN] = centroid_x
    columns[CENTROID_Y_COLUMN] = centroid_y
    columns["at_edge"] = (bounding_boxes == slide_bounds.edges).any(axis=1)
    columns["weight"] = np.ones(len(instances), np.float32)
    columns["touching_share"] = touching_fractions.astype(np.float32)
    for name, values in compute_nuclear_features(instances, contours, nuclei.rgb, white_point).items():
        columns[name] = values.astype(np.float32)
    return build_table(columns).append_column(
        CONTOUR_COLUMN, _build_contour_column(contours, nuclei.origin_px, scale)
    )


def build_empty_nuclei_table() -> pa.Table:
    """Return a table with every column and no rows, by measuring a blank tile."""
    box = Box.from_size(4, 4)
    instances = decode_nucleus_instances(np.zeros((3, 2, 2), np.float32), 2, box.shape)
    nuclei = TileNuclei(instances, np.zeros((*box.shape, 3), np.uint8), box)
    empty_column: Array = np.zeros(0, object)
    region_columns = dict.fromkeys(["lesion_id", *NUCLEUS_CATEGORICAL_COLUMNS], empty_column)
    return build_nuclei_table(nuclei, (255, 255, 255), box, 1, region_columns)


def sort_and_number_nuclei(tile_tables: Iterable[tuple[Box, pa.Table]]) -> Iterator[pa.Table]:
    """Yield a table for each row of tiles, with IDs in order of y and then x, regardless of the tile size.

    `tile_tables` must be in row-major order. If there are no nuclei, the last table yielded is empty.
    """
    nucleus_count = 0
    for _, row_tables in groupby(tile_tables, lambda tile_and_table: tile_and_table[0].top):
        table = pa.concat_tables(tile_table for _, tile_table in row_tables)
        table = table.sort_by([(CENTROID_Y_COLUMN, "ascending"), (CENTROID_X_COLUMN, "ascending")])
        yield replace_column(table, "nucleus_id", nucleus_count + 1 + np.arange(len(table)))
        nucleus_count += len(table)
    if not nucleus_count:
        yield build_empty_nuclei_table()


def sample_nuclei_by_lesion(path: Path, sample_size: int, seed: int) -> Iterator[pa.Table]:
    """Yield a random sample of up to `sample_size` nuclei per lesion from the Parquet file at `path`.

    Nuclei that touch the slide's edge are omitted. `weight` is the number of nuclei that a row represents.
    """
    nucleus_ids, lesion_indices, ranks = _read_sampling_columns(path, seed)
    order = np.lexsort((ranks, lesion_indices))
    sorted_lesion_indices = lesion_indices[order]
    lesion_starts = np.searchsorted(sorted_lesion_indices, sorted_lesion_indices)
    positions_in_lesion = np.arange(len(order)) - lesion_starts
    sampled_rows = np.sort(order[positions_in_lesion < sample_size])
    sampled_ids = nucleus_ids[sampled_rows]
    lesion_sizes = np.bincount(lesion_indices)
    weight_by_lesion = np.maximum(lesion_sizes / sample_size, 1)
    weights = weight_by_lesion[lesion_indices[sampled_rows]].astype(np.float32)
    for table in read_tables(path):
        table = table.filter(np.isin(table["nucleus_id"], sampled_ids))
        sample_indices = np.searchsorted(sampled_ids, table["nucleus_id"].to_numpy())
        yield replace_column(table, "weight", weights[sample_indices])


def _build_contour_column(contours: NucleusContours, origin_px: Array, scale: float) -> pa.ListArray:
    """Return each closed contour as a list x0, y0, x1, y1... in full-resolution slide pixels."""
    offsets = contours.contour_offsets
    points = np.insert(contours.points, offsets[1:], contours.points[offsets[:-1]], axis=0)
    points = ((points + origin_px) * scale).round(NUCLEUS_COORDINATE_DECIMALS)
    # Closing adds one vertex to each contour, and each vertex has two values.
    value_offsets = 2 * (offsets + np.arange(len(offsets)))
    return pa.ListArray.from_arrays(
        value_offsets, points.astype(np.float32).ravel(), type=CONTOUR_COLUMN_TYPE
    )


def _read_sampling_columns(path: Path, seed: int) -> tuple[Array, Array, Array]:
    """Return the ID, lesion index and random rank of each nucleus that does not touch the slide's edge."""
    column_names = ["nucleus_id", "section", "lesion_id", "at_edge", CENTROID_X_COLUMN, CENTROID_Y_COLUMN]
    index_by_lesion: dict[object, int] = {}
    nucleus_ids: list[Array] = []
    lesion_indices: list[Array] = []
    ranks: list[Array] = []
    for table in read_tables(path, column_names):
        table = table.filter(~table["at_edge"].to_numpy())
        lesion_keys = iter_rows(table, ["section", "lesion_id"])
        table_indices = [index_by_lesion.setdefault(key, len(index_by_lesion)) for key in lesion_keys]
        nucleus_ids.append(table["nucleus_id"].to_numpy())
        lesion_indices.append(np.array(table_indices, int))
        ranks.append(compute_sampling_ranks(get_nucleus_centroids(table), seed))
    return np.concatenate(nucleus_ids), np.concatenate(lesion_indices), np.concatenate(ranks)
