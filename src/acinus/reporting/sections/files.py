"""The section that links to the report's table files."""

from typing import override

from acinus.reporting.context import ReportContext
from acinus.reporting.sections.base import ReportSection


class FilesSection(ReportSection):
    """The list of CSV files and workbooks."""

    template_name = "files.html"

    @override
    def get_navigation_labels(self) -> list[str]:
        return ["Files"]


def create_sections(context: ReportContext) -> list[FilesSection]:
    """Return the section, which every report has."""
    return [FilesSection()]
