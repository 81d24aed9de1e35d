"""Fitting of a signature's classifiers, with the lasso penalty chosen by an inner cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from acinus.errors import SignatureError
from acinus.geometry import Array
from acinus.signatures.dataset import SignatureDataset
from acinus.signatures.records import FeatureTerm, LogisticClassifier, SignatureSettings
from acinus.stats.lasso import compute_penalty_path, fit_lasso_paths

MIN_PENALTY_RATIO = 0.01
# A nucleus-level fit has many more samples, so it uses fewer penalties and folds.
PENALTY_COUNT_BY_LEVEL = {"lesion": 100, "nucleus": 20}
FOLD_COUNT_BY_LEVEL = {"lesion": 10, "nucleus": 5}
MAX_FITTED_NUCLEI = 4000
MAX_FOLD_ASSIGNMENT_ATTEMPTS = 1000
# Later attempts are not stratified, which can succeed when patients have several diagnoses.
MAX_STRATIFIED_ATTEMPTS = 100
MAX_CALIBRATION_EXPONENT = 20
# Probabilities are clipped as in glmnet, so that one confident error does not determine the penalty.
MIN_PROBABILITY = 1e-5
MIN_NONZERO_COEFFICIENT = 1e-9
LOSS_TOLERANCE = 1e-12


@dataclass(frozen=True)
class SignatureClassifiers:
    """A classifier of lesions' mean features and, for a nucleus-level signature, one of single nuclei."""

    lesion_classifier: LogisticClassifier
    nucleus_classifier: LogisticClassifier | None
    calibration_exponent: float = 1

    @property
    def selected_features(self) -> list[str]:
        """The features of the classifier that makes the predictions."""
        return list((self.nucleus_classifier or self.lesion_classifier).terms)

    def predict_lesion(
        self, feature_means: Array, nucleus_features: Array, feature_names: list[str]
    ) -> tuple[Array, Array]:
        """Classify one lesion.

        Returns:
            The probability of each diagnosis, and the fraction of the nuclei that is assigned to each. The
            second array is empty if there is no `nucleus_classifier`.
        """
        if self.nucleus_classifier is None:
            probabilities = self.lesion_classifier.predict_probabilities(feature_means[None], feature_names)
            return probabilities[0], np.zeros(0)
        probabilities = self.nucleus_classifier.predict_probabilities(nucleus_features, feature_names)
        nucleus_count, diagnosis_count = probabilities.shape
        fractions = np.bincount(probabilities.argmax(axis=1), minlength=diagnosis_count) / nucleus_count
        log_means = np.log(probabilities.mean(axis=0) + MIN_PROBABILITY)
        return softmax(self.calibration_exponent * log_means), fractions

    def predict_rows(self, dataset: SignatureDataset, rows: Array) -> Array:
        """Return the probabilities, of shape (`rows`, diagnoses), of some lesions of `dataset`."""
        probabilities = []
        for row in rows:
            lesion_probabilities, _ = self.predict_lesion(
                dataset.feature_means[row], dataset.nucleus_features[row], dataset.feature_names
            )
            probabilities.append(lesion_probabilities)
        return np.array(probabilities)


def fit_signature_classifiers(
    dataset: SignatureDataset, rows: Array, settings: SignatureSettings, rng: np.random.Generator
) -> SignatureClassifiers:
    """Fit to the lesions with the indices `rows`, using no information from the other lesions."""
    one_hot_labels = np.eye(len(dataset.diagnoses))[dataset.labels[rows]]
    lesion_classifier = fit_cross_validated_lasso(
        dataset.feature_names,
        dataset.feature_means[rows],
        one_hot_labels,
        dataset.sample_weights[rows],
        _assign_inner_folds(dataset, rows, "lesion", rng),
        settings,
        "lesion",
    )
    if settings.level == "lesion":
        return SignatureClassifiers(lesion_classifier, None)
    nucleus_classifier = _fit_nucleus_classifier(dataset, rows, lesion_classifier, settings, rng)
    uncalibrated = SignatureClassifiers(lesion_classifier, nucleus_classifier)
    exponent = _fit_calibration_exponent(dataset, rows, uncalibrated)
    return SignatureClassifiers(lesion_classifier, nucleus_classifier, exponent)


