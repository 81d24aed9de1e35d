"""Measure each stain normalizer's Dice, self-consistency and sensitivity to a slide's composition.

A model is trained with each normalizer on two thirds of a training split, and scored on the other third. The
sensitivity shows whether a normalizer erases a phenotype: it is the change in a real field's class fractions
when the rest of its slide, tiled from that same field, goes from 90% to 10% of one class.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from common import (
    DATA_DIRECTORY,
    THREAD_COUNT,
    UM_PER_PX_BY_DATASET,
    create_temporary_directory,
    get_mask_path,
    list_images,
    read_csv_rows,
)
from PIL import Image

import acinus
from acinus import Box
from acinus.evaluation.segmentation_evaluation import SegmentationEvaluation
from acinus.inference import InferenceEngine
from acinus.models import Model
from acinus.recipes.options import apply_stain_options
from acinus.synthetic import write_synthetic_slide
from acinus.tissue import detect_tissue

type StainMethod = Literal["none", "reinhard", "macenko", "vahadane"]

STAIN_METHODS: tuple[StainMethod, ...] = ("none", "reinhard", "macenko", "vahadane")
TRAINING_SHEET_FILE = "training.csv"
HOLDOUT_SHEET_FILE = "holdout.csv"
HOLDOUT_PATIENT_STRIDE = 3
COLOR_SHIFT_COUNT = 2

MAX_FIELD_COUNT = 6
MAX_FIELD_SIDE_PX = 1024
PATCH_SIDE_PX = 32
TISSUE_SIDE_PX = 112 * PATCH_SIDE_PX
BACKGROUND_MARGIN_PX = 8 * PATCH_SIDE_PX
PATCH_LABELS = (1, 2)
FIRST_CLASS_FRACTIONS = (0.9, 0.1)
MIN_PATCH_PURITY = 0.9
MIN_PATCHES_PER_CLASS = 4
# The field's border is not measured, because there the network's receptive field covers the other tissue.
FIELD_BORDER_UM = 48


@dataclass(frozen=True)
class SlidePair:
    """Two synthetic slides of different composition, and the box at 1 µm/px of the field that they share."""

    slide_paths: Sequence[Path]
    field_box: Box


def split_by_patient(dataset_name: str, directory: Path) -> tuple[list[Path], list[Path]]:
    """Write training and holdout sample sheets with no patient in common, and return the images of each."""
    image_paths = list_images(dataset_name, "train")
    sheet_path = DATA_DIRECTORY / dataset_name / "train/samples.csv"
    if sheet_path.exists():
        patient_by_stem = {Path(row["slide"]).stem: row["patient"] for row in read_csv_rows(sheet_path)}
    else:
        patient_by_stem = {path.stem: path.stem for path in image_paths}
    holdout_patients = sorted(set(patient_by_stem.values()))[::HOLDOUT_PATIENT_STRIDE]
    training_paths = [path for path in image_paths if patient_by_stem[path.stem] not in holdout_patients]
    holdout_paths = [path for path in image_paths if patient_by_stem[path.stem] in holdout_patients]
    for file_name, paths in ((TRAINING_SHEET_FILE, training_paths), (HOLDOUT_SHEET_FILE, holdout_paths)):
        lines = [f"{path},{patient_by_stem[path.stem]}" for path in paths]
        (directory / file_name).write_text("\n".join(["slide,patient", *lines]), encoding="utf-8")
    return training_paths, holdout_paths


def extract_pure_patches(rgb: np.ndarray, mask: np.ndarray, label: int) -> list[np.ndarray]:
    """Return the complete patches of `rgb` that have `label` on at least `MIN_PATCH_PURITY` of pixels."""
    bounds = Box.from_array(rgb)
    patches = []
    for box in bounds.iter_grid_cells(PATCH_SIDE_PX):
        slices = box.to_slices(bounds)
        if box & bounds == box and (mask[slices] == label).mean() >= MIN_PATCH_PURITY:
            patches.append(rgb[slices])
    return patches


def build_patch_mosaic(
    patches_by_class: Sequence[Sequence[np.ndarray]],
    first_class_fraction: float,
    white_point: tuple[int, int, int],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a square of random patches of two classes, with a margin of background."""
    side_px = TISSUE_SIDE_PX + 2 * BACKGROUND_MARGIN_PX
    mosaic = np.full((side_px, side_px, 3), white_point, np.uint8)
    bounds = Box.from_array(mosaic)
    for box in bounds.expand(-BACKGROUND_MARGIN_PX).iter_grid_cells(PATCH_SIDE_PX):
        class_index = 1 if rng.random() > first_class_fraction else 0
        patches = patches_by_class[class_index]
        mosaic[box.to_slices(bounds)] = patches[rng.integers(len(patches))]
    return mosaic


