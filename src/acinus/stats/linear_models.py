"""Ordinary least-squares models of group means, for designs with covariates or with two factors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from acinus.geometry import Array
from acinus.stats.design import SIGNIFICANCE_LEVEL, ExperimentalDesign, GroupPair, HypothesisTestResult

NOT_ESTIMABLE_NOTE = "too few animals for these covariates, or one cannot be told apart from the groups"
TERM_NOT_ESTIMABLE_NOTE = "cannot be estimated from these groups"


@dataclass(frozen=True)
class _LeastSquaresFit:
    coefficients: Array
    residual_sum_of_squares: float
    residual_df: float


def build_indicator_matrix(codes: Array) -> Array:
    """Return the one-hot encoding of `codes`, with a column for each distinct value in sorted order."""
    return np.asarray(codes[:, None] == np.unique(codes), float)


def build_design_matrix(groups: Array, covariates: Array | None) -> Array | None:
    """Return an indicator column for each group present, followed by a basis of the covariates.

    Returns None if the matrix is rank-deficient or leaves no residual degrees of freedom.
    """
    indicators = build_indicator_matrix(groups)
    if covariates is not None:
        covariates = covariates[:, np.ptp(covariates, axis=0) > 0]
    if covariates is None or covariates.shape[1] == 0:
        return indicators if len(indicators) > indicators.shape[1] else None
    standardized = covariates - covariates.mean(axis=0)
    standardized /= standardized.std(axis=0)
    # An orthogonal basis, because a categorical level that is absent here makes the covariates collinear.
    basis = np.linalg.svd(standardized, full_matrices=False)[0][:, : compute_matrix_rank(standardized)]
    matrix = np.column_stack([indicators, basis])
    row_count, column_count = matrix.shape
    if row_count <= column_count or compute_matrix_rank(matrix) < column_count:
        return None
    return matrix


def compute_matrix_rank(matrix: Array) -> int:
    """Return the numerical rank of `matrix`."""
    return int(np.linalg.matrix_rank(matrix))


def build_t_test_result(
    test_name: str, pair: GroupPair, estimate: float, standard_error: float, df: float
) -> HypothesisTestResult:
    """Return the t-test and confidence interval of the difference `estimate`."""
    margin = stats.t.isf(SIGNIFICANCE_LEVEL / 2, df) * standard_error
    t_statistic = estimate / standard_error
    return HypothesisTestResult(
        test_name,
        pair,
        estimate=estimate,
        low=estimate - margin,
        high=estimate + margin,
        statistic=t_statistic,
        df=df,
        p=2 * stats.t.sf(abs(t_statistic), df),
    )


def compare_pairs_with_covariates(
    values: Array, groups: Array, covariates: Array, pairs: Sequence[GroupPair]
) -> list[HypothesisTestResult]:
    """Return a t-test of each pair's covariate-adjusted means, assuming equal variances."""
    test_name = "linear model with covariates"
    design_matrix = build_design_matrix(groups, covariates)
    if design_matrix is None:
        return [HypothesisTestResult(test_name, pair, note=NOT_ESTIMABLE_NOTE) for pair in pairs]
    model = _fit_least_squares(values, design_matrix)
    residual_sd = np.sqrt(model.residual_sum_of_squares / model.residual_df)
    pseudoinverse = np.linalg.pinv(design_matrix)
    results = []
    for pair in pairs:
        first, second = np.searchsorted(np.unique(groups), pair)
        estimate = model.coefficients[second] - model.coefficients[first]
        standard_error = residual_sd * np.linalg.norm(pseudoinverse[second] - pseudoinverse[first])
        results.append(build_t_test_result(test_name, pair, estimate, standard_error, model.residual_df))
    return results


def compute_anova_term_tests(
    values: Array, groups: Array, covariates: Array | None, design: ExperimentalDesign
) -> list[HypothesisTestResult]:
    """Return the F-test of each factor and of their interaction, from type II sums of squares."""
    factor_matrices = [
        build_indicator_matrix(np.array([design.groups[group][factor] for group in groups]))
        for factor in range(len(design.factors))
    ]
    base_columns: list[Array] = [np.ones((len(values), 1))]
    if covariates is not None:
        base_columns.append(covariates)

    def fit_terms(*term_matrices: Array) -> _LeastSquaresFit:
        return _fit_least_squares(values, np.column_stack([*base_columns, *term_matrices]))

    full_model = fit_terms(build_indicator_matrix(groups))
    additive_model = fit_terms(*factor_matrices)
    # For each term: the model without it, and the model with it.
    models_by_term = {}
    for index, factor_name in enumerate(design.factors):
        reduced_model = fit_terms(*factor_matrices[:index], *factor_matrices[index + 1 :])
        models_by_term[factor_name] = (reduced_model, additive_model)
    test_name = "ANOVA with covariates"
    if len(design.factors) > 1:
        test_name = "two-way ANOVA"
        models_by_term[" × ".join(design.factors)] = (additive_model, full_model)

    results = []
    df = full_model.residual_df
    for term, (reduced_model, extended_model) in models_by_term.items():
        df_effect = reduced_model.residual_df - extended_model.residual_df
        if df_effect < 1 or df < 1:
            results.append(HypothesisTestResult(test_name, term=term, note=TERM_NOT_ESTIMABLE_NOTE))
            continue
        sum_of_squares = max(
            reduced_model.residual_sum_of_squares - extended_model.residual_sum_of_squares, 0
        )
        f_statistic = sum_of_squares / df_effect / (full_model.residual_sum_of_squares / df)
        results.append(build_f_test_result(test_name, term, f_statistic, df_effect, df))
    return results


def build_f_test_result(
    test_name: str, term: str, f_statistic: float, df_effect: float, df: float
) -> HypothesisTestResult:
    """Return the F-test of `term`, with `df_effect` numerator and `df` denominator degrees of freedom."""
    p_value = stats.f.sf(f_statistic, df_effect, df)
    return HypothesisTestResult(
        test_name, term=term, statistic=f_statistic, df=df, df_effect=df_effect, p=p_value
    )


def _fit_least_squares(values: Array, design_matrix: Array) -> _LeastSquaresFit:
    coefficients, _, rank, _ = np.linalg.lstsq(design_matrix, values)
    residuals = values - design_matrix @ coefficients
    return _LeastSquaresFit(coefficients, (residuals**2).sum(), float(len(values) - rank))
