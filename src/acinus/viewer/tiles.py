"""Rendering slides and maps as the tiles of a deep-zoom image. Level `n` is downsampled by `2**n`."""

import io
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from acinus.errors import AcinusError
from acinus.geometry import Array, Box
from acinus.quality.flags import FLAG_COLORS
from acinus.recipes import EXCLUDED_VALUE, Recipe
from acinus.recipes.classes import get_class_rgb
from acinus.slides import LabelImage, Slide, open_slide
from acinus.utils.filesystem import get_file_revision

# Small, because in a slide with few pyramid levels one tile may be averaged from 64 times its area.
TILE_SIZE_PX = 256
JPEG_QUALITY = 85
SLIDE_CACHE_SIZE = 3
BLANK_TILE_GRAY = 245
PALETTE_SIZE = 256
OPAQUE_ALPHA = 255
EXCLUDED_RGBA = (40, 40, 40, 200)
# As confidence falls, the color goes from transparent through yellow to green, which H&E does not contain.
RGBA_BY_CONFIDENCE_PERCENT = {
    35: (0, 50, 20, 255),
    60: (0, 220, 60, 255),
    80: (255, 225, 0, 220),
    98: (255, 225, 0, 0),
}


def open_display_slide(path: Path) -> Slide:
    """Return a cached RGB slide. It is opened at 1 µm per pixel, because display needs no scale."""
    return _open_cached_slide(path, get_file_revision(path))


def compute_tile_box(image_box: Box, level: int, column: int, row: int) -> Box:
    """Return a tile's box in the pixels of `level`. Tiles are counted from the corner of `image_box`."""
    level_box = image_box.scale(0.5**level)
    left = level_box.left + column * TILE_SIZE_PX
    top = level_box.top + row * TILE_SIZE_PX
    tile_box = Box.from_size(TILE_SIZE_PX, TILE_SIZE_PX).translate(left, top) & level_box
    if not tile_box.area:
        raise AcinusError(f"there is no tile at level {level}, column {column}, row {row}")
    return tile_box


def render_slide_tile(slide: Slide | None, tile_box: Box, level: int) -> bytes:
    """Return a tile of `slide` as JPEG, or a blank tile if `slide` is None."""
    if slide is None:
        return encode_jpeg_tile(np.full((*tile_box.shape, 3), BLANK_TILE_GRAY, np.uint8))
    return encode_jpeg_tile(slide.read_nearest_level(tile_box, 2**level))


def render_map_tile(path: Path, tile_box: Box, downsample: float, palette: Array) -> bytes:
    """Return a tile of the label image at `path` as PNG."""
    with LabelImage(path) as image:
        return encode_indexed_png(image.read_region(tile_box, downsample, use_pyramid=True), palette)


def encode_jpeg_tile(rgb: Array) -> bytes:
    """Encode an RGB array of uint8 as JPEG, without chroma subsampling."""
    rgb = np.ascontiguousarray(rgb)
    return bytes(simplejpeg.encode_jpeg(rgb, JPEG_QUALITY, colorsubsampling="444", fastdct=True))


def encode_indexed_png(values: Array, palette: Array) -> bytes:
    """Encode a 2D array of indices into `palette`, which has one RGBA row for each value."""
    image = Image.fromarray(values.astype(np.uint8))
    image.putpalette(palette.tobytes(), "RGBA")
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def build_class_palette(recipe: Recipe, hidden_values: Collection[int] = (), by_grade: bool = False) -> Array:
    """Return the RGBA of each value of a class map or, with `by_grade`, of a map of overall grades."""
    palette = np.zeros((PALETTE_SIZE, 4), np.uint8)
    palette[EXCLUDED_VALUE] = EXCLUDED_RGBA
    for class_value, tissue_class in recipe.class_by_value.items():
        map_value = tissue_class.grade if by_grade else class_value
        if map_value and class_value not in hidden_values:
            palette[map_value] = (*get_class_rgb(tissue_class), OPAQUE_ALPHA)
    return palette


def build_confidence_palette() -> Array:
    """Return the RGBA of each confidence, in percent. 0 is background, and transparent."""
    percents = list(RGBA_BY_CONFIDENCE_PERCENT)
    channels = np.transpose(list(RGBA_BY_CONFIDENCE_PERCENT.values()))
    palette = np.column_stack([np.interp(range(PALETTE_SIZE), percents, channel) for channel in channels])
    palette[0] = 0
    return palette.astype(np.uint8)


def build_quality_palette() -> Array:
    """Return the RGBA of each quality flag."""
    palette = np.zeros((PALETTE_SIZE, 4), np.uint8)
    for flag, rgb in FLAG_COLORS.items():
        palette[flag] = (*rgb, OPAQUE_ALPHA)
    return palette


@lru_cache(SLIDE_CACHE_SIZE)
def _open_cached_slide(path: Path, _revision: str) -> Slide:
    slide = open_slide(path, 1)
    slide.validate_rgb()
    return slide
