"""Compares the statistics that acinus implements with statsmodels and scikit-posthocs, on random data."""

import numpy as np
import pandas as pd
import pytest
from scikit_posthocs import posthoc_dunn
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway

from acinus.stats.association import compute_cohens_kappa
from acinus.stats.design import ExperimentalDesign
from acinus.stats.group_comparison import adjust_holm_sidak, compare_groups

TWO_FACTOR_DESIGN = ExperimentalDesign.from_groups(
    ["a", "b"], [(a, b) for a in "pq" for b in "xyz"], [None, None]
)


@pytest.fixture(params=range(10))
def rng(request):
    return np.random.default_rng(request.param)


def assert_close(actual, expected):
    assert actual == pytest.approx(expected, rel=1e-9, abs=0, nan_ok=True)


def generate_groups(rng, group_count):
    """Return values, their groups and a one-factor design. The groups differ in size and variance."""
    groups = np.repeat(np.arange(group_count), rng.integers(3, 12, group_count))
    values = rng.normal(rng.normal(10, 2, group_count)[groups], rng.uniform(1, 4, group_count)[groups])
    design = ExperimentalDesign.from_groups(
        ["group"], [(str(group),) for group in range(group_count)], [None]
    )
    return values, groups, design


def test_holm_sidak_matches_statsmodels_with_ties_extremes_and_nan(rng):
    p_values = rng.choice([0, 1, 1e-300, np.nan, *rng.random(20) ** 6], 25)
    is_valid = ~np.isnan(p_values)
    adjusted = np.array(adjust_holm_sidak(p_values))
    with np.errstate(divide="ignore"):
        assert_close(adjusted[is_valid], multipletests(p_values[is_valid], method="holm-sidak")[1])
    assert np.isnan(adjusted[~is_valid]).all()


def test_holm_sidak_accepts_empty_family():
    assert adjust_holm_sidak([]) == []


def test_dunn_matches_scikit_posthocs_with_ties(rng):
    values, groups, design = generate_groups(rng, rng.integers(3, 6))
    expected = posthoc_dunn(design.split_by_group(values.round(), groups)).to_numpy()
    _, *pair_results = compare_groups(values.round(), groups, design, "kruskal")
    assert_close([result.p for result in pair_results], [expected[pair] for pair in design.pairs])


@pytest.mark.parametrize(("test", "variances"), [("welch", "unequal"), ("anova", "equal")])
def test_one_way_anova_matches_statsmodels(rng, test, variances):
    values, groups, design = generate_groups(rng, 3)
    result = compare_groups(values, groups, design, test)[0]
    expected = anova_oneway(values, groups, use_var=variances)
    assert_close(
        (result.statistic, result.df_effect, result.df, result.p),
        (expected.statistic, expected.df_num, expected.df_denom, expected.pvalue),
    )


def test_two_way_anova_and_contrasts_match_statsmodels_with_covariates(rng):
    values, groups, _ = generate_groups(rng, 6)
    age = rng.normal(300, 50, len(values))
    male = rng.integers(2, size=len(values))
    data = pd.DataFrame(
        {"y": values, "cell": groups, "a": groups // 3, "b": groups % 3, "age": age, "male": male}
    )
    results = compare_groups(
        values, groups, TWO_FACTOR_DESIGN, "student", np.column_stack([age, male, 1 - male])
    )

    anova_table = anova_lm(ols("y ~ C(a) * C(b) + age + male", data).fit(), typ=2)
    for result, term in zip(results[:3], ["C(a)", "C(b)", "C(a):C(b)"], strict=True):
        expected = anova_table.loc[term, ["df", "F", "PR(>F)"]].tolist()
        assert_close([result.df_effect, result.statistic, result.p], expected)
    cell_means_model = ols("y ~ 0 + C(cell) + age + male", data).fit()
    for result, (first, second) in zip(results[3:], TWO_FACTOR_DESIGN.pairs, strict=True):
        contrast = cell_means_model.t_test(np.eye(8)[second] - np.eye(8)[first])
        assert_close(
            (result.estimate, result.low, result.high, result.df, result.p),
            (contrast.effect.item(), *contrast.conf_int()[0], contrast.df_denom, contrast.pvalue.item()),
        )


@pytest.mark.parametrize("weighting", [None, "linear"])
def test_kappa_and_interval_match_statsmodels(rng, weighting):
    category_count = rng.integers(2, 7)
    confusion = rng.integers(1, 15, (category_count, category_count))
    confusion += np.diag(rng.integers(10, 40, category_count))
    result = compute_cohens_kappa(confusion, weighting)
    expected = cohens_kappa(confusion, wt=weighting)
    assert_close(
        (result.estimate, result.low, result.high),
        (expected.kappa, expected.kappa_low, min(1, expected.kappa_upp)),
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weighting", [None, "linear"])
@pytest.mark.parametrize(
    ("confusion", "expected_kappa"),
    [([[30, 0], [0, 7]], 1), ([[30, 0], [7, 0]], 0), ([[30, 0], [0, 0]], np.nan), ([[30]], np.nan)],
)
def test_kappa_has_no_interval_without_variation(confusion, expected_kappa, weighting):
    result = compute_cohens_kappa(np.array(confusion), weighting)
    assert result.estimate == pytest.approx(expected_kappa, nan_ok=True)
    assert np.isnan([result.low, result.high]).all()
