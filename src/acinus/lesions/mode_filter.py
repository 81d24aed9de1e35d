"""The mode filter that removes speckle from the grades within lesions."""

from collections.abc import Sequence

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.lesions.grades import get_class_values_by_grade
from acinus.recipes import LesionRule, Recipe

# The largest radius whose window has fewer than 2¹⁶ pixels.
MAX_16_BIT_RADIUS_PX = 127


def compute_smoothing_margin_px(recipe: Recipe, um_per_px: float) -> int:
    """Return the maximum distance over which a pixel affects the result of `smooth_lesion_classes`."""
    rules = [rule for rule in recipe.lesions if len(get_class_values_by_grade(rule, recipe)) > 1]
    return sum(_compute_radius_px(rule, um_per_px) for rule in rules)


def smooth_lesion_classes(labels: Array, recipe: Recipe, um_per_px: float) -> Array:
    """Give each lesion pixel of a uint8 class map the most frequent of its rule's classes around it.

    The window is a square with a side of the rule's `smoothing_um`. Pixels of other classes neither vote nor
    change, so a lesion keeps its shape. Ties go to the lowest grade. `labels` is not modified.
    """
    for rule in recipe.lesions:
        radius_px = _compute_radius_px(rule, um_per_px)
        if radius_px:
            labels = _apply_mode_filter(labels, get_class_values_by_grade(rule, recipe), radius_px)
    return labels


def _compute_radius_px(rule: LesionRule, um_per_px: float) -> int:
    return round(rule.smoothing_um / um_per_px / 2)


def _apply_mode_filter(labels: Array, class_values: Sequence[int], radius_px: int) -> Array:
    """Filter only the pixels that have one of `class_values`. Ties go to the earlier value."""
    class_masks = ((value, (labels == value).view(np.uint8)) for value in class_values)
    mask_by_value = {value: mask for value, mask in class_masks if cv2.hasNonZero(mask)}
    if len(mask_by_value) < 2:
        return labels
    vote_depth = cv2.CV_16U if radius_px <= MAX_16_BIT_RADIUS_PX else cv2.CV_32S
    window_size = (2 * radius_px + 1, 2 * radius_px + 1)
    lesion_mask = np.zeros_like(labels)
    modes = np.empty_like(labels)
    max_votes = None
    for value, mask in mask_by_value.items():
        votes = cv2.boxFilter(mask, vote_depth, window_size, normalize=False, borderType=cv2.BORDER_CONSTANT)
        lesion_mask |= mask
        if max_votes is None:
            modes[:] = value
            max_votes = votes
        else:
            cv2.copyTo(np.full_like(labels, value), (votes > max_votes).view(np.uint8), modes)
            np.maximum(max_votes, votes, out=max_votes)
    return cv2.copyTo(modes, lesion_mask, labels.copy())
