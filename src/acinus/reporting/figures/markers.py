"""Figures of markers: fluorescence against the class map, and enrichment by grade within lesions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from acinus.cohort.assembly import Cohort
from acinus.cohort.fluorescence_agreement import FluorescenceAgreement
from acinus.cohort.measures import PERCENT
from acinus.geometry import Array
from acinus.recipes import TissueClass
from acinus.reporting.figures import style
from acinus.reporting.figures.style import ReportFigure
from acinus.study.marker_records import LESION_STATUS_USED
from acinus.tables.writer import format_class_column_name
from acinus.utils.text_format import join_with_and, slugify

MAX_HEATMAP_LESIONS = 150
MAX_HEATMAP_MARKERS = 4
MAX_HEATMAP_LOG2_RATIO = 2
HEATMAP_ROW_HEIGHT_IN = 0.13
HEATMAP_COLUMN_WIDTH_IN = 0.09
HEATMAP_GAP_IN = 0.3
HEATMAP_SIDE_MARGIN_IN = 0.9
COMPOSITION_PANEL_HEIGHT_IN = 0.9
COLORBAR_HEIGHT_IN = 0.7
LESION_KEY_COLUMNS = ["slide", "lesion_id"]


def plot_fluorescence_agreement(
    heading: str, cohort: Cohort, agreements: Sequence[FluorescenceAgreement], show_analysis_names: bool
) -> ReportFigure:
    """Plot each marker's predicted against its measured percentage, with one point per animal."""
    legend_entries = []
    if cohort.design.factors:
        legend_entries = [
            (label, style.get_palette_color(index)) for index, label in enumerate(cohort.group_labels)
        ]
    titles = [
        f"{agreement.analysis}: {agreement.marker}" if show_analysis_names else agreement.marker
        for agreement in agreements
    ]
    figure, panels = style.create_panel_grid(
        titles, style.PANEL_HEIGHT_IN, "predicted from H&E (%)", legend_entries=legend_entries
    )
    colors = [style.get_palette_color(int(index)) for index in cohort.group_indices]
    for axes, agreement in zip(panels, agreements, strict=True):
        measured = agreement.measured_percent
        predicted = agreement.predicted_percent
        limit = 1.08 * float(np.nanmax([*measured, *predicted, 1]))
        axes.plot([0, limit], [0, limit], color="#999999", linewidth=0.5)
        axes.scatter(measured, predicted, 11, colors, edgecolors="black", linewidths=0.3)
        axes.set(xlim=(0, limit), ylim=(0, limit), xlabel="fluorescence (%)")
    caption = f"Shares of stained tissue, with a point for each {cohort.sample_unit}. The line is equality."
    return ReportFigure(heading, "fluorescence-against-the-map", caption, figure)


def plot_enrichment_by_grade(
    heading: str, cohort: Cohort, lesion_type: str, lesions: pd.DataFrame
) -> ReportFigure:
    """Plot the unevenly stained lesions as in Figure 5e of Lockhart et al. 2023.

    Each column is one lesion, matched across the markers. `lesions` has one row for each lesion of
    `lesion_type` and each marker analysis.
    """
    classes = _get_measured_classes(cohort, lesion_type, lesions)
    lesions = lesions[lesions["status"] == LESION_STATUS_USED]
    uneven_lesions = lesions[lesions["is_uneven"]].sort_values("p", kind="stable")
    uneven_lesions = uneven_lesions.drop_duplicates(LESION_KEY_COLUMNS)
    plotted = uneven_lesions.head(MAX_HEATMAP_LESIONS)
    group_indices = cohort.group_indices[[cohort.animals.index(animal) for animal in plotted["animal"]]]
    last_class_fractions = plotted[format_class_column_name("share", classes[-1].name)].to_numpy()
    order = np.lexsort((last_class_fractions, plotted["grade"].to_numpy(), group_indices))
    plotted = plotted.take(order)
    all_analyses: list[str] = list(dict.fromkeys(lesions["analysis"]))
    analyses = all_analyses[:MAX_HEATMAP_MARKERS]

    figure, panels = _create_enrichment_panels(len(plotted), len(classes), len(analyses))
    meshes = []
    for axes, analysis in zip(panels[:-1], analyses, strict=True):
        ratios = _match_class_values(plotted, lesions[lesions["analysis"] == analysis], classes, "ratio")
        meshes.append(_draw_ratio_heatmap(axes, analysis, classes, ratios))
    _add_colorbar(figure, meshes[-1])
    fractions = _match_class_values(plotted, plotted, classes, "share")
    _draw_composition(panels[-1], classes, PERCENT * np.nan_to_num(fractions), plotted["grade"].to_numpy())
    if cohort.design.factors:
        _label_groups(panels, cohort.group_labels, group_indices[order])

    caption = f"Each column is one of {len(plotted)} {lesion_type} lesions with uneven staining"
    if len(uneven_lesions) > len(plotted):
        caption += f", those with the lowest p of {len(uneven_lesions):,}"
    if len(all_analyses) > len(analyses):
        caption += f". Only {join_with_and(analyses)} are shown"
    caption += (
        ". Above: each grade's likelihood ratio, or grey if it has none. Below: the lesion's make-up, "
        "with a dot on its overall grade."
    )
    return ReportFigure(heading, slugify(f"enrichment by grade {lesion_type}"), caption, figure)


