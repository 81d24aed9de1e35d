"""The section that introduces the models: their heading, caveats and methods."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

from acinus.reporting.context import ReportContext
from acinus.reporting.model_methods import iter_analysis_methods
from acinus.reporting.sections.base import ReportSection

SYNTHETIC_MODEL_NOTICE = (
    "The model learnt from synthetic drawings. Nothing here says anything about real tissue."
)


@dataclass(frozen=True)
class ModelsSection(ReportSection):
    """The heading above the sections of `model_metrics` and `rater_agreement`."""

    template_name = "models.html"

    context: ReportContext

    @override
    def get_navigation_labels(self) -> list[str]:
        return ["Model"]

    @override
    def iter_notices(self) -> Iterator[str]:
        caveats = self.context.model_caveats
        if self.context.has_synthetic_model and not any("synthetic" in caveat for caveat in caveats):
            yield SYNTHETIC_MODEL_NOTICE
        for caveat in caveats:
            yield f"The model: {caveat}"

    @override
    def iter_methods_sentences(self) -> Iterator[str]:
        for name, analysis in self.context.analyses.items():
            results = [result for result in self.context.cohort.results if result.analysis == name]
            yield from iter_analysis_methods(analysis, results)


def create_sections(context: ReportContext) -> list[ModelsSection]:
    """Return the section, which every report has."""
    return [ModelsSection(context)]
