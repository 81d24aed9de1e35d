"""Conversion of a nuclei network's output to instances.

The network predicts a foreground logit for each pixel, and the offset to its nucleus's center. Pixels whose
offsets lead to the same center form one nucleus. Every step is local, so tiles need no merging.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.lesions.run_length import compute_run_connectivity

# The unit of the network's offsets. It is part of the model format.
OFFSET_UNIT_PX = 4
OFFSET_ITERATIONS = 3
MIN_CENTER_VOTES = 3
MIN_NUCLEUS_AREA_PX = 14
MIN_MEAN_LOGIT = 0.5
# Small enough for a batch's intermediate arrays to stay in the CPU cache.
PIXELS_PER_BATCH = 16384


@dataclass(frozen=True)
class NucleusInstances:
    """A label image and a table of its nuclei. Coordinates are in pixels of that image.

    Attributes:
        labels: An int32 image with the ID of each pixel's nucleus, from 1, or 0.
        logits: The foreground logit of each pixel, which is positive on nuclei.
        instance_ids: The ID of each nucleus. After `select`, `labels` also has IDs that are not listed.
        bounding_boxes: The left, top, right and bottom of each nucleus.
        centroids_px: The x and y of each nucleus.
    """

    labels: Array
    logits: Array
    instance_ids: Array
    bounding_boxes: Array
    centroids_px: Array

    def __len__(self) -> int:
        """Return the number of nuclei."""
        return len(self.instance_ids)

    def select(self, selection: Array) -> NucleusInstances:
        """Return the nuclei that a boolean mask or an index array selects, with the same images."""
        return NucleusInstances(
            self.labels,
            self.logits,
            self.instance_ids[selection],
            self.bounding_boxes[selection],
            self.centroids_px[selection],
        )


class SparseComponents(NamedTuple):
    """The connected components of a sorted list of pixels, as horizontal runs.

    Attributes:
        run_starts: The position in the list of each run's first pixel.
        run_lengths: The number of pixels in each run.
        run_components: The component index of each run.
        has_hole: Whether each component has a hole.
    """

    run_starts: Array
    run_lengths: Array
    run_components: Array
    has_hole: Array


def decode_nucleus_instances(scores: Array, stride_px: int, shape: tuple[int, int]) -> NucleusInstances:
    """Return the nuclei in a network's output.

    Args:
        scores: A float32 array of three channels: the foreground logit, and the x and y offsets.
        stride_px: The number of image pixels per pixel of `scores`, along each axis.
        shape: The height and width of the image.
    """
    height, width = shape
    logits: Array = cv2.resize(scores[0], None, fx=stride_px, fy=stride_px, interpolation=cv2.INTER_LINEAR)
    logits = np.ascontiguousarray(logits[:height, :width])
    pixel_indices = np.flatnonzero(logits > 0)
    center_ids = _assign_centers(pixel_indices, np.ascontiguousarray(scores), stride_px, shape)
    # The pixels of each center are placed in a separate virtual image, with one empty row and column.
    row_pitch = width + 1
    center_stride = (height + 1) * row_pitch
    keys = np.sort((center_ids * center_stride + pixel_indices + pixel_indices // width)[center_ids > 0])
    run_starts, run_lengths, run_components, has_hole = label_sparse_components(
        keys, row_pitch, connect_diagonals=False
    )
    center_ids, pixel_indices = np.divmod(keys, center_stride)
    pixel_indices -= pixel_indices // row_pitch

    areas_px = np.bincount(run_components, run_lengths)
    run_logit_sums = np.add.reduceat(logits.take(pixel_indices), run_starts, dtype=float)
    logit_sums = np.bincount(run_components, run_logit_sums)
    center_by_component = np.zeros(len(areas_px), np.int32)
    center_by_component[run_components] = center_ids[run_starts]
    nucleus_components = _select_nucleus_components(areas_px, logit_sums, center_by_component)
    instance_ids = np.arange(1, len(nucleus_components) + 1)
    id_by_component = np.zeros(len(areas_px), np.int32)
    id_by_component[nucleus_components] = instance_ids
    run_ids = id_by_component[run_components]
    labels = np.zeros(shape, np.int32)
    labels.put(pixel_indices, np.repeat(run_ids, run_lengths))

    is_nucleus_run = run_ids > 0
    y, x = np.divmod(pixel_indices[run_starts[is_nucleus_run]], width)
    first_runs = np.searchsorted(run_ids[is_nucleus_run], instance_ids)
    bounding_boxes, centroids_px = _measure_runs(
        x, y, run_lengths[is_nucleus_run], first_runs, areas_px[nucleus_components]
    )
    for instance_id in instance_ids[has_hole[nucleus_components]].tolist():
        left, top, right, bottom = bounding_boxes[instance_id - 1]
        _fill_holes(labels[top:bottom, left:right], instance_id)
    return NucleusInstances(labels, logits, instance_ids, bounding_boxes, centroids_px)


def split_pixel_batches(pixel_indices: Array) -> list[Array]:
    """Split `pixel_indices` into one or more batches of at most PIXELS_PER_BATCH."""
    return np.array_split(pixel_indices, len(pixel_indices) // PIXELS_PER_BATCH + 1)


def label_sparse_components(flat_indices: Array, row_pitch: int, connect_diagonals: bool) -> SparseComponents:
    """Find the connected components of a set of pixels.

    Args:
        flat_indices: The ascending flat indices of the pixels, in an image whose last column is empty.
        row_pitch: The width of that image.
        connect_diagonals: Whether to use 8-connectivity instead of 4-connectivity.
    """
    run_starts = np.flatnonzero(np.diff(flat_indices, prepend=-2) != 1)
    run_lengths = np.diff(run_starts, append=len(flat_indices))
    start_offsets = flat_indices[run_starts]
    run_components, link_counts = compute_run_connectivity(
        start_offsets, start_offsets + run_lengths, row_pitch, connect_diagonals
    )
    # The runs of a component without a hole form a tree, which has fewer links than runs.
    has_hole = np.bincount(run_components, link_counts - 1) >= 0
    return SparseComponents(run_starts, run_lengths, run_components, has_hole)


def _select_nucleus_components(areas_px: Array, logit_sums: Array, center_ids: Array) -> Array:
    """Return the index of each center's largest component among those that are large and confident enough."""
    candidates = np.flatnonzero((areas_px >= MIN_NUCLEUS_AREA_PX) & (logit_sums >= MIN_MEAN_LOGIT * areas_px))
    candidates = candidates[np.lexsort((areas_px[candidates], center_ids[candidates]))]
    is_largest = np.diff(center_ids[candidates], append=0) != 0
    return np.asarray(candidates[is_largest])


