"""The style that all figures share: journal column sizes, colorblind-safe palettes, layout and export."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from acinus.recipes import TissueClass
from acinus.recipes.schema import ABSTAINED_CLASS

# Okabe and Ito's colors, then some of Paul Tol's. Both sets are colorblind-safe.
FIGURE_PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#332288",
    "#999933",
    "#882255",
    "#44aa99",
    "#777777",
)
UNGRADED_CLASS_PALETTE = ("#dddddd", "#cc79a7", "#888888", "#d55e00")
SCATTER_MARKER_STYLES = "os^Dv<>P"
PAGE_WIDTH_IN = 7.1
PANEL_HEIGHT_IN = 1.55
LEFT_MARGIN_IN = 0.62
RIGHT_MARGIN_IN = 0.24
PANEL_GAP_IN = 0.48
TITLE_HEIGHT_IN = 0.26
LINE_HEIGHT_IN = 0.16
CHARACTER_WIDTH_IN = 0.058
LEGEND_HANDLE_WIDTH_IN = 0.4
LEGEND_PADDING_IN = 0.05
HORIZONTAL_LABEL_MARGIN_IN = 0.3
ROTATED_LABEL_PADDING_IN = 0.2
MAX_PANEL_WIDTH_IN = PAGE_WIDTH_IN - LEFT_MARGIN_IN - RIGHT_MARGIN_IN
MAX_FIGURE_LABEL_LENGTH = 48
PNG_DPI = 300
MATPLOTLIB_RC_PARAMS: dict[Any, Any] = {
    "font.size": 7,
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    # Users' names are not parsed as mathematics, and remain editable text in the SVG.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "acinus",
}

# A label and its color.
type LegendEntry = tuple[str, str]


@dataclass(frozen=True)
class ReportFigure:
    """A figure with its caption. `heading` selects its position on the page, and `name` its file name."""

    heading: str
    name: str
    caption: str
    figure: Figure


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply MATPLOTLIB_RC_PARAMS on top of Matplotlib's defaults, ignoring the user's configuration."""
    with mpl.rc_context(mpl.rcParamsDefault), mpl.rc_context(MATPLOTLIB_RC_PARAMS), warnings.catch_warnings():
        # The SVG retains every character, even if the PNG's font lacks it.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def get_palette_color(index: int) -> str:
    """Return a color of FIGURE_PALETTE, repeating the palette if necessary."""
    return FIGURE_PALETTE[index % len(FIGURE_PALETTE)]


def get_figure_class_colors(classes: Sequence[TissueClass]) -> list[str]:
    """Return the classes' overlay colors if all are in the palette, or else safe colors ordered by grade."""
    if classes and classes[-1] == ABSTAINED_CLASS:
        return [*get_figure_class_colors(classes[:-1]), str(ABSTAINED_CLASS.colour)]
    if all(tissue_class.colour in FIGURE_PALETTE for tissue_class in classes):
        return [str(tissue_class.colour) for tissue_class in classes]
    grades = sorted(tissue_class.grade for tissue_class in classes if tissue_class.grade)
    color_by_grade = dict(zip(grades, get_grade_colors(len(grades)), strict=True))
    ungraded_colors = cycle(UNGRADED_CLASS_PALETTE if grades else FIGURE_PALETTE)
    return [
        color_by_grade[tissue_class.grade] if tissue_class.grade else next(ungraded_colors)
        for tissue_class in classes
    ]


def get_grade_colors(grade_count: int) -> list[str]:
    """Return colors that darken with the grade, so that they are also distinct in grayscale."""
    colormap = mpl.colormaps["viridis"]
    positions = [0.95 - 0.9 * index / max(1, grade_count - 1) for index in range(grade_count)]
    return [mpl.colors.to_hex(colormap(position)) for position in positions]


