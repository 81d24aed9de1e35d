"""Figures of signatures and predictions: ROC curves, selected features and lesion probabilities."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from acinus.cohort.measures import PERCENT
from acinus.geometry import Array
from acinus.reporting.figures import style
from acinus.reporting.figures.style import ReportFigure
from acinus.signatures.records import LesionPrediction, Prediction, Signature, compute_certainty
from acinus.utils.text_format import slugify

MAX_PROBABILITY_BARS = 400
MAX_BARS_WITH_SEPARATORS = 60
MAX_PLOTTED_FEATURES = 12
FEATURE_BAR_PITCH_IN = 0.2
UNCERTAINTY_CAPTION = "Triangles mark uncertain calls."


def plot_signature(heading: str, name: str, signature: Signature) -> Iterator[ReportFigure]:
    """Yield the figures of the held-out results of `signature`, whose file stem is `name`."""
    caption = "Held-out ROC curves against all other diagnoses, averaged over the splits."
    yield ReportFigure(heading, slugify(f"{name} roc"), caption, _plot_roc_curves(signature))
    if signature.held_out.chosen:
        caption = "The features chosen most often. Those that are alike take turns."
        yield ReportFigure(heading, slugify(f"{name} features"), caption, _plot_selected_features(signature))
    if predictions := [lesion for lesion in signature.held_out.calls if lesion.probabilities]:
        labels = [signature.diagnoses.index(prediction.lesion.diagnosis) for prediction in predictions]
        figure = _plot_probabilities(predictions, signature.diagnoses, np.array(labels), title_prefix="")
        caption = f"Each lesion's mean held-out probabilities, by its true diagnosis. {UNCERTAINTY_CAPTION}"
        yield ReportFigure(heading, slugify(f"{name} probabilities"), caption, figure)


def plot_prediction(heading: str, name: str, prediction: Prediction) -> Iterator[ReportFigure]:
    """Yield the figure of `prediction`, whose file stem is `name`, unless no lesion was classified."""
    if predictions := [lesion for lesion in prediction.calls if lesion.probabilities]:
        labels = np.argmax([lesion.probabilities for lesion in predictions], axis=1)
        figure = _plot_probabilities(predictions, prediction.diagnoses, labels, title_prefix="called ")
        caption = f"Each lesion's probabilities. {UNCERTAINTY_CAPTION}"
        yield ReportFigure(heading, slugify(f"{name} probabilities"), caption, figure)


def _plot_roc_curves(signature: Signature) -> Figure:
    curves = [
        (diagnosis, metrics, style.get_palette_color(index))
        for index, (diagnosis, metrics) in enumerate(signature.held_out.classes.items())
    ]
    # With two diagnoses, each curve is the reflection of the other.
    if len(curves) == 2:
        curves = curves[1:]
    legend_entries = [(f"{diagnosis}, AUC {metrics.auc:.2f}", color) for diagnosis, metrics, color in curves]
    figure, (axes,) = style.create_panel_grid(
        [""], style.PANEL_HEIGHT_IN, "sensitivity", legend_entries=legend_entries
    )
    axes.plot([0, 1], [0, 1], ":", color="#777777", linewidth=0.6)
    for _, metrics, color in curves:
        false_positive_rates = np.linspace(0, 1, len(metrics.true_positive_rates)).tolist()
        axes.plot([0, *false_positive_rates], [0, *metrics.true_positive_rates], color=color, linewidth=1.1)
    axes.set(xlabel="1 - specificity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure


def _plot_selected_features(signature: Signature) -> Figure:
    fraction_by_feature = signature.held_out.chosen
    names = list(fraction_by_feature)[:MAX_PLOTTED_FEATURES]
    percentages = [PERCENT * fraction_by_feature[name] for name in names]
    label_properties, bottom_margin_in = style.compute_tick_label_layout(names, 0)
    width_in = max(1, FEATURE_BAR_PITCH_IN * len(names))
    figure, (axes,) = style.create_panel_grid([""], width_in, "% of splits", bottom_margin_in)
    axes.bar(range(len(names)), percentages, color=style.get_palette_color(0))
    axes.set_xticks(range(len(names)), [style.truncate_label(name) for name in names], **label_properties)
    axes.set_ylim(0, PERCENT)
    return figure


def _plot_probabilities(
    predictions: Sequence[LesionPrediction], diagnoses: Sequence[str], labels: Array, title_prefix: str
) -> Figure:
    """Plot a stacked bar for each lesion, in one panel for each diagnosis index in `labels`."""
    probabilities = np.array([prediction.probabilities for prediction in predictions])
    is_out_of_distribution = np.array([prediction.is_unfamiliar for prediction in predictions])
    is_uncertain = compute_certainty(probabilities)[1] | is_out_of_distribution
    present_labels = [int(label) for label in np.unique(labels)]
    titles = [f"{title_prefix}{diagnoses[label]} ({np.sum(labels == label):,})" for label in present_labels]
    legend_entries = [(name, style.get_palette_color(index)) for index, name in enumerate(diagnoses)]
    column_count = min(3, max(2, len(present_labels)))
    width_in = (style.MAX_PANEL_WIDTH_IN + style.PANEL_GAP_IN) / column_count - style.PANEL_GAP_IN - 0.01
    figure, panels = style.create_panel_grid(titles, width_in, "probability", 0.3, legend_entries)
    for axes, label in zip(panels, present_labels, strict=True):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.argsort(-probabilities[rows, label], kind="stable")]
        rows = rows[:: 1 + len(rows) // MAX_PROBABILITY_BARS]
        _draw_probability_bars(axes, probabilities[rows], is_uncertain[rows], label)
    return figure


def _draw_probability_bars(axes: Axes, probabilities: Array, is_uncertain: Array, bottom_label: int) -> None:
    lesion_count, diagnosis_count = probabilities.shape
    edges = np.arange(lesion_count + 1)
    bottom = np.zeros(lesion_count)
    other_labels = [label for label in range(diagnosis_count) if label != bottom_label]
    for label in [bottom_label, *other_labels]:
        top = bottom + probabilities[:, label]
        axes.stairs(top, edges, baseline=bottom, fill=True, color=style.get_palette_color(label))
        bottom = top
    axes.vlines(edges, 0, 1, "white", linewidth=0.5 if lesion_count <= MAX_BARS_WITH_SEPARATORS else 0)
    marker_positions = np.flatnonzero(is_uncertain) + 0.5
    axes.plot(marker_positions, np.full(len(marker_positions), 1.04), "v", color="black", markersize=2)
    axes.set(xlabel="lesions", xticks=[], xlim=(0, lesion_count), ylim=(0, 1.08))
