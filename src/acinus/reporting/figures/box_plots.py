"""Box plots that compare the groups, with one point per animal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from acinus.cohort.assembly import Cohort
from acinus.cohort.comparisons import TEST_UNIT_ANIMAL, ComparisonResult
from acinus.cohort.measures import Measure
from acinus.cohort.time_course import get_time_series_groups
from acinus.geometry import Array
from acinus.reporting.figures import style
from acinus.reporting.figures.style import LegendEntry, ReportFigure
from acinus.utils.text_format import format_p_value, slugify

MIN_PANEL_WIDTH_IN = 0.85
WIDE_BOX_PITCH_IN = 0.42
NARROW_BOX_PITCH_IN = 0.22
MIN_SLOTS_FOR_NARROW_BOXES = 5
# In axis units, where adjacent boxes are 1 apart.
BOX_HALF_WIDTH = 0.35
MAX_POINT_OFFSET = 0.22
CLUSTER_GAP = 0.6
# As a fraction of the largest value.
BRACKET_PITCH = 0.17
MAX_SIGNIFICANCE_BRACKETS = 3
MAX_TICK_LABEL_LENGTH = 14
MAX_MARKER_TITLE_LENGTH = 34
MIN_BOX_PLOT_SAMPLE_SIZE = 3
MIN_COUNT_FOR_SMALL_POINTS = 60


@dataclass(frozen=True)
class _GroupLayout:
    """Each group's x position and color, and the tick labels and legend that identify the groups."""

    positions: Array
    colors: list[str]
    position_by_tick_label: dict[str, float]
    legend_entries: list[LegendEntry]


def plot_group_boxes(
    cohort: Cohort, measures: Sequence[Measure], comparisons: Sequence[ComparisonResult], name_suffix: str
) -> ReportFigure:
    """Plot one panel for each of `measures`, with adjusted p values if few pairs of groups are compared."""
    measure_group = measures[0].measure_group
    layout = _arrange_groups(cohort)
    slot_count = layout.positions.max() + 1
    pitch_in = WIDE_BOX_PITCH_IN if slot_count < MIN_SLOTS_FOR_NARROW_BOXES else NARROW_BOX_PITCH_IN
    width_in = min(style.MAX_PANEL_WIDTH_IN, max(MIN_PANEL_WIDTH_IN, pitch_in * slot_count))
    y_label = measure_group.unit
    if measure_group.is_marker_group:
        y_label = f"{style.truncate_label(measure_group.title, MAX_MARKER_TITLE_LENGTH)}\n({y_label})"
    tick_labels = list(layout.position_by_tick_label)
    tick_spacing_in = width_in / max(1, len(tick_labels)) + 0.03
    label_properties, bottom_margin_in = style.compute_tick_label_layout(tick_labels, tick_spacing_in)
    titles = [measure.name for measure in measures]
    figure, panels = style.create_panel_grid(
        titles, width_in, y_label, bottom_margin_in, layout.legend_entries
    )

    p_value_by_key = {
        (comparison.measure, comparison.test_result.pair): comparison.p_adjusted
        for comparison in comparisons
        if comparison.unit_of_test == TEST_UNIT_ANIMAL
    }
    pairs = []
    if len(cohort.design.pairs) <= MAX_SIGNIFICANCE_BRACKETS:
        pairs = sorted(cohort.design.pairs, key=lambda pair: float(np.ptp(layout.positions[list(pair)])))
    for axes, measure in zip(panels, measures, strict=True):
        samples = cohort.split_valid_values(cohort.values_by_measure[measure])
        _draw_boxes(axes, samples, layout)
        _draw_points(axes, samples, layout)
        axes.set_xticks(list(layout.position_by_tick_label.values()), tick_labels, **label_properties)
        max_value = max((sample.max() for sample in samples if len(sample)), default=0) or 1
        tested_pairs = [pair for pair in pairs if not np.isnan(p_value_by_key.get((measure, pair), np.nan))]
        y_max = (1.06 + BRACKET_PITCH * len(tested_pairs)) * max_value
        axes.set(xlim=(-0.6, slot_count - 0.4), ylim=(-0.04 * max_value, y_max))
        for row, pair in enumerate(tested_pairs):
            _draw_bracket(axes, layout.positions[list(pair)], row, max_value, p_value_by_key[measure, pair])

    caption = (
        f"{measure_group.title}. Each point is one {cohort.sample_unit}. Boxes show the median and "
        "quartiles, and whiskers reach 1.5 times their spread."
    )
    if pairs:
        caption += " P values are adjusted."
    return ReportFigure(measure_group.title, slugify(measure_group.title) + name_suffix, caption, figure)


