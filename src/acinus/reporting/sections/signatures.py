"""The sections on the signatures and predictions that are stored in the study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

from acinus.reporting.context import ReportContext
from acinus.reporting.figures.signatures import plot_prediction, plot_signature
from acinus.reporting.figures.style import ReportFigure
from acinus.reporting.sections.base import ReportSection
from acinus.signatures.nuclei_selection import compute_nuclei_state_hash
from acinus.signatures.records import Prediction, Signature, build_prediction_table
from acinus.signatures.storage import load_signatures_and_predictions
from acinus.tables.writer import Table
from acinus.utils.hashing import compute_document_hash
from acinus.utils.text_format import format_count, join_with_and, slugify

# Leaves room for a suffix within Excel's limit on worksheet names.
MAX_TABLE_PREFIX_LENGTH = 20
FEATURE_COLUMNS = ("feature", "share_of_splits", "in_final_model")


@dataclass(frozen=True)
class SignatureSection(ReportSection):
    """The held-out performance of the signature whose file stem is `name`."""

    template_name = "signatures.html"

    name: str
    signature: Signature
    warnings: Sequence[str]

    @property
    def title(self) -> str:
        """The heading on the page."""
        return f"Signature: {self.name}"

    @override
    def get_navigation_labels(self) -> list[str]:
        return [self.title]

    @override
    def iter_notices(self) -> list[str]:
        return [f"{self.title}. {warning}" for warning in self.warnings]

    @override
    def iter_methods_sentences(self) -> Iterator[str]:
        signature = self.signature
        settings = signature.settings
        if signature.source is None:
            return
        nuclei = "reviewed nuclei" if signature.source.reviewed else "nuclei"
        if signature.source.classes:
            nuclei += f" of {join_with_and(list(signature.source.classes))}"
        predictions = signature.held_out.calls
        lesions = format_count(len(predictions), "lesion")
        patients = format_count(len({prediction.lesion.patient for prediction in predictions}), "patient")
        penalty = "group lasso" if settings.penalty == "group" else "lasso"
        rule = "at its minimum" if settings.rule == "min" else "within one standard error of its minimum"
        yield (
            f"To predict {signature.label}, {signature.features_offered} features of {nuclei} were averaged "
            f"in each of {lesions} from {patients}, standardised, and fitted by multinomial regression with "
            f"a {penalty}, its penalty chosen by cross-validated {settings.criterion} {rule}."
        )
        if signature.of_nuclei:
            yield "A second model was fitted to single nuclei, labelled by the first, and averaged by lesion."
        yield (
            f"All this was repeated within each of {settings.splits} 3:1 splits by patient, for a held-out "
            f"balanced accuracy of {signature.held_out.balanced_accuracy:.1%}."
        )

    @override
    def build_tables(self) -> dict[str, Table]:
        prefix = slugify(self.name)[:MAX_TABLE_PREFIX_LENGTH]
        held_out = self.signature.held_out
        final_terms = self.signature.classifier.terms
        feature_rows = [[name, fraction, name in final_terms] for name, fraction in held_out.chosen.items()]
        return {
            f"{prefix}-held-out": build_prediction_table(held_out.calls, self.signature.diagnoses),
            f"{prefix}-features": Table(FEATURE_COLUMNS, feature_rows),
        }

    @override
    def build_figures(self) -> Iterator[ReportFigure]:
        return plot_signature(self.title, self.name, self.signature)


@dataclass(frozen=True)
class PredictionSection(ReportSection):
    """The probabilities in the prediction whose file stem is `name`."""

    template_name = "prediction.html"

    name: str
    prediction: Prediction
    warnings: Sequence[str]

    @property
    def title(self) -> str:
        """The heading on the page."""
        return f"Prediction: {self.prediction.signature}"

    @override
    def get_navigation_labels(self) -> list[str]:
        return [self.title]

    @override
    def iter_notices(self) -> list[str]:
        return [f"{self.title}. {warning}" for warning in self.warnings]

    @override
    def build_tables(self) -> dict[str, Table]:
        prefix = slugify(self.name)[:MAX_TABLE_PREFIX_LENGTH]
        return {f"{prefix}-calls": build_prediction_table(self.prediction.calls, self.prediction.diagnoses)}

    @override
    def build_figures(self) -> Iterator[ReportFigure]:
        return plot_prediction(self.title, self.name, self.prediction)


@dataclass(frozen=True)
class UnreadableFilesSection(ReportSection):
    """The notices about the files in the signatures directory that could not be read."""

    notices: Sequence[str]

    @override
    def iter_notices(self) -> Sequence[str]:
        return self.notices


def create_sections(context: ReportContext) -> list[ReportSection]:
    """Return one section for each stored signature and prediction."""
    documents, read_errors = load_signatures_and_predictions(context.study)
    sections: list[ReportSection] = [UnreadableFilesSection(read_errors)] if read_errors else []
    for name, document in documents.items():
        warnings = []
        source = document.source
        if source and source.state != compute_nuclei_state_hash(context.study, source.analysis):
            warnings.append("The nuclei or their review have changed since; run it again.")
        if isinstance(document, Signature):
            sections.append(SignatureSection(name, document, [*warnings, *document.notices]))
            continue
        stored_signature = documents.get(document.signature)
        if stored_signature and compute_document_hash(stored_signature) != document.signature_digest:
            warnings.append("It is not by the signature of that name that is shown here.")
        sections.append(PredictionSection(name, document, [*warnings, *document.notices]))
    return sections
