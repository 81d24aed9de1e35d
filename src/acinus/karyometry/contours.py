"""Subpixel contours of nuclei."""

from dataclasses import dataclass

import numpy as np
import shapely

from acinus.geometry import Array
from acinus.karyometry.instance_decoder import NucleusInstances

# The minimum distance from a vertex to a pixel center, so that rounding cannot cause a self-intersection.
MIN_VERTEX_CLEARANCE_PX = 0.1
# The x and y of the outward normal of each side of a pixel, clockwise from the top.
OUTWARD_NORMALS = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])


@dataclass(frozen=True)
class NucleusContours:
    """The contours of a set of nuclei, concatenated.

    Attributes:
        points: The x and y of every vertex. A contour's first vertex is not repeated at its end.
        contour_offsets: The index in `points` at which each contour starts, followed by `len(points)`.
    """

    points: Array
    contour_offsets: Array

    def to_polygons(self) -> Array:
        """Return an array with a Shapely polygon for each contour."""
        vertex_counts = np.diff(self.contour_offsets)
        contour_indices = np.repeat(np.arange(len(vertex_counts)), vertex_counts)
        rings = shapely.linearrings(self.points, indices=contour_indices)
        return np.asarray(shapely.polygons(rings))


def trace_nucleus_contours(nuclei: NucleusInstances) -> tuple[NucleusContours, Array]:
    """Return each nucleus's contour, and the fraction of the contour that borders another nucleus.

    A contour contains the centers of exactly its nucleus's pixels, and passes between pixels where the
    interpolated logit is 0. Coordinates are in pixels of `nuclei.labels`.
    """
    labels = np.pad(nuclei.labels, 1)
    logits = np.pad(nuclei.logits, 1, constant_values=1)
    row_pitch = labels.shape[1]
    normal_steps = OUTWARD_NORMALS @ [1, row_pitch]
    corner_indices = (nuclei.bounding_boxes[:, :2] + 1) @ [1, row_pitch]
    inner_indices, sides, contour_offsets = _trace_boundaries(
        labels, normal_steps, nuclei.instance_ids, corner_indices
    )
    outer_indices = inner_indices + normal_steps[sides]
    inner_logits = logits.take(inner_indices)
    outer_logits = logits.take(outer_indices)
    # Where the logit does not cross 0, as between touching nuclei, the vertex is on the pixel's edge.
    distances_px = np.full(len(inner_indices), 0.5)
    crosses_zero = (outer_logits <= 0) & (inner_logits > 0)
    np.divide(inner_logits, inner_logits - outer_logits, out=distances_px, where=crosses_zero)
    distances_px = distances_px.clip(MIN_VERTEX_CLEARANCE_PX, 1 - MIN_VERTEX_CLEARANCE_PX)
    rows, columns = np.divmod(inner_indices, row_pitch)
    normal_x, normal_y = OUTWARD_NORMALS.T
    # Subtracting 0.5 removes the padding of one pixel and moves to the pixel's center.
    x = columns - 0.5 + distances_px * normal_x[sides]
    y = rows - 0.5 + distances_px * normal_y[sides]
    touching_counts = np.add.reduceat(labels.take(outer_indices) > 0, contour_offsets[:-1])
    contours = NucleusContours(np.column_stack([x, y]), contour_offsets)
    return contours, touching_counts / np.diff(contour_offsets)


def _trace_boundaries(
    labels: Array, normal_steps: Array, instance_ids: Array, corner_indices: Array
) -> tuple[Array, Array, Array]:
    """Follow the pixel edges clockwise around all nuclei at once, one edge per iteration.

    Args:
        labels: The label image, padded with zeros.
        normal_steps: The flat index step for each of OUTWARD_NORMALS.
        instance_ids: The label of each nucleus.
        corner_indices: The flat index of the top left corner of each nucleus's bounding box.

    Returns:
        The flat pixel index and the side of every edge, contour by contour, and the contours' offsets.
    """
    # Each contour starts at the top side of the first pixel in its nucleus's top row.
    start_indices = corner_indices
    while (is_outside := labels.take(start_indices) != instance_ids).any():
        start_indices = start_indices + is_outside
    forward_steps = np.roll(normal_steps, -1)
    active_nuclei = np.arange(len(start_indices))
    pixel_indices = start_indices
    sides = np.zeros(len(start_indices), int)
    edge_counts = np.zeros(len(start_indices) + 1, int)
    history = []
    while len(active_nuclei):
        history.append((active_nuclei, pixel_indices, sides))
        edge_counts[active_nuclei + 1] = len(history)
        active_ids = instance_ids[active_nuclei]
        forward = forward_steps[sides]
        outward = normal_steps[sides]
        advances = labels.take(pixel_indices + forward) == active_ids
        turns_outward = advances & (labels.take(pixel_indices + forward + outward) == active_ids)
        pixel_indices = pixel_indices + advances * forward + turns_outward * outward
        # The side modulo 4: it turns clockwise at a convex corner, and counterclockwise at a concave one.
        sides = (sides + ~advances - turns_outward) & 3
        is_open = (pixel_indices != start_indices[active_nuclei]) | (sides != 0)
        active_nuclei = active_nuclei[is_open]
        pixel_indices = pixel_indices[is_open]
        sides = sides[is_open]
    contour_offsets = np.cumsum(edge_counts)
    edge_pixel_indices, edge_sides = np.empty((2, contour_offsets[-1]), int)
    for step, (step_nuclei, step_pixel_indices, step_sides) in enumerate(history):
        edge_indices = contour_offsets[step_nuclei] + step
        edge_pixel_indices[edge_indices] = step_pixel_indices
        edge_sides[edge_indices] = step_sides
    return edge_pixel_indices, edge_sides, contour_offsets
