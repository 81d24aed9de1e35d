"""Measure the cost of lesion detection.

It prints the time that stain normalization, lesions and annotations add to `analyze`, and how the time and
memory of `measure` grow with the number of lesions.
"""

import argparse
import itertools
import json
import math
import shutil
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
import tifffile
from common import EXAMPLE_MODEL, ProcessUsage, create_temporary_directory, run_acinus, write_mosaic

import acinus
from acinus.models.store import write_model_card
from acinus.recipes import load_recipe
from acinus.recipes.options import apply_stain_options, override_recipe

RECIPE_NAME = "mouse-lung"
SLIDE_SIDE_PX = 32768
INCLUDE_RADIUS_FRACTION = 0.44
EXCLUDE_RADIUS_PX = 1500

# The side in px and the lesion count of each synthetic class map.
CLASS_MAP_SIZES = ((24576, 500), (24576, 5000), (24576, 50_000), (49152, 200_000))
CLASS_MAP_UM_PER_PX = 0.5
TILE_SIZE_PX = 512
LOW_GRADE_LABEL = 2
HIGH_GRADE_LABEL = 3
ALVEOLI_LABEL = 5
LESION_RADIUS_PX = 35
HOLE_RADIUS_PX = 12
HIGH_GRADE_OFFSET_PX = 20


def write_model(model_directory: Path, um_per_px: float, stain_method: str | None) -> Path:
    """Write the example model's network with the settings of the `mouse-lung` recipe.

    With a `stain_method` of None, the model is the baseline and detects no lesions.
    """
    example_model = acinus.load_model(EXAMPLE_MODEL)
    lung_recipe = load_recipe(RECIPE_NAME)
    tumor, stroma, normal = example_model.card.classes
    classes = [
        tumor.model_copy(update={"grade": 2}),
        stroma.model_copy(update={"keeps_white": True}),
        normal.model_copy(update={"grade": 1}),
    ]
    lesions = []
    if stain_method:
        lesions.append(lung_recipe.lesions[0].model_copy(update={"classes": (tumor.name, normal.name)}))
    recipe = override_recipe(lung_recipe, classes=classes, priority=(), lesions=lesions)
    recipe = apply_stain_options(recipe, stain_method, None)
    if stain_method:
        recipe = override_recipe(recipe, stain=dict(recipe.stain) | {"fit_by": "region"})
    shutil.copytree(example_model.folder, model_directory)
    card = example_model.card.model_copy(update={"recipe": recipe, "um_per_px": um_per_px})
    write_model_card(model_directory, card)
    return model_directory


def write_roi_annotations(path: Path) -> Path:
    """Write a large circle to include and a small one to exclude, both centered on the slide."""
    center = shapely.Point(SLIDE_SIDE_PX / 2, SLIDE_SIDE_PX / 2)
    polygon_by_class = {
        "Include": center.buffer(INCLUDE_RADIUS_FRACTION * SLIDE_SIDE_PX, quad_segs=256),
        "Exclude": center.buffer(EXCLUDE_RADIUS_PX, quad_segs=64),
    }
    features = [
        {"type": "Feature", "geometry": polygon.__geo_interface__, "properties": {"classification": name}}
        for name, polygon in polygon_by_class.items()
    ]
    path.write_text(json.dumps(features), encoding="utf-8")
    return path


