"""The Dice coefficient and ROC curves. This module does not import SciPy, which is slow to load."""

from typing import overload

import numpy as np

from acinus.geometry import Array


@overload
def compute_dice(intersection: float, first_size: float, second_size: float) -> float: ...
@overload
def compute_dice(intersection: Array, first_size: Array, second_size: Array) -> Array: ...
def compute_dice(
    intersection: Array | float, first_size: Array | float, second_size: Array | float
) -> Array | float:
    """Return the Dice coefficient of two sets from their sizes, elementwise; NaN if both are empty."""
    with np.errstate(invalid="ignore"):
        dice: Array | float = np.divide(2 * intersection, first_size + second_size)
    return dice


def compute_class_dice(confusion: Array) -> Array:
    """Return each class's Dice coefficient from a square confusion matrix; NaN for an absent class."""
    return compute_dice(confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1))


def compute_roc_curve(is_positive: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted ROC curve, with a point for each distinct score.

    Args:
        is_positive: Whether each sample belongs to the positive class. Both classes must occur.
        scores: Each sample's score; higher means more likely positive.
        weights: Each sample's weight.

    Returns:
        The false-positive rates and the true-positive rates, both increasing from 0 to 1.
    """
    ranks = np.unique(-scores, return_inverse=True)[1]
    false_positives = np.r_[0, np.bincount(ranks, weights * ~is_positive).cumsum()]
    true_positives = np.r_[0, np.bincount(ranks, weights * is_positive).cumsum()]
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def compute_binned_roc_curve(
    is_positive: Array, scores: Array, weights: Array, thresholds: Array
) -> tuple[Array, Array]:
    """Return the weighted ROC curve at increasing `thresholds`, without sorting the samples.

    The other parameters are those of `compute_roc_curve`.

    Returns:
        The false-positive rates and the true-positive rates, both decreasing. The first point is (1, 1),
        the last is (0, 0), and those between correspond to `thresholds`.
    """

    def compute_rates(mask: Array) -> Array:
        rates = sum_weights_at_thresholds(scores, weights * mask, thresholds) / weights[mask].sum()
        return np.asarray(np.r_[1, rates, 0])

    return compute_rates(~is_positive), compute_rates(is_positive)


def compute_roc_auc(false_positive_rates: Array, true_positive_rates: Array) -> float:
    """Return the area under an ROC curve whose points are in increasing or in decreasing order."""
    return abs(float(np.trapezoid(true_positive_rates, false_positive_rates)))


def sum_weights_at_thresholds(scores: Array, weights: Array, thresholds: Array) -> Array:
    """For each of the increasing `thresholds`, return the total weight of samples that score at least it."""
    bin_indices = np.searchsorted(thresholds.astype(scores.dtype), scores, "right")
    bin_weights = np.bincount(bin_indices, weights, len(thresholds) + 1)
    return bin_weights[::-1].cumsum()[::-1][1:]
