"""Reading averaged regions of a pyramid level through a cache of decoded blocks."""

import math
import operator
from collections import deque
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from acinus.errors import SlideError
from acinus.geometry import Array, Box, copy_overlap
from acinus.slides.backends.base import SlideBackend
from acinus.slides.resampling import downsample_by_averaging
from acinus.utils.concurrency import LazyValue

# Enough for a row of regions across most slides, so that their overlap is decoded once.
TILE_CACHE_BYTES = 2**27
STRIP_CACHE_BYTES = 2**28
BIT_DEPTH_SAMPLE_COUNT = 32
BIT_DEPTH_SAMPLE_SIZE_PX = 1024


class _BlockCache(NamedTuple):
    """The size of a level's blocks after averaging, and an LRU cache of them by grid cell."""

    block_width_px: int
    block_height_px: int
    get_block: Callable[[Box], LazyValue[Array]]


class BlockReader:
    """A thread-safe reader above a backend. It caches blocks of the latest level, factor and channel."""

    def __init__(self, path: Path, backend: SlideBackend) -> None:
        self._path = path
        self._backend = backend
        self._get_block_cache = lru_cache(1)(self._create_block_cache)

    def read_averaged(self, level: int, factor: int, channel: int | None, box: Box) -> Array:
        """Read a region of a level that is downsampled by averaging.

        Args:
            level: The index of the pyramid level.
            factor: The power of two by which to average.
            channel: The index of one channel to read, or None for 8-bit RGB.
            box: The region in averaged pixels, within the level's bounds.

        Returns:
            A writable, C-contiguous array.
        """
        stored_level = self._backend.levels[level]
        block_sizes = (stored_level.block_width_px, stored_level.block_height_px) * 2
        # A box that is aligned to the blocks shares none with its neighbors, so caching would not help.
        is_aligned = box != stored_level.bounds and not any(
            map(operator.mod, box.edges, block_sizes, strict=True)
        )
        if factor == 1 and (is_aligned or self._backend.caches_blocks):
            return np.require(self._decode_region(level, box, channel), requirements=["C", "W"])

        block_width, block_height, get_block = self._get_block_cache(level, factor, channel)
        pixels = None
        pending_cells = deque((cell, True) for cell in box.iter_grid_cells(block_width, block_height))
        while pending_cells:
            cell, may_defer = pending_cells.popleft()
            lazy_block = get_block(cell)
            # Deferring a block that another thread is decoding lets threads decode different strips.
            if may_defer and lazy_block.is_computing:
                pending_cells.append((cell, False))
                continue
            block = lazy_block()
            if pixels is None:
                pixels = np.empty((*box.shape, *block.shape[2:]), block.dtype)
            copy_overlap(block, cell, pixels, box)
        return np.asarray(pixels)

    def get_strip_cache_row_count(self, level: int, factor: int) -> float | None:
        """Return how many rows of `level` fit in the cache when averaged by `factor`, or None if tiled."""
        stored_level = self._backend.levels[level]
        if stored_level.block_width_px < stored_level.bounds.width:
            return None
        return STRIP_CACHE_BYTES / (3 * stored_level.bounds.width / factor) * factor

    def clear_cache(self) -> None:
        """Release all decoded blocks."""
        self._get_block_cache.cache_clear()

    def _create_block_cache(self, level: int, factor: int, channel: int | None) -> _BlockCache:
        stored_level = self._backend.levels[level]
        if stored_level.block_width_px >= stored_level.bounds.width:
            width = -(-stored_level.bounds.width // factor)
            cache_bytes = STRIP_CACHE_BYTES
        else:
            width = _compute_averaged_block_size(stored_level.block_width_px, factor)
            cache_bytes = TILE_CACHE_BYTES
        height = _compute_averaged_block_size(stored_level.block_height_px, factor)

        @lru_cache(max(1, cache_bytes // (3 * width * height)))
        def get_block(cell: Box) -> LazyValue[Array]:
            return LazyValue(partial(self._decode_block, level, factor, channel, cell))

        return _BlockCache(width, height, get_block)

    def _decode_block(self, level: int, factor: int, channel: int | None, cell: Box) -> Array:
        """Decode one block and average it at once, while its pixels are still in the CPU's cache."""
        box = cell.scale(factor)
        clipped_box = box & self._backend.levels[level].bounds
        # A block at the edge has arbitrary padding, which must not be averaged in.
        if factor > 1 and channel is None and clipped_box == box:
            pixels = self._backend.read_downsampled(level, box, factor)
            if pixels is not None:
                return pixels
        return downsample_by_averaging(self._decode_region(level, clipped_box, channel), factor)

    def _decode_region(self, level: int, box: Box, channel: int | None) -> Array:
        """Decode one channel as uint8, uint16 or float32. If `channel` is None, decode 8-bit RGB."""
        if channel is not None:
            values = self._backend.read_channel(level, box, channel)
            return values if values.dtype in (np.uint8, np.uint16) else values.astype(np.float32)
        samples = self._backend.read_region(level, box)
        if samples.dtype != np.uint8:
            samples = self._convert_to_8_bits(samples)
        return _composite_on_white(samples)

    def _convert_to_8_bits(self, samples: Array) -> Array:
        if samples.dtype.kind != "u" or samples.itemsize != 2:
            raise SlideError(
                f"{self._path}: colours of type {samples.dtype} are not read; save it with 8 or 16 bits"
            )
        return np.asarray(np.minimum(samples >> self._excess_bit_count, 255), np.uint8)

    @cached_property
    def _excess_bit_count(self) -> int:
        """The significant bits beyond 8 in a 16-bit color image.

        Cameras store 10 to 14 bits in 16, and seldom record it. In brightfield, the background is near the
        maximum level, so a sample of the coarsest level reveals the bit depth.
        """
        level_index = len(self._backend.levels) - 1
        level = self._backend.levels[level_index]
        tile_width = min(level.block_width_px, BIT_DEPTH_SAMPLE_SIZE_PX)
        tile_height = min(level.block_height_px, BIT_DEPTH_SAMPLE_SIZE_PX)
        tiles = list(level.bounds.iter_tiles(tile_width, tile_height))
        samples = [
            self._backend.read_region(level_index, tiles[index])[::4, ::4, :3].ravel()
            for index in np.random.default_rng(0).permutation(len(tiles))[:BIT_DEPTH_SAMPLE_COUNT]
        ]
        values = np.concatenate(samples)
        # Unscanned areas are filled with the dtype's maximum.
        scanned_values = values[values < np.iinfo(np.uint16).max]
        bit_depth = int(np.percentile(scanned_values, 99.9)).bit_length() if len(scanned_values) else 16
        even_bit_depth = bit_depth + bit_depth % 2
        return max(0, even_bit_depth - 8)


def _compute_averaged_block_size(block_px: int, factor: int) -> int:
    """Return the fewest averaged pixels that span a whole number of stored blocks."""
    return math.lcm(block_px, factor) // factor


def _composite_on_white(samples: Array) -> Array:
    """Convert RGB or RGBA to RGB. Transparent pixels are unscanned, whatever color is stored in them."""
    if samples.shape[2] == 3:
        return samples
    rgb = cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)
    alpha = cv2.extractChannel(samples, 3)
    if alpha.min() == 255:
        return rgb
    return cv2.bitwise_not(cv2.multiply(cv2.bitwise_not(rgb), cv2.merge([alpha] * 3), scale=1 / 255))
