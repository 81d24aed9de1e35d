"""Selection of a new model's class thresholds, from its predictions on the held-out tiles."""

import math

import numpy as np

from acinus.class_maps.tile import CONFIDENCE_STRIDE_PX
from acinus.datasets.holdout_split import TileSplit
from acinus.datasets.label_index import LabelIndex
from acinus.geometry import Array, sample_nearest
from acinus.inference import InferenceContext, InferenceEngine
from acinus.inference.preprocessing import compute_white_space_mask
from acinus.models.metrics import RocCurve
from acinus.progress import Progress
from acinus.recipes import Recipe
from acinus.recipes.schema import get_class_names
from acinus.tissue import detect_tissue
from acinus.training.class_thresholds import tune_class_thresholds
from acinus.training.samplers.crops import group_boxes_by_slide

MAX_THRESHOLD_TUNING_TILES = 200
MAX_PREVALENCE_SLIDES = 12
PREVALENCE_PATCH_COUNT = 96
PREVALENCE_PATCH_SIZE_PX = 192
MIN_PREVALENCE = 0.002
MAP_VALUE_COUNT = 256
TUNING_STAGE_NAME = "Tuning cuts"


def needs_threshold_tuning(recipe: Recipe) -> bool:
    """Return whether `recipe` decides by class thresholds, and does not fix all of them."""
    return bool(recipe.initial_class_thresholds.keys() - recipe.fixed_class_thresholds.keys())


def select_class_thresholds(
    engine: InferenceEngine, label_index: LabelIndex, split: TileSplit, progress: Progress
) -> tuple[dict[str, float], dict[str, RocCurve]]:
    """Return the thresholds of the engine's recipe in order of priority, and the ROC curves of those tuned.

    Both are keyed by class name. Without held-out tiles, the recipe's initial thresholds are returned.
    """
    recipe = engine.recipe
    if not (needs_threshold_tuning(recipe) and split.held_out_tiles):
        return recipe.initial_class_thresholds, {}
    progress.update(TUNING_STAGE_NAME, 0)
    probabilities, true_classes = _predict_held_out_pixels(engine, label_index, split)
    progress.update(TUNING_STAGE_NAME, 0.5)
    prevalences = _estimate_prevalences(engine, label_index)
    progress.update(TUNING_STAGE_NAME, 1)
    names = get_class_names(engine.card.classes)
    initial_thresholds = {names.index(name): value for name, value in recipe.initial_class_thresholds.items()}
    fixed_indices = [index for index, name in enumerate(names) if name in recipe.fixed_class_thresholds]
    thresholds, roc_curves = tune_class_thresholds(
        probabilities, true_classes, prevalences, initial_thresholds, fixed_indices
    )
    return (
        {names[index]: threshold for index, threshold in thresholds.items()},
        {names[index]: curve for index, curve in roc_curves.items()},
    )


def _predict_held_out_pixels(
    engine: InferenceEngine, label_index: LabelIndex, split: TileSplit
) -> tuple[Array, Array]:
    """Return the (classes, pixels) probabilities and zero-based classes of evenly spaced labeled pixels."""
    um_per_px = label_index.um_per_px
    tile_step = math.ceil(len(split.held_out_tiles) / MAX_THRESHOLD_TUNING_TILES)
    probabilities: list[Array] = [np.empty((len(engine.card.classes), 0), np.float32)]
    true_classes: list[Array] = [np.empty(0, np.intp)]
    for slide_index, boxes in group_boxes_by_slide(split.held_out_tiles[::tile_step]).items():
        annotated_slide = label_index.examples[slide_index]
        with annotated_slide.open_with_labels(label_index.label_by_class) as (slide, label_reader):
            context = InferenceContext(slide, detect_tissue(slide), label_index.normalizers[slide_index])
            for box in boxes:
                coarse_box = box.scale_by_pixel_centers(1 / CONFIDENCE_STRIDE_PX)
                if not coarse_box.area:
                    continue
                labels = label_reader.read_region(
                    coarse_box, CONFIDENCE_STRIDE_PX * um_per_px / slide.um_per_px
                )
                if labels is None:
                    continue
                if engine.recipe.white_space == "clear":
                    white_space_mask = compute_white_space_mask(
                        slide.read(box, um_per_px), context.tissue.white_point, engine.recipe, um_per_px
                    )
                    labels &= ~sample_nearest(white_space_mask, box, coarse_box, CONFIDENCE_STRIDE_PX)
                probabilities.append(engine.predict_probabilities(context, coarse_box)[:, labels > 0])
                true_classes.append(labels[labels > 0] - 1)
    return np.hstack(probabilities), np.hstack(true_classes)


def _estimate_prevalences(engine: InferenceEngine, label_index: LabelIndex) -> Array:
    """Return each class's predicted fraction of the tissue, labeled or not, averaged over some slides."""
    um_per_px = label_index.um_per_px
    slide_count = len(label_index.examples)
    slide_indices = range(0, slide_count, math.ceil(slide_count / MAX_PREVALENCE_SLIDES))
    patches_per_slide = PREVALENCE_PATCH_COUNT // len(slide_indices)
    class_values = engine.recipe.get_class_values(get_class_names(engine.card.classes))
    slide_fractions = []
    for slide_index in slide_indices:
        pixel_counts = np.zeros(MAP_VALUE_COUNT)
        with label_index.examples[slide_index].open_with_labels(label_index.label_by_class) as (slide, _):
            context = InferenceContext(slide, detect_tissue(slide), label_index.normalizers[slide_index])
            boxes = context.tissue.sample_grid_boxes(
                slide.bounds(um_per_px), um_per_px, PREVALENCE_PATCH_SIZE_PX, patches_per_slide
            )
            for box in boxes:
                map_tile = engine.segment_tile(context, box)
                if map_tile is not None:
                    pixel_counts += np.bincount(map_tile.labels.ravel(), minlength=MAP_VALUE_COUNT)
        class_counts = pixel_counts[class_values]
        slide_fractions.append(class_counts / max(1, class_counts.sum()))
    prevalences = np.maximum(np.mean(slide_fractions, axis=0), MIN_PREVALENCE)
    return np.asarray(prevalences / prevalences.sum())
