"""Balanced accuracy, with a confidence interval that resamples patients."""

import numpy as np

from acinus.geometry import Array

BOOTSTRAP_RESAMPLE_COUNT = 2000
# More patients than this are merged into random clusters, which barely changes the interval.
MAX_BOOTSTRAP_CLUSTERS = 1000


def compute_mean_sensitivity(labels: Array, correct: Array, weights: Array) -> float:
    """Return the weighted sensitivity, averaged over classes. Each label up to the maximum must occur."""
    return float(np.mean(np.bincount(labels, weights * correct) / np.bincount(labels, weights)))


def bootstrap_balanced_accuracy(
    patients: Array, labels: Array, correct: Array, weights: Array, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Return the balanced accuracy of the classes present, and its 95% interval by the Bayesian bootstrap.

    The lower limit adds one misclassified pseudo-patient, divided among the classes, and the upper limit adds
    a correctly classified one. Otherwise a few correct predictions would give an interval of zero width.

    Args:
        patients: Each sample's patient.
        labels: Each sample's true class.
        correct: Whether each sample was classified correctly, or the fraction of repeats in which it was.
        weights: Each sample's weight.
        rng: The source of the resampling weights.
    """
    patient_indices = np.unique(patients, return_inverse=True)[1]
    class_indices = np.unique(labels, return_inverse=True)[1]
    cluster_indices = rng.permutation(patient_indices.max() + 1)[patient_indices] % MAX_BOOTSTRAP_CLUSTERS
    cluster_count = cluster_indices.max() + 1
    class_count = int(class_indices.max()) + 1

    # The weights of the correct and of the incorrect predictions, by cluster and class.
    outcome_weights = np.zeros((2, cluster_count, class_count))
    np.add.at(outcome_weights[0], (cluster_indices, class_indices), weights * correct)
    np.add.at(outcome_weights[1], (cluster_indices, class_indices), weights * (1 - correct))
    total_weights = outcome_weights.sum(axis=0)
    mean_cluster_weights = total_weights.sum(axis=0) / np.count_nonzero(total_weights, axis=0)

    pseudo_weights = mean_cluster_weights * rng.gamma(
        1 / class_count, size=(BOOTSTRAP_RESAMPLE_COUNT, class_count)
    )
    hits, misses = rng.exponential(size=(BOOTSTRAP_RESAMPLE_COUNT, cluster_count)) @ outcome_weights
    totals = hits + misses + pseudo_weights
    low = float(np.percentile((hits / totals).mean(axis=1), 2.5))
    high = float(np.percentile(((hits + pseudo_weights) / totals).mean(axis=1), 97.5))
    return compute_mean_sensitivity(class_indices, correct, weights), low, high
