"""The section on the animals' measures: a heading, figures and a table of tests for each measure group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

from acinus.cohort.comparisons import (
    PER_LESION_LOG_AREA_GROUP,
    TEST_UNIT_NESTED_LESION,
    TEST_UNIT_POOLED_LESION,
    ComparisonResult,
)
from acinus.cohort.sample_size import build_sample_size_notices
from acinus.reporting.context import ReportContext
from acinus.reporting.figures.measure_groups import plot_measure_group
from acinus.reporting.figures.style import ReportFigure
from acinus.reporting.sections.base import ReportSection

# Further tests are only in tests.csv, so that a design with many groups does not overload the page.
MAX_TESTS_PER_HEADING = 400


@dataclass(frozen=True)
class MeasureGroupTests:
    """The tests that are shown under the title of one measure group."""

    title: str
    estimate_name: str
    tests: list[ComparisonResult]
    pooled_tests: list[ComparisonResult]
    omitted_count: int
    has_mixed_model: bool


@dataclass(frozen=True)
class MeasuresSection(ReportSection):
    """Every measure group of the cohort, followed by those that exist only as per-lesion tests."""

    template_name = "measures.html"

    context: ReportContext
    groups: Sequence[MeasureGroupTests]

    @override
    def get_navigation_labels(self) -> list[str]:
        return [group.title for group in self.groups]

    @override
    def iter_notices(self) -> list[str]:
        context = self.context
        return build_sample_size_notices(context.cohort, context.settings.test, context.comparisons)

    @override
    def build_figures(self) -> Iterator[ReportFigure]:
        for measure_group in self.context.cohort.measure_groups:
            yield from plot_measure_group(self.context.cohort, measure_group, self.context.comparisons)


def create_sections(context: ReportContext) -> list[MeasuresSection]:
    """Return the section, which every report has."""
    comparisons_by_title: dict[str, list[ComparisonResult]] = {
        measure_group.title: [] for measure_group in context.cohort.measure_groups
    }
    for comparison in context.comparisons:
        comparisons_by_title.setdefault(comparison.measure.measure_group.title, []).append(comparison)
    groups = [_select_tests(title, comparisons) for title, comparisons in comparisons_by_title.items()]
    return [MeasuresSection(context, groups)]


def _select_tests(title: str, comparisons: Sequence[ComparisonResult]) -> MeasureGroupTests:
    visible_tests = comparisons[:MAX_TESTS_PER_HEADING]
    return MeasureGroupTests(
        title=title,
        estimate_name="Ratio" if title == PER_LESION_LOG_AREA_GROUP.title else "Difference",
        tests=[test for test in visible_tests if test.unit_of_test != TEST_UNIT_POOLED_LESION],
        pooled_tests=[test for test in visible_tests if test.unit_of_test == TEST_UNIT_POOLED_LESION],
        omitted_count=len(comparisons) - len(visible_tests),
        has_mixed_model=any(test.unit_of_test == TEST_UNIT_NESTED_LESION for test in comparisons),
    )
