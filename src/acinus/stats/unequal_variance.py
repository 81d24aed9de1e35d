"""Linear models with a separate variance for each group. Welch's t-test is their simplest case.

The tests are those of Brunner, Dette and Munk (1997), which reduce to Satterthwaite's for one difference.
"""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Self

import numpy as np

from acinus.geometry import Array
from acinus.stats.design import ExperimentalDesign, GroupPair, HypothesisTestResult
from acinus.stats.linear_models import (
    NOT_ESTIMABLE_NOTE,
    TERM_NOT_ESTIMABLE_NOTE,
    build_f_test_result,
    build_indicator_matrix,
    build_t_test_result,
)

MIN_DEGREES_OF_FREEDOM = 0.2
OMNIBUS_TEST_NAME = "Brunner-Dette-Munk"


@dataclass(frozen=True)
class _NullDistribution:
    """The expectation of a quadratic form of the means under the null hypothesis, and its F approximation."""

    expectation: float
    df_effect: float
    df: float


@dataclass(frozen=True)
class HeteroscedasticFit:
    """A fitted linear model with a variance for each group.

    Attributes:
        groups: The indices of the groups that have observations, in increasing order.
        means: The covariate-adjusted mean of each of `groups`.
        covariances: Each group's contribution to the covariance matrix of `means`.
        degrees_of_freedom: Each group's residual degrees of freedom.
        residuals: The residual of each observation.
    """

    groups: list[int]
    means: Array
    covariances: Array
    degrees_of_freedom: Array
    residuals: Array

    @classmethod
    def from_observations(
        cls, values: Array, groups: Array, design_matrix: Array, variances: Array | None = None
    ) -> Self:
        """Fit the model.

        Args:
            values: The observations.
            groups: The group index of each observation.
            design_matrix: The result of `build_design_matrix`.
            variances: Each observation's variance, for weighted least squares. If None, the fit is unweighted
                and each group's variance is estimated from its residuals.
        """
        group_masks = build_indicator_matrix(groups).T
        root_weights = np.ones(len(values)) if variances is None else variances**-0.5
        pseudoinverse = np.linalg.pinv(design_matrix * root_weights[:, None]) * root_weights
        residuals = values - design_matrix @ (pseudoinverse @ values)
        leverages = np.einsum("ij,ji->i", design_matrix, pseudoinverse)
        df = np.maximum(group_masks @ (1 - leverages), 1e-9)
        if variances is None:
            variances = (group_masks @ residuals**2 / df) @ group_masks
        mean_weights = pseudoinverse[: len(group_masks)]
        covariances = np.array([(mean_weights * (mask * variances)) @ mean_weights.T for mask in group_masks])
        return cls(np.unique(groups).tolist(), mean_weights @ values, covariances, df, residuals)

    def compare_pair(self, test_name: str, pair: GroupPair) -> HypothesisTestResult:
        """Return the t-test of the difference between two groups' means."""
        contrast = np.zeros(len(self.groups))
        contrast[self.groups.index(pair[0])] = -1
        contrast[self.groups.index(pair[1])] = 1
        null = self._approximate_null_distribution(np.outer(contrast, contrast))
        if null is None:
            return HypothesisTestResult(test_name, pair, note=NOT_ESTIMABLE_NOTE)
        estimate = float(contrast @ self.means)
        return build_t_test_result(test_name, pair, estimate, math.sqrt(null.expectation), null.df)

    def compute_term_tests(self, design: ExperimentalDesign) -> list[HypothesisTestResult]:
        """Return the test of each factor and of their interaction.

        Only those levels of the last factor are used that occur with every level of the other factor.
        """
        index_by_levels = {design.groups[group]: index for index, group in enumerate(self.groups)}
        factor_levels = [list(dict.fromkeys(levels)) for levels in zip(*index_by_levels, strict=True)]
        other_levels = list(product(*factor_levels[:-1]))
        factor_levels[-1] = [
            level
            for level in factor_levels[-1]
            if all((*other, level) in index_by_levels for other in other_levels)
        ]
        factors_by_term = {name: {factor} for factor, name in enumerate(design.factors)}
        factors_by_term[" × ".join(design.factors)] = set(range(len(factor_levels)))
        level_counts = [len(levels) for levels in factor_levels]
        if min(level_counts) < 2:
            return [_build_inestimable_result(term) for term in factors_by_term]
        selection = np.eye(len(self.groups))[[index_by_levels[levels] for levels in product(*factor_levels)]]
        return [
            self._test_term(term, selection.T @ _build_term_projection(level_counts, factors) @ selection)
            for term, factors in factors_by_term.items()
        ]

    def _test_term(self, term: str, projection: Array) -> HypothesisTestResult:
        null = self._approximate_null_distribution(projection)
        if null is None:
            return _build_inestimable_result(term)
        f_statistic = self.means @ projection @ self.means / null.expectation
        return build_f_test_result(OMNIBUS_TEST_NAME, term, f_statistic, null.df_effect, null.df)

    def _approximate_null_distribution(self, projection: Array) -> _NullDistribution | None:
        """Describe `means @ projection @ means`, or return None if its variance cannot be estimated."""
        contributions = np.einsum("ij,gji->g", projection, self.covariances)
        expectation = contributions.sum()
        if expectation <= 1e-20 * (self.means**2).max():
            return None
        if (self.degrees_of_freedom[projection.diagonal() > 0] < MIN_DEGREES_OF_FREEDOM).any():
            return None
        projected_covariance = projection @ self.covariances.sum(0)
        return _NullDistribution(
            expectation,
            df_effect=expectation**2 / np.trace(projected_covariance @ projected_covariance),
            df=expectation**2 / (contributions**2 / self.degrees_of_freedom).sum(),
        )


def _build_term_projection(level_counts: list[int], factors: set[int]) -> Array:
    """Return the matrix that centers the cell means along `factors`, and averages them along the others."""
    matrices = []
    for factor, level_count in enumerate(level_counts):
        averaging = np.full((level_count, level_count), 1 / level_count)
        matrices.append(np.eye(level_count) - averaging if factor in factors else averaging)
    return np.asarray(reduce(np.kron, matrices))


def _build_inestimable_result(term: str) -> HypothesisTestResult:
    return HypothesisTestResult(OMNIBUS_TEST_NAME, term=term, note=TERM_NOT_ESTIMABLE_NOTE)
