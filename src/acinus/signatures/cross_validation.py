"""The outer cross-validation of a signature: repeated 3:1 splits by patient.

Standardization, the choice of penalty and feature selection are all repeated within each split.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acinus.geometry import Array
from acinus.progress import Progress
from acinus.signatures.classifier import (
    SignatureClassifiers,
    assign_stratified_group_folds,
    fit_signature_classifiers,
)
from acinus.signatures.dataset import SignatureDataset
from acinus.signatures.records import (
    SIGNATURE_DECIMALS,
    CrossValidationResult,
    DiagnosisMetrics,
    LesionPrediction,
    SignatureSettings,
    compute_certainty,
)
from acinus.stats.balanced_accuracy import bootstrap_balanced_accuracy, compute_mean_sensitivity
from acinus.stats.metrics import compute_roc_auc, compute_roc_curve
from acinus.utils.concurrency import limit_blas_to_one_thread, parallel_map

OUTER_FOLD_COUNT = 4
# Lesions × features × diagnoses. Smaller fits mostly hold the GIL, so more threads only slow them.
SMALL_FIT_SIZE = 50_000
MAX_WORKERS_FOR_SMALL_FIT = {"lesion": 1, "nucleus": 2}
FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
# Makes interpolation return the top of a vertical segment of an ROC curve.
ROC_INTERPOLATION_OFFSET = 1e-9


@dataclass(frozen=True)
class _SplitResult:
    """The indices and probabilities of one split's held-out lesions, and the features that it selected."""

    rows: Array
    probabilities: Array
    selected_features: list[str]


@limit_blas_to_one_thread()
def fit_and_cross_validate(
    dataset: SignatureDataset, settings: SignatureSettings, worker_count: int, progress: Progress
) -> tuple[SignatureClassifiers, CrossValidationResult]:
    """Return the classifiers fitted to all lesions, and the held-out metrics.

    The splits are repetitions of a fourfold cross-validation, so every patient is tested equally often.
    """
    rng = np.random.default_rng(settings.seed)
    held_out_masks = []
    for _ in range(settings.splits // OUTER_FOLD_COUNT):
        folds = assign_stratified_group_folds(
            dataset.patient_indices, dataset.labels, OUTER_FOLD_COUNT, rng, lambda counts: bool(counts.all())
        )
        held_out_masks += [folds == fold for fold in range(OUTER_FOLD_COUNT)]
    training_rows = [np.flatnonzero(~mask) for mask in held_out_masks]
    training_rows.append(np.arange(len(dataset.labels)))
    if dataset.feature_means.size * len(dataset.diagnoses) < SMALL_FIT_SIZE:
        worker_count = min(worker_count, MAX_WORKERS_FOR_SMALL_FIT[settings.level])

    def fit_split(task: tuple[Array, np.random.Generator]) -> SignatureClassifiers:
        rows, split_rng = task
        return fit_signature_classifiers(dataset, rows, settings, split_rng)

    tasks = zip(training_rows, rng.spawn(len(training_rows)), strict=True)
    fits = []
    for classifiers in parallel_map(fit_split, tasks, worker_count):
        fits.append(classifiers)
        progress.update("Fitting", len(fits) / len(training_rows))
    *split_fits, final_fit = fits
    splits = []
    for classifiers, mask in zip(split_fits, held_out_masks, strict=True):
        rows = np.flatnonzero(mask)
        probabilities = classifiers.predict_rows(dataset, rows)
        splits.append(_SplitResult(rows, probabilities, classifiers.selected_features))
    return final_fit, _summarize_splits(dataset, splits, rng)


def _summarize_splits(
    dataset: SignatureDataset, splits: Sequence[_SplitResult], rng: np.random.Generator
) -> CrossValidationResult:
    labels = dataset.labels
    repetition_count = len(splits) // OUTER_FOLD_COUNT
    # These have one element for each held-out prediction, so each lesion occurs `repetition_count` times.
    rows = np.concatenate([split.rows for split in splits])
    probabilities = np.vstack([split.probabilities for split in splits])
    weights = dataset.sample_weights[rows]
    is_correct = probabilities.argmax(axis=1) == labels[rows]
    certainty, is_uncertain = compute_certainty(probabilities)

    lesion_accuracies = np.bincount(rows, is_correct) / repetition_count
    probability_sums = np.column_stack([np.bincount(rows, column) for column in probabilities.T])
    mean_probabilities = (probability_sums / repetition_count).round(SIGNATURE_DECIMALS)
    accuracy, low, high = bootstrap_balanced_accuracy(
        dataset.patient_indices, labels, lesion_accuracies, dataset.sample_weights, rng
    )
    selection_counts = Counter(name for split in splits for name in split.selected_features)
    return CrossValidationResult(
        balanced_accuracy=accuracy,
        low=low,
        high=high,
        balanced_accuracy_by_lesion=compute_mean_sensitivity(labels, lesion_accuracies, np.ones(len(labels))),
        by_split=tuple(_compute_split_accuracy(dataset, split) for split in splits),
        classes={
            diagnosis: _compute_diagnosis_metrics(dataset, splits, label, lesion_accuracies)
            for label, diagnosis in enumerate(dataset.diagnoses)
        },
        certainty_when_right=_compute_masked_mean(certainty, weights, is_correct),
        certainty_when_wrong=_compute_masked_mean(certainty, weights, ~is_correct),
        uncertain_when_right=_compute_masked_mean(is_uncertain, weights, is_correct),
        uncertain_when_wrong=_compute_masked_mean(is_uncertain, weights, ~is_correct),
        chosen={name: count / len(splits) for name, count in selection_counts.most_common()},
        calls=tuple(
            LesionPrediction(lesion=lesion, probabilities=tuple(lesion_probabilities))
            for lesion, lesion_probabilities in zip(dataset.lesions, mean_probabilities.tolist(), strict=True)
        ),
    )


def _compute_split_accuracy(dataset: SignatureDataset, split: _SplitResult) -> float:
    labels = dataset.labels[split.rows]
    is_correct = split.probabilities.argmax(axis=1) == labels
    return compute_mean_sensitivity(labels, is_correct, dataset.sample_weights[split.rows])


def _compute_diagnosis_metrics(
    dataset: SignatureDataset, splits: Sequence[_SplitResult], label: int, lesion_accuracies: Array
) -> DiagnosisMetrics:
    has_label = dataset.labels == label
    curves = []
    areas = []
    for split in splits:
        false_positive_rates, true_positive_rates = compute_roc_curve(
            has_label[split.rows], split.probabilities[:, label], dataset.sample_weights[split.rows]
        )
        sampled_rates = FALSE_POSITIVE_RATES + ROC_INTERPOLATION_OFFSET
        curves.append(np.interp(sampled_rates, false_positive_rates, true_positive_rates))
        areas.append(compute_roc_auc(false_positive_rates, true_positive_rates))
    return DiagnosisMetrics(
        patients=len(set(dataset.patient_indices[has_label])),
        lesions=int(has_label.sum()),
        sensitivity=float(np.average(lesion_accuracies, weights=dataset.sample_weights * has_label)),
        auc=float(np.mean(areas)),
        true_positive_rates=tuple(np.mean(curves, axis=0).round(SIGNATURE_DECIMALS).tolist()),
    )


def _compute_masked_mean(values: Array, weights: Array, mask: Array) -> float | None:
    return float(np.average(values, weights=weights * mask)) if mask.any() else None