def write_slide_pairs(image_paths: Sequence[Path], um_per_px: float, directory: Path) -> list[SlidePair]:
    """Write a pair of slides for each of the first `MAX_FIELD_COUNT` fields that have both classes."""
    rng = np.random.default_rng(0)
    pairs: list[SlidePair] = []
    for image_path in image_paths:
        if len(pairs) == MAX_FIELD_COUNT:
            break
        rgb = np.asarray(Image.open(image_path))[:MAX_FIELD_SIDE_PX, :MAX_FIELD_SIDE_PX]
        mask = np.asarray(Image.open(get_mask_path(image_path)))
        patches_by_class = [extract_pure_patches(rgb, mask, label) for label in PATCH_LABELS]
        if any(len(patches) < MIN_PATCHES_PER_CLASS for patches in patches_by_class):
            continue
        with acinus.open_slide(image_path, um_per_px) as slide:
            white_point = detect_tissue(slide).white_point
        offset_px = BACKGROUND_MARGIN_PX + (TISSUE_SIDE_PX - max(rgb.shape[:2])) // 2
        field_box = Box.from_array(rgb).translate(offset_px, offset_px)
        slide_paths = []
        for fraction in FIRST_CLASS_FRACTIONS:
            mosaic = build_patch_mosaic(patches_by_class, fraction, white_point, rng)
            mosaic[field_box.to_slices(Box.from_array(mosaic))] = rgb
            slide_path = directory / f"synthetic-{image_path.stem}-{fraction}.tif"
            write_synthetic_slide(slide_path, mosaic, um_per_px)
            slide_paths.append(slide_path)
        pairs.append(SlidePair(slide_paths, field_box.scale(um_per_px).expand(-FIELD_BORDER_UM)))
    return pairs


def compute_field_fractions(engine: InferenceEngine, slide_path: Path, field_box: Box) -> np.ndarray:
    """Return the fraction of the tissue in `field_box` that has each class."""
    with acinus.open_slide(slide_path) as slide:
        context = engine.create_context(slide, detect_tissue(slide, THREAD_COUNT), THREAD_COUNT)
        tile = engine.segment_tile(context, field_box)
    assert tile is not None
    counts = np.bincount(tile.labels.ravel(), minlength=len(engine.card.classes) + 1)[1:]
    return counts / counts.sum()


def format_sensitivity(model: Model, fit_by: str | None, pairs: Sequence[SlidePair]) -> str:
    """Return the median and maximum over `pairs` of the largest class fraction change, in points."""
    recipe = apply_stain_options(model.card.recipe, None, fit_by)
    engine = InferenceEngine.from_model(model).replace_card_fields(recipe=recipe)
    changes = []
    for pair in pairs:
        first, second = (compute_field_fractions(engine, path, pair.field_box) for path in pair.slide_paths)
        changes.append(100 * np.abs(first - second).max())
    return f"by {fit_by or 'slide'}: {np.median(changes):.1f}, at most {max(changes):.1f}"


def benchmark_dataset(dataset_name: str, step_count: int, directory: Path) -> None:
    """Print a line of results for each stain method."""
    mpp = UM_PER_PX_BY_DATASET[dataset_name]
    training_paths, holdout_paths = split_by_patient(dataset_name, directory)
    pairs = write_slide_pairs(holdout_paths + training_paths, mpp, directory)
    for method in STAIN_METHODS:
        model = acinus.train(
            directory / TRAINING_SHEET_FILE, directory / method, mpp=mpp, stain=method, steps=step_count
        )
        metrics = acinus.evaluate(model, directory / HOLDOUT_SHEET_FILE, mpp=mpp, shifts=COLOR_SHIFT_COUNT)
        assert isinstance(metrics, SegmentationEvaluation)
        assert metrics.self_consistency is not None
        results = [
            f"Dice {metrics.mean_dice:.3f}, self-consistency {metrics.self_consistency.mean_dice:.3f}",
            format_sensitivity(model, None, pairs),
        ]
        if method != "none":
            results.append(format_sensitivity(model, "region", pairs))
        print(f"{dataset_name}, {method}, {len(pairs)} fields: {'; '.join(results)}", flush=True)


def main() -> None:
    dataset_names = list(UM_PER_PX_BY_DATASET)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=dataset_names, default=dataset_names)
    parser.add_argument("--steps", type=int, default=800)
    options = parser.parse_args()
    for dataset_name in options.sets:
        with create_temporary_directory() as directory:
            benchmark_dataset(dataset_name, options.steps, directory)


if __name__ == "__main__":
    main()
