"""The section that shows the methods paragraph."""

from typing import override

from acinus.reporting.context import ReportContext
from acinus.reporting.sections.base import ReportSection


class MethodsSection(ReportSection):
    """The sentences that the other sections contribute, as one paragraph."""

    template_name = "methods.html"

    @override
    def get_navigation_labels(self) -> list[str]:
        return ["Methods"]


def create_sections(context: ReportContext) -> list[MethodsSection]:
    """Return the section, which every report has."""
    return [MethodsSection()]
