"""Active learning: the regions where a model is least confident, as suggestions for labeling."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from acinus.class_maps.tile import CONFIDENCE_STRIDE_PX, ClassMapTile
from acinus.errors import SlideError
from acinus.geometry import Box, sample_nearest
from acinus.inference import InferenceEngine
from acinus.progress import Progress
from acinus.slides import SlideInput, open_slide
from acinus.training.preview import SegmentationPreviewer

SUGGESTION_PATCH_SIZE_PX = 224
MAX_SUGGESTION_SLIDES = 24
MIN_PATCHES_PER_SLIDE = 2
# More boxes are sampled than scored, since some are excluded or have no tissue.
BOX_OVERSAMPLING_FACTOR = 8
SUGGESTION_COUNT = 8
# Multiplies a candidate's uncertainty once for each earlier suggestion with its slide or its class.
SUGGESTION_REPEAT_DISCOUNT = 0.75
SUGGESTION_STAGE_NAME = "Looking for doubtful places"


@dataclass(frozen=True)
class LabelingSuggestion:
    """A region that is worth labeling.

    Attributes:
        slide_input: The slide.
        box: The region, in full-resolution pixels.
        predicted_class: The predicted class that accounts for most of the uncertainty.
        uncertainty: The mean of 1 minus the confidence, with background and white space counted as 0.
    """

    slide_input: SlideInput
    box: Box
    predicted_class: str
    uncertainty: float


def suggest_uncertain_regions(
    previewer: SegmentationPreviewer,
    engine: InferenceEngine,
    excluded_boxes_by_slide: Mapping[SlideInput, Sequence[Box]],
    patch_count: int,
    seed: int,
    progress: Progress,
) -> list[LabelingSuggestion]:
    """Return up to SUGGESTION_COUNT uncertain regions, spread over slides and classes.

    Args:
        previewer: Provides cached tissue masks.
        engine: The model or linear probe whose confidence is measured.
        excluded_boxes_by_slide: The slides to search, each with the full-resolution boxes to avoid.
        patch_count: The approximate number of patches to score over all slides.
        seed: The seed of the choice of slides and patches.
        progress: Receives progress updates, and a warning for each slide that cannot be read.
    """
    rng = np.random.default_rng(seed)
    all_slides = list(excluded_boxes_by_slide)
    shuffled_indices = rng.permutation(len(all_slides)).tolist()
    slides = [all_slides[index] for index in shuffled_indices[:MAX_SUGGESTION_SLIDES]]
    candidates = []
    for slide_index, slide_input in enumerate(slides):
        progress.update(SUGGESTION_STAGE_NAME, slide_index / len(slides))
        patches_per_slide = max(MIN_PATCHES_PER_SLIDE, patch_count // len(slides))
        excluded_boxes = excluded_boxes_by_slide[slide_input]
        try:
            candidates += _score_patches(
                previewer, engine, slide_input, excluded_boxes, patches_per_slide, rng
            )
        except SlideError as error:
            progress.warn(str(error))
    progress.update(SUGGESTION_STAGE_NAME, 1)
    return _select_diverse_suggestions(candidates)


def _select_diverse_suggestions(candidates: Sequence[LabelingSuggestion]) -> list[LabelingSuggestion]:
    """Greedily select the most uncertain candidates, discounting repeated slides and classes."""
    slide_counts = Counter[SlideInput]()
    class_counts = Counter[str]()

    def compute_priority(candidate: LabelingSuggestion) -> float:
        repeat_count = slide_counts[candidate.slide_input] + class_counts[candidate.predicted_class]
        return candidate.uncertainty * SUGGESTION_REPEAT_DISCOUNT**repeat_count

    remaining = list(candidates)
    suggestions: list[LabelingSuggestion] = []
    while remaining and len(suggestions) < SUGGESTION_COUNT:
        remaining.sort(key=compute_priority)
        suggestion = remaining.pop()
        suggestions.append(suggestion)
        slide_counts[suggestion.slide_input] += 1
        class_counts[suggestion.predicted_class] += 1
    return suggestions


def _score_patches(
    previewer: SegmentationPreviewer,
    engine: InferenceEngine,
    slide_input: SlideInput,
    excluded_boxes: Sequence[Box],
    patch_count: int,
    rng: np.random.Generator,
) -> list[LabelingSuggestion]:
    """Return up to `patch_count` random patches of a slide's tissue, each with its uncertainty."""
    um_per_px = engine.card.um_per_px
    candidates = []
    with open_slide(slide_input.path, slide_input.mpp) as slide:
        context = previewer.create_inference_context(engine, slide, slide_input)
        boxes = context.tissue.sample_grid_boxes(
            slide.bounds(um_per_px),
            um_per_px,
            SUGGESTION_PATCH_SIZE_PX,
            BOX_OVERSAMPLING_FACTOR * patch_count,
        )
        for box_index in rng.permutation(len(boxes)).tolist():
            box = boxes[box_index]
            full_resolution_box = box.scale(um_per_px / slide.um_per_px) & slide.full_bounds
            if any((full_resolution_box & excluded_box).area for excluded_box in excluded_boxes):
                continue
            map_tile = engine.segment_tile(context, box)
            if map_tile is None or map_tile.confidence is None or not map_tile.confidence.any():
                continue
            class_index, uncertainty = _measure_uncertainty(map_tile, box)
            class_name = engine.recipe.classes[class_index].name
            candidates.append(LabelingSuggestion(slide_input, full_resolution_box, class_name, uncertainty))
            if len(candidates) == patch_count:
                break
    return candidates


def _measure_uncertainty(map_tile: ClassMapTile, box: Box) -> tuple[int, float]:
    """Return the zero-based class with the most uncertainty in a patch, and the patch's mean uncertainty."""
    confidence_percent = map_tile.confidence
    assert confidence_percent is not None
    coarse_box = box.scale_by_pixel_centers(1 / CONFIDENCE_STRIDE_PX)
    labels = sample_nearest(map_tile.labels, box, coarse_box, CONFIDENCE_STRIDE_PX)
    white_space_mask = sample_nearest(map_tile.white_space_mask, box, coarse_box, CONFIDENCE_STRIDE_PX)
    is_stained_tissue = (confidence_percent > 0) & (white_space_mask == 0)
    uncertainties = (1 - confidence_percent / 100) * is_stained_tissue
    class_index = np.bincount(labels.ravel(), uncertainties.ravel(), minlength=2)[1:].argmax()
    mean_uncertainty = uncertainties.sum() * CONFIDENCE_STRIDE_PX**2 / SUGGESTION_PATCH_SIZE_PX**2
    return int(class_index), float(mean_uncertainty)
