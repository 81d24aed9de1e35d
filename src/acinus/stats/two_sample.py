"""Two-sample tests. In each, `first` is the reference and the estimate is `second` minus `first`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special, stats

from acinus.geometry import Array
from acinus.stats.design import SIGNIFICANCE_LEVEL, HypothesisTestResult

type TwoSampleTest = Callable[[Array, Array], HypothesisTestResult]

MAX_EXACT_SAMPLE_SIZE = 50
MAX_PERMUTATIONS = 20_000
# Above these, SciPy's non-central t distribution can take minutes, and the normal approximation is accurate.
MAX_NONCENTRAL_DF = 1000
MAX_NONCENTRAL_T = 300


def run_welch_t_test(first: Array, second: Array) -> HypothesisTestResult:
    """Run a t-test that does not assume equal variances."""
    return _run_t_test("Welch t", first, second, equal_var=False)


def run_student_t_test(first: Array, second: Array) -> HypothesisTestResult:
    """Run a t-test that assumes equal variances."""
    return _run_t_test("Student t", first, second, equal_var=True)


def run_mann_whitney_test(first: Array, second: Array) -> HypothesisTestResult:
    """Run a Mann-Whitney test, with Welch's estimate. It is exact for small samples, even with ties."""
    pooled = np.r_[first, second]
    has_ties = len(np.unique(pooled)) < len(pooled)
    is_small = max(len(first), len(second)) <= MAX_EXACT_SAMPLE_SIZE
    method = "asymptotic"
    if is_small and not has_ties:
        method = "exact"
    elif is_small and math.comb(len(pooled), len(first)) <= MAX_PERMUTATIONS:
        method = stats.PermutationMethod(n_resamples=MAX_PERMUTATIONS)
    result = stats.mannwhitneyu(second, first, method=method)
    pair_count = len(first) * len(second)
    statistic_sd = math.sqrt(stats.tiecorrect(stats.rankdata(pooled)) * pair_count * (len(pooled) + 1) / 12)
    z = (result.statistic - pair_count / 2) / statistic_sd
    return replace(
        run_welch_t_test(first, second),
        test="Mann-Whitney, normal approximation" if method == "asymptotic" else "Mann-Whitney, exact",
        statistic=result.statistic,
        df=math.nan,
        p=result.pvalue,
        r=z / math.sqrt(len(pooled)),
    )


def run_kolmogorov_smirnov_test(first: Array, second: Array) -> HypothesisTestResult:
    """Run a Kolmogorov-Smirnov test, with Welch's estimate.

    SciPy's p-value ignores ties, so small samples with ties get an exact permutation test instead.
    """
    test_name = "Kolmogorov-Smirnov"
    result = stats.ks_2samp(first, second)
    p_value = result.pvalue
    pooled = np.r_[first, second]
    distinct_values = np.unique(pooled)

    def compute_cdf_distance(first_samples: Array, second_samples: Array, axis: int) -> Array:
        first_cdf = (first_samples[..., None] <= distinct_values).mean(axis=-2)
        second_cdf = (second_samples[..., None] <= distinct_values).mean(axis=-2)
        distances: Array = np.abs(first_cdf - second_cdf).max(axis=-1)
        return distances

    if len(distinct_values) < len(pooled):
        if len(pooled) <= MAX_EXACT_SAMPLE_SIZE and math.comb(len(pooled), len(first)) <= MAX_PERMUTATIONS:
            p_value = stats.permutation_test(
                (first, second),
                compute_cdf_distance,
                n_resamples=MAX_PERMUTATIONS,
                alternative="greater",
                vectorized=True,
            ).pvalue
        else:
            test_name += ", conservative with ties"
    return replace(
        run_welch_t_test(first, second), test=test_name, statistic=result.statistic, df=math.nan, p=p_value
    )


def compute_cohens_d(first: Array, second: Array) -> tuple[float, float, float]:
    """Return Cohen's d and the limits of its 95% confidence interval, from the non-central t distribution.

    All three are NaN if the pooled standard deviation is negligible.
    """
    df = len(first) + len(second) - 2
    difference = second.mean() - first.mean()
    pooled_sd = math.sqrt((first.var() * len(first) + second.var() * len(second)) / df)
    if pooled_sd <= 1e-10 * abs(difference):
        return math.nan, math.nan, math.nan
    cohens_d = difference / pooled_sd
    d_per_t = math.sqrt(1 / len(first) + 1 / len(second))
    t_statistic = cohens_d / d_per_t
    quantiles = np.array([1 - SIGNIFICANCE_LEVEL / 2, SIGNIFICANCE_LEVEL / 2])
    if df <= MAX_NONCENTRAL_DF and abs(t_statistic) <= MAX_NONCENTRAL_T:
        low, high = special.nctdtrinc(df, quantiles, t_statistic) * d_per_t
    else:
        low, high = cohens_d - stats.norm.ppf(quantiles) * math.sqrt(d_per_t**2 + cohens_d**2 / (2 * df))
    return cohens_d, low, high


def _run_t_test(test_name: str, first: Array, second: Array, equal_var: bool) -> HypothesisTestResult:
    result = stats.ttest_ind(second, first, equal_var=equal_var)
    low, high = result.confidence_interval(1 - SIGNIFICANCE_LEVEL)
    cohens_d, d_low, d_high = compute_cohens_d(first, second)
    return HypothesisTestResult(
        test_name,
        estimate=second.mean() - first.mean(),
        low=low,
        high=high,
        cohens_d=cohens_d,
        d_low=d_low,
        d_high=d_high,
        statistic=result.statistic,
        df=result.df,
        p=result.pvalue,
    )
