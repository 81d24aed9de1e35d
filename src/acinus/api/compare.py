"""The public function `compare`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from acinus.progress import Progress
from acinus.utils.filesystem import StrPath

if TYPE_CHECKING:
    from acinus.evaluation.rater_agreement import Comparison


def compare(
    study: StrPath,
    outlines: StrPath | Iterable[StrPath],
    *,
    analysis: str | None = None,
    out: StrPath | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Compare a study's lesions with a rater's outlines.

    The rater is assumed to have outlined every lesion, in the whole slide or within outlines of the class
    Include.

    Args:
        study: The study directory.
        outlines: Annotation files with the stems of their slides, or directories of them.
        analysis: The analysis to compare, if the study has several.
        out: A new CSV file for a table with a row for each outline.
        workers: The number of threads. The default is one for each core.
        progress: Receives progress and warnings. The default logs them.

    Returns:
        The agreement for each lesion type in `kinds`, and a record for each outline in `lesions`.

    Raises:
        AcinusError: If the analysis has no lesions, no outline has a lesion's class, or `out` exists.
    """
    from acinus.evaluation.lesion_comparison import compare_study_lesions

    return compare_study_lesions(
        study, outlines, analysis=analysis, output_path=out, workers=workers, progress=progress
    )
