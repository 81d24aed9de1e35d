"""The section on the cohort: the size of each group, and the balance of the sheet's other columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from acinus.cohort.assembly import Cohort
from acinus.cohort.class_map_measures import iter_flagged_tissue_contributions
from acinus.cohort.confounders import CovariateBalance, compute_covariate_balance
from acinus.cohort.lesion_measures import get_animal_indices
from acinus.cohort.measures import ARTIFACT_MEASURE, OUT_OF_DISTRIBUTION_MEASURE, UM2_PER_MM2, Measure
from acinus.cohort.quality import iter_quality_notices
from acinus.reporting.cohort_methods import iter_cohort_methods
from acinus.reporting.context import ReportContext
from acinus.reporting.sections.base import ReportSection
from acinus.study import SlideResult


@dataclass(frozen=True)
class GroupSummary:
    """The size of one group. A percentage is None unless all of the group's sections were checked."""

    label: str
    animal_count: int
    section_count: int
    area_mm2: float
    lesion_count: int
    out_of_distribution_percent: float | None
    artifact_percent: float | None


@dataclass(frozen=True)
class CohortSection(ReportSection):
    """The table of groups, with the notices and methods of the cohort as a whole."""

    template_name = "cohort.html"

    context: ReportContext
    groups: Sequence[GroupSummary]
    balances: Sequence[CovariateBalance]

    @override
    def get_navigation_labels(self) -> list[str]:
        return ["Cohort"]

    @override
    def iter_notices(self) -> Iterator[str]:
        yield from self.context.cohort.notices
        yield from iter_quality_notices(self.context.cohort, self.context.comparisons)
        yield from (balance.warning for balance in self.balances if balance.warning)

    @override
    def iter_methods_sentences(self) -> Iterator[str]:
        context = self.context
        return iter_cohort_methods(context.cohort, context.comparisons, context.settings.covariates)


def create_sections(context: ReportContext) -> list[CohortSection]:
    """Return the section, which every report has."""
    cohort = context.cohort
    groups = [_summarize_group(cohort, index) for index in range(len(cohort.design.groups))]
    return [CohortSection(context, groups, compute_covariate_balance(cohort))]


def _summarize_group(cohort: Cohort, group_index: int) -> GroupSummary:
    results = [result for result in cohort.results if cohort.get_group_index(result) == group_index]
    lesion_groups = cohort.group_indices[get_animal_indices(cohort.lesions)]
    return GroupSummary(
        label=cohort.design.format_group_label(group_index),
        animal_count=cohort.group_sizes[group_index],
        section_count=len(results),
        area_mm2=sum(result.organ_area_um2 for result in results) / UM2_PER_MM2,
        lesion_count=int(np.count_nonzero(lesion_groups == group_index)),
        out_of_distribution_percent=_compute_mean_flagged_percent(results, OUT_OF_DISTRIBUTION_MEASURE),
        artifact_percent=_compute_mean_flagged_percent(results, ARTIFACT_MEASURE),
    )


def _compute_mean_flagged_percent(results: Sequence[SlideResult], measure: Measure) -> float | None:
    percentages = []
    for result in results:
        for contribution in iter_flagged_tissue_contributions(result):
            if contribution.measure == measure:
                numerator = contribution.numerator
                percentages.append(numerator / contribution.denominator if numerator else 0.0)
    return float(np.mean(percentages)) if len(percentages) == len(results) else None
