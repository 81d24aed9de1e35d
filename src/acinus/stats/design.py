"""The experimental design of a group comparison, and the result of a hypothesis test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from acinus.geometry import Array

SIGNIFICANCE_LEVEL = 0.05
MIN_GROUP_SIZE = 2

# Two indices into `ExperimentalDesign.groups`: the reference group, and the group compared with it.
type GroupPair = tuple[int, int]


@dataclass(frozen=True)
class ExperimentalDesign:
    """The groups of an experiment with one or two factors.

    Attributes:
        factors: The names of the factors.
        groups: Each group's level of each factor.
        pairs: The pairs of groups to compare.
    """

    factors: tuple[str, ...]
    groups: tuple[tuple[str, ...], ...]
    pairs: tuple[GroupPair, ...]

    @classmethod
    def from_groups(
        cls, factors: Sequence[str], groups: Sequence[tuple[str, ...]], references: Sequence[str | None]
    ) -> Self:
        """Build the design that compares every two groups that differ in exactly one factor.

        Args:
            factors: The names of the factors.
            groups: Each group's level of each factor.
            references: Each factor's reference level. If it is not None, the other levels of that factor are
                compared only with it.
        """
        pairs = []
        for second, second_levels in enumerate(groups):
            for first, first_levels in enumerate(groups[:second]):
                differing = [
                    index for index in range(len(factors)) if first_levels[index] != second_levels[index]
                ]
                if len(differing) != 1:
                    continue
                (factor,) = differing
                if references[factor] == second_levels[factor]:
                    pairs.append((second, first))
                elif references[factor] in (None, first_levels[factor]):
                    pairs.append((first, second))
        return cls(tuple(factors), tuple(groups), tuple(pairs))

    def format_group_label(self, group: int) -> str:
        """Return the comma-separated level names of the group with index `group`."""
        return ", ".join(
            self.format_level_name(factor, level) for factor, level in enumerate(self.groups[group])
        )

    def format_level_name(self, factor: int, level: str) -> str:
        """Return `level`, preceded by the name of the factor with index `factor` if it is a bare number."""
        is_number = level.lstrip("-").replace(".", "").isdigit()
        return f"{self.factors[factor]} {level}" if is_number else level

    def split_by_group(self, values: Array, groups: Array) -> list[Array]:
        """Return the values of each group, where `groups` has the group index of each value."""
        return [values[groups == group] for group in range(len(self.groups))]


@dataclass(frozen=True)
class HypothesisTestResult:
    """The result of testing a pair of groups or a model term. A number that does not apply is NaN.

    Attributes:
        test: The name of the test, or "none" if none was possible.
        pair: The groups compared, in a pairwise test.
        term: The factor or interaction tested, in an omnibus test.
        estimate: The mean of the second group minus that of the first, or a correlation or kappa.
        low: The lower limit of the 95% confidence interval of `estimate`.
        high: Its upper limit.
        cohens_d: The standardized difference of the means.
        d_low: The lower limit of the 95% confidence interval of `cohens_d`.
        d_high: Its upper limit.
        r: The effect size of a rank test: z divided by the square root of the number of values.
        statistic: The test statistic.
        df: The degrees of freedom of t, or those of the denominator of F.
        df_effect: The degrees of freedom of the term.
        p: The two-sided p-value, not adjusted for multiple testing unless the test itself does that.
        note: The reason why the test was not possible.
    """

    test: str
    pair: GroupPair | None = None
    term: str = ""
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    cohens_d: float = math.nan
    d_low: float = math.nan
    d_high: float = math.nan
    r: float = math.nan
    statistic: float = math.nan
    df: float = math.nan
    df_effect: float = math.nan
    p: float = math.nan
    note: str = ""