def assign_stratified_group_folds(
    patients: Array,
    labels: Array,
    fold_count: int,
    rng: np.random.Generator,
    is_acceptable: Callable[[Array], bool],
) -> Array:
    """Assign each lesion to a fold, keeping each patient in one fold and balancing the diagnoses.

    Args:
        patients: Each lesion's patient.
        labels: Each lesion's diagnosis index.
        fold_count: The number of folds.
        rng: The source of the random assignment.
        is_acceptable: Tests the lesion counts, of shape (folds, diagnoses). Assignments are drawn until
            one passes.

    Raises:
        SignatureError: If none of MAX_FOLD_ASSIGNMENT_ATTEMPTS assignments passes.
    """
    _, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = patient_indices.max() + 1
    # A patient's stratum is the bit set of their diagnoses.
    strata = np.zeros(patient_count, int)
    np.bitwise_or.at(strata, patient_indices, 1 << labels)
    for attempt in range(MAX_FOLD_ASSIGNMENT_ATTEMPTS):
        random_keys = rng.random(patient_count)
        stratum_keys = rng.permutation(strata.max() + 1)[strata]
        if attempt >= MAX_STRATIFIED_ATTEMPTS:
            stratum_keys[:] = 0
        patient_order = np.lexsort((random_keys, stratum_keys))
        folds = (np.argsort(patient_order) % fold_count)[patient_indices]
        lesion_counts = np.zeros((fold_count, labels.max() + 1), int)
        np.add.at(lesion_counts, (folds, labels), 1)
        if is_acceptable(lesion_counts):
            return np.asarray(folds)
    raise SignatureError(
        f"cannot create {fold_count} stratified folds from {patient_count} patients: "
        "too few patients for every split to contain every diagnosis"
    )


def fit_cross_validated_lasso(
    feature_names: list[str],
    values: Array,
    one_hot_labels: Array,
    weights: Array,
    folds: Array,
    settings: SignatureSettings,
    level: str,
) -> LogisticClassifier:
    """Fit a multinomial lasso to all samples, at the penalty that cross-validation selects.

    Args:
        feature_names: The names of the columns of `values`.
        values: An array of shape (samples, features).
        one_hot_labels: An array of shape (samples, diagnoses).
        weights: Each sample's weight.
        folds: Each sample's fold index.
        settings: The type of penalty, the loss and the selection rule.
        level: "lesion" or "nucleus", which sets the number of penalties.
    """
    is_grouped = settings.penalty == "group"
    penalties = compute_penalty_path(
        values, one_hot_labels, weights, is_grouped, PENALTY_COUNT_BY_LEVEL[level], MIN_PENALTY_RATIO
    )
    fold_weights = np.bincount(folds, weights)
    held_out_masks = folds == np.arange(len(fold_weights))[:, None]
    weights_by_fit = np.vstack([weights, weights * ~held_out_masks])
    full_path, *fold_paths = fit_lasso_paths(values, one_hot_labels, weights_by_fit, is_grouped, penalties)
    fold_losses = []
    for mask, fold_path in zip(held_out_masks, fold_paths, strict=True):
        probabilities = fold_path.predict_probabilities(values[mask])
        losses = _compute_losses(probabilities, one_hot_labels[mask], settings.criterion)
        fold_losses.append(np.average(losses, axis=1, weights=weights[mask]))

    best_index = _select_penalty_index(np.array(fold_losses), fold_weights, settings.rule)
    intercepts, *coefficient_rows = full_path.coefficients[best_index]
    terms = {}
    for name, mean, sd, coefficients in zip(
        feature_names, full_path.feature_means, full_path.feature_sds, coefficient_rows, strict=True
    ):
        if np.abs(coefficients).max() > MIN_NONZERO_COEFFICIENT:
            terms[name] = FeatureTerm(mean=mean, sd=sd, coefficients=coefficients.tolist())
    return LogisticClassifier(penalty=penalties[best_index], intercepts=intercepts.tolist(), terms=terms)


