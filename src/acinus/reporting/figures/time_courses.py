"""Time courses, with one point per animal and one line per series of groups."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from acinus.cohort.assembly import Cohort
from acinus.cohort.measures import Measure
from acinus.cohort.time_course import compute_percent_of_reference, get_time_series_groups
from acinus.geometry import Array
from acinus.reporting.figures import style
from acinus.reporting.figures.style import ReportFigure
from acinus.utils.text_format import slugify

PANEL_WIDTH_IN = 2.8
AXIS_LABEL_HEIGHT_IN = 0.14
# If two times are closer than this fraction of the whole range, all are spaced evenly instead of to scale.
MIN_TIME_GAP_FRACTION = 1 / 10
# The horizontal offset between series, as a fraction of the smallest gap between times.
SERIES_OFFSET_FRACTION = 0.16


def plot_time_course(
    cohort: Cohort, measures: Sequence[Measure], name_suffix: str, *, is_relative: bool
) -> ReportFigure:
    """Plot one panel for each of `measures`; if `is_relative`, as a percentage of the reference time."""
    measure_group = measures[0].measure_group
    time_factor = cohort.time_factor
    assert time_factor is not None
    groups_by_series = get_time_series_groups(cohort)
    reference_name = cohort.design.format_level_name(-1, str(cohort.reference_levels[-1]))
    ticks = np.array(time_factor.positions)
    is_evenly_spaced = _compute_min_gap(ticks) < MIN_TIME_GAP_FRACTION * np.ptp(ticks)
    if is_evenly_spaced:
        ticks = np.arange(len(ticks))
    min_gap = _compute_min_gap(ticks)
    labels = [style.truncate_label(level) for level in time_factor.levels]
    tick_spacing_in = 1.3 * PANEL_WIDTH_IN * min_gap / (np.ptp(ticks) + min_gap)
    label_properties, label_height_in = style.compute_tick_label_layout(labels, tick_spacing_in)
    figure, panels = style.create_panel_grid(
        [measure.name for measure in measures],
        PANEL_WIDTH_IN,
        f"% of {reference_name}" if is_relative else measure_group.unit,
        label_height_in + AXIS_LABEL_HEIGHT_IN,
        [(name, style.get_palette_color(index)) for index, name in enumerate(groups_by_series) if name],
    )
    group_ticks = ticks[[time_factor.levels.index(levels[-1]) for levels in cohort.design.groups]]
    for axes, measure in zip(panels, measures, strict=True):
        values = cohort.values_by_measure[measure]
        if is_relative:
            values = compute_percent_of_reference(cohort, values)
        samples = cohort.split_valid_values(values)
        for series_index, group_indices in enumerate(groups_by_series.values()):
            if measured_groups := [index for index in group_indices if len(samples[index])]:
                offset = SERIES_OFFSET_FRACTION * min_gap * (series_index - (len(groups_by_series) - 1) / 2)
                series_samples = [samples[index] for index in measured_groups]
                _draw_series(axes, group_ticks[measured_groups] + offset, series_samples, series_index)
        axes.set_xticks(ticks, labels, **label_properties)
        axes.set_xlabel(style.truncate_label(time_factor.name))

    scale = f", as a percentage of the same group's mean at {reference_name}" if is_relative else ""
    caption = f"{measure_group.title} over time{scale}. Each point is one animal; lines join means, with SD."
    if is_evenly_spaced:
        caption += " Times are evenly spaced, not to scale."
    plot_type = "relative time course" if is_relative else "time course"
    name = slugify(f"{measure_group.title} {plot_type}") + name_suffix
    return ReportFigure(measure_group.title, name, caption, figure)


def _compute_min_gap(ticks: Array) -> float:
    return float(np.diff(ticks).min()) if len(ticks) > 1 else 1


def _draw_series(axes: Axes, x_values: Array, samples: Sequence[Array], series_index: int) -> None:
    color = style.get_palette_color(series_index)
    means = [sample.mean() for sample in samples]
    standard_deviations = [sample.std(ddof=1) if len(sample) > 1 else 0 for sample in samples]
    axes.errorbar(x_values, means, standard_deviations, color=color, linewidth=0.9)
    axes.scatter(
        np.repeat(x_values, [len(sample) for sample in samples]),
        np.concatenate(samples),
        s=8,
        c=color,
        marker=style.SCATTER_MARKER_STYLES[series_index % len(style.SCATTER_MARKER_STYLES)],
        edgecolors="black",
        linewidths=0.3,
        zorder=3,
    )
