"""The section on individual lesions. Its figures are shown under the headings of the measure groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

from acinus.cohort.assembly import Cohort
from acinus.cohort.lesion_measures import compute_grade_composition, get_lesion_areas_by_grade
from acinus.cohort.lesion_tables import split_lesions
from acinus.reporting.context import ReportContext
from acinus.reporting.exports import get_animal_cells, prepend_animal_columns
from acinus.reporting.figures.lesions import plot_lesion_distributions
from acinus.reporting.figures.style import ReportFigure
from acinus.reporting.sections.base import ReportSection
from acinus.tables.writer import Table

GRADE_COMPOSITION_COLUMNS = ("lesion", "overall_grade", "grade", "percent_of_area")


@dataclass(frozen=True)
class LesionsSection(ReportSection):
    """The distributions of lesion size and of the grades within lesions."""

    cohort: Cohort

    @override
    def build_tables(self) -> dict[str, Table]:
        cohort = self.cohort
        rows = []
        for lesion_type, lesions in split_lesions(cohort.lesions, "lesion").items():
            areas_by_grade = get_lesion_areas_by_grade(cohort.results, lesion_type, lesions)
            if not areas_by_grade:
                continue
            composition = compute_grade_composition(lesions, areas_by_grade)
            for (animal_index, overall_grade), percentages in composition.items():
                key_cells = [*get_animal_cells(cohort, animal_index), lesion_type, overall_grade]
                for grade, percent in zip(areas_by_grade, percentages, strict=True):
                    rows.append([*key_cells, grade, percent])
        if not rows:
            return {}
        return {"grade-make-up": Table(prepend_animal_columns(cohort, GRADE_COMPOSITION_COLUMNS), rows)}

    @override
    def build_figures(self) -> Iterator[ReportFigure]:
        return plot_lesion_distributions(self.cohort)


def create_sections(context: ReportContext) -> list[LesionsSection]:
    """Return the section if the cohort has any lesions."""
    return [LesionsSection(context.cohort)] if len(context.cohort.lesions) else []
