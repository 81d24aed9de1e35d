"""Pairwise tests that pool information from all groups: Tukey's after ANOVA, Dunn's after Kruskal-Wallis.

In both, `pairs` has indices into `samples`, the reference first. Estimates and effect sizes are Welch's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from acinus.geometry import Array
from acinus.stats.design import SIGNIFICANCE_LEVEL, GroupPair, HypothesisTestResult
from acinus.stats.two_sample import run_welch_t_test


def run_tukey_tests(samples: Sequence[Array], pairs: Sequence[GroupPair]) -> list[HypothesisTestResult]:
    """Run Tukey's HSD test. Its p-values and intervals are adjusted for all pairs of `samples`."""
    tukey = stats.tukey_hsd(*samples)
    interval = tukey.confidence_interval(1 - SIGNIFICANCE_LEVEL)
    df = sum(map(len, samples)) - len(samples)
    return [
        replace(
            run_welch_t_test(samples[first], samples[second]),
            test="Tukey",
            low=interval.low[second, first],
            high=interval.high[second, first],
            statistic=math.nan,
            df=df,
            p=tukey.pvalue[second, first],
        )
        for first, second in pairs
    ]


def run_dunn_tests(samples: Sequence[Array], pairs: Sequence[GroupPair]) -> list[HypothesisTestResult]:
    """Run Dunn's test on the ranks of all `samples`. Its p-values are not adjusted."""
    ranks = stats.rankdata(np.concatenate(samples))
    sizes = [len(sample) for sample in samples]
    mean_ranks = [sample_ranks.mean() for sample_ranks in np.split(ranks, np.cumsum(sizes)[:-1])]
    # The sample variance of the ranks includes the correction for ties.
    variances = ranks.var(ddof=1) / np.array(sizes)
    results = []
    for first, second in pairs:
        z = (mean_ranks[second] - mean_ranks[first]) / math.sqrt(variances[second] + variances[first])
        results.append(
            replace(
                run_welch_t_test(samples[first], samples[second]),
                test="Dunn",
                statistic=z,
                df=math.nan,
                p=2 * stats.norm.sf(abs(z)),
                r=z / math.sqrt(sum(sizes)),
            )
        )
    return results
