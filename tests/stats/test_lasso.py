import json
from pathlib import Path

import numpy as np
import pytest

from acinus.signatures.classifier import fit_cross_validated_lasso
from acinus.signatures.records import SignatureSettings
from acinus.stats import lasso
from acinus.stats.lasso import compute_penalty_path, fit_lasso_paths

GLMNET_PROBLEMS = json.loads(Path(__file__).with_name("glmnet_results.json").read_text(encoding="utf-8"))


def fit_single_path(features, targets, weights, is_grouped, penalties):
    return fit_lasso_paths(features, targets, weights[None], is_grouped, penalties)[0]


def get_glmnet_inputs(name):
    """Return a problem's features, one-hot targets and weights."""
    problem = GLMNET_PROBLEMS[name]
    labels = np.array(problem["labels"])
    return np.array(problem["values"]), np.eye(labels.max() + 1)[labels], np.array(problem["weights"])


def make_ill_conditioned_problem(case, class_count):
    """Return the features, one-hot targets and weights of 30 samples."""
    rng = np.random.default_rng(class_count)
    labels = np.arange(30) % class_count
    separation = 10 if case == "separable" else 1
    noise_sd = 0.01 if case == "correlated" else 0.5
    latent = rng.normal(size=(30, 6)) + separation * np.eye(6)[labels]
    features = latent @ rng.normal(size=(6, 20)) + rng.normal(0, noise_sd, (30, 20))
    if case == "duplicated":
        features = np.c_[features, -features, features + rng.normal(0, 1e-6, features.shape), np.ones(30)]
    weights = 10 ** rng.uniform(-3, 1, 30) if case == "weighted" else np.ones(30)
    target_count = class_count + 1 if case == "empty class" else class_count
    return features, np.eye(target_count)[labels], weights


@pytest.mark.parametrize("penalty", ["lasso", "group"])
@pytest.mark.parametrize("name", GLMNET_PROBLEMS)
def test_lasso_path_and_cross_validation_match_glmnet(name, penalty):
    features, targets, weights = get_glmnet_inputs(name)
    expected = GLMNET_PROBLEMS[name][penalty]
    recorded_indices = GLMNET_PROBLEMS[name]["shown"]
    is_grouped = penalty == "group"
    penalties = compute_penalty_path(features, targets, weights, is_grouped, 100, 0.01)
    assert penalties[recorded_indices] == pytest.approx(expected["penalties"], rel=1e-6)
    probabilities = fit_single_path(features, targets, weights, is_grouped, penalties).predict_probabilities(
        features
    )
    assert np.abs(probabilities[recorded_indices] - expected["probabilities"]).max() < 0.001

    feature_names = [str(index) for index in range(features.shape[1])]
    folds = np.array(GLMNET_PROBLEMS[name]["folds"])
    for rule in ("min", "1se"):
        settings = SignatureSettings(penalty=penalty, rule=rule)
        classifier = fit_cross_validated_lasso(
            feature_names, features, targets, weights, folds, settings, "lesion"
        )
        assert classifier.penalty == pytest.approx(expected[rule], rel=1e-6)
        assert classifier.predict_probabilities(features, feature_names) == pytest.approx(
            probabilities[penalties == classifier.penalty][0]
        )


def test_lasso_probabilities_ignore_constant_and_duplicated_features():
    features, targets, _ = get_glmnet_inputs("weighted")
    padded_features = np.c_[features, features[:, :3], np.full(60, 0.1), np.zeros(60)]
    weights = np.ones(60)
    penalties = compute_penalty_path(features, targets, weights, False, 30, 0.01)
    expected = fit_single_path(features, targets, weights, False, penalties).predict_probabilities(features)
    padded_path = fit_single_path(padded_features, targets, weights, False, penalties)
    assert np.abs(padded_path.predict_probabilities(padded_features) - expected).max() < 0.001


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("class_count", [2, 3, 6])
@pytest.mark.parametrize("case", ["correlated", "duplicated", "separable", "weighted", "empty class"])
def test_lasso_solution_satisfies_kkt_conditions(case, class_count, is_grouped):
    def compute_group_norms(values):
        return np.linalg.norm(values, axis=2, keepdims=True) if is_grouped else np.abs(values)

    features, targets, weights = make_ill_conditioned_problem(case, class_count)
    penalties = compute_penalty_path(features, targets, weights, is_grouped, 10, 0.01)
    path = fit_single_path(features, targets, weights, is_grouped, penalties)
    residuals = (path.predict_probabilities(features) - targets) * (weights / weights.sum())[:, None]
    standardized = (features - path.feature_means) / path.feature_sds
    subgradients = -standardized.T @ residuals / penalties[:, None, None]
    coefficients = path.coefficients[:, 1:]
    norms = compute_group_norms(coefficients)
    assert np.abs(residuals.sum(axis=1)).max() < 1e-4
    assert compute_group_norms(subgradients).max() < 1 + 1e-4
    assert (np.abs(subgradients * norms - coefficients) <= 1e-4 * norms).all()


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("max_batch_elements", [1, 4000, 10**6])
def test_fit_lasso_paths_omits_zero_weight_samples_at_any_batch_size(
    is_grouped, max_batch_elements, monkeypatch
):
    monkeypatch.setattr(lasso, "MAX_BATCH_ELEMENTS", max_batch_elements)
    features, targets, weights = make_ill_conditioned_problem("separable", 3)
    features[0] *= 1e4
    # The penalties are small enough for the paths to end early, each at a different one.
    penalties = compute_penalty_path(features, targets, weights, is_grouped, 20, 1e-4)
    fold_masks = np.arange(30) % 5 != np.arange(5)[:, None]
    paths = fit_lasso_paths(features, targets, weights * fold_masks, is_grouped, penalties)
    for mask, path in zip(fold_masks, paths, strict=True):
        subset_path = fit_single_path(features[mask], targets[mask], weights[mask], is_grouped, penalties)
        expected = subset_path.predict_probabilities(features[mask])
        assert path.predict_probabilities(features[mask]) == pytest.approx(expected, abs=1e-4)
        assert np.isfinite(path.coefficients).all()
