"""Saliency explanations of a patch model's predictions, and their contact sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from acinus.analysis.patch_outputs import apply_heatmap_colormap, build_heatmap_legend
from acinus.datasets.patches import iter_files_recursively, load_patch_directory
from acinus.errors import AcinusError, ModelError, ScaleError, SlideError, validate_range
from acinus.geometry import Array, Box
from acinus.inference.patches import (
    PatchInferenceEngine,
    compute_abstention_mask,
    has_enough_tissue,
    read_with_reflect_padding,
    validate_patch_fits_slide,
)
from acinus.models import Model
from acinus.models.card import PatchModelCard
from acinus.progress import Progress
from acinus.recipes.schema import ABSTAINED_CLASS, build_class_index, get_class_names
from acinus.rendering.annotation_preview import write_image_file
from acinus.rendering.overlay import add_legend_footer, build_montage
from acinus.slides import Slide, SlideInput, has_slide_suffix, list_slides, open_slide
from acinus.slides.discovery import is_slide_directory
from acinus.tissue import TissueMask, detect_tissue
from acinus.training.dependencies import require_training_extra
from acinus.utils.concurrency import resolve_worker_count
from acinus.utils.names import normalize_name

MAX_SMOOTHGRAD_SAMPLE_COUNT = 1000
MAX_EXPLAINED_PATCHES = 60
SALIENCY_PANEL_SIZE_PX = 256
SALIENCY_OPACITY = 0.75
SATURATION_PERCENTILE = 99
CONTACT_SHEET_COLUMN_COUNT = 3
# An image wider or taller than this many patches is a slide, which requires a position.
MAX_IMAGE_SIZE_IN_PATCHES = 3
NO_TISSUE_PREDICTION = "not tissue"


@dataclass(frozen=True)
class Explanation:
    """The saliency map of one patch.

    Attributes:
        name: The image, and the position on it if one was given.
        box: The patch in the image's full-resolution pixels.
        target: The class that `saliency` explains.
        probabilities: The probability of each class.
        call: The prediction of `analyze`: a class, "abstained" or "not tissue".
        rgb: The patch at the model's scale.
        saliency: The weight of each pixel of `rgb` for `target`, from 0 to 1.
    """

    name: str
    box: Box
    target: str
    probabilities: dict[str, float]
    call: str
    rgb: Array = field(repr=False)
    saliency: Array = field(repr=False)

    @property
    def caption(self) -> str:
        """The target class and its probability, after the prediction if that differs."""
        target_text = f"{self.target} {self.probabilities[self.target]:.0%}"
        return target_text if self.call == self.target else f"{self.call}; shown for {target_text}"

    def render_panel(self) -> Array:
        """Return an RGB image of the patch, beside its saliency heat map over the patch in grayscale."""
        panel_size_px = (SALIENCY_PANEL_SIZE_PX, SALIENCY_PANEL_SIZE_PX)
        rgb = cv2.resize(self.rgb, panel_size_px, interpolation=cv2.INTER_CUBIC)
        # Scaling to the maximum would let a few outliers make the rest of the map dark.
        saturation_level = np.percentile(self.saliency, SATURATION_PERCENTILE) or 1
        weights = cv2.convertScaleAbs(self.saliency, alpha=255 / saturation_level)
        heatmap = np.ascontiguousarray(apply_heatmap_colormap(cv2.resize(weights, panel_size_px)))
        grayscale = cv2.merge([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)] * 3)
        blended = cv2.addWeighted(heatmap, SALIENCY_OPACITY, grayscale, 1 - SALIENCY_OPACITY, 0)
        return np.hstack([rgb, blended])


class SaliencyExplainer:
    """Explains a patch model's predictions with SmoothGrad. It requires PyTorch.

    Args:
        model: The patch model.
        sample_count: The number of noisy copies of each patch.
        noise_sd: The standard deviation of the noise, where black to white is 1.
        seed: The seed of the noise.
    """

    def __init__(self, model: Model, sample_count: int = 50, noise_sd: float = 0.005, seed: int = 0) -> None:
        if not isinstance(model.card, PatchModelCard):
            message = f"{model.name}: is not a model of patches, and only those are explained"
            raise ModelError(message, parameter="model", value=model.name)
        validate_range("samples", sample_count, 1, MAX_SMOOTHGRAD_SAMPLE_COUNT)
        validate_range("noise", noise_sd, 0, 1)
        if seed < 0:
            raise AcinusError(f"`seed` must be 0 or more, not {seed}", parameter="seed", value=seed)
        require_training_extra("explaining")
        from acinus.training.smoothgrad import SmoothGrad

        self.card = model.card
        self._engine = PatchInferenceEngine.from_model(model)
        self._compute_saliency = SmoothGrad(model, sample_count, noise_sd, seed)

    def __call__(
        self,
        slide: Slide,
        point_px: Sequence[float] | None,
        tissue: TissueMask | None,
        target: str | None = None,
    ) -> Explanation:
        """Explain one patch of `slide`.

        Args:
            slide: A slide, or an image of about one patch.
            point_px: The full-resolution x and y that select a patch of the grid of `analyze`. None selects
                the center of a small image.
            tissue: The slide's tissue mask, to tell whether `analyze` would skip the patch.
            target: The class to explain. None means the most probable one.
        """
        card = self.card
        assert card.recipe.patches
        class_names = get_class_names(card.classes)
        label_by_class = build_class_index(card.classes)
        if target and normalize_name(target) not in label_by_class:
            message = f"the model has no class {target!r}; it has {', '.join(class_names)}"
            raise ModelError(message, parameter="target", value=target)
        slide.validate_scale(card.um_per_px)
        model_px_per_slide_px = slide.um_per_px / card.um_per_px
        box = self._locate_patch(slide, point_px)
        rgb = read_with_reflect_padding(slide, box, card.um_per_px)
        probabilities = self._engine.predict_probabilities(rgb[None])[0]
        predicted_index = int(probabilities.argmax())
        target_index = label_by_class[normalize_name(target)] - 1 if target else predicted_index

        if tissue is not None and not has_enough_tissue(tissue, box, card.um_per_px):
            prediction = NO_TISSUE_PREDICTION
        elif compute_abstention_mask(probabilities, card.recipe.patches.threshold):
            prediction = ABSTAINED_CLASS.name
        else:
            prediction = class_names[predicted_index]
        return Explanation(
            _format_patch_name(slide.path, point_px),
            box.scale(1 / model_px_per_slide_px),
            class_names[target_index],
            dict(zip(class_names, probabilities.tolist(), strict=True)),
            prediction,
            rgb,
            self._compute_saliency(rgb, target_index),
        )

    def _locate_patch(self, slide: Slide, point_px: Sequence[float] | None) -> Box:
        """Return the patch to explain, in pixels at the model's scale."""
        side_px = self.card.window_px
        assert side_px
        patch_box = Box.from_size(side_px, side_px)
        if point_px is None:
            bounds = slide.bounds(self.card.um_per_px)
            if max(bounds.shape) > MAX_IMAGE_SIZE_IN_PATCHES * side_px:
                raise SlideError(
                    f"{slide.path}: is far larger than a patch; give a position on it with `at=X,Y`"
                )
            validate_patch_fits_slide(slide, side_px, self.card.um_per_px)
            return patch_box.translate(
                max(0, bounds.width - side_px) // 2, max(0, bounds.height - side_px) // 2
            )
        if len(point_px) != 2 or not (
            0 <= point_px[0] < slide.width_px and 0 <= point_px[1] < slide.height_px
        ):
            message = f"{slide.path}: `at` takes X,Y within its {slide.width_px} × {slide.height_px} px"
            raise AcinusError(message, parameter="at", value=point_px)
        model_px_per_slide_px = slide.um_per_px / self.card.um_per_px
        left, top = [int(coordinate * model_px_per_slide_px) // side_px * side_px for coordinate in point_px]
        return patch_box.translate(left, top)


def _format_patch_name(path: Path, point_px: Sequence[float] | None) -> str:
    """Return a slide's name and the position, or the end of a patch's path with its class and patient."""
    if point_px is not None:
        return f"{path.name} at {point_px[0]:.0f}, {point_px[1]:.0f}"
    relative_parts = path.parts[1:] if path.anchor else path.parts
    return "/".join(relative_parts[-3:])


def list_explained_images(
    paths: Sequence[Path], mpp: float | None, point_count: int, progress: Progress
) -> list[SlideInput]:
    """Return at most MAX_EXPLAINED_PATCHES evenly spaced images, searching directories recursively."""
    images = []
    for path in paths:
        patch_dataset = load_patch_directory(path, mpp, Progress())
        if patch_dataset:
            images += [source.slide_input for source in patch_dataset.sources]
        elif path.is_dir() and not is_slide_directory(path):
            image_paths = filter(has_slide_suffix, iter_files_recursively(path))
            images += [SlideInput(image_path, mpp=mpp) for image_path in image_paths]
        else:
            images += list_slides([path], mpp)
    if not images or (point_count and len(images) > 1) or point_count > MAX_EXPLAINED_PATCHES:
        raise AcinusError(
            f"give some images of patches, or one slide and up to {MAX_EXPLAINED_PATCHES} positions on it"
        )
    if len(images) <= MAX_EXPLAINED_PATCHES:
        return images
    progress.note(
        f"{MAX_EXPLAINED_PATCHES} of the {len(images):,} images are shown, evenly spread among them"
    )
    return [images[index * len(images) // MAX_EXPLAINED_PATCHES] for index in range(MAX_EXPLAINED_PATCHES)]


def explain_patches(
    explainer: SaliencyExplainer,
    images: Sequence[SlideInput],
    points_px: Sequence[Sequence[float]],
    target: str | None,
    progress: Progress,
) -> list[Explanation]:
    """Explain each image, or each of `points_px` on one slide. Skip unreadable images, unless all are."""
    requests = list(product(images, points_px if len(points_px) else [None]))
    explanations: list[Explanation] = []
    tissue = None
    for index, (image, point_px) in enumerate(requests):
        progress.update("Explaining", index / len(requests))
        try:
            with open_slide(image.path, image.mpp) as slide:
                if tissue is None and point_px is not None:
                    tissue = detect_tissue(slide, resolve_worker_count(None))
                explanations.append(explainer(slide, point_px, tissue, target))
        except SlideError as error:
            have_all_failed = index == len(requests) - 1 and not explanations
            if isinstance(error, ScaleError) or have_all_failed:
                raise
            progress.warn(f"not shown: {error}")
    progress.update("Explaining", 1)
    return explanations


def write_contact_sheet(path: Path, explanations: Sequence[Explanation], model: Model) -> None:
    """Write the panels of `explanations` as one image with captions and a legend."""
    panels = [explanation.render_panel() for explanation in explanations]
    captions = [f"{explanation.name}\n{explanation.caption}" for explanation in explanations]
    montage = build_montage(panels, captions, CONTACT_SHEET_COLUMN_COUNT)
    title = (
        f"{model.name}: SmoothGrad of {model.card.patch_size_um:g} µm patches, "
        f"over its {SATURATION_PERCENTILE}th percentile"
    )
    if model.card.synthetic:
        title += " (model trained on synthetic slides)"
    write_image_file(path, add_legend_footer(montage, title, build_heatmap_legend()))
