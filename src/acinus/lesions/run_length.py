"""Run-length encoded masks, whose size is proportional to their perimeter instead of their area.

A pixel's flat offset is `row * row_pitch + column`. The pitch exceeds the map's width, so a run is never
adjacent to the start of the next row. Stop offsets are exclusive.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from acinus.geometry import Array, Box


def get_row_pitch(bounds: Box) -> int:
    """Return the row pitch of a map with `bounds`: its width plus one empty column on each side."""
    return bounds.width + 2


@dataclass(frozen=True)
class RunLengthMask:
    """Horizontal runs of pixels, in ascending order.

    Attributes:
        starts: The flat offset of each run's first pixel.
        stops: The flat offset after each run's last pixel.
        class_pixel_counts: An int32 array of shape (runs, codes): each run's number of pixels of each code.
    """

    starts: Array
    stops: Array
    class_pixel_counts: Array

    def __len__(self) -> int:
        """Return the number of runs."""
        return len(self.starts)

    def __getitem__(self, selection: Array) -> Self:
        """Return the runs that a boolean mask or an index array selects."""
        return type(self)(self.starts[selection], self.stops[selection], self.class_pixel_counts[selection])

    @classmethod
    def from_tile(cls, mask: Array, codes: Array, code_count: int, tile: Box, row_pitch: int) -> Self:
        """Encode one tile of a mask.

        Args:
            mask: A uint8 array of zeros and ones, of `tile.shape`.
            codes: The category of each pixel: from 1 to `code_count`, or 0 for none. It is 0 outside `mask`.
            code_count: The number of categories.
            tile: The position of the arrays in the map.
            row_pitch: The row pitch of the map.
        """
        run_edges, _ = _find_transitions(mask)
        code_edges, flat_codes = _find_transitions(codes)
        segment_codes = flat_codes[code_edges[:-1] + 1].astype(np.intp)
        has_code = segment_codes > 0
        segment_lengths = np.diff(code_edges)[has_code]
        run_indices = np.searchsorted(run_edges[::2], code_edges[:-1][has_code], "right") - 1
        bin_indices = run_indices * code_count + segment_codes[has_code] - 1
        pixel_counts = np.bincount(bin_indices, segment_lengths, len(run_edges) // 2 * code_count)
        rows, columns = np.divmod(run_edges, get_row_pitch(tile))
        offsets = (rows + tile.top) * row_pitch + columns + tile.left
        return cls(offsets[::2], offsets[1::2], pixel_counts.reshape(-1, code_count).astype(np.int32))

    @classmethod
    def merge(cls, masks: Sequence[Self]) -> Self:
        """Return the union of disjoint masks, with adjacent runs joined."""
        runs = cls(
            np.concatenate([mask.starts for mask in masks]),
            np.concatenate([mask.stops for mask in masks]),
            np.concatenate([mask.class_pixel_counts for mask in masks]),
        )
        runs = runs[np.argsort(runs.starts, kind="stable")]
        return runs.fill_gaps(runs.starts[1:] == runs.stops[:-1])

    def fill_gaps(self, is_filled: Array) -> Self:
        """Return the runs with each run `i` joined to run `i + 1` where `is_filled[i]` is True."""
        if not is_filled.any():
            return self
        first_runs = np.flatnonzero(np.r_[True, ~is_filled])
        is_last_run = np.r_[~is_filled, True]
        pixel_counts = np.add.reduceat(self.class_pixel_counts, first_runs, dtype=np.int32)
        return type(self)(self.starts[first_runs], self.stops[is_last_run], pixel_counts)


def label_run_components(starts: Array, stops: Array, row_pitch: int, connect_diagonals: bool) -> Array:
    """Return the connected component of each run. Components are numbered from 0 by their first run."""
    return compute_run_connectivity(starts, stops, row_pitch, connect_diagonals)[0]


def compute_run_connectivity(
    starts: Array, stops: Array, row_pitch: int, connect_diagonals: bool
) -> tuple[Array, Array]:
    """Return the connected component of each run, and the number of runs that it touches in the next row.

    Args:
        starts: The ascending flat offsets of the runs' first pixels.
        stops: The flat offsets after the runs' last pixels.
        row_pitch: The row pitch of the offsets.
        connect_diagonals: Whether to use 8-connectivity instead of 4-connectivity.
    """
    # SciPy is slow to import.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    margin_px = int(connect_diagonals)
    first_neighbors = np.searchsorted(stops, starts + row_pitch - margin_px, "right")
    neighbor_counts = np.searchsorted(starts, stops + row_pitch + margin_px) - first_neighbors
    row_offsets = np.r_[0, np.cumsum(neighbor_counts)]
    neighbors = np.repeat(first_neighbors - row_offsets[:-1], neighbor_counts)
    neighbors += np.arange(row_offsets[-1])
    graph = csr_array((np.ones(len(neighbors)), neighbors, row_offsets), shape=(len(starts), len(starts)))
    return connected_components(graph, directed=False)[1], neighbor_counts


def decode_runs(starts: Array, stops: Array, values: Array, band: Box, row_pitch: int) -> Array:
    """Return a uint8 image of `band`, which spans whole rows, with each run set to its value."""
    run_edges = np.column_stack([starts, stops]).ravel() - band.top * row_pitch
    segment_values = np.zeros(len(run_edges) + 1, np.uint8)
    segment_values[1::2] = values
    segment_lengths = np.diff(run_edges, prepend=0, append=band.height * row_pitch)
    pixels = np.repeat(segment_values, segment_lengths)
    return pixels.reshape(band.height, row_pitch)[:, : band.width]


def _find_transitions(image: Array) -> tuple[Array, Array]:
    """Return the offsets before each change of value in the flattened, zero-padded rows, and those rows."""
    flat_image = cv2.copyMakeBorder(image, 0, 0, 1, 1, cv2.BORDER_CONSTANT, value=(0,)).ravel()
    return np.flatnonzero(flat_image[1:] != flat_image[:-1]), flat_image