def _measure_runs(
    x: Array, y: Array, lengths: Array, first_runs: Array, areas_px: Array
) -> tuple[Array, Array]:
    """Return the bounding box and centroid of each nucleus, whose runs begin at `first_runs`."""
    top_lefts = np.minimum.reduceat([x, y], first_runs, axis=1)
    bottom_rights = np.maximum.reduceat([x + lengths, y + 1], first_runs, axis=1)
    run_centers = np.array([x + (lengths - 1) / 2, y])
    centroids_px = np.add.reduceat(lengths * run_centers, first_runs, axis=1) / areas_px + 0.5
    return np.column_stack([*top_lefts, *bottom_rights]), centroids_px.T


def _fill_holes(labels: Array, instance_id: int) -> None:
    """Assign the unlabeled pixels that a nucleus encloses to it, in place."""
    mask = cv2.copyMakeBorder((labels == instance_id).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    cv2.floodFill(mask, None, (0, 0), (1,), flags=8)
    labels[(mask[1:-1, 1:-1] | labels) == 0] = instance_id


def _assign_centers(pixel_indices: Array, scores: Array, stride_px: int, shape: tuple[int, int]) -> Array:
    """Return the ID of the center that each pixel's offsets lead to, or 0.

    A center is an 8-connected region of pixels that are each the destination of at least MIN_CENTER_VOTES.
    """
    destinations = np.concatenate(
        [_follow_offsets(batch, scores, stride_px, shape) for batch in split_pixel_batches(pixel_indices)]
    )
    unique_destinations, vote_counts = np.unique(destinations, return_counts=True)
    center_mask = np.zeros(shape, np.uint8)
    center_mask.put(unique_destinations[vote_counts >= MIN_CENTER_VOTES], 1)
    _, center_labels = cv2.connectedComponents(center_mask, connectivity=8)
    center_ids: Array = center_labels.take(destinations)
    return center_ids.astype(np.int64)


def _follow_offsets(pixel_indices: Array, scores: Array, stride_px: int, shape: tuple[int, int]) -> Array:
    """Return the flat index of each pixel's destination after OFFSET_ITERATIONS steps.

    Offsets are interpolated bilinearly here, because `cv2.remap` quantizes its coordinates too coarsely.
    """
    row_count, column_count = scores.shape[1:]
    y, x = np.add(np.divmod(pixel_indices, shape[1]), 0.5)
    corner_steps = [0, 1, column_count, column_count + 1]
    for _ in range(OFFSET_ITERATIONS):
        # The upper limits keep the right and bottom corners inside `scores`.
        score_x = (x / stride_px - 0.5).clip(0, column_count - 1.001)
        score_y = (y / stride_px - 0.5).clip(0, row_count - 1.001)
        columns = np.floor(score_x)
        rows = np.floor(score_y)
        u = score_x - columns
        v = score_y - rows
        corner_indices = np.add.outer(corner_steps, (rows * column_count + columns).astype(int))
        weights = np.array([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v])
        x += OFFSET_UNIT_PX * (weights * scores[1].take(corner_indices, mode="clip")).sum(axis=0)
        y += OFFSET_UNIT_PX * (weights * scores[2].take(corner_indices, mode="clip")).sum(axis=0)
    return np.asarray(np.ravel_multi_index((y.astype(int), x.astype(int)), shape, mode="clip"))
