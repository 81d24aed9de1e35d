"""Figures of individual lesions. The number of points and bars is bounded, whatever the lesion count."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from acinus.cohort.assembly import Cohort
from acinus.cohort.lesion_measures import (
    compute_grade_composition,
    get_animal_indices,
    get_lesion_areas_by_grade,
)
from acinus.cohort.lesion_tables import split_lesions
from acinus.cohort.measures import (
    AREA_CONCENTRATION_GROUP,
    GRADE_DISTRIBUTION_GROUP,
    LESION_SIZE_GROUP,
    PERCENT,
    SHANNON_INDEX_GROUP,
)
from acinus.geometry import Array
from acinus.reporting.figures import style
from acinus.reporting.figures.style import ReportFigure
from acinus.utils.text_format import slugify

CURVE_POINT_COUNT = 120
MAX_LESION_BARS = 600
CURVE_PANEL_WIDTH_IN = 2.5
LESION_BARS_PANEL_WIDTH_IN = 2.8
GRADE_COMPOSITION_PANEL_WIDTH_IN = 1.3
LINE_WIDTH_CAPTION = "Thin lines are single animals, and thick lines pool a group's lesions."


def plot_lesion_distributions(cohort: Cohort) -> Iterator[ReportFigure]:
    """Yield the size curves of all lesion types, and the grade figures of each graded type."""
    lesions_by_type = split_lesions(cohort.lesions, "lesion")
    if not lesions_by_type:
        return
    figure = _plot_curves(
        cohort, lesions_by_type, _compute_size_distribution, "area (µm²)", "% of lesions this size or smaller"
    )
    caption = f"Cumulative lesion sizes. {LINE_WIDTH_CAPTION}"
    yield ReportFigure(LESION_SIZE_GROUP.title, "cumulative-sizes", caption, figure)

    figure = _plot_curves(
        cohort,
        lesions_by_type,
        _compute_area_concentration,
        "% of lesions, largest first",
        "% of lesion area",
    )
    for axes in figure.axes:
        axes.axhline(PERCENT / 2, color="black", linewidth=0.5, linestyle=":")
    caption = f"How much area the largest lesions hold. {LINE_WIDTH_CAPTION}"
    yield ReportFigure(AREA_CONCENTRATION_GROUP.title, "area-in-largest-lesions", caption, figure)

    for lesion_type, lesions in lesions_by_type.items():
        if areas_by_grade := get_lesion_areas_by_grade(cohort.results, lesion_type, lesions):
            yield _plot_grades_per_lesion(cohort, lesion_type, lesions, areas_by_grade)
            yield _plot_grade_composition(cohort, lesion_type, lesions, areas_by_grade)


def _get_groups_with_lesions(cohort: Cohort, lesions: pd.DataFrame) -> list[int]:
    return [int(index) for index in np.unique(cohort.group_indices[get_animal_indices(lesions)])]


def _select_even_indices(count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices of `count` items, including the first and last."""
    indices = np.linspace(0, count - 1, max_count).round().astype(int)
    return np.unique(indices)


def _compute_size_distribution(areas: Array) -> Array:
    """Return the (area, percentage) vertices of the empirical distribution function, as steps."""
    indices = _select_even_indices(len(areas), CURVE_POINT_COUNT)
    counts_after_step = indices + 1
    counts_before_step = np.insert(counts_after_step[:-1], 0, 0)
    counts = np.column_stack([counts_before_step, counts_after_step]).ravel()
    step_areas = np.sort(areas)[indices]
    return np.column_stack([step_areas.repeat(2), PERCENT * counts / len(areas)])


def _compute_area_concentration(areas: Array) -> Array:
    """Return (percentage of lesions, percentage of area) vertices, accumulated from the largest lesion."""
    cumulative_areas = np.sort(areas)[::-1].cumsum()
    sampled_counts = np.geomspace(1, len(areas), CURVE_POINT_COUNT).round().astype(int)
    counts = np.unique(sampled_counts)
    area_percentages = PERCENT * cumulative_areas[counts - 1] / cumulative_areas[-1]
    return np.column_stack([PERCENT * counts / len(areas), area_percentages])


def _plot_curves(
    cohort: Cohort,
    lesions_by_type: Mapping[str, pd.DataFrame],
    compute_curve: Callable[[Array], Array],
    x_label: str,
    y_label: str,
) -> Figure:
    """Plot `compute_curve(areas)` for each animal and each group, on a logarithmic x axis."""
    legend_entries = []
    if cohort.design.factors:
        for index in _get_groups_with_lesions(cohort, cohort.lesions):
            legend_entries.append((cohort.design.format_group_label(index), style.get_palette_color(index)))
    figure, panels = style.create_panel_grid(
        list(lesions_by_type), CURVE_PANEL_WIDTH_IN, y_label, legend_entries=legend_entries
    )
    for axes, lesions in zip(panels, lesions_by_type.values(), strict=True):
        areas = lesions["area_um2"].to_numpy()
        animal_indices = get_animal_indices(lesions)
        present_animals = np.unique(animal_indices)
        curves = [compute_curve(areas[animal_indices == index]) for index in present_animals]
        colors = [style.get_palette_color(int(index)) for index in cohort.group_indices[present_animals]]
        axes.set(xlim=(1, 10), xscale="log")
        axes.add_collection(LineCollection(curves, colors=colors, linewidths=0.4, alpha=0.4))
        lesion_groups = cohort.group_indices[animal_indices]
        for group_index in _get_groups_with_lesions(cohort, lesions):
            curve = compute_curve(areas[lesion_groups == group_index])
            axes.plot(*curve.T, color=style.get_palette_color(group_index), linewidth=1.4)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        # Extend the axis to whole decades.
        min_exponent, max_exponent = np.log10(axes.dataLim.intervalx)
        x_limits = (10 ** np.floor(min_exponent - 1e-9), 10 ** np.ceil(max_exponent))
        axes.set(xlabel=x_label, ylim=(0, 101), xlim=x_limits)
    return figure