def _get_measured_classes(cohort: Cohort, lesion_type: str, lesions: pd.DataFrame) -> list[TissueClass]:
    recipe = cohort.results[0].recipe
    rules = [rule for rule in recipe.lesions if rule.name == lesion_type]
    classes = [tissue_class for rule in rules for tissue_class in recipe.get_group_classes(rule)]
    return [
        tissue_class
        for tissue_class in classes
        if format_class_column_name("share", tissue_class.name) in lesions
    ]


def _match_class_values(
    plotted: pd.DataFrame, lesions: pd.DataFrame, classes: Sequence[TissueClass], quantity: str
) -> Array:
    """Return `quantity` from `lesions` with shape (classes, plotted lesions), and NaN where it is absent."""
    columns = [format_class_column_name(quantity, tissue_class.name) for tissue_class in classes]
    matched = plotted[LESION_KEY_COLUMNS].merge(lesions, how="left", on=LESION_KEY_COLUMNS)
    return matched.reindex(columns=columns).to_numpy(float).T


def _create_enrichment_panels(
    lesion_count: int, class_count: int, heatmap_count: int
) -> tuple[Figure, list[Axes]]:
    """Create the heat maps' panels and, below them, the composition panel."""
    heights_in = [HEATMAP_ROW_HEIGHT_IN * class_count] * heatmap_count + [COMPOSITION_PANEL_HEIGHT_IN]
    width_in = min(style.PAGE_WIDTH_IN, max(3.6, 2.2 + HEATMAP_COLUMN_WIDTH_IN * lesion_count))
    figure_height_in = sum(heights_in) + HEATMAP_GAP_IN * (len(heights_in) + 1)
    figure = Figure((width_in, figure_height_in))
    panel_width_in = width_in - 2 * HEATMAP_SIDE_MARGIN_IN
    panels = []
    bottom_in = figure_height_in
    for height_in in heights_in:
        bottom_in -= HEATMAP_GAP_IN + height_in
        axes = style.add_axes_in_inches(figure, HEATMAP_SIDE_MARGIN_IN, bottom_in, panel_width_in, height_in)
        axes.set(xlim=(-0.5, lesion_count - 0.5), xticks=[])
        panels.append(axes)
    return figure, panels


def _draw_ratio_heatmap(axes: Axes, title: str, classes: Sequence[TissueClass], ratios: Array) -> QuadMesh:
    class_count, lesion_count = ratios.shape
    mesh = axes.pcolormesh(
        np.arange(lesion_count + 1) - 0.5,
        np.arange(class_count + 1) - 0.5,
        np.log2(ratios.clip(2.0**-MAX_HEATMAP_LOG2_RATIO)),
        cmap="RdBu_r",
        norm=TwoSlopeNorm(0, -MAX_HEATMAP_LOG2_RATIO, MAX_HEATMAP_LOG2_RATIO),
    )
    labels = [style.truncate_label(tissue_class.name, 13) for tissue_class in classes]
    axes.set_yticks(range(class_count), labels)
    axes.set(title=style.truncate_label(title), facecolor="#bbbbbb")
    return mesh


def _add_colorbar(figure: Figure, mesh: QuadMesh) -> None:
    width_in = figure.get_figwidth()
    height_in = figure.get_figheight()
    origin = (1 - 0.8 / width_in, 1 - (HEATMAP_GAP_IN + COLORBAR_HEIGHT_IN) / height_in)
    axes = figure.add_axes((*origin, 0.08 / width_in, COLORBAR_HEIGHT_IN / height_in))
    colorbar = figure.colorbar(mesh, axes, label="observed / expected")
    colorbar.set_ticks([-2, 0, 2], labels=["1/4", "1", "4"])


def _draw_composition(
    axes: Axes, classes: Sequence[TissueClass], percentages: Array, overall_grades: Array
) -> None:
    """Draw a stacked bar for each lesion, with a dot on the segment of its overall grade."""
    bottom = np.zeros(len(overall_grades))
    colors = style.get_figure_class_colors(classes)
    for tissue_class, heights, color in zip(classes, percentages, colors, strict=True):
        label = style.truncate_label(tissue_class.name, 12)
        axes.bar(range(len(overall_grades)), heights, 1, bottom, color=color, label=label)
        indices = np.flatnonzero(overall_grades == tissue_class.grade)
        centers = bottom + heights / 2
        axes.scatter(indices, centers[indices], 5, "black", edgecolors="white", linewidths=0.3, zorder=3)
        bottom = bottom + heights
    axes.set(ylim=(0, PERCENT), ylabel="% of area")
    axes.legend(loc="lower left", bbox_to_anchor=(1, 0), handlelength=1, borderaxespad=0.2, reverse=True)


def _label_groups(panels: Sequence[Axes], group_labels: Sequence[str], group_indices: Array) -> None:
    """Name each group below the last panel, and separate the groups with vertical lines."""
    for group_index in np.unique(group_indices):
        columns = np.flatnonzero(group_indices == group_index)
        label = style.truncate_label(group_labels[int(group_index)], 20)
        panels[-1].text(float(columns.mean()), -6, label, ha="center", va="top")
        if columns[0] > 0:
            for axes in panels:
                axes.axvline(columns[0] - 0.5, color="black", linewidth=0.8)
