"""The public function `richest`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from acinus.progress import Progress
from acinus.utils.filesystem import StrPath

if TYPE_CHECKING:
    from acinus.analysis.hotspot_export import Richest


def richest(
    study: StrPath,
    classes: str | Sequence[str],
    *,
    side_um: float = 500,
    count: int = 5,
    analysis: str | None = None,
    progress: Progress | None = None,
) -> Richest:
    """Rank each slide's regions by their share of a class.

    The regions are squares, for review or dissection. They are written into the study as a table and as
    outlines for QuPath.

    Args:
        study: The study directory.
        classes: The classes or groups whose combined share is ranked, separated by commas.
        side_um: The side of a region in µm, from 20 to 20,000.
        count: The maximum number of regions on each slide, from 1 to 1,000.
        analysis: The analysis to use, if the study has several.
        progress: Receives progress and warnings. The default logs them.

    Returns:
        The table's `rows`, and the `folder` that contains the files.

    Raises:
        AcinusError: If the study has no such class or analysis, or a value is out of range.
    """
    from acinus.analysis.hotspot_export import export_hotspots
    from acinus.recipes.options import parse_class_list
    from acinus.study import open_study

    return export_hotspots(
        open_study(study), parse_class_list(classes), side_um, count, analysis, progress or Progress()
    )