def truncate_label(label: str, max_length: int = MAX_FIGURE_LABEL_LENGTH) -> str:
    """Shorten `label` to `max_length` characters, ending in an ellipsis."""
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def create_panel_grid(
    titles: Sequence[str],
    panel_width_in: float,
    y_label: str,
    bottom_margin_in: float = 0.42,
    legend_entries: Sequence[LegendEntry] = (),
) -> tuple[Figure, list[Axes]]:
    """Create one panel for each title, in rows that fit the page width, below an optional legend.

    The positions are computed here, because Matplotlib's layout engines take longer than the drawing.

    Args:
        titles: The panels' titles.
        panel_width_in: The width of a panel, which is increased if a title needs more.
        y_label: The label of the vertical axis, shown on the first panel of each row.
        bottom_margin_in: The height below each panel for its tick labels and axis label.
        legend_entries: The labels and colors of the legend.
    """
    panel_width_in = max(panel_width_in, _estimate_max_width_in(titles) - PANEL_GAP_IN / 2)
    column_pitch_in = panel_width_in + PANEL_GAP_IN
    max_column_count = max(1, int((MAX_PANEL_WIDTH_IN + PANEL_GAP_IN) / column_pitch_in))
    row_count = math.ceil(len(titles) / max_column_count)
    column_count = math.ceil(len(titles) / row_count)
    legend_labels = [truncate_label(label) for label, _ in legend_entries]
    entry_width_in = LEGEND_HANDLE_WIDTH_IN + _estimate_max_width_in(legend_labels)
    grid_width_in = LEFT_MARGIN_IN + column_count * column_pitch_in - PANEL_GAP_IN + RIGHT_MARGIN_IN
    width_in = max(grid_width_in, entry_width_in + LEFT_MARGIN_IN)
    legend_column_count = max(1, int((width_in - LEFT_MARGIN_IN) / entry_width_in))
    row_pitch_in = TITLE_HEIGHT_IN + PANEL_HEIGHT_IN + bottom_margin_in
    height_in = row_count * row_pitch_in
    if legend_entries:
        height_in += math.ceil(len(legend_entries) / legend_column_count) * LINE_HEIGHT_IN
        height_in += LEGEND_PADDING_IN

    figure = Figure((width_in, height_in))
    panels = []
    for index, title in enumerate(titles):
        row, column = divmod(index, column_count)
        left_in = LEFT_MARGIN_IN + column * column_pitch_in
        bottom_in = (row_count - 1 - row) * row_pitch_in + bottom_margin_in
        axes = add_axes_in_inches(figure, left_in, bottom_in, panel_width_in, PANEL_HEIGHT_IN)
        axes.set_title(truncate_label(title))
        axes.set_ylabel("" if column else y_label)
        axes.locator_params(nbins=5)
        panels.append(axes)
    if legend_entries:
        figure.legend(
            [Patch(color=color) for _, color in legend_entries],
            legend_labels,
            loc="upper left",
            bbox_to_anchor=(LEFT_MARGIN_IN / width_in, 1),
            ncols=legend_column_count,
            borderpad=0,
            handlelength=1,
        )
    return figure, panels


def add_axes_in_inches(
    figure: Figure, left_in: float, bottom_in: float, width_in: float, height_in: float
) -> Axes:
    """Add axes at a position that is measured from the figure's lower left corner."""
    figure_width_in = figure.get_figwidth()
    figure_height_in = figure.get_figheight()
    origin = (left_in / figure_width_in, bottom_in / figure_height_in)
    return figure.add_axes((*origin, width_in / figure_width_in, height_in / figure_height_in))


def compute_tick_label_layout(labels: Sequence[str], spacing_in: float) -> tuple[dict[str, Any], float]:
    """Return the text properties for tick labels that are `spacing_in` apart, and their height in inches."""
    max_width_in = _estimate_max_width_in(labels)
    if max_width_in <= spacing_in:
        return {}, HORIZONTAL_LABEL_MARGIN_IN
    return {"rotation": 90}, ROTATED_LABEL_PADDING_IN + max_width_in


def save_figure(figure: Figure, path_stem: Path, stamp: str) -> tuple[Path, Path]:
    """Write `figure` with the text `stamp` in its corner, and return the SVG and PNG paths."""
    if stamp:
        figure.text(0.995, 0.005, stamp, ha="right", va="bottom", size=5, color="#555555")
    svg_path = path_stem.with_suffix(".svg")
    png_path = path_stem.with_suffix(".png")
    figure.savefig(svg_path, metadata={"Date": None})
    figure.savefig(png_path, dpi=PNG_DPI, pil_kwargs={"compress_level": 2})
    return svg_path, png_path


def _estimate_max_width_in(labels: Sequence[str]) -> float:
    return max((len(truncate_label(label)) for label in labels), default=0) * CHARACTER_WIDTH_IN
