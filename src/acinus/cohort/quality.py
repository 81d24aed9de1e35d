"""The effect of flagged and abstained tissue on a cohort's comparisons."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from acinus.cohort.assembly import Cohort
from acinus.cohort.comparisons import ComparisonResult
from acinus.cohort.measures import COMPOSITION_GROUP, FLAGGED_TISSUE_GROUP, Measure
from acinus.cohort.name_lists import format_truncated_name_list
from acinus.recipes.schema import ABSTAINED_CLASS
from acinus.stats.design import SIGNIFICANCE_LEVEL

# The range of the groups' mean flagged percentages, in points, at which a notice is given.
FLAGGED_DIFFERENCE_WARNING_PERCENT = 5
ABSTENTION_WARNING_PERCENT = 20
ABSTAINED_MEASURE = Measure(COMPOSITION_GROUP, ABSTAINED_CLASS.name)


def run_tests_with_sensitivity_analysis(
    cohort: Cohort, run_tests: Callable[[Cohort], list[ComparisonResult]]
) -> list[ComparisonResult]:
    """Return `run_tests(cohort)`, with `in_distribution_result` set if any tissue is out of distribution."""
    comparisons = run_tests(cohort)
    has_flagged_tissue = any(result.record.out_of_distribution_area_um2 for result in cohort.results)
    if not comparisons or not has_flagged_tissue:
        return comparisons
    repeated_by_key = {
        _get_comparison_key(comparison): comparison
        for comparison in run_tests(cohort.exclude_out_of_distribution())
    }
    return [
        replace(comparison, in_distribution_result=repeated_by_key.get(_get_comparison_key(comparison)))
        for comparison in comparisons
    ]


def iter_quality_notices(cohort: Cohort, comparisons: Sequence[ComparisonResult]) -> Iterator[str]:
    """Yield notices about quality control or abstention that could create or mask an effect."""
    if _has_inconsistent_quality_control(cohort):
        yield "The slides were not all checked alike for artefacts and unfamiliar tissue; analyse them again."
    yield from _iter_flagged_difference_notices(cohort, comparisons)
    sensitive_measures = set()
    for comparison in comparisons:
        repeated = comparison.in_distribution_result
        if repeated and repeated.is_significant != comparison.is_significant:
            sensitive_measures.add(f"{comparison.measure.name} ({comparison.measure.measure_group.title})")
    if sensitive_measures:
        names = format_truncated_name_list(sorted(sensitive_measures))
        yield f"Whether a result is significant depends on the unfamiliar tissue, for: {names}."
    yield from _iter_abstention_notices(cohort, comparisons)


def _get_comparison_key(comparison: ComparisonResult) -> tuple[Measure, str, str]:
    return comparison.measure, comparison.unit_of_test, comparison.label


def _has_inconsistent_quality_control(cohort: Cohort) -> bool:
    """Return whether the slides of one analysis were checked with different settings."""
    configurations = set()
    for result in cohort.results:
        settings = result.record.settings
        was_checked = bool(result.record.quality)
        configurations.add((result.analysis, settings.keeps_artefacts, settings.reference, was_checked))
    return len(configurations) > len({result.analysis for result in cohort.results})


def _differs_before_adjustment(measure: Measure, comparisons: Sequence[ComparisonResult]) -> bool:
    return any(
        comparison.measure == measure and comparison.test_result.p < SIGNIFICANCE_LEVEL
        for comparison in comparisons
    )


def _iter_flagged_difference_notices(
    cohort: Cohort, comparisons: Sequence[ComparisonResult]
) -> Iterator[str]:
    if not cohort.design.pairs:
        return
    for measure, values in cohort.values_by_measure.items():
        if measure.measure_group != FLAGGED_TISSUE_GROUP:
            continue
        samples = cohort.design.split_by_group(values, cohort.group_indices)
        means = [np.nanmean(sample) for sample in samples if np.isfinite(sample).any()]
        has_large_difference = np.ptp(means) >= FLAGGED_DIFFERENCE_WARNING_PERCENT
        if has_large_difference or _differs_before_adjustment(measure, comparisons):
            yield (
                f"The share flagged as {measure.name} differs between groups, from {min(means):.1f}% to "
                f"{max(means):.1f}% in the slides used, which can make or hide an effect."
            )


def _iter_abstention_notices(cohort: Cohort, comparisons: Sequence[ComparisonResult]) -> Iterator[str]:
    has_patch_model = any(result.recipe.patches for result in cohort.results)
    if not has_patch_model or ABSTAINED_MEASURE not in cohort.values_by_measure:
        return
    mean_percent = np.nanmean(cohort.values_by_measure[ABSTAINED_MEASURE])
    if mean_percent >= ABSTENTION_WARNING_PERCENT:
        yield f"On average {mean_percent:.0f}% of the tissue abstained, and is in no class's share."
    if _differs_before_adjustment(ABSTAINED_MEASURE, comparisons):
        yield (
            "The share that abstained differs between groups, which can make or hide a difference in a "
            "class. Compare with an analysis at `threshold=0`."
        )
