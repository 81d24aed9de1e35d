"""Agreement between a class map and labels."""

from collections.abc import Sequence

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.models.metrics import ClassMetrics, SegmentationMetrics
from acinus.stats.metrics import compute_class_dice, compute_dice

# OpenCV counts in float32, which is exact up to this value.
MAX_HISTOGRAM_PIXELS = 2**24


def compute_joint_histogram(row_labels: Array, column_labels: Array, class_count: int) -> Array:
    """Count the pixels of two uint8 images by their pair of values, each from 0 to `class_count`."""
    assert row_labels.size <= MAX_HISTOGRAM_PIXELS
    bin_count = class_count + 1
    histogram = cv2.calcHist(
        [row_labels, column_labels], [0, 1], None, [bin_count, bin_count], [0, bin_count, 0, bin_count]
    )
    return histogram.astype(np.int64)


def compute_confusion_matrix(labels: Array, predictions: Array, class_count: int) -> Array:
    """Count labeled pixels, with a row for each class, and columns for background and each prediction."""
    return compute_joint_histogram(labels, predictions, class_count)[1:]


def compute_segmentation_metrics(confusion_um2: Array, class_names: Sequence[str]) -> SegmentationMetrics:
    """Return the metrics of a `compute_confusion_matrix` result in µm². Predicted background is an error."""
    metrics_by_class = {
        name: _compute_class_metrics(confusion_um2, index) for index, name in enumerate(class_names)
    }
    dice_values = [metrics.dice for metrics in metrics_by_class.values() if metrics.dice is not None]
    iou_values = [metrics.iou for metrics in metrics_by_class.values() if metrics.iou is not None]
    foreground_dice_values = [dice for dice in compute_foreground_dice(confusion_um2) if dice is not None]
    return SegmentationMetrics(
        mean_dice=float(np.mean(dice_values)),
        mean_iou=float(np.mean(iou_values)),
        accuracy=np.trace(confusion_um2, offset=1) / confusion_um2.sum(),
        classes=metrics_by_class,
        confusion_um2=confusion_um2.tolist(),
        mean_dice_on_map=float(np.mean(foreground_dice_values)) if foreground_dice_values else None,
    )


def _compute_class_metrics(confusion_um2: Array, class_index: int) -> ClassMetrics:
    true_positive_um2: float = confusion_um2[class_index, class_index + 1]
    labeled_um2: float = confusion_um2[class_index].sum()
    predicted_um2: float = confusion_um2[:, class_index + 1].sum()
    true_negative_um2 = confusion_um2.sum() - labeled_um2 - predicted_um2 + true_positive_um2
    negative_um2 = np.delete(confusion_um2, class_index, 0).sum()
    return ClassMetrics(
        dice=compute_dice(true_positive_um2, labeled_um2, predicted_um2) if labeled_um2 else None,
        iou=true_positive_um2 / (labeled_um2 + predicted_um2 - true_positive_um2) if labeled_um2 else None,
        precision=divide_or_none(true_positive_um2, predicted_um2),
        recall=divide_or_none(true_positive_um2, labeled_um2),
        specificity=divide_or_none(true_negative_um2, negative_um2),
        labelled_area_um2=labeled_um2,
        predicted_area_um2=predicted_um2,
        area_error=divide_or_none(predicted_um2 - labeled_um2, labeled_um2),
    )


def compute_foreground_dice(confusion_um2: Array) -> list[float | None]:
    """Return each class's Dice over the labeled pixels not predicted as background; None if it has none."""
    foreground_confusion_um2 = confusion_um2[:, 1:]
    dice_values = compute_class_dice(foreground_confusion_um2)
    return [
        dice if row.any() else None for dice, row in zip(dice_values, foreground_confusion_um2, strict=True)
    ]


def divide_or_none(numerator: float, denominator: float) -> float | None:
    """Return the quotient, or None if `denominator` is 0."""
    return numerator / denominator if denominator else None
