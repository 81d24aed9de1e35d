"""Reading and writing a slide's nuclei as Parquet, CSV and QuPath GeoJSON detections."""

import csv
import os
import re
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa

from acinus.annotations.formats.geojson import FEATURE_COLLECTION_FOOTER, FEATURE_COLLECTION_HEADER
from acinus.geometry import Array
from acinus.study.file_names import DETECTIONS_FILE, NUCLEI_CSV_FILE, NUCLEI_FILE
from acinus.tables.parquet import (
    CONTOUR_COLUMN,
    MAX_ROW_GROUP_ROWS,
    read_column_names,
    read_tables,
    write_tables,
)
from acinus.tables.writer import to_csv_cell

CENTROID_X_COLUMN = "centroid_x_px"
CENTROID_Y_COLUMN = "centroid_y_px"
NUCLEUS_CATEGORICAL_COLUMNS = ("section", "lesion_class", "map_class")
# The columns that are not features.
NUCLEUS_METADATA_COLUMNS = (
    "nucleus_id",
    "lesion_id",
    *NUCLEUS_CATEGORICAL_COLUMNS,
    CENTROID_X_COLUMN,
    CENTROID_Y_COLUMN,
    "at_edge",
    "weight",
    "touching_share",
    CONTOUR_COLUMN,
)
QUPATH_MEASUREMENT_COLUMNS = ("nucleus_id", "lesion_id", "area_um2", "roundness", "od_mean")
DETECTION_FEATURE_TEMPLATE = (
    b'{"type":"Feature","geometry":{"type":"Polygon","coordinates":[%b]},'
    b'"properties":{"objectType":"detection","measurements":%b}}'
)
DETECTION_SEPARATOR = b",\n"
NUCLEUS_ID_PATTERN = re.compile(rb'"nucleus_id":(\d+)')
# Reading this many detections takes as long as a binary search of their file.
MAX_LINEAR_SEARCH_LINES = 128
# A detection's measurements, including its ID, are within this many bytes of the end of its line.
MAX_MEASUREMENT_BYTES = 200
# The right shift and the multiplier of each round of the SplitMix64 finalizer.
SPLITMIX64_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def write_nuclei(directory: Path, tables: Iterable[pa.Table], include_csv: bool) -> None:
    """Write `nuclei.parquet`, `nuclei.geojson` and, if `include_csv`, `nuclei.csv`, in one pass.

    `tables` must yield at least one table, which may be empty.
    """
    with ExitStack() as stack:
        detections_file = stack.enter_context((directory / DETECTIONS_FILE).open("wb"))
        tables = _export_detections(tables, detections_file)
        if include_csv:
            csv_file = stack.enter_context(
                (directory / NUCLEI_CSV_FILE).open("w", encoding="utf-8", newline="")
            )
            tables = _export_csv(tables, csv_file)
        detections_file.write(FEATURE_COLLECTION_HEADER)
        write_tables(directory / NUCLEI_FILE, tables)
        detections_file.write(FEATURE_COLLECTION_FOOTER)


def read_nuclear_feature_names(directory: Path) -> list[str]:
    """Return the names of the feature columns of the nuclei result in `directory`."""
    return [
        name for name in read_column_names(directory / NUCLEI_FILE) if name not in NUCLEUS_METADATA_COLUMNS
    ]


def get_nucleus_centroids(table: pa.Table | pd.DataFrame) -> Array:
    """Return the centroids as (x, y) rows, in full-resolution pixels."""
    return np.column_stack([table[CENTROID_X_COLUMN].to_numpy(), table[CENTROID_Y_COLUMN].to_numpy()])


