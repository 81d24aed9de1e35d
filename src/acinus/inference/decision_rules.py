"""Conversion of a network's output scores to a class label for each pixel."""

from collections.abc import Mapping

import cv2
import numpy as np

from acinus.geometry import Array, Box

# Small enough for the upsampled scores of one strip to stay in the CPU cache.
LABEL_STRIP_HEIGHT_PX = 64


def softmax(logits: Array) -> Array:
    """Return the softmax of `logits` along the first axis."""
    exponentials = np.exp(logits - logits.max(axis=0))
    return np.asarray(exponentials / exponentials.sum(axis=0))


def assign_class_labels(
    scores: Array, stride_px: int, box: Box, class_thresholds: Mapping[int, float] | None = None
) -> Array:
    """Return the 1-based class label of each pixel of `box`, as uint8.

    A pixel gets the first class in `class_thresholds` whose score reaches its threshold. Otherwise it gets
    the highest-scoring class that has no threshold, or the highest of all if every class has one. Scores are
    interpolated before they are compared, so class boundaries can fall between the network's output pixels.

    Args:
        scores: The network's output, of shape (classes, rows, columns).
        stride_px: The number of input pixels per output pixel, along each axis.
        box: The region to label, in pixels of the network's input.
        class_thresholds: The minimum score by class label, in order of priority.
    """
    thresholds = class_thresholds or {}
    all_labels = list(range(1, len(scores) + 1))
    unthresholded_labels = [label for label in all_labels if label not in thresholds]
    first_label, *other_labels = unthresholded_labels or all_labels
    labels = np.full(box.shape, first_label, np.uint8)
    for strip in box.iter_tiles(box.right, LABEL_STRIP_HEIGHT_PX):
        strip_labels = labels[strip.to_slices(box)]
        max_scores = _upsample_scores(scores[first_label - 1], stride_px, strip)
        for label in other_labels:
            class_scores = _upsample_scores(scores[label - 1], stride_px, strip)
            is_higher = (class_scores > max_scores).view(np.uint8)
            # Labels ascend, so the largest one that exceeded the running maximum is the argmax.
            np.maximum(strip_labels, is_higher * np.uint8(label), out=strip_labels)
            max_scores = np.maximum(max_scores, class_scores)
        for label, threshold in reversed(list(thresholds.items())):
            reaches_threshold = _upsample_scores(scores[label - 1], stride_px, strip) >= threshold
            np.putmask(strip_labels, reaches_threshold, label)
    return labels


def _upsample_scores(class_scores: Array, stride_px: int, box: Box) -> Array:
    """Return one class's scores, bilinearly interpolated at the input pixels of `box`."""
    bounds = Box.from_array(class_scores)
    if stride_px == 1:
        return class_scores[box.to_slices(bounds)]
    source_box = box.scale(1 / stride_px).expand(1) & bounds
    target_box = source_box.scale(stride_px)
    upsampled = cv2.resize(class_scores[source_box.to_slices(bounds)], (target_box.width, target_box.height))
    return upsampled[box.to_slices(target_box)]
