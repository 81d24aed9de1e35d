"""The section on the agreement between the detected lesions and a rater's annotations."""

from dataclasses import dataclass

from acinus.errors import AcinusError
from acinus.evaluation.lesion_comparison import compare_study_lesions
from acinus.evaluation.rater_agreement import Comparison
from acinus.reporting.context import ReportContext
from acinus.reporting.sections.base import ReportSection


@dataclass(frozen=True)
class RaterAgreementSection(ReportSection):
    """A table with one row for each type of lesion."""

    template_name = "rater_agreement.html"

    comparison: Comparison


def create_sections(context: ReportContext) -> list[RaterAgreementSection]:
    """Return the section if the settings name a rater's annotations."""
    annotation_paths = context.settings.rater
    if annotation_paths is None:
        return []
    if not context.cohort.has_class_maps:
        message = "`rater` compares outlines with a class map, and this report has none"
        raise AcinusError(message, parameter="rater", value=annotation_paths)
    comparison = compare_study_lesions(
        context.study.folder,
        annotation_paths,
        analysis=next(iter(context.analyses)),
        progress=context.progress,
    )
    return [RaterAgreementSection(comparison)]
