"""Writing points, images and masks that a registration has transformed."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from acinus.class_maps.layers import LAYER_TILE_SIZE_PX, PYRAMID_DOWNSAMPLE_FACTOR, RasterLayer
from acinus.errors import RegistrationError
from acinus.geometry import Array, Box
from acinus.registration.store import COORDINATE_DECIMALS, RegionReader, Registration, read_rgb_at_downsample
from acinus.slides import LabelImage, Slide
from acinus.tables.reader import SheetRow
from acinus.tables.writer import Table, write_table_csv
from acinus.utils.concurrency import parallel_map

JPEG_QUALITY = 92
ZLIB_LEVEL = 2
MAX_COARSEST_LEVEL_SIDE_PX = 2 * LAYER_TILE_SIZE_PX
MAX_MASK_VALUE = 255


def write_point_table(path: Path, points_px: Array, source_rows: Sequence[SheetRow]) -> None:
    """Write a CSV file with the x and y of `points_px`, followed by the extra columns of `source_rows`."""
    columns = ["x", "y"]
    if source_rows:
        columns.extend(source_rows[0].extra_cells)
    points = points_px.round(COORDINATE_DECIMALS).tolist()
    rows = [[*point, *row.extra_cells.values()] for point, row in zip(points, source_rows, strict=True)]
    write_table_csv(path, Table(columns, rows))


def write_warped_image(path: Path, registration: Registration, moving: Slide, worker_count: int) -> None:
    """Write the moving slide as a pyramidal OME-TIFF with the fixed slide's size and pixel grid."""
    fixed = registration.record.fixed
    metadata: dict[str, Any] = {"PhysicalSizeX": fixed.um_per_px, "PhysicalSizeY": fixed.um_per_px}
    encoding: dict[str, Any]
    readers: list[RegionReader]
    if moving.is_rgb:
        readers = [partial(read_rgb_at_downsample, moving)]
        metadata |= {"axes": "YXS"}
        encoding = {"compression": "jpeg", "compressionargs": {"level": JPEG_QUALITY}, "photometric": "rgb"}
    else:
        readers = [partial(_read_channel, moving, index) for index in range(len(moving.channels))]
        metadata |= {"axes": "CYX", "Channel": {"Name": moving.channels}}
        encoding = {
            "compression": "zlib",
            "compressionargs": {"level": ZLIB_LEVEL},
            "photometric": "minisblack",
        }
    is_brightfield = moving.is_rgb and registration.record.moving.white is not None
    fill_value = 255 if is_brightfield else 0
    first_tile = readers[0](Box.from_size(LAYER_TILE_SIZE_PX, LAYER_TILE_SIZE_PX), 1)
    blank_tile = np.full_like(first_tile, fill_value)

    def iter_tiles(bounds: Box, downsample: int) -> Iterator[Array]:
        for reader in readers:
            warp_tile = partial(
                registration.read_warped_region, reader, downsample=downsample, fill_value=fill_value
            )
            for tile in parallel_map(warp_tile, bounds.iter_grid_cells(LAYER_TILE_SIZE_PX), worker_count):
                yield blank_tile if tile is None else tile

    downsamples = _list_pyramid_downsamples(fixed.bounds)
    subresolution_count = len(downsamples) - 1
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as writer:
        for downsample in downsamples:
            bounds = fixed.bounds.scale(1 / downsample)
            is_full_resolution = downsample == 1
            writer.write(
                iter_tiles(bounds, downsample),
                shape=(*bounds.shape, 3) if moving.is_rgb else (len(readers), *bounds.shape),
                dtype=blank_tile.dtype,
                tile=(LAYER_TILE_SIZE_PX, LAYER_TILE_SIZE_PX),
                subifds=subresolution_count if is_full_resolution and subresolution_count else None,
                subfiletype=0 if is_full_resolution else 1,
                metadata=metadata if is_full_resolution else None,
                maxworkers=1,
                **encoding,
            )


def write_warped_mask(path: Path, registration: Registration, mask: LabelImage, worker_count: int) -> None:
    """Write a mask of the moving slide, of any resolution, as a mask of the fixed slide.

    The output's pixel size is the integer multiple of the fixed slide's that is closest to the mask's.
    """
    fixed = registration.record.fixed
    moving = registration.record.moving
    mask_downsample = moving.width_px / mask.bounds.width
    height_error_px = abs(moving.height_px / mask_downsample - mask.bounds.height)
    if height_error_px > 1 + moving.height_px / moving.width_px:
        raise RegistrationError(
            f"{mask.path}: is {mask.bounds.width} × {mask.bounds.height} pixels, which is not the aspect "
            f"ratio of the moving slide ({moving.width_px} × {moving.height_px})",
            parameter="mask",
            value=mask.path,
        )
    output_downsample = max(1, round(mask_downsample * moving.um_per_px / fixed.um_per_px))

    def read_mask_region(box: Box, downsample: float) -> Array:
        values = mask.read_region(box, downsample / mask_downsample)
        if values.max() > MAX_MASK_VALUE:
            raise RegistrationError(
                f"{mask.path}: has the value {values.max()}; a mask's values must be 0 to {MAX_MASK_VALUE}",
                parameter="mask",
                value=mask.path,
            )
        return values.astype(np.uint8)

    def write_tile(tile: Box) -> None:
        values = registration.read_warped_region(
            read_mask_region, tile, output_downsample, fill_value=0, is_label_image=True
        )
        layer.write_region(tile, values)

    with RasterLayer(path.parent, fixed.bounds.scale(1 / output_downsample)) as layer:
        list(parallel_map(write_tile, layer.bounds.iter_tiles(LAYER_TILE_SIZE_PX), worker_count))
        layer.save_ome_tiff(path, output_downsample * fixed.um_per_px)


def _list_pyramid_downsamples(bounds: Box) -> list[int]:
    downsamples = [1]
    while max(bounds.shape) > downsamples[-1] * MAX_COARSEST_LEVEL_SIDE_PX:
        downsamples.append(downsamples[-1] * PYRAMID_DOWNSAMPLE_FACTOR)
    return downsamples


def _read_channel(slide: Slide, channel_index: int, box: Box, downsample: float) -> Array:
    return slide.read_channel(box, downsample * slide.um_per_px, channel_index)
