"""The public function `import_model`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from acinus.utils.filesystem import StrPath, to_path_list

if TYPE_CHECKING:
    from acinus.models import Model


def import_model(
    files: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    model_mpp: float | None = None,
    stain_target: StrPath | None = None,
    overwrite: bool = False,
) -> Model:
    """Make a model from VISTA's weights or an ONNX segmentation network.

    Args:
        files: VISTA's three .h5 files or their folder, or one .onnx file.
        out: The folder to write the model to.
        recipe: A bundled recipe such as glass-ai, or a TOML file, whose network table describes the
            network's input and outputs. The default is vista for .h5 files, and otherwise the TOML file with
            the same stem as the network.
        model_mpp: The pixel size that the network expects, in µm per pixel. The default is the recipe's.
        stain_target: An image with the colours that the network expects. Slides are normalised to it instead
            of the recipe's target.
        overwrite: Replace a model that is already in the output folder.

    Returns:
        The imported model.

    Raises:
        ModelError: The files are not a supported network, or the output folder already holds a model.
        RecipeError: The recipe is missing, is invalid or does not describe the network.
        SlideError: The stain target cannot be read or has too few stained pixels.
    """
    from acinus.importers.workflow import ImportSettings, import_network

    settings = ImportSettings(recipe=recipe, um_per_px=model_mpp, stain_target=stain_target)
    return import_network(to_path_list(files), Path(out), settings, overwrite)
