"""Synthetic slides and images in several layouts and encodings, made of real lung fields."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from common import list_images

TILE_SIZE_PX = 256
# The lung fields are at 1 µm/px.
FIELD_CROP_PX = 192
TEXTURE_FIELDS_PER_SIDE = 12
BACKGROUND_LEVEL = 243
# A tile is background if the layout has no tissue on a grid of this stride.
LAYOUT_PROBE_STRIDE_PX = 8
BASE_UM_PER_PX = 0.5
PYRAMID_UM_PER_PX = (BASE_UM_PER_PX, 2, 8)
UNTILED_SIDE_UM = 6144
SMALL_IMAGE_COUNT = 1000
CORES_PER_SIDE = 7
COMPRESSION_ARGUMENTS: dict[str, dict[str, Any]] = {
    "jpeg": {"level": 80},
    "jpeg2000": {"level": 36, "reversible": False},
}

# Maps y and x, as fractions of the slide's side, to a tissue mask.
type TissueLayout = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_disc_mask(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the layout of one centered disc."""
    return np.hypot(x - 0.5, y - 0.5) < 0.45


def compute_core_mask(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the layout of a microarray of small round cores."""
    return np.hypot(x * CORES_PER_SIDE % 1 - 0.5, y * CORES_PER_SIDE % 1 - 0.5) < 0.16


def compute_full_mask(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the layout of a slide with no background."""
    return np.ones(np.broadcast_shapes(y.shape, x.shape), bool)


@functools.cache
def load_lung_fields() -> list[np.ndarray]:
    """Return the RGB images of the lung dataset's training split."""
    return [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in list_images("lung", "train")]


def build_texture(um_per_px: float) -> np.ndarray:
    """Return a mosaic of randomly chosen lung fields at `um_per_px`."""
    crops = [field[:FIELD_CROP_PX, :FIELD_CROP_PX] for field in load_lung_fields()]
    rng = np.random.default_rng(0)
    index_grid = rng.integers(len(crops), size=(TEXTURE_FIELDS_PER_SIDE, TEXTURE_FIELDS_PER_SIDE))
    rows = [np.hstack([crops[index] for index in indices]) for indices in index_grid]
    zoom = 1 / um_per_px
    interpolation = cv2.INTER_AREA if um_per_px > 1 else cv2.INTER_LANCZOS4
    return cv2.resize(np.vstack(rows), None, fx=zoom, fy=zoom, interpolation=interpolation)


def generate_tiles(side_um: int, um_per_px: float, layout: TissueLayout) -> Iterator[np.ndarray]:
    """Yield the RGB tiles of a square slide in row-major order."""
    texture = build_texture(um_per_px)
    side_px = round(side_um / um_per_px)
    for top, left in itertools.product(range(0, side_px, TILE_SIZE_PX), repeat=2):
        y_px = np.arange(top, top + TILE_SIZE_PX)
        x_px = np.arange(left, left + TILE_SIZE_PX)
        y = y_px[:, None] / side_px
        x = x_px / side_px
        tile = np.full((TILE_SIZE_PX, TILE_SIZE_PX, 3), BACKGROUND_LEVEL, np.uint8)
        if layout(y[::LAYOUT_PROBE_STRIDE_PX], x[::LAYOUT_PROBE_STRIDE_PX]).any():
            tissue_rgb = texture.take(y_px, 0, mode="wrap").take(x_px, 1, mode="wrap")
            cv2.copyTo(tissue_rgb, layout(y, x).view(np.uint8), tile)
        yield tile


def write_tiled_slide(
    path: Path,
    side_um: int,
    layout: TissueLayout,
    level_um_per_px: Sequence[float] = PYRAMID_UM_PER_PX,
    compression: str = "jpeg",
) -> None:
    """Write an SVS file with a level for each pixel size in `level_um_per_px`."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for um_per_px in level_um_per_px:
            side_px = round(side_um / um_per_px)
            tiff.write(
                generate_tiles(side_um, um_per_px, layout),
                shape=(side_px, side_px, 3),
                dtype=np.uint8,
                tile=(TILE_SIZE_PX, TILE_SIZE_PX),
                compression=compression,
                compressionargs=COMPRESSION_ARGUMENTS[compression],
                description=f"Aperio Image Library\n|MPP = {level_um_per_px[0]}",
                metadata=None,
            )


def build_untiled_image() -> np.ndarray:
    """Return a slide with a disc of tissue as one RGB array."""
    tiles = generate_tiles(UNTILED_SIDE_UM, BASE_UM_PER_PX, compute_disc_mask)
    tiles_per_row = math.ceil(UNTILED_SIDE_UM / BASE_UM_PER_PX / TILE_SIZE_PX)
    rows = [np.hstack(row) for row in itertools.batched(tiles, tiles_per_row, strict=True)]
    return np.vstack(rows)


def write_striped_tiff(path: Path) -> None:
    """Write a slide as LZW strips with no pyramid."""
    tifffile.imwrite(path, build_untiled_image(), compression="lzw")


def write_single_jpeg(path: Path) -> None:
    """Write a slide as one JPEG image."""
    cv2.imwrite(path, build_untiled_image()[..., ::-1])


def write_small_images(directory: Path, image_count: int, suffix: str) -> None:
    """Create `directory` with distinct images, each a lung field whose rows are shifted cyclically."""
    fields = load_lung_fields()
    directory.mkdir()
    for index in range(image_count):
        rgb = np.roll(fields[index % len(fields)], index, 0)
        cv2.imwrite(directory / f"{index}{suffix}", rgb[..., ::-1])


@dataclass(frozen=True)
class SyntheticInput:
    """A file or directory to analyze, and the function that writes it to a given path."""

    file_name: str
    write: Callable[[Path], None]
    um_per_px: float = BASE_UM_PER_PX


INPUTS = {
    "dense": SyntheticInput("dense.svs", partial(write_tiled_slide, side_um=8192, layout=compute_full_mask)),
    "sparse": SyntheticInput(
        "sparse.svs", partial(write_tiled_slide, side_um=24576, layout=compute_core_mask)
    ),
    "jpeg2000": SyntheticInput(
        "j2k.svs", partial(write_tiled_slide, side_um=6144, layout=compute_disc_mask, compression="jpeg2000")
    ),
    "flat40x": SyntheticInput(
        "flat.svs",
        partial(write_tiled_slide, side_um=8192, layout=compute_disc_mask, level_um_per_px=(0.25,)),
        um_per_px=0.25,
    ),
    "strips": SyntheticInput("strips.tif", write_striped_tiff),
    "picture": SyntheticInput("picture.jpg", write_single_jpeg),
    "small": SyntheticInput("small.svs", partial(write_tiled_slide, side_um=2048, layout=compute_disc_mask)),
    "images": SyntheticInput(
        "images", partial(write_small_images, image_count=SMALL_IMAGE_COUNT, suffix=".jpg"), um_per_px=1
    ),
}
