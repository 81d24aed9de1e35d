"""The confusion matrix of a patch model, as a heat map."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from acinus.cohort.measures import PERCENT
from acinus.cohort.pooling import divide_or_nan
from acinus.recipes.schema import ABSTAINED_CLASS
from acinus.reporting.figures import style

CELL_SIZE_IN = 0.3
MIN_HEIGHT_IN = 1.3
MAX_HEIGHT_IN = 4.6
AXIS_LABEL_MARGIN_IN = 0.4
OUTER_MARGIN_IN = 0.1
MAX_CLASS_LABEL_LENGTH = 28
MAX_CLASSES_WITH_CELL_VALUES = 15
MAX_CLASSES_WITH_TICK_LABELS = 45
MAX_PERCENT_WITH_BLACK_TEXT = 55


def plot_confusion_matrix(class_names: Sequence[str], confusion: list[list[int]]) -> Figure:
    """Plot row percentages. `confusion` has a row for each true class, and a last column for abstentions."""
    counts = np.array(confusion)
    totals = counts.sum(axis=1, keepdims=True)
    percentages = divide_or_nan(PERCENT * counts, totals)
    labels = [style.truncate_label(name, MAX_CLASS_LABEL_LENGTH) for name in class_names]
    row_labels = [f"{label} ({total:,})" for label, total in zip(labels, totals[:, 0], strict=True)]
    column_labels = [*labels, ABSTAINED_CLASS.name]
    left_in = AXIS_LABEL_MARGIN_IN + style.CHARACTER_WIDTH_IN * max(map(len, row_labels))
    bottom_in = AXIS_LABEL_MARGIN_IN + style.CHARACTER_WIDTH_IN * max(map(len, column_labels))
    height_in = min(MAX_HEIGHT_IN, max(MIN_HEIGHT_IN, CELL_SIZE_IN * len(row_labels)))
    width_in = height_in * len(column_labels) / len(row_labels)

    figure = Figure((left_in + width_in + OUTER_MARGIN_IN, bottom_in + height_in + OUTER_MARGIN_IN))
    axes = style.add_axes_in_inches(figure, left_in, bottom_in, width_in, height_in)
    axes.imshow(percentages, cmap="Blues", vmin=0, vmax=PERCENT, aspect="auto", interpolation="none")
    axes.axvline(len(labels) - 0.5, color="black", linewidth=0.6)
    axes.set(xlabel="called", ylabel="labelled")
    if len(labels) <= MAX_CLASSES_WITH_TICK_LABELS:
        axes.set_xticks(range(len(column_labels)), column_labels, rotation=90)
        axes.set_yticks(range(len(row_labels)), row_labels)
    if len(labels) <= MAX_CLASSES_WITH_CELL_VALUES:
        for row, column in np.argwhere(counts).tolist():
            percent = percentages[row, column]
            text = f"{percent:.0f}" if percent >= 1 else "<1"
            color = "white" if percent > MAX_PERCENT_WITH_BLACK_TEXT else "black"
            axes.text(column, row, text, ha="center", va="center", size=6.5, color=color)
    return figure
