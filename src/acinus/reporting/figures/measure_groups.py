"""Selection of the figures that a measure group gets."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np

from acinus.cohort.assembly import Cohort
from acinus.cohort.comparisons import ComparisonResult
from acinus.cohort.measures import Measure, MeasureGroup
from acinus.cohort.time_course import compute_percent_of_reference
from acinus.reporting.figures.box_plots import plot_group_boxes
from acinus.reporting.figures.stacked_bars import plot_stacked_bars
from acinus.reporting.figures.style import ReportFigure
from acinus.reporting.figures.time_courses import plot_time_course

MAX_PANELS_PER_FIGURE = 24


def plot_measure_group(
    cohort: Cohort, measure_group: MeasureGroup, comparisons: Sequence[ComparisonResult]
) -> Iterator[ReportFigure]:
    """Yield stacked bars if the group is compositional, box plots, and time courses if it has them."""
    measures = [measure for measure in cohort.values_by_measure if measure.measure_group == measure_group]
    if measure_group.is_compositional:
        for family in dict.fromkeys(measure.family for measure in measures):
            yield plot_stacked_bars(cohort, [measure for measure in measures if measure.family == family])
    for figure_number, batch in enumerate(batched(measures, MAX_PANELS_PER_FIGURE, strict=False), 1):
        name_suffix = f"-{figure_number}" if figure_number > 1 else ""
        yield plot_group_boxes(cohort, batch, comparisons, name_suffix)
        if cohort.time_factor and measure_group.has_time_course:
            yield plot_time_course(cohort, batch, name_suffix, is_relative=False)
            if relative_measures := [measure for measure in batch if _has_reference_value(cohort, measure)]:
                yield plot_time_course(cohort, relative_measures, name_suffix, is_relative=True)


def _has_reference_value(cohort: Cohort, measure: Measure) -> bool:
    percentages = compute_percent_of_reference(cohort, cohort.values_by_measure[measure])
    return not np.isnan(percentages).all()
