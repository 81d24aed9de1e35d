"""Measure the accuracy and speed of the bundled nuclei model, and of signatures fitted to nuclei."""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    DATA_DIRECTORY,
    IHC_UM_PER_PX,
    SKIN_SLIDE_PATH,
    THREAD_COUNT,
    UM2_PER_MM2,
    UM_PER_PX_BY_DATASET,
    create_temporary_directory,
    read_gland_samples,
    run_acinus,
    write_mosaic,
)
from PIL import Image
from scipy import ndimage

import acinus
from acinus.inference import InferenceEngine
from acinus.karyometry.contours import trace_nucleus_contours
from acinus.karyometry.detection import detect_nuclei
from acinus.karyometry.features import NUCLEI_UM_PER_PX, compute_nuclear_features
from acinus.models.store import DEFAULT_NUCLEI_MODEL
from acinus.study.file_names import NUCLEI_FILE
from acinus.study.nucleus_tables import CENTROID_X_COLUMN, CENTROID_Y_COLUMN
from acinus.tissue import detect_tissue
from acinus.utils.concurrency import parallel_map

UM_PER_PX_BY_SCORED_DATASET = {"nuclei/test": 0.2, "nuclei-scanner": 0.25}
# The IHC labels are red for a positive cell, blue for a negative cell and green for a border.
LABEL_CHANNEL_BY_CELL_TYPE = {"DAB": 0, "negative": 2}
BORDER_CHANNEL = 1
MIN_CELL_AREA_PX = 50
SMALL_MOSAIC_SIDE_PX = 8192
LARGE_MOSAIC_SIDE_PX = 36864

SIGNATURE_OPTION_SETS: tuple[list[str], ...] = ([], ["--penalty", "group"], ["--level", "nucleus"])
# The sizes of the published protocol.
CASE_COUNT_BY_DIAGNOSIS = (12, 16, 16)
NUCLEI_PER_CASE = 180
FEATURE_COUNT = 93
LATENT_FACTOR_COUNT = 8
GLAND_TRAINING_STEP_COUNT = 1000
PRINTED_CLASS_METRIC_COUNT = 4


def count_detected_cells(cell_mask: np.ndarray, centroids_px: np.ndarray) -> tuple[int, int]:
    """Return the number of labeled cells that contain one of the (x, y) centroids, and the total number."""
    cell_ids, _ = ndimage.label(cell_mask)
    areas_px = np.bincount(cell_ids.ravel())[1:]
    counted_ids = np.flatnonzero(areas_px >= MIN_CELL_AREA_PX) + 1
    x, y = centroids_px.astype(int).T
    return int(np.isin(counted_ids, cell_ids[y, x]).sum()), len(counted_ids)


def benchmark_accuracy(directory: Path) -> None:
    """Print the instance metrics on the nuclei datasets, and the recall of labeled cells in IHC tiles."""
    for dataset_name, mpp in UM_PER_PX_BY_SCORED_DATASET.items():
        print(dataset_name, acinus.evaluate(DEFAULT_NUCLEI_MODEL, DATA_DIRECTORY / dataset_name, mpp=mpp))
    counts_by_cell_type = {cell_type: np.zeros(2, int) for cell_type in LABEL_CHANNEL_BY_CELL_TYPE}
    study = acinus.nuclei(DATA_DIRECTORY / "ihc/images", directory / "ihc", mpp=IHC_UM_PER_PX)
    for result in study.nuclei():
        centroids = pd.read_parquet(
            result.folder / NUCLEI_FILE, columns=[CENTROID_X_COLUMN, CENTROID_Y_COLUMN]
        )
        label_image = Image.open(DATA_DIRECTORY / f"ihc/labels/{result.slide}.png").convert("RGB")
        channel_masks = np.asarray(label_image) > 127
        for cell_type, channel in LABEL_CHANNEL_BY_CELL_TYPE.items():
            cell_mask = channel_masks[..., channel] & ~channel_masks[..., BORDER_CHANNEL]
            counts_by_cell_type[cell_type] += count_detected_cells(cell_mask, centroids.to_numpy())
    for cell_type, (detected_count, cell_count) in counts_by_cell_type.items():
        print(f"ihc: {detected_count} of {cell_count} {cell_type} cells contain a nucleus's centroid")


def benchmark_steps(slide_path: Path) -> None:
    """Print the speed of segmentation and of feature computation, each alone."""
    with acinus.open_slide(slide_path) as slide:
        start_time = time.perf_counter()
        engine = InferenceEngine.from_model(acinus.load_model(DEFAULT_NUCLEI_MODEL))
        tissue = detect_tissue(slide, THREAD_COUNT)
        context = engine.create_context(slide, tissue)
        tissue_boxes = [tissue.find_bounding_box(tile, NUCLEI_UM_PER_PX) for tile in engine.plan_tiles(slide)]
        boxes = [box for box in tissue_boxes if box is not None]
        tiles = list(parallel_map(lambda box: detect_nuclei(engine, context, box), boxes, THREAD_COUNT))
        contours = list(
            parallel_map(lambda tile: trace_nucleus_contours(tile.instances)[0], tiles, THREAD_COUNT)
        )
    segmentation_s = time.perf_counter() - start_time
    print(f"segmentation: {segmentation_s / tissue.area_um2 * UM2_PER_MM2:.2f} s/mm²")

    def compute_tile_features(tile_index: int) -> dict[str, np.ndarray]:
        tile = tiles[tile_index]
        return compute_nuclear_features(tile.instances, contours[tile_index], tile.rgb, tissue.white_point)

    start_time = time.perf_counter()
    list(parallel_map(compute_tile_features, range(len(tiles)), THREAD_COUNT))
    features_s = time.perf_counter() - start_time
    nucleus_count = sum(len(tile.instances) for tile in tiles)
    print(f"features: {nucleus_count / features_s:,.0f} nuclei per second")


