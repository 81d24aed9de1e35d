"""The public function `info`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from acinus.utils.filesystem import StrPath


def info(
    path: StrPath,
    *,
    slide: StrPath | None = None,
    mpp: float | None = None,
    draw: StrPath | None = None,
    sections: bool = False,
    cores: bool = False,
    gap_um: float | None = None,
) -> dict[str, Any]:
    """Describe a slide, an annotation file, a model or a study.

    Args:
        path: The file or directory, or the name of a bundled model.
        slide: The slide that an annotation file belongs to. The default is the slide of the same stem.
        mpp: The slide's scale in µm per pixel. It overrides the file's metadata.
        draw: A new PNG file for an image of the slide, with its outlines, sections or cores.
        sections: Find the separate sections on the slide.
        cores: Find the cores of a tissue microarray, named by row and column.
        gap_um: The gap in µm that separates sections (default 500) or cores (default 50).

    Returns:
        JSON data. Its key "type" is "slide", "annotations", "model" or "study", and decides the other keys.

    Raises:
        AcinusError: If `path` is none of these, or cannot be read.
    """
    from acinus.class_maps.sections import SectionSettings
    from acinus.file_info import describe_path

    slide_path = None if slide is None else Path(slide)
    preview_path = None if draw is None else Path(draw)
    return describe_path(
        Path(path), slide_path, mpp, preview_path, SectionSettings.from_options(sections, cores, gap_um)
    )
