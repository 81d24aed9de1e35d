"""Stacked bar charts of compositional measures, with one bar per animal."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.collections import PolyCollection

from acinus.cohort.assembly import Cohort
from acinus.cohort.measures import GRADE_DISTRIBUTION_GROUP, PERCENT, Measure
from acinus.recipes import TissueClass
from acinus.reporting.figures import style
from acinus.reporting.figures.style import ReportFigure
from acinus.utils.text_format import slugify

BAR_PITCH_IN = 0.2
MIN_PANEL_WIDTH_IN = 2.4
MIN_GROUP_WIDTH_IN = 1.2
# In axis units, where adjacent bars are 1 apart.
BAR_HALF_WIDTH = 0.42
GROUP_GAP = 0.8
MAX_LABELED_BARS = 70
MAX_BARS_WITH_FULL_SIZE_LABELS = 35


def plot_stacked_bars(cohort: Cohort, measures: Sequence[Measure]) -> ReportFigure:
    """Stack `measures`, which are one family of a compositional group."""
    measure_group = measures[0].measure_group
    animal_count = len(cohort.animals)
    colors, caption_note = _choose_colors(cohort, measures)
    positions = np.arange(animal_count) + GROUP_GAP * cohort.group_indices
    slot_count = positions[-1] + 1
    width_in = max(
        MIN_PANEL_WIDTH_IN, MIN_GROUP_WIDTH_IN * len(cohort.design.groups), BAR_PITCH_IN * slot_count
    )
    width_in = min(style.MAX_PANEL_WIDTH_IN, width_in)
    labels = (
        [style.truncate_label(name) for name in cohort.animals] if animal_count <= MAX_LABELED_BARS else []
    )
    label_properties, bottom_margin_in = style.compute_tick_label_layout(labels, width_in / slot_count)
    legend_entries = [(measure.name, color) for measure, color in zip(measures, colors, strict=True)]
    figure, (axes,) = style.create_panel_grid(
        [""], width_in, measure_group.unit, bottom_margin_in, legend_entries
    )

    left = positions - BAR_HALF_WIDTH
    right = positions + BAR_HALF_WIDTH
    bottom = np.zeros(animal_count)
    for measure, color in zip(measures, colors, strict=True):
        top = bottom + np.nan_to_num(cohort.values_by_measure[measure])
        corners = np.array([[left, right, right, left], [bottom, bottom, top, top]]).T
        axes.add_collection(PolyCollection(list(corners), facecolors=color, linewidths=0))
        bottom = top
    axes.set(xlim=(-0.7, positions[-1] + 0.7), ylim=(0, max(PERCENT, bottom.max())))
    font_size = 5.5 if animal_count > MAX_BARS_WITH_FULL_SIZE_LABELS else 7
    axes.set_xticks(positions[: len(labels)], labels, size=font_size, **label_properties)
    if cohort.design.factors:
        for group_index, group_label in enumerate(cohort.group_labels):
            group_positions = positions[cohort.group_indices == group_index]
            group_width_in = width_in * (len(group_positions) + 0.6) / slot_count
            line_length = max(4, int(group_width_in / style.CHARACTER_WIDTH_IN))
            text = textwrap.fill(group_label, line_length, max_lines=2, placeholder="…")
            transform = axes.get_xaxis_transform()
            axes.text(
                group_positions.mean(), 1.01, text, ha="center", va="bottom", size=6.5, transform=transform
            )
    name = slugify(f"{measure_group.title} {measures[0].family} by animal")
    caption = f"{measure_group.title}, with a bar for each {cohort.sample_unit}.{caption_note}"
    return ReportFigure(measure_group.title, name, caption, figure)


def _choose_colors(cohort: Cohort, measures: Sequence[Measure]) -> tuple[list[str], str]:
    """Return a color for each measure, and a note for the caption if they differ from the overlays'."""
    if measures[0].measure_group == GRADE_DISTRIBUTION_GROUP:
        return style.get_grade_colors(len(measures)), ""
    class_by_name = {
        tissue_class.name: tissue_class
        for result in cohort.results
        for tissue_class in result.recipe.class_by_value.values()
    }
    classes = [class_by_name.get(measure.name) or TissueClass(name=measure.name) for measure in measures]
    colors = style.get_figure_class_colors(classes)
    if colors == [tissue_class.colour for tissue_class in classes]:
        return colors, ""
    return colors, " The colours are not those of the overlays."
