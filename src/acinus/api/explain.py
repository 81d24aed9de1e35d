"""The public function `explain`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from acinus.progress import Progress
from acinus.utils.filesystem import StrPath, to_path_list

if TYPE_CHECKING:
    from acinus.models import Model
    from acinus.training.explanations import Explanation


def explain(
    model: StrPath | Model,
    images: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    at: Sequence[Sequence[float]] = (),
    target: str | None = None,
    mpp: float | None = None,
    samples: int = 50,
    noise: float = 0.005,
    seed: int = 0,
    progress: Progress | None = None,
) -> list[Explanation]:
    """Show which pixels decide a patch model's predictions, with SmoothGrad.

    It needs PyTorch. Of more than 60 images, 60 evenly spaced ones are explained.

    Args:
        model: The directory of a patch model.
        images: Images of patches, directories of them, or one slide.
        out: A new PNG file for the contact sheet.
        at: Positions on the slide, each an x and y in full-resolution pixels.
        target: The class to explain. The default is each patch's most probable class.
        mpp: The images' scale in µm per pixel. It overrides their metadata.
        samples: The number of noisy copies of each patch, from 1 to 1,000.
        noise: The standard deviation of the noise, where black to white is 1.
        seed: The seed of the noise.
        progress: Receives progress and warnings. The default logs them.

    Returns:
        One explanation for each patch.

    Raises:
        AcinusError: If the model is not a patch model, no image can be read, or `out` exists.
    """
    from acinus.models import load_model
    from acinus.rendering.annotation_preview import validate_new_image_path
    from acinus.training import explanations

    progress = progress or Progress()
    model = load_model(model)
    image_inputs = explanations.list_explained_images(to_path_list(images), mpp, len(at), progress)
    if out is not None:
        validate_new_image_path(Path(out), "out")
    explainer = explanations.SaliencyExplainer(model, samples, noise, seed)
    results = explanations.explain_patches(explainer, image_inputs, at, target, progress)
    if out is not None:
        explanations.write_contact_sheet(Path(out), results, model)
    return results
