"""Multinomial logistic regression with a lasso or group lasso penalty, along a regularization path.

The objective, the standardization and the path are those of R's glmnet (Friedman et al., 2010). No maintained
Python library implements the multinomial group lasso, so `lasso_solver` does.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from acinus.geometry import Array
from acinus.stats.lasso_solver import ProblemBatch, solve_paths

# The limit of samples × coefficients in a batch. Batching small problems amortizes NumPy's call overhead;
# batching large ones would only use more memory.
MAX_BATCH_ELEMENTS = 500_000


@dataclass(frozen=True)
class LassoPath:
    """The fitted models of a regularization path.

    Attributes:
        penalties: The decreasing penalty strengths.
        feature_means: The weighted mean of each feature.
        feature_sds: The weighted standard deviation of each feature; infinite for a constant one.
        coefficients: Shape (penalties, 1 + features, classes): the intercepts, then the coefficients of the
            standardized features.
    """

    penalties: Array
    feature_means: Array
    feature_sds: Array
    coefficients: Array

    def predict_probabilities(self, features: Array) -> Array:
        """Map `features` of shape (samples, features) to probabilities (penalties, samples, classes)."""
        design = _build_design(features, self.feature_means, self.feature_sds)
        return np.asarray(softmax(design.T @ self.coefficients, axis=2))


def compute_penalty_path(
    features: Array, targets: Array, weights: Array, is_grouped: bool, count: int, min_ratio: float
) -> Array:
    """Return penalties that decrease geometrically from the smallest one that selects no feature.

    Args:
        features: Shape (samples, features).
        targets: The one-hot class labels, of shape (samples, classes).
        weights: Each sample's weight.
        is_grouped: Whether the penalty is the group lasso.
        count: The number of penalties.
        min_ratio: The ratio of the last penalty to the first.
    """
    weights = weights / weights.sum()
    standardized = _build_design(features, *_compute_feature_moments(features, weights))[1:]
    gradients = standardized @ (weights[:, None] * (targets - weights @ targets))
    gradient_norms = np.linalg.norm(gradients, axis=1) if is_grouped else np.abs(gradients)
    max_penalty = max(float(gradient_norms.max()), 1e-9)
    penalties: Array = max_penalty * np.geomspace(1, min_ratio, count)
    return penalties


def fit_lasso_paths(
    features: Array, targets: Array, weight_rows: Array, is_grouped: bool, penalties: Array
) -> list[LassoPath]:
    """Fit a regularization path for each row of `weight_rows`, such as each fold of a cross-validation.

    Args:
        features: Shape (samples, features).
        targets: The one-hot class labels, of shape (samples, classes).
        weight_rows: Sample weights of shape (paths, samples). A weight of 0 omits the sample.
        is_grouped: Whether to use the group lasso, which selects a feature for all classes or for none.
        penalties: The decreasing penalty strengths.
    """
    class_count = targets.shape[1]
    batch_size = max(1, MAX_BATCH_ELEMENTS // (features.size * class_count))
    paths = []
    for batch_weights in np.split(weight_rows, range(batch_size, len(weight_rows), batch_size)):
        is_used = batch_weights.any(axis=0)
        used_features = features[is_used]
        weights = batch_weights[:, is_used] / batch_weights.sum(axis=1, keepdims=True)
        moments = [_compute_feature_moments(used_features, row) for row in weights]
        batch = ProblemBatch(
            design=np.array([_build_design(used_features, means, sds) for means, sds in moments]),
            targets=targets[is_used].T.copy(),
            weights=weights[:, None],
            group_size=class_count if is_grouped else 1,
        )
        for (means, sds), coefficients in zip(moments, solve_paths(batch, penalties), strict=True):
            paths.append(LassoPath(penalties, means, sds, coefficients))
    return paths


def _compute_feature_moments(features: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted means and SDs. A constant feature gets an infinite SD, so it is never selected."""
    means = weights @ features
    sds = np.sqrt(weights @ (features - means) ** 2)
    has_variation = sds > 1e-10 * np.abs(means)
    return means, np.where(has_variation, sds, np.inf)


def _build_design(features: Array, means: Array, sds: Array) -> Array:
    """Return a row of ones followed by a row for each standardized feature."""
    intercept_row: Array = np.ones(len(features))
    standardized: Array = (features - means) / sds
    return np.vstack([intercept_row, standardized.T])
