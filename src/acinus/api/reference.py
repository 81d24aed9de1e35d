"""The public function `reference`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from acinus.progress import Progress
from acinus.utils.filesystem import StrPath, to_path_list

if TYPE_CHECKING:
    from acinus.models import Model


def reference(
    model: StrPath,
    fields: StrPath | Iterable[StrPath],
    *,
    outlines: StrPath | Iterable[StrPath] | None = None,
    mpp: float | None = None,
    progress: Progress | None = None,
) -> Model:
    """Record the typical tissue of a model, such as an imported one.

    Quality control flags tissue that differs from this reference as unfamiliar. Training records a reference
    by itself, and this replaces it.

    Args:
        model: A model's directory.
        fields: Images that you have found to be typical, or directories of them.
        outlines: Files of outlines with the stems of their images, or directories of them. Only what is
            outlined is then used; by default, all tissue is.
        mpp: The input's µm per pixel, which overrides what its files say.
        progress: Receives progress updates, notes and warnings. By default, notes and warnings are logged.

    Returns:
        The model with its new reference.

    Raises:
        ModelError: If the model cannot be loaded, is bundled, or is a model of nuclei.
        AnnotationError: If the outlines cannot be used, or there is too little tissue.
        SlideError: If an image cannot be read, or its scale is unknown.
    """
    from acinus.models import load_model
    from acinus.slides import list_slides
    from acinus.training.reference import replace_model_reference

    return replace_model_reference(
        load_model(model),
        list_slides(to_path_list(fields), mpp),
        [] if outlines is None else to_path_list(outlines),
        progress or Progress(),
    )
