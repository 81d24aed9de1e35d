"""Compares each statistical test with the result of R on the same inputs, which `oracle.R` recorded."""

import json
from pathlib import Path

import numpy as np
import pytest

from acinus.stats.association import compute_cohens_kappa, compute_spearman_correlation
from acinus.stats.design import ExperimentalDesign
from acinus.stats.group_comparison import adjust_holm_sidak, compare_groups
from acinus.stats.mixed_model import compare_nested_groups

R_RESULTS = json.loads(Path(__file__).with_name("r_results.json").read_text(encoding="utf-8"))
INPUTS = {name: np.array(values) for name, values in R_RESULTS["inputs"].items()}
VALUES = INPUTS["values"]
GROUPS = INPUTS["group"]
FIRST_TWO_GROUPS = GROUPS < 2
TWO_GROUP_DESIGN = ExperimentalDesign.from_groups(["group"], [("a",), ("b",)], [None])
THREE_GROUP_DESIGN = ExperimentalDesign.from_groups(["group"], [("a",), ("b",), ("c",)], [None])


def assert_results_match(results, expected, rel=1e-6):
    """Compare the leading `results` with one or more of R's, in the fields that those have."""
    expected_results = expected if isinstance(expected, list) else [expected]
    assert len(results) >= len(expected_results)
    for result, expected_fields in zip(results, expected_results, strict=False):
        assert {name: getattr(result, name) for name in expected_fields} == pytest.approx(
            expected_fields, rel=rel
        )


@pytest.mark.parametrize("test", ["welch", "student", "mann-whitney", "ks"])
def test_two_sample_test_matches_r(test):
    results = compare_groups(VALUES[FIRST_TWO_GROUPS], GROUPS[FIRST_TWO_GROUPS], TWO_GROUP_DESIGN, test)
    assert_results_match(results, R_RESULTS[test])


@pytest.mark.parametrize(("test", "result_key"), [("mann-whitney", "tied"), ("ks", "tied_ks")])
def test_rank_test_is_exact_with_ties(test, result_key):
    results = compare_groups(INPUTS["tied"].astype(float), GROUPS[FIRST_TWO_GROUPS], TWO_GROUP_DESIGN, test)
    assert_results_match(results, R_RESULTS[result_key])


@pytest.mark.parametrize(
    ("test", "result_key"), [("welch", "welch_anova"), ("anova", "anova"), ("kruskal", "kruskal")]
)
def test_omnibus_and_post_hoc_tests_match_r(test, result_key):
    assert_results_match(
        compare_groups(VALUES, GROUPS, THREE_GROUP_DESIGN, test), R_RESULTS[result_key], rel=1e-5
    )


def test_covariate_adjustment_matches_r_with_collinear_column():
    covariates = np.column_stack([INPUTS["age"], INPUTS["male"], 1 - INPUTS["male"]]).astype(float)
    student_results = compare_groups(VALUES, GROUPS, THREE_GROUP_DESIGN, "student", covariates)
    assert_results_match(student_results, R_RESULTS["covariates"])
    welch_results = compare_groups(VALUES, GROUPS, THREE_GROUP_DESIGN, "welch", covariates)
    assert_results_match(welch_results[1:], R_RESULTS["unequal_covariates"])


def test_default_test_equals_welch_t_test_with_constant_covariate():
    values = VALUES[FIRST_TWO_GROUPS]
    results = compare_groups(
        values, GROUPS[FIRST_TWO_GROUPS], TWO_GROUP_DESIGN, covariates=np.ones((len(values), 1))
    )
    expected = {name: R_RESULTS["welch"][name] for name in ("statistic", "df", "p", "low", "high")}
    assert_results_match(results, expected)


@pytest.mark.parametrize(("test", "result_key"), [("student", "two_way"), ("welch", "unequal_two_way")])
def test_two_factor_tests_match_r_with_unequal_group_sizes(test, result_key):
    levels = [(first, second) for first in "ab" for second in "xy"]
    design = ExperimentalDesign.from_groups(["first", "second"], levels, [None, None])
    assert_results_match(compare_groups(VALUES, INPUTS["cell"], design, test), R_RESULTS[result_key])


def test_mixed_model_matches_nlme_fitted_to_each_group():
    results = compare_nested_groups(
        INPUTS["size"], INPUTS["animal"], INPUTS["animal_group"], TWO_GROUP_DESIGN
    )
    assert_results_match(results, R_RESULTS["mixed"], rel=1e-4)


def test_spearman_correlation_matches_r():
    assert_results_match(
        [compute_spearman_correlation(VALUES[:8], VALUES[::-1][:8])], R_RESULTS["spearman_exact"]
    )
    assert_results_match([compute_spearman_correlation(VALUES, INPUTS["age"])], R_RESULTS["spearman"])


@pytest.mark.parametrize(("weighting", "result_key"), [(None, "kappa"), ("linear", "linear_kappa")])
def test_cohens_kappa_matches_r(weighting, result_key):
    assert_results_match([compute_cohens_kappa(INPUTS["ratings"], weighting)], R_RESULTS[result_key])


def compute_student_p_value(t_statistic):
    """Return the p-value for groups of 11 and 13 values that are constructed to give `t_statistic`."""
    first = np.arange(11) - 5.0
    second = np.arange(13) - 6.0
    standard_error = np.sqrt(((first**2).sum() + (second**2).sum()) / 22 * (1 / 11 + 1 / 13))
    values = np.r_[first, second + t_statistic * standard_error]
    (result,) = compare_groups(values, np.repeat([0, 1], [11, 13]), TWO_GROUP_DESIGN, "student")
    assert (result.statistic, result.df) == (pytest.approx(t_statistic), 22)
    return result.p


def test_student_t_test_reproduces_p_values_of_lockhart_2023():
    assert [round(compute_student_p_value(t), 4) for t in (2.48, 2.61, 2.922)] == [0.0213, 0.0160, 0.0079]


def test_holm_sidak_reproduces_p_values_of_lockhart_2023():
    adjusted = adjust_holm_sidak([*map(compute_student_p_value, (3.10, 2.24, 1.61, 0.4)), np.nan])
    assert np.round(adjusted[:3], 4).tolist() == [0.0207, 0.1028, 0.2285]
    assert np.isnan(adjusted[4])
