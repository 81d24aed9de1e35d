"""Polygon rasterization. A pixel is inside a polygon if its center is.

Drawing libraries also fill the boundary pixels, which makes a duct wall of six pixels seven thick.

Geometries are in full-resolution pixels. A `box` is on a grid that is `downsample` times coarser.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from acinus.geometry import Array, Box


class GeometryMask(NamedTuple):
    """The pixels of one geometry within a box.

    Attributes:
        geometry_index: The geometry's index in the rasterizer's sequence.
        slices: The index of `mask` in an array that covers the box.
        mask: A boolean array, True inside the geometry.
    """

    geometry_index: int
    slices: tuple[slice, slice]
    mask: Array


class PolygonRasterizer:
    """Rasterizes many polygons or multipolygons box by box, at a cost that depends only on those nearby."""

    def __init__(self, geometries: Sequence[shapely.Geometry] | Array) -> None:
        self._geometries = geometries
        self._tree = shapely.STRtree(geometries)
        self._bounds_and_edges: dict[int, tuple[Box, Array]] = {}

    def find_candidates(self, box: Box, downsample: float = 1) -> list[int]:
        """Return the ascending indices of the geometries whose bounds touch `box`."""
        return sorted(self._tree.query(shapely.box(*box.scale(downsample).edges)).tolist())

    def iter_masks(self, box: Box, downsample: float = 1) -> Iterator[GeometryMask]:
        """Yield, in input order, the mask of each geometry whose bounds overlap `box`, even if all False."""
        for index in self.find_candidates(box, downsample):
            bounds, edges = self._get_bounds_and_edges(index)
            overlap = bounds.scale(1 / downsample) & box
            if overlap.area:
                mask = rasterize_edges(edges / downsample, overlap)
                yield GeometryMask(index, overlap.to_slices(box), mask)

    def rasterize_labels(self, box: Box, values: Array, downsample: float = 1) -> Array:
        """Return a label image of `box`. Where geometries overlap, the later one has priority.

        Args:
            box: The pixels to rasterize.
            values: The label of each geometry. Its dtype is that of the result.
            downsample: Full-resolution pixels per pixel of `box`.

        Returns:
            An array of `box.shape` that is 0 outside every geometry.
        """
        labels = np.zeros(box.shape, values.dtype)
        for index, slices, mask in self.iter_masks(box, downsample):
            labels[slices][mask] = values[index]
        return labels

    def _get_bounds_and_edges(self, index: int) -> tuple[Box, Array]:
        if index not in self._bounds_and_edges:
            geometry = self._geometries[index]
            bounds = Box.from_float_bounds(*geometry.bounds)
            self._bounds_and_edges[index] = (bounds, get_polygon_edges(geometry))
        return self._bounds_and_edges[index]


def rasterize_geometry(geometry: shapely.Geometry, box: Box, downsample: float = 1) -> Array:
    """Return a boolean array of `box.shape` that is True inside one polygon or multipolygon."""
    return rasterize_edges(get_polygon_edges(geometry) / downsample, box)


def rasterize_instances(geometries: Sequence[shapely.Geometry] | Array, box: Box) -> Array:
    """Return an int32 array of `box.shape` with each pixel's 1-based geometry index, or 0.

    Where geometries overlap, the later one has priority.
    """
    instance_ids = np.arange(1, len(geometries) + 1, dtype=np.int32)
    return PolygonRasterizer(geometries).rasterize_labels(box, instance_ids)


def get_polygon_edges(geometry: shapely.Geometry) -> Array:
    """Return the edges of every ring as an array of shape (edge_count, 4): x0, y0, x1, y1."""
    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    is_same_ring = ring_indices[:-1] == ring_indices[1:]
    return np.asarray(np.hstack([points[:-1], points[1:]])[is_same_ring])


def rasterize_edges(edges: Array, box: Box) -> Array:
    """Fill closed rings by the even-odd rule, with a scanline through each row of pixel centers.

    Args:
        edges: The result of `get_polygon_edges`, in the pixels of `box`.
        box: The pixels to rasterize.

    Returns:
        A boolean array of `box.shape`.
    """
    x0, y0, x1, y1 = edges.T
    first_rows = np.ceil(np.minimum(y0, y1) - 0.5).clip(box.top, box.bottom).astype(np.intp)
    stop_rows = np.ceil(np.maximum(y0, y1) - 0.5).clip(box.top, box.bottom).astype(np.intp)
    row_counts = stop_rows - first_rows
    # One element for each crossing of an edge and a scanline.
    edge = np.repeat(np.arange(len(edges)), row_counts)
    rows = first_rows[edge] + np.arange(len(edge)) - np.repeat(np.cumsum(row_counts) - row_counts, row_counts)
    x = x0[edge] + (rows + 0.5 - y0[edge]) * (x1[edge] - x0[edge]) / (y1[edge] - y0[edge])
    columns = np.ceil(x - 0.5).clip(box.left, box.right).astype(np.intp)
    # Every row has an even number of crossings, so runs alternate along the flattened image.
    crossing_offsets = np.sort((rows - box.top) * box.width + columns - box.left)
    run_lengths = np.diff(crossing_offsets, prepend=0, append=box.area)
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(box.shape)