def _assign_inner_folds(
    dataset: SignatureDataset, rows: Array, level: str, rng: np.random.Generator
) -> Array:
    patients = dataset.patient_indices[rows]
    fold_count = min(FOLD_COUNT_BY_LEVEL[level], len(set(patients)))
    return assign_stratified_group_folds(
        patients, dataset.labels[rows], fold_count, rng, _has_all_diagnoses_in_training
    )


def _has_all_diagnoses_in_training(lesion_counts: Array) -> bool:
    """Return whether every diagnosis remains after any one fold is held out."""
    return bool((lesion_counts.sum(axis=0) > lesion_counts).all())


def _fit_nucleus_classifier(
    dataset: SignatureDataset,
    rows: Array,
    lesion_classifier: LogisticClassifier,
    settings: SignatureSettings,
    rng: np.random.Generator,
) -> LogisticClassifier:
    """Fit to single nuclei. They have no diagnosis, so `lesion_classifier` imputes their labels."""
    lesion_weights = dataset.sample_weights[rows]
    quotas = np.ceil(MAX_FITTED_NUCLEI * lesion_weights / lesion_weights.sum()).astype(int)
    samples = [dataset.nucleus_features[row][:quota] for row, quota in zip(rows, quotas, strict=True)]
    nucleus_counts = np.array([len(sample) for sample in samples])
    values = np.vstack(samples).astype(float)
    imputed_labels = lesion_classifier.predict_probabilities(values, dataset.feature_names).argmax(axis=1)
    return fit_cross_validated_lasso(
        dataset.feature_names,
        values,
        np.eye(len(dataset.diagnoses))[imputed_labels],
        np.repeat(lesion_weights / nucleus_counts, nucleus_counts),
        np.repeat(_assign_inner_folds(dataset, rows, "nucleus", rng), nucleus_counts),
        settings,
        "nucleus",
    )


def _fit_calibration_exponent(
    dataset: SignatureDataset, rows: Array, classifiers: SignatureClassifiers
) -> float:
    """Minimize the cross-entropy between the nucleus-level and the lesion-level probabilities.

    Imputed labels discard the lesion classifier's uncertainty, and this restores it.
    """
    weights = dataset.sample_weights[rows]
    targets = classifiers.lesion_classifier.predict_probabilities(
        dataset.feature_means[rows], dataset.feature_names
    )
    log_probabilities = np.log(classifiers.predict_rows(dataset, rows))

    def compute_cross_entropy(exponent: float) -> float:
        log_likelihoods = (targets * log_softmax(exponent * log_probabilities, axis=1)).sum(axis=1)
        return float(-weights @ log_likelihoods)

    return float(minimize_scalar(compute_cross_entropy, bounds=(0, MAX_CALIBRATION_EXPONENT)).x)


def _compute_losses(probabilities: Array, one_hot_labels: Array, criterion: str) -> Array:
    """Map probabilities of shape (penalties, samples, diagnoses) to losses of shape (penalties, samples)."""
    if criterion == "error":
        return np.asarray(probabilities.argmax(axis=2) != one_hot_labels.argmax(axis=1))
    true_probabilities = (probabilities * one_hot_labels).sum(axis=2)
    return np.asarray(-2 * np.log(true_probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)))


def _select_penalty_index(fold_losses: Array, fold_weights: Array, rule: str) -> int:
    """Return the largest penalty whose mean loss is minimal or, by rule "1se", within a standard error."""
    mean_losses = np.average(fold_losses, axis=0, weights=fold_weights)
    max_loss = mean_losses.min() + LOSS_TOLERANCE
    if rule == "1se":
        variances = np.average((fold_losses - mean_losses) ** 2, axis=0, weights=fold_weights)
        standard_errors = np.sqrt(variances / (len(fold_weights) - 1))
        max_loss += standard_errors[mean_losses.argmin()]
    return int(np.argmax(mean_losses <= max_loss))