def benchmark_overhead(
    directory: Path, slide_path: Path, um_per_px: float, stain_methods: Sequence[str], repeat_count: int
) -> None:
    """Print the time of `analyze` with each stain method, lesions and annotations, against a baseline."""
    annotation_path = write_roi_annotations(slide_path.with_suffix(".geojson"))
    options_by_case = {
        "baseline": ["--model", write_model(directory / f"baseline-{um_per_px}", um_per_px, None)]
    }
    for stain_method in stain_methods:
        model_directory = write_model(directory / f"{stain_method}-{um_per_px}", um_per_px, stain_method)
        options_by_case[stain_method] = ["--model", model_directory, "--outlines", annotation_path]

    usages_by_case: dict[str, list[ProcessUsage]] = {case_name: [] for case_name in options_by_case}
    for _ in range(repeat_count):
        for case_name, options in options_by_case.items():
            with create_temporary_directory() as study_directory:
                usage = run_acinus("analyze", slide_path, "--out", study_directory, "--quiet", *options)
            usages_by_case[case_name].append(usage)

    baseline_s = statistics.median(usage.elapsed_s for usage in usages_by_case["baseline"])
    for case_name, usages in usages_by_case.items():
        elapsed_s = statistics.median(usage.elapsed_s for usage in usages)
        peak_mb = max(usage.peak_mb for usage in usages)
        print(
            f"{um_per_px} µm/px, {case_name}: {elapsed_s:.1f} s, {elapsed_s / baseline_s:.2f} times, "
            f"{peak_mb:.0f} MB",
            flush=True,
        )


def generate_class_map_tiles(side_px: int, lesion_count: int) -> Iterator[np.ndarray]:
    """Yield class map tiles of alveoli with a grid of round tumors, each with two grades and a hole."""
    lesions_per_row = math.ceil(math.sqrt(lesion_count))
    spacing_px = side_px // lesions_per_row
    y, x = np.ogrid[-spacing_px // 2 : spacing_px // 2, -spacing_px // 2 : spacing_px // 2]
    squared_radius = x**2 + y**2
    lesion_mask = (squared_radius <= LESION_RADIUS_PX**2) & (squared_radius > HOLE_RADIUS_PX**2)
    grade_labels = np.where(x > HIGH_GRADE_OFFSET_PX, HIGH_GRADE_LABEL, LOW_GRADE_LABEL)
    cell_labels = np.where(lesion_mask, grade_labels, ALVEOLI_LABEL).astype(np.uint8)
    for top, left in itertools.product(range(0, side_px, TILE_SIZE_PX), repeat=2):
        rows, cell_y = np.divmod(np.arange(top, top + TILE_SIZE_PX), spacing_px)
        columns, cell_x = np.divmod(np.arange(left, left + TILE_SIZE_PX), spacing_px)
        has_lesion = (rows[:, None] * lesions_per_row + columns < lesion_count) & (columns < lesions_per_row)
        yield np.where(has_lesion, cell_labels[cell_y][:, cell_x], np.uint8(ALVEOLI_LABEL))


def benchmark_scaling(directory: Path) -> None:
    """Print the time and memory of `measure` on a synthetic class map of each of `CLASS_MAP_SIZES`."""
    class_map_path = directory / "synthetic.tif"
    options = ["--recipe", RECIPE_NAME, "--mpp", CLASS_MAP_UM_PER_PX, "--quiet"]
    for side_px, lesion_count in CLASS_MAP_SIZES:
        tifffile.imwrite(
            class_map_path,
            generate_class_map_tiles(side_px, lesion_count),
            shape=(side_px, side_px),
            dtype="uint8",
            tile=(TILE_SIZE_PX, TILE_SIZE_PX),
            compression="zlib",
        )
        study_directory = directory / f"study-{lesion_count}"
        usage = run_acinus("measure", class_map_path, "--out", study_directory, *options)
        detected_count = acinus.open_study(study_directory).burden()[0]["count"]
        ms_per_lesion = 1000 * usage.elapsed_s / detected_count
        print(
            f"measure, {side_px} px, {detected_count} lesions: {usage}, {ms_per_lesion:.2f} ms per lesion",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", nargs="*", type=float, default=[0.5, 1.0], help="the model's µm/px")
    parser.add_argument("--stains", nargs="+", default=["reinhard", "macenko", "vahadane"])
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with create_temporary_directory() as directory:
        if options.scales:
            slide_path = write_mosaic(directory, SLIDE_SIDE_PX)
            for um_per_px in options.scales:
                benchmark_overhead(directory, slide_path, um_per_px, options.stains, options.repeats)
        benchmark_scaling(directory)


if __name__ == "__main__":
    main()
