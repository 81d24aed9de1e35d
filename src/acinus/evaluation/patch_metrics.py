"""Metrics of a classifier that may abstain, by class and by group of classes."""

import numpy as np

from acinus.geometry import Array
from acinus.inference.patches import compute_abstention_mask
from acinus.models.metrics import AccuracyMetrics, PatchMetrics, ThresholdMetrics
from acinus.recipes import Recipe
from acinus.recipes.schema import get_class_names
from acinus.stats.balanced_accuracy import bootstrap_balanced_accuracy

ABSTENTION_THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9)
CALIBRATION_BIN_COUNT = 10


def compute_patch_metrics(
    probabilities: Array,
    labels: Array,
    patient_keys: Array,
    image_ids: Array | None,
    has_patients: bool,
    recipe: Recipe,
) -> PatchMetrics:
    """Return balanced accuracy at each abstention threshold, and the calibration error.

    The predicted group is the group of the predicted class.

    Args:
        probabilities: A row for each patch and a column for each assessed class of `recipe`.
        labels: Each patch's true 0-based class index.
        patient_keys: Each patch's patient, the resampling unit of the confidence intervals.
        image_ids: Each patch's image. If given, each image is one sample, with its mean probabilities.
        has_patients: Whether `patient_keys` name patients, rather than images.
        recipe: The classes, their groups and the model's own threshold.
    """
    assert recipe.patches
    patch_count = len(labels)
    if image_ids is not None:
        _, first_indices, image_indices = np.unique(image_ids, return_index=True, return_inverse=True)
        probability_sums = np.array([np.bincount(image_indices, column) for column in probabilities.T])
        probabilities = probability_sums.T / np.bincount(image_indices)[:, None]
        labels = labels[first_indices]
        patient_keys = patient_keys[first_indices]
    class_names = get_class_names(recipe.assessed_classes)
    predictions = probabilities.argmax(axis=1)
    classes_by_group = _get_classes_by_group(recipe)
    group_index_by_class = {
        name: index for index, names in enumerate(classes_by_group.values()) for name in names
    }
    group_indices = np.array([group_index_by_class.get(name, 0) for name in class_names])

    threshold_metrics = []
    for threshold in sorted({*ABSTENTION_THRESHOLDS, recipe.patches.threshold}):
        abstains = compute_abstention_mask(probabilities, threshold)
        class_accuracy = _compute_accuracy(labels, predictions, abstains, patient_keys, len(class_names))
        group_accuracy = None
        if classes_by_group:
            group_accuracy = _compute_accuracy(
                group_indices[labels],
                group_indices[predictions],
                abstains,
                patient_keys,
                len(classes_by_group),
            )
        threshold_metrics.append(
            ThresholdMetrics(
                threshold=threshold,
                abstained=float(np.mean(abstains)),
                plain=class_accuracy,
                grouped=group_accuracy,
            )
        )
    return PatchMetrics(
        **threshold_metrics[0].plain.model_dump(exclude={"confusion"}),
        unit="images" if len(labels) < patch_count else "patches",
        count=len(labels),
        patients=len(set(patient_keys)),
        by="patients" if has_patients else "images",
        classes=class_names,
        groups=classes_by_group,
        calibration_error=_compute_calibration_error(probabilities, labels),
        thresholds=threshold_metrics,
    )


def _get_classes_by_group(recipe: Recipe) -> dict[str, list[str]]:
    """Return each group's class names. An ungrouped class is its own group, and a class's first group wins.

    The result is empty if grouping would merge no classes, or all of them.
    """
    group_by_class: dict[str, str] = {}
    for group in recipe.groups:
        for tissue_class in recipe.get_group_classes(group):
            group_by_class.setdefault(tissue_class.name, group.name)
    class_names = get_class_names(recipe.assessed_classes)
    classes_by_group: dict[str, list[str]] = {}
    for name in class_names:
        classes_by_group.setdefault(group_by_class.get(name, name), []).append(name)
    return classes_by_group if len(class_names) > len(classes_by_group) > 1 else {}


def _compute_accuracy(
    labels: Array, predictions: Array, abstains: Array, patient_keys: Array, class_count: int
) -> AccuracyMetrics:
    """Return the balanced accuracy of the samples that do not abstain, and the confusion matrix of all."""
    confusion_matrix = np.zeros((class_count, class_count + 1), int)
    columns = np.where(abstains, class_count, predictions)
    np.add.at(confusion_matrix, (labels, columns), 1)
    is_predicted = ~abstains
    if not is_predicted.any():
        return AccuracyMetrics(
            balanced_accuracy=None, low=None, high=None, confusion=confusion_matrix.tolist()
        )
    is_correct = (labels == predictions)[is_predicted].astype(float)
    estimate, low, high = bootstrap_balanced_accuracy(
        patient_keys[is_predicted],
        labels[is_predicted],
        is_correct,
        np.ones(len(is_correct)),
        np.random.default_rng(0),
    )
    return AccuracyMetrics(
        balanced_accuracy=estimate, low=low, high=high, confusion=confusion_matrix.tolist()
    )


def _compute_calibration_error(probabilities: Array, labels: Array) -> float:
    """Return the expected calibration error, with every class weighted equally."""
    confidences = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == labels
    bin_indices = np.minimum(confidences * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    weights = 1 / np.bincount(labels)[labels]
    bin_errors = np.bincount(bin_indices, weights * (confidences - is_correct))
    return float(np.abs(bin_errors).sum() / weights.sum())