def benchmark_speed(directory: Path) -> None:
    """Time the steps on a small mosaic, and the `nuclei` command on a real slide and on a large mosaic."""
    benchmark_steps(write_mosaic(directory, SMALL_MOSAIC_SIDE_PX))
    for slide_path in (SKIN_SLIDE_PATH, write_mosaic(directory, LARGE_MOSAIC_SIDE_PX)):
        study_directory = directory / slide_path.stem
        usage = run_acinus(
            "nuclei", slide_path, "--out", study_directory, "--workers", THREAD_COUNT, "--quiet"
        )
        record = acinus.open_study(study_directory).nuclei()[0].record
        area_mm2 = record.searched_um2 / UM2_PER_MM2
        print(
            f"{slide_path.name}: {record.nuclei:,} nuclei, {area_mm2:.3g} mm², {usage}, "
            f"{usage.elapsed_s / area_mm2:.2f} s/mm²"
        )


def write_synthetic_feature_table(path: Path) -> None:
    """Write a CSV file of nuclei whose correlated features depend on the case and on its diagnosis."""
    rng = np.random.default_rng(0)
    diagnoses = np.repeat(range(len(CASE_COUNT_BY_DIAGNOSIS)), CASE_COUNT_BY_DIAGNOSIS)
    diagnosis_effects = 2 * (diagnoses[:, None] == np.arange(LATENT_FACTOR_COUNT))
    case_factors = rng.normal(size=diagnosis_effects.shape) + diagnosis_effects
    factors = case_factors.repeat(NUCLEI_PER_CASE, 0)
    factors += rng.normal(size=factors.shape)
    features = factors @ rng.normal(size=(LATENT_FACTOR_COUNT, FEATURE_COUNT))
    case_noise = rng.normal(0, 0.5, (len(diagnoses), FEATURE_COUNT))
    features += case_noise.repeat(NUCLEI_PER_CASE, 0) + rng.normal(size=features.shape)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient", "diagnosis", *(f"f{index}" for index in range(FEATURE_COUNT))])
        for nucleus_index, values in enumerate(features):
            case_index = nucleus_index // NUCLEI_PER_CASE
            writer.writerow([case_index, diagnoses[case_index], *values.round(4)])


def benchmark_protocol(directory: Path) -> None:
    """Print the time of `signature fit` on a synthetic table of the published protocol's size."""
    table_path = directory / "nuclei.csv"
    write_synthetic_feature_table(table_path)
    for options in SIGNATURE_OPTION_SETS:
        print(
            options, run_acinus("signature", "fit", table_path, "--label", "diagnosis", "--quiet", *options)
        )


def benchmark_gland_signatures(directory: Path) -> None:
    """Print the held-out metrics of signatures that classify colon glands as benign or malignant.

    Both splits are pooled, then split by patient. The segmentation model is trained without diagnoses.
    """
    sheet_path = directory / "samples.csv"
    with sheet_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["slide", "patient", "diagnosis"])
        for sample in read_gland_samples():
            writer.writerow([sample.image_path, sample.patient, sample.diagnosis])

    model_directory = directory / "model"
    study_directory = directory / "study"
    scale_options = ["--mpp", UM_PER_PX_BY_DATASET["glands"], "--quiet"]
    train_options = ["--out", model_directory, "--steps", GLAND_TRAINING_STEP_COUNT, *scale_options]
    run_acinus("train", DATA_DIRECTORY / "glands/train", *train_options)
    run_acinus("analyze", sheet_path, "--model", model_directory, "--out", study_directory, *scale_options)
    usage = run_acinus("nuclei", sheet_path, "--within", "gland", "--out", study_directory, *scale_options)
    print(f"nuclei: {usage}")

    signature_path = directory / "signature.json"
    fit_options = ["--samples", sheet_path, "--label", "diagnosis", "--out", signature_path, "--quiet"]
    for options in SIGNATURE_OPTION_SETS:
        usage = run_acinus("signature", "fit", study_directory, *fit_options, *options)
        metrics = json.loads(signature_path.read_bytes())["held_out"]
        overall_metrics = {
            name: round(value, 3) for name, value in metrics.items() if isinstance(value, float)
        }
        print(options, usage, overall_metrics)
        for class_name, class_metrics in metrics["classes"].items():
            print(f"  {class_name}:", dict(list(class_metrics.items())[:PRINTED_CLASS_METRIC_COUNT]))


BENCHMARKS = {
    "accuracy": benchmark_accuracy,
    "speed": benchmark_speed,
    "protocol": benchmark_protocol,
    "glands": benchmark_gland_signatures,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    for name in parser.parse_args().parts:
        with create_temporary_directory() as directory:
            BENCHMARKS[name](directory)


if __name__ == "__main__":
    main()