def _arrange_groups(cohort: Cohort) -> _GroupLayout:
    """Color the groups by their first factor and, with two factors, cluster them by the second."""
    design = cohort.design
    first_levels = list(dict.fromkeys(levels[0] for levels in design.groups))
    colors = [style.get_palette_color(first_levels.index(levels[0])) for levels in design.groups]
    labels = cohort.group_labels
    if len(design.factors) < 2:
        indices = np.arange(len(labels))
        if max(map(len, labels)) > MAX_TICK_LABEL_LENGTH and len(labels) <= len(style.FIGURE_PALETTE):
            return _GroupLayout(indices, colors, {}, list(zip(labels, colors, strict=True)))
        return _GroupLayout(
            indices, colors, {style.truncate_label(label): index for index, label in enumerate(labels)}, []
        )

    groups_by_series = get_time_series_groups(cohort)
    cluster_levels = cohort.factors[design.factors[1]].levels
    cluster_pitch = len(groups_by_series) + CLUSTER_GAP
    positions = np.zeros(len(labels))
    for series_index, group_indices in enumerate(groups_by_series.values()):
        for group_index in group_indices:
            cluster_index = cluster_levels.index(design.groups[group_index][1])
            positions[group_index] = series_index + cluster_pitch * cluster_index
    position_by_tick_label = {
        design.format_level_name(1, level): cluster_pitch * index + (len(groups_by_series) - 1) / 2
        for index, level in enumerate(cluster_levels)
    }
    legend_entries = [(name, colors[group_indices[0]]) for name, group_indices in groups_by_series.items()]
    return _GroupLayout(positions, colors, position_by_tick_label, legend_entries)


def _draw_boxes(axes: Axes, samples: Sequence[Array], layout: _GroupLayout) -> None:
    """Draw the boxes as collections, which is many times faster than `Axes.boxplot`."""
    boxes = []
    fill_colors = []
    lines: list[list[tuple[float, float]]] = []
    for x, sample, color in zip(layout.positions, samples, layout.colors, strict=True):
        if len(sample) < MIN_BOX_PLOT_SAMPLE_SIZE:
            continue
        (summary,) = cbook.boxplot_stats(sample)
        left = x - BOX_HALF_WIDTH
        right = x + BOX_HALF_WIDTH
        bottom = summary["q1"]
        top = summary["q3"]
        boxes.append([(left, bottom), (right, bottom), (right, top), (left, top)])
        fill_colors.append(to_rgba(color, 0.25))
        lines.append([(left, summary["med"]), (right, summary["med"])])
        lines.append([(x, bottom), (x, summary["whislo"])])
        lines.append([(x, top), (x, summary["whishi"])])
    axes.add_collection(PolyCollection(boxes, facecolors=fill_colors, edgecolors="black", linewidths=0.5))
    axes.add_collection(LineCollection(lines, colors="black", linewidths=0.7))


def _draw_points(axes: Axes, samples: Sequence[Array], layout: _GroupLayout) -> None:
    """Draw each value, offset horizontally so that equal values do not overlap."""
    x_values = []
    colors = []
    for x, sample, color in zip(layout.positions, samples, layout.colors, strict=True):
        max_offset = MAX_POINT_OFFSET if len(sample) > 1 else 0
        x_values.append(x + np.linspace(-max_offset, max_offset, len(sample)))
        colors += [color] * len(sample)
    size = 11 if len(colors) < MIN_COUNT_FOR_SMALL_POINTS else 5
    axes.scatter(
        np.concatenate(x_values),
        np.concatenate(samples),
        size,
        colors,
        edgecolors="black",
        linewidths=0.3,
        zorder=3,
    )


def _draw_bracket(axes: Axes, x_ends: Array, row: int, max_value: float, p_value: float) -> None:
    y = (1.09 + BRACKET_PITCH * row) * max_value
    axes.plot(x_ends.repeat(2), y - np.array([0.03, 0, 0, 0.03]) * max_value, color="black", linewidth=0.5)
    text = format_p_value(p_value, include_prefix=True)
    axes.text(x_ends.mean(), y + 0.01 * max_value, text, ha="center", va="bottom", size=6.5)
