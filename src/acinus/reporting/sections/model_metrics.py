"""The sections on the held-out metrics of each analysis's model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

from acinus.models.card import ModelCard, PatchModelCard
from acinus.models.metrics import PatchMetrics
from acinus.recipes.schema import ABSTAINED_CLASS
from acinus.reporting.context import ReportContext
from acinus.reporting.figures.confusion_matrix import plot_confusion_matrix
from acinus.reporting.figures.style import ReportFigure
from acinus.reporting.model_methods import get_reported_thresholds
from acinus.reporting.sections.base import ReportSection
from acinus.tables.writer import Table
from acinus.utils.text_format import slugify

# Leaves room for a suffix within Excel's limit on worksheet names.
MAX_TABLE_PREFIX_LENGTH = 18
ACCURACY_COLUMNS = ("threshold", "abstained", "by", "balanced_accuracy", "low", "high")


@dataclass(frozen=True)
class ModelMetricsSection(ReportSection):
    """The segmentation or nuclei metrics on a model's card. `card` is None for imported class maps."""

    template_name = "model_metrics.html"

    analysis_name: str
    card: ModelCard | None


@dataclass(frozen=True)
class PatchMetricsSection(ReportSection):
    """The accuracy and confusion matrices of a patch model that was used with `threshold`."""

    template_name = "patch_metrics.html"

    analysis_name: str
    metrics: PatchMetrics
    threshold: float
    was_refitted_with_test_split: bool

    @property
    def figure_heading(self) -> str:
        """The key by which the template finds this section's figures."""
        return f"Model: {self.analysis_name}"

    @override
    def build_tables(self) -> dict[str, Table]:
        prefix = slugify(self.analysis_name)[:MAX_TABLE_PREFIX_LENGTH]
        confusion_columns = ["threshold", "by", "labelled", "call", self.metrics.unit]
        return {
            f"{prefix}-accuracy": Table(ACCURACY_COLUMNS, list(self._iter_accuracy_rows())),
            f"{prefix}-confusion": Table(confusion_columns, list(self._iter_confusion_rows())),
        }

    @override
    def build_figures(self) -> Iterator[ReportFigure]:
        for row in get_reported_thresholds(self.metrics, self.threshold):
            for level, names, confusion in self.metrics.iter_confusion_matrices(row):
                caption = (
                    f"Held-out {self.metrics.unit} by {level}, in percent of each row, at a threshold of "
                    f"{row.threshold:g}: {row.abstained:.1%} abstained."
                )
                name = slugify(f"{self.analysis_name} confusion by {level} at {row.threshold:g}")
                yield ReportFigure(
                    self.figure_heading, name, caption, plot_confusion_matrix(names, confusion)
                )

    def _iter_accuracy_rows(self) -> Iterator[list[object]]:
        for row in self.metrics.thresholds:
            for level, accuracy in (("class", row.plain), ("group", row.grouped)):
                if accuracy:
                    interval = [accuracy.low, accuracy.high]
                    yield [row.threshold, row.abstained, level, accuracy.balanced_accuracy, *interval]

    def _iter_confusion_rows(self) -> Iterator[list[object]]:
        for row in self.metrics.thresholds:
            for level, names, confusion in self.metrics.iter_confusion_matrices(row):
                predicted_names = [*names, ABSTAINED_CLASS.name]
                for true_name, counts in zip(names, confusion, strict=True):
                    for predicted_name, count in zip(predicted_names, counts, strict=True):
                        if count:
                            yield [row.threshold, level, true_name, predicted_name, count]


def create_sections(context: ReportContext) -> list[ReportSection]:
    """Return one section for each class map or nuclei analysis."""
    return [_create_section(name, analysis.card) for name, analysis in context.analyses.items()]


def _create_section(analysis_name: str, card: ModelCard | None) -> ReportSection:
    if isinstance(card, PatchModelCard):
        validation = card.patch_validation
        if card.recipe.patches and validation and validation.scores:
            return PatchMetricsSection(
                analysis_name,
                validation.scores,
                card.recipe.patches.threshold,
                was_refitted_with_test_split="test" in validation.then_learnt,
            )
    return ModelMetricsSection(analysis_name, card)
