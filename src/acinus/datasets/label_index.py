"""An index of a dataset's labels: the pixel count of each class in each tile, built in one pass."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from acinus.datasets.segmentation import AnnotatedSlide, LabelReader
from acinus.geometry import Array, Box
from acinus.progress import Progress
from acinus.stain import (
    NORMALIZATION_METHODS,
    StainNormalizer,
    StainSettings,
    StainTarget,
    compute_median_stain_target,
    fit_slide_stain,
    fit_stain_with_all_methods,
)
from acinus.tissue import detect_tissue

LABELED_TILE_PX = 384
MIN_LABELED_TILE_PX = 24
SUBDIVIDED_TILES_PER_SIDE = 4
TILES_PER_READ_SIDE = 4
MAX_STAIN_TARGET_SLIDES = 8


@dataclass(frozen=True)
class LabeledTile:
    """A tile that contains labels: its slide, its box at the model's scale, and each class's pixel count."""

    slide_index: int
    box: Box
    class_pixel_counts: Array


@dataclass(frozen=True)
class LabelIndex:
    """The labeled tiles of a dataset at one scale, and its slides' stain.

    Attributes:
        examples: The annotated slides.
        label_by_class: The label of each normalized class name.
        um_per_px: The model's scale.
        stain: The stain settings, including the target that `normalizers` map the slides to.
        stain_targets: The slides' median stain, by normalization method.
        normalizers: One for each slide.
        tiles: The labeled tiles of all slides.
    """

    examples: Sequence[AnnotatedSlide]
    label_by_class: Mapping[str, int]
    um_per_px: float
    stain: StainSettings
    stain_targets: dict[str, StainTarget]
    normalizers: Sequence[StainNormalizer]
    tiles: Sequence[LabeledTile]


def sum_class_pixel_counts(tiles: Sequence[LabeledTile]) -> Array:
    """Return the total number of labeled pixels of each class."""
    return np.asarray(np.sum([tile.class_pixel_counts for tile in tiles], axis=0))


def build_label_index(
    annotated_slides: Sequence[AnnotatedSlide],
    label_by_class: Mapping[str, int],
    um_per_px: float,
    stain: StainSettings,
    worker_count: int,
    progress: Progress,
) -> LabelIndex:
    """Count the labels and fit the stain of every slide, so that an unusable one fails before training.

    Args:
        annotated_slides: The slides to index.
        label_by_class: The label of each normalized class name.
        um_per_px: The model's scale.
        stain: The recipe's stain settings. If they have no target, the slides' median stain becomes it.
        worker_count: The number of threads.
        progress: Receives progress, and warnings on the slides' scales.
    """
    white_points = []
    stain_fits = []
    sampled_stains = []
    tiles = []
    class_count = max(label_by_class.values())
    stain_sample_stride = math.ceil(len(annotated_slides) / MAX_STAIN_TARGET_SLIDES)
    for slide_index, annotated_slide in enumerate(annotated_slides):
        progress.update("Reading annotations", slide_index / len(annotated_slides))
        with annotated_slide.open_with_labels(label_by_class) as (slide, label_reader):
            for warning in slide.validate_scale(um_per_px):
                progress.warn(warning)
            tissue = detect_tissue(slide, worker_count)
            white_points.append(tissue.white_point)
            stain_fits.append(fit_slide_stain(slide, tissue, um_per_px, stain, worker_count))
            if slide_index % stain_sample_stride == 0:
                sampled_stains.append(
                    fit_stain_with_all_methods(slide, tissue, um_per_px, stain, worker_count)
                )
            tile_counts = count_labels_by_tile(
                label_reader,
                slide.bounds(um_per_px),
                um_per_px / slide.um_per_px,
                class_count,
                LABELED_TILE_PX,
            )
            tiles += [LabeledTile(slide_index, box, counts) for box, counts in tile_counts]
    progress.update("Reading annotations", 1)

    if stain.method != "none" and stain.target is None:
        target = compute_median_stain_target(
            stain.method, [fit.slide_parameters for fit in stain_fits if fit]
        )
        stain = stain.model_copy(update={"target": target})
    target_by_method: dict[str, StainTarget] = {
        method: compute_median_stain_target(method, [slide_stain[method] for slide_stain in sampled_stains])
        for method in NORMALIZATION_METHODS
    }
    normalizers = [
        StainNormalizer(stain, white_point, fit)
        for white_point, fit in zip(white_points, stain_fits, strict=True)
    ]
    return LabelIndex(
        annotated_slides, label_by_class, um_per_px, stain, target_by_method, normalizers, tiles
    )


def subdivide_labeled_tiles(label_index: LabelIndex) -> list[LabeledTile]:
    """Return smaller tiles, so that part of even a small annotation can be held out."""
    tiles = []
    class_count = max(label_index.label_by_class.values())
    for slide_index, annotated_slide in enumerate(label_index.examples):
        boxes = [tile.box for tile in label_index.tiles if tile.slide_index == slide_index]
        side_px = round(math.sqrt(sum(box.area for box in boxes)) / SUBDIVIDED_TILES_PER_SIDE)
        side_px = max(MIN_LABELED_TILE_PX, min(LABELED_TILE_PX, side_px))
        with annotated_slide.open_with_labels(label_index.label_by_class) as (slide, label_reader):
            downsample = label_index.um_per_px / slide.um_per_px
            for box in boxes:
                tile_counts = count_labels_by_tile(label_reader, box, downsample, class_count, side_px)
                tiles += [LabeledTile(slide_index, tile_box, counts) for tile_box, counts in tile_counts]
    return tiles


def count_labels_by_tile(
    label_reader: LabelReader, region: Box, downsample: float, class_count: int, side_px: int
) -> list[tuple[Box, Array]]:
    """Return the box and the class pixel counts of each tile of `region` that contains labels.

    Args:
        label_reader: The slide's labels.
        region: The region to tile, on a grid `downsample` times coarser than the slide.
        downsample: Slide pixels per grid pixel.
        class_count: The highest label.
        side_px: The approximate tile size. It is adjusted to divide `region` evenly.
    """
    tile_width_px = math.ceil(region.width / max(1, round(region.width / side_px)))
    tile_height_px = math.ceil(region.height / max(1, round(region.height / side_px)))
    local_region = Box.from_size(region.width, region.height)
    tile_counts = []
    for block in local_region.iter_tiles(
        TILES_PER_READ_SIDE * tile_width_px, TILES_PER_READ_SIDE * tile_height_px
    ):
        block_labels = label_reader.read_region(block.translate(region.left, region.top), downsample)
        if block_labels is None:
            continue
        for tile in block.iter_tiles(tile_width_px, tile_height_px):
            labels = block_labels[tile.to_slices(block)]
            if labels.any():
                counts = [np.count_nonzero(labels == label) for label in range(1, class_count + 1)]
                tile_counts.append((tile.translate(region.left, region.top), np.array(counts)))
    return tile_counts
