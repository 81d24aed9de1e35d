"""The protocol of a report section."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Protocol

from acinus.reporting.figures.style import ReportFigure
from acinus.tables.writer import Table


class ReportSection(Protocol):
    """One part of the report. Every method defaults to contributing nothing.

    Attributes:
        template_name: The file name of a Jinja template in this directory, or None if the section adds no
            HTML. The template is autoescaped, and receives `section` (this object), `cohort` (the `Cohort`)
            and `page` (a `PageContent`). It can import from macros.html and use the filters in page.py.
    """

    template_name: ClassVar[str | None] = None

    def get_navigation_labels(self) -> Sequence[str]:
        """Return the labels of the navigation links. The template gives each target the id `label | slug`."""
        return ()

    def iter_notices(self) -> Iterable[str]:
        """Yield warnings for the top of the page. Name parameters in backticks, never as flags."""
        return ()

    def iter_methods_sentences(self) -> Iterable[str]:
        """Yield sentences for the methods paragraph."""
        return ()

    def build_tables(self) -> Mapping[str, Table]:
        """Return tables by file stem. Each is written as a CSV file and as a worksheet."""
        return {}

    def build_figures(self) -> Iterable[ReportFigure]:
        """Yield figures, which are saved as SVG and PNG.

        A figure is on the page only if a template calls the macro `render_figures` with its heading.
        """
        return ()