def get_nucleus_contours(table: pa.Table) -> list[Array]:
    """Return each nucleus's closed contour as (x, y) rows, in full-resolution pixels."""
    contours = table[CONTOUR_COLUMN].combine_chunks()
    points = contours.values.to_numpy().reshape(-1, 2)
    point_offsets = (contours.offsets.to_numpy() // 2).tolist()
    return [points[start:end] for start, end in pairwise(point_offsets)]


def read_nucleus_contours(directory: Path, nucleus_ids: Array) -> list[Array]:
    """Return the contours of the nuclei with the ascending `nucleus_ids`.

    Parquet would decode a whole row group for each, so the GeoJSON file is searched unless it was modified.
    """
    with suppress(OSError, ValueError), (directory / DETECTIONS_FILE).open("rb") as file:
        if file.read(len(FEATURE_COLLECTION_HEADER)) == FEATURE_COLLECTION_HEADER:
            return [_read_detection_contour(file, nucleus_id) for nucleus_id in nucleus_ids.tolist()]
    contours = []
    for table in read_tables(directory / NUCLEI_FILE, ["nucleus_id", CONTOUR_COLUMN]):
        contours.extend(get_nucleus_contours(table.filter(np.isin(table["nucleus_id"], nucleus_ids))))
    return contours


def compute_sampling_ranks(centroids_px: Array, seed: int) -> Array:
    """Return a pseudorandom uint64 for each nucleus, which depends only on its position and on `seed`."""
    x, y = centroids_px.astype(np.uint64).T
    hashes = (x << 32 | y) + np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    for shift, multiplier in SPLITMIX64_ROUNDS:
        hashes = (hashes ^ hashes >> shift) * np.uint64(multiplier)
    return np.asarray(hashes)


def _iter_row_batches(table: pa.Table) -> Iterator[pa.Table]:
    for start in range(0, len(table), MAX_ROW_GROUP_ROWS):
        yield table.slice(start, MAX_ROW_GROUP_ROWS)


def _export_detections(tables: Iterable[pa.Table], file: BinaryIO) -> Iterator[pa.Table]:
    """Yield each of `tables` after writing its nuclei to `file` as GeoJSON features, one per line."""
    separator = b""
    for table in tables:
        for batch in _iter_row_batches(table):
            file.write(separator + DETECTION_SEPARATOR.join(_iter_detection_features(batch)))
            separator = DETECTION_SEPARATOR
        yield table


def _export_csv(tables: Iterable[pa.Table], file: TextIO) -> Iterator[pa.Table]:
    """Yield each of `tables` after writing its rows, without the contours, to `file`."""
    writer = csv.writer(file)
    for index, table in enumerate(tables):
        names = [name for name in table.column_names if name != CONTOUR_COLUMN]
        if index == 0:
            writer.writerow(names)
        for batch in _iter_row_batches(table):
            columns = [_format_csv_cells(batch[name]) for name in names]
            writer.writerows(zip(*columns, strict=True))
        yield table


def _iter_detection_features(table: pa.Table) -> Iterator[bytes]:
    columns = [table[name].to_numpy() for name in QUPATH_MEASUREMENT_COLUMNS]
    for contour, values in zip(get_nucleus_contours(table), zip(*columns, strict=True), strict=True):
        measurements = dict(zip(QUPATH_MEASUREMENT_COLUMNS, values, strict=True))
        yield DETECTION_FEATURE_TEMPLATE % (
            orjson.dumps(contour, option=orjson.OPT_SERIALIZE_NUMPY),
            orjson.dumps(measurements, option=orjson.OPT_SERIALIZE_NUMPY),
        )


def _format_csv_cells(column: pa.ChunkedArray) -> Iterable[object]:
    """Format a column's values. A float32 gets the fewest digits that round-trip."""
    if column.type == pa.string():
        return map(to_csv_cell, column.to_pylist())
    if column.type == pa.float32():
        return map(str, column.to_numpy())
    return list(column.cast(pa.string()).to_pylist())


def _read_detection_contour(file: BinaryIO, nucleus_id: int) -> Array:
    """Search a file with one detection per line, sorted by ID. Raise ValueError if the ID is absent."""

    def read_line_after(offset: int) -> bytes:
        file.seek(offset)
        file.readline()
        return file.readline()

    def read_id_after(offset: int) -> int:
        match = NUCLEUS_ID_PATTERN.search(read_line_after(offset))
        return int(match[1]) if match else sys.maxsize

    id_field = b'"nucleus_id":%d,' % nucleus_id
    for line in islice(file, MAX_LINEAR_SEARCH_LINES):
        if id_field in line[-MAX_MEASUREMENT_BYTES:]:
            break
    else:
        file_size = file.seek(0, os.SEEK_END)
        line = read_line_after(bisect_left(range(file_size), nucleus_id, key=read_id_after))
    start = line.index(b"[[[")
    end = line.rindex(b"]]]", 0, line.rindex(id_field))
    coordinates = line[start:end].translate(None, b"[]")
    return np.array(orjson.loads(b"[%b]" % coordinates), np.float32).reshape(-1, 2)