def _plot_grades_per_lesion(
    cohort: Cohort, lesion_type: str, lesions: pd.DataFrame, areas_by_grade: Mapping[int | None, Array]
) -> ReportFigure:
    colors = style.get_grade_colors(len(areas_by_grade))
    legend_entries = [(f"grade {grade}", color) for grade, color in zip(areas_by_grade, colors, strict=True)]
    group_indices = _get_groups_with_lesions(cohort, lesions)
    titles = [cohort.design.format_group_label(index) for index in group_indices]
    figure, panels = style.create_panel_grid(
        titles, LESION_BARS_PANEL_WIDTH_IN, "% of the lesion's area", legend_entries=legend_entries
    )
    areas = np.column_stack(list(areas_by_grade.values()))
    all_percentages = PERCENT * areas / areas.sum(axis=1, keepdims=True)
    lesion_groups = cohort.group_indices[get_animal_indices(lesions)]
    for group_index, axes in zip(group_indices, panels, strict=True):
        group_mask = lesion_groups == group_index
        overall_grades = lesions["grade"].to_numpy()[group_mask]
        percentages = all_percentages[group_mask]
        weighted_grades = percentages @ np.arange(percentages.shape[1])
        order = np.lexsort((weighted_grades, overall_grades))
        order = order[_select_even_indices(len(order), MAX_LESION_BARS)]
        # The last bar is repeated to close the final step.
        heights = np.vstack([percentages[order], percentages[order[-1]]]).T
        axes.stackplot(np.arange(len(order) + 1), heights, colors=colors, step="post", linewidth=0)
        grades, starts, counts = np.unique(overall_grades[order], return_index=True, return_counts=True)
        axes.vlines(starts[1:], 0, PERCENT, "black", linewidth=0.6)
        axes.set_xticks(starts + counts / 2, [f"{grade:g}" for grade in grades])
        x_label = f"{len(overall_grades):,} lesions, by overall grade"
        axes.set(xlabel=x_label, xlim=(0, len(order)), ylim=(0, PERCENT))
    caption = (
        f"The grades within each {lesion_type}, a bar for each. A group with more than {MAX_LESION_BARS} "
        "shows that many, evenly chosen."
    )
    return ReportFigure(SHANNON_INDEX_GROUP.title, slugify(f"grades of each {lesion_type}"), caption, figure)


def _plot_grade_composition(
    cohort: Cohort, lesion_type: str, lesions: pd.DataFrame, areas_by_grade: Mapping[int | None, Array]
) -> ReportFigure:
    grades = list(areas_by_grade)
    colors = style.get_grade_colors(len(grades))
    legend_entries = [(f"grade {grade} area", color) for grade, color in zip(grades, colors, strict=True)]
    compositions: dict[tuple[int, int | None], list[Array]] = defaultdict(list)
    for (animal_index, overall_grade), percentages in compute_grade_composition(
        lesions, areas_by_grade
    ).items():
        compositions[int(cohort.group_indices[animal_index]), overall_grade].append(percentages)
    group_indices = _get_groups_with_lesions(cohort, lesions)
    titles = [cohort.design.format_group_label(index) for index in group_indices]
    figure, panels = style.create_panel_grid(
        titles, GRADE_COMPOSITION_PANEL_WIDTH_IN, "% of area", legend_entries=legend_entries
    )
    for group_index, axes in zip(group_indices, panels, strict=True):
        # Rows are overall grades, and columns are the grades within the lesions.
        means = np.zeros((len(grades), len(grades)))
        for row, grade in enumerate(grades):
            if animal_percentages := compositions[group_index, grade]:
                means[row] = np.mean(animal_percentages, axis=0)
        bottom = np.zeros(len(grades))
        for heights, color in zip(means.T, colors, strict=True):
            axes.bar([str(grade) for grade in grades], heights, bottom=bottom, color=color)
            bottom = bottom + heights
        axes.set(xlabel="overall grade", ylim=(0, PERCENT))
    name = slugify(f"make-up of {lesion_type} grades")
    caption = f"The make-up of each overall grade of {lesion_type}: the mean over the animals that have any."
    return ReportFigure(GRADE_DISTRIBUTION_GROUP.title, name, caption, figure)
