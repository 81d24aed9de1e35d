"""Comparing a per-lesion measure between groups, in a linear mixed model with a random intercept per animal.

Each group has its own between-animal and within-animal variances; for one group the model is that of R's
`nlme::lme`. Each animal's count, mean and sum of squares are sufficient statistics, so the fit takes the
same time for any number of lesions.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from acinus.geometry import Array
from acinus.stats.design import MIN_GROUP_SIZE, ExperimentalDesign, HypothesisTestResult
from acinus.stats.group_comparison import NO_VARIATION_NOTE, has_variation
from acinus.stats.linear_models import NOT_ESTIMABLE_NOTE, build_design_matrix
from acinus.stats.unequal_variance import HeteroscedasticFit

MIXED_MODEL_TEST_NAME = "mixed model"
TOO_FEW_ANIMALS_NOTE = f"a group has fewer than {MIN_GROUP_SIZE} animals with lesions"
LOG_VARIANCE_RATIO_GRID = np.arange(-16.0, 31)
# The variance of a constant group, as a fraction of the largest variance.
MIN_RELATIVE_VARIANCE = 1e-9
# The variance of every group if all are constant.
MIN_ABSOLUTE_VARIANCE = 1e-100


def compare_nested_groups(
    values: Array, animals: Array, groups: Array, design: ExperimentalDesign, covariates: Array | None = None
) -> list[HypothesisTestResult]:
    """Return the test of each of `design.pairs`.

    Args:
        values: One value for each lesion.
        animals: Each lesion's animal, as an index into `groups` and `covariates`.
        groups: Each animal's index into `design.groups`.
        design: The groups, and the pairs to compare.
        covariates: A numeric matrix with a row for each animal, to adjust for.
    """
    present_animals, animal_indices, counts = np.unique(animals, return_inverse=True, return_counts=True)
    groups = groups[present_animals]
    means = np.bincount(animal_indices, values) / counts
    sums_of_squares = np.bincount(animal_indices, (values - means[animal_indices]) ** 2)
    samples = design.split_by_group(means, groups)
    note_by_pair = {
        pair: _find_untestable_reason(samples[pair[0]], samples[pair[1]]) for pair in design.pairs
    }

    model = None
    if not all(note_by_pair.values()):
        included = np.bincount(groups)[groups] >= MIN_GROUP_SIZE
        if covariates is not None:
            covariates = covariates[present_animals][included]
        design_matrix = build_design_matrix(groups[included], covariates)
        if design_matrix is not None:
            model = _fit_mixed_model(
                means[included], counts[included], sums_of_squares[included], groups[included], design_matrix
            )
    results = []
    for pair, note in note_by_pair.items():
        if note or model is None:
            results.append(HypothesisTestResult("none", pair, note=note or NOT_ESTIMABLE_NOTE))
        else:
            results.append(model.compare_pair(MIXED_MODEL_TEST_NAME, pair))
    return results


def _find_untestable_reason(first_means: Array, second_means: Array) -> str:
    """Return why two groups of animal means cannot be compared, or an empty string if they can."""
    if min(len(first_means), len(second_means)) < MIN_GROUP_SIZE:
        return TOO_FEW_ANIMALS_NOTE
    return "" if has_variation(first_means) or has_variation(second_means) else NO_VARIATION_NOTE


def _fit_mixed_model(
    means: Array, counts: Array, sums_of_squares: Array, groups: Array, design_matrix: Array
) -> HeteroscedasticFit:
    """Fit the animals' means by weighted least squares. Each array has an element for each animal."""
    unweighted = HeteroscedasticFit.from_observations(means, groups, design_matrix)
    variances = np.zeros(len(means))
    for group, df in zip(unweighted.groups, unweighted.degrees_of_freedom, strict=True):
        in_group = groups == group
        # Inflate the residuals for the degrees of freedom that the covariates use.
        residuals = unweighted.residuals[in_group] * np.sqrt((in_group.sum() - 1) / df)
        variances[in_group] = _estimate_mean_variances(
            residuals, counts[in_group], sums_of_squares[in_group].sum()
        )
    min_variance = MIN_RELATIVE_VARIANCE * float(variances.max())
    if min_variance == 0:
        min_variance = MIN_ABSOLUTE_VARIANCE
    return HeteroscedasticFit.from_observations(
        means, groups, design_matrix, np.maximum(variances, min_variance)
    )


def _estimate_mean_variances(means: Array, counts: Array, within_sum_of_squares: float) -> Array:
    """Return the variance of each animal's mean in one group, by restricted maximum likelihood (REML)."""
    if within_sum_of_squares <= 1e-12 * means.var():
        # Lesions that all equal their animal's mean carry the information of a single lesion.
        return np.full(len(means), means.var(ddof=1))
    df = counts.sum() - 1

    def compute_weighted_squares(log_ratio: float) -> tuple[Array, float]:
        """Return the weights and total sum of squares, given log(between variance / within variance)."""
        weights = 1 / (np.exp(log_ratio) + 1 / counts)
        group_mean = weights @ means / weights.sum()
        return weights, within_sum_of_squares + weights @ (means - group_mean) ** 2

    def compute_deviance(log_ratio: float) -> float:
        weights, sum_of_squares = compute_weighted_squares(log_ratio)
        return float(df * np.log(sum_of_squares) - np.log(weights).sum() + np.log(weights.sum()))

    # With unequal counts there can be several local minima, so the search starts from the best grid point.
    start = min(LOG_VARIANCE_RATIO_GRID, key=compute_deviance)
    solution = minimize_scalar(compute_deviance, bounds=(start - 1, start + 1), options={"xatol": 1e-7})
    weights, sum_of_squares = compute_weighted_squares(solution.x)
    return np.asarray(sum_of_squares / df / weights)
