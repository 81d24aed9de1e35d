"""Tile access to class maps on disk: the unsmoothed output of a model, and a stored result."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import imagecodecs
import numpy as np

from acinus.class_maps.tile import ClassMapTile, TileProvider
from acinus.geometry import Array, Box, copy_overlap
from acinus.slides import LabelImage
from acinus.study.file_names import CLASS_MAP_FILE, WHITE_SPACE_FILE
from acinus.utils.filesystem import ByteRange, SpoolFile


class RawClassMapStore:
    """The non-overlapping tiles that a model predicted, compressed with LZ4 in a temporary file."""

    def __init__(self, temporary_directory: Path) -> None:
        self._spool = SpoolFile(temporary_directory)
        self._label_ranges: dict[Box, ByteRange] = {}
        self._white_space_ranges: dict[Box, ByteRange] = {}

    def close(self) -> None:
        """Delete the temporary file."""
        self._spool.close()

    def add_tile(self, box: Box, map_tile: ClassMapTile | None) -> None:
        """Store a tile, unless it is None. This may be called from many threads."""
        if map_tile is not None:
            self._label_ranges[box] = self._append_array(map_tile.labels)
            self._white_space_ranges[box] = self._append_array(np.packbits(map_tile.white_space_mask))

    def read_tile(self, box: Box) -> ClassMapTile | None:
        """Return the tile that was added at exactly `box`, if any."""
        if box not in self._label_ranges:
            return None
        packed_bits = self._read_array(self._white_space_ranges[box], box.area)
        white_space_mask = np.negative(np.unpackbits(packed_bits, count=box.area))
        return ClassMapTile(self._read_tile_labels(box), white_space_mask.reshape(box.shape))

    def read_labels(self, box: Box) -> Array:
        """Return the labels of any `box`. Call this only after every tile has been added."""
        labels = np.zeros(box.shape, np.uint8)
        tiles, edges = self._tiles_and_edges
        overlaps = (edges[:, :2] < box.edges[2:]).all(axis=1) & (edges[:, 2:] > box.edges[:2]).all(axis=1)
        for tile_index in np.flatnonzero(overlaps).tolist():
            copy_overlap(self._read_tile_labels(tiles[tile_index]), tiles[tile_index], labels, box)
        return labels

    @cached_property
    def _tiles_and_edges(self) -> tuple[list[Box], Array]:
        tiles = list(self._label_ranges)
        return tiles, np.array([tile.edges for tile in tiles])

    def _read_tile_labels(self, box: Box) -> Array:
        return self._read_array(self._label_ranges[box], box.area).reshape(box.shape)

    def _append_array(self, values: Array) -> ByteRange:
        return self._spool.append_bytes(bytes(imagecodecs.lz4_encode(values.tobytes())))

    def _read_array(self, byte_range: ByteRange, max_size_bytes: int) -> Array:
        data = imagecodecs.lz4_decode(self._spool.read_range(byte_range), out=max_size_bytes)
        return np.frombuffer(data, np.uint8)


@contextmanager
def open_stored_class_map(result_directory: Path) -> Iterator[tuple[TileProvider, Box]]:
    """Yield a tile provider for a stored result's class map, and the map's bounds."""
    with (
        LabelImage(result_directory / CLASS_MAP_FILE) as class_map,
        LabelImage(result_directory / WHITE_SPACE_FILE) as white_space,
    ):

        def read_tile(box: Box) -> ClassMapTile:
            white_space_mask = np.negative(white_space.read_region(box).astype(np.uint8))
            return ClassMapTile(class_map.read_region(box), white_space_mask)

        yield read_tile, class_map.bounds
