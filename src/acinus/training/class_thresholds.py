"""Tuning of each class's probability threshold for the best F1 score."""

from collections.abc import Container, Mapping

import numpy as np

from acinus.geometry import Array
from acinus.models.metrics import RocCurve
from acinus.stats.metrics import (
    compute_binned_roc_curve,
    compute_dice,
    compute_roc_auc,
    sum_weights_at_thresholds,
)

CANDIDATE_THRESHOLDS = np.arange(1, 100) / 100
# The median of the thresholds within this distance of the best F1 is more stable than the best itself.
F1_PLATEAU_TOLERANCE = 0.002
ROC_DECIMALS = 5


def tune_class_thresholds(
    probabilities: Array,
    true_classes: Array,
    prevalences: Array,
    initial_thresholds: Mapping[int, float],
    fixed_class_indices: Container[int],
) -> tuple[dict[int, float], dict[int, RocCurve]]:
    """Choose each class's threshold for the best F1 among the pixels that no earlier class has claimed.

    Annotations overrepresent rare classes, so the pixels are reweighted to the real prevalences.

    Args:
        probabilities: A (classes, pixels) array.
        true_classes: The zero-based class of each pixel.
        prevalences: Each class's fraction of real tissue.
        initial_thresholds: The threshold of each class that has one, by class index, in order of priority.
            A class keeps it if no pixel, or every pixel, belongs to it.
        fixed_class_indices: The classes whose thresholds must not change.

    Returns:
        The thresholds in the order of `initial_thresholds`, and the ROC curve of each tuned class.
    """
    class_counts = np.bincount(true_classes, minlength=len(prevalences))
    weights = (prevalences / np.maximum(class_counts, 1))[true_classes]
    is_unclaimed = np.ones(len(true_classes), bool)
    thresholds = dict(initial_thresholds)
    roc_curves = {}
    for class_index in initial_thresholds:
        scores = probabilities[class_index]
        if class_index not in fixed_class_indices and 0 < class_counts[class_index] < len(true_classes):
            is_positive = true_classes == class_index
            prevalence = prevalences[class_index]
            thresholds[class_index] = _select_threshold(
                scores, is_positive, weights * is_unclaimed, prevalence
            )
            roc_curves[class_index] = _build_roc_curve(scores, is_positive, weights, prevalence)
        is_unclaimed &= scores < thresholds[class_index]
    return thresholds, roc_curves


def _select_threshold(scores: Array, is_positive: Array, weights: Array, prevalence: float) -> float:
    true_positives = sum_weights_at_thresholds(scores, weights * is_positive, CANDIDATE_THRESHOLDS)
    false_positives = sum_weights_at_thresholds(scores, weights * ~is_positive, CANDIDATE_THRESHOLDS)
    # F1 is the Dice coefficient of the predicted and the true positives.
    f1_scores = compute_dice(true_positives, true_positives + false_positives, np.asarray(prevalence))
    plateau = CANDIDATE_THRESHOLDS[f1_scores >= f1_scores.max() - F1_PLATEAU_TOLERANCE]
    return float(plateau[len(plateau) // 2])


def _build_roc_curve(scores: Array, is_positive: Array, weights: Array, prevalence: float) -> RocCurve:
    false_positive_rates, true_positive_rates = compute_binned_roc_curve(
        is_positive, scores, weights, CANDIDATE_THRESHOLDS
    )
    # The card stores the rates at CANDIDATE_THRESHOLDS, without the curve's two end points.
    return RocCurve(
        prevalence=prevalence,
        auc=compute_roc_auc(false_positive_rates, true_positive_rates),
        true_positive_rates=true_positive_rates[1:-1].round(ROC_DECIMALS).tolist(),
        false_positive_rates=false_positive_rates[1:-1].round(ROC_DECIMALS).tolist(),
    )
