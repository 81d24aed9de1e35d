"""Measure the accuracy of patch models on lung and on colon glands, and their speed against WSInfer."""

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from common import (
    BENCHMARK_DIRECTORY,
    DATA_DIRECTORY,
    SKIN_SLIDE_PATH,
    UM_PER_PX_BY_DATASET,
    create_temporary_directory,
    get_mask_path,
    list_images,
    read_gland_samples,
    run_acinus,
    run_process,
    time_call,
    write_mosaic,
)
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.model_selection import StratifiedGroupKFold
from torchscript import write_torchscript

import acinus
from acinus.cli.commands.metrics import print_patch_metrics
from acinus.datasets.patch_extraction import PatchExtractor
from acinus.datasets.patches import PatchSource, load_patch_dataset
from acinus.evaluation.patch_metrics import compute_patch_metrics
from acinus.inference.patches import PatchInferenceEngine
from acinus.inference.preprocessing import INPUT_MEAN, INPUT_SD
from acinus.models import Model
from acinus.models.metrics import PatchMetrics
from acinus.progress import Progress
from acinus.study.file_names import PATCHES_FILE
from acinus.training.smoothgrad import SmoothGrad

# The lung dataset is at 1 µm/px.
LUNG_PATCH_PX = 64
LUNG_OVERLAP = 4
LUNG_LABELS = (1, 2, 3)
LUNG_TRAIN_OPTIONS = ("--mpp", 1, "--patch-um", LUNG_PATCH_PX, "--quiet")
MIN_LABELED_FRACTION = 0.5
MIN_LABEL_PURITY = 0.8
GLAND_LABEL_BY_DIAGNOSIS = {"benign": 1, "malignant": 2}
FOLD_COUNT = 5
# Inference speed does not depend on the number of training steps.
SPEED_TRAINING_STEP_COUNT = 150
EXPLAINED_PATCH_COUNT = 10
# Column indices in acinus's and WSInfer's patch tables. Both start with the left and top in px.
SIDE_COLUMN = 2
FIRST_PROBABILITY_COLUMN = 6
WSINFER_FIRST_PROBABILITY_COLUMN = 4


def extract_lung_test_patches() -> tuple[np.ndarray, list[int]]:
    """Return the RGB patches of the lung test split and their class indices, without using acinus."""
    stride_px = LUNG_PATCH_PX // LUNG_OVERLAP
    patches = []
    class_indices = []
    for image_path in list_images("lung", "test"):
        rgb = np.asarray(Image.open(image_path))
        mask = np.asarray(Image.open(get_mask_path(image_path)))
        windows = sliding_window_view(mask, (LUNG_PATCH_PX, LUNG_PATCH_PX))[::stride_px, ::stride_px]
        class_counts = np.array([(windows == label).sum(axis=(2, 3)) for label in LUNG_LABELS])
        labeled_counts = class_counts.sum(0)
        is_labeled = labeled_counts >= MIN_LABELED_FRACTION * LUNG_PATCH_PX**2
        is_pure = class_counts.max(0) >= MIN_LABEL_PURITY * labeled_counts
        for row, column in np.argwhere(is_labeled & is_pure):
            top = row * stride_px
            left = column * stride_px
            patches.append(rgb[top : top + LUNG_PATCH_PX, left : left + LUNG_PATCH_PX])
            class_indices.append(class_counts[:, row, column].argmax())
    return np.array(patches), class_indices


def benchmark_lung(directory: Path, seeds: Sequence[int], train_options: Sequence[str]) -> None:
    """Print each seed's test metrics from scikit-learn, as an independent check, and from `evaluate`."""
    patches, expected_classes = extract_lung_test_patches()
    for seed in seeds:
        model_directory = directory / f"lung-{seed}"
        options = ["--out", model_directory, "--seed", seed, *LUNG_TRAIN_OPTIONS, *train_options]
        usage = run_acinus("train", DATA_DIRECTORY / "lung/train", *options)
        model = acinus.load_model(model_directory)
        assert model.card.training is not None
        assert model.card.patch_validation is not None
        print(
            f"seed {seed}: {usage}, {model.card.training.steps} steps, "
            f"temperature {model.card.patch_validation.temperature:.2f}"
        )
        predicted_classes = (
            PatchInferenceEngine.from_model(model).predict_probabilities(patches).argmax(axis=1)
        )
        balanced_accuracy = balanced_accuracy_score(expected_classes, predicted_classes)
        print(f"{len(patches)} patches: balanced accuracy {balanced_accuracy}")
        print("recall by class:", recall_score(expected_classes, predicted_classes, average=None))
        metrics = acinus.evaluate(model, DATA_DIRECTORY / "lung/test", mpp=1, overlap=LUNG_OVERLAP)
        assert isinstance(metrics, PatchMetrics)
        print_patch_metrics(metrics)


def link_gland_images(dataset_directory: Path) -> None:
    """Link the images of both glands splits into a directory for each diagnosis and patient."""
    for sample in read_gland_samples():
        patient_directory = dataset_directory / sample.diagnosis / sample.patient
        patient_directory.mkdir(parents=True, exist_ok=True)
        (patient_directory / sample.image_path.name).symlink_to(sample.image_path)


def write_splits(path: Path, patients: np.ndarray, test_patients: np.ndarray) -> None:
    """Write a table that assigns `test_patients` to the test split and all others to the training split."""
    lines = ["patient,split"]
    for patient in np.unique(patients):
        split = "test" if patient in test_patients else "train"
        lines.append(f"{patient},{split}")
    path.write_text("\n".join(lines), encoding="utf-8")


def predict_gland_patches(model: Model, sources: Sequence[PatchSource]) -> tuple[np.ndarray, list[int]]:
    """Return the class probabilities of every patch of `sources`, and the index of each patch's source."""
    card = model.card
    assert card.window_px is not None
    extractor = PatchExtractor(
        sources, GLAND_LABEL_BY_DIAGNOSIS, card.um_per_px, card.window_px, 1, Progress()
    )
    locations, patches = zip(*extractor.iter_patches(), strict=True)
    probabilities = PatchInferenceEngine.from_model(model).predict_probabilities(np.array(patches))
    return probabilities, [location.source_index for location in locations]


def benchmark_glands(directory: Path, train_options: Sequence[str]) -> None:
    """Print the metrics of benign against malignant images, cross-validated by patient over both splits."""
    mpp = UM_PER_PX_BY_DATASET["glands"]
    dataset_directory = directory / "data"
    link_gland_images(dataset_directory)
    sources = load_patch_dataset(dataset_directory, mpp, Progress()).sources
    patients = np.array([source.slide_input.animal for source in sources])
    labels = np.array([source.label == "malignant" for source in sources], int)
    fold_probabilities = []
    fold_image_indices = []
    folds = StratifiedGroupKFold(FOLD_COUNT).split(labels, labels, patients)
    for fold_index, (_, test_indices) in enumerate(folds):
        write_splits(dataset_directory / "splits.csv", patients, patients[test_indices])
        model_directory = directory / f"fold-{fold_index}"
        options = ["--out", model_directory, "--mpp", mpp, "--quiet", *train_options]
        usage = run_acinus("train", dataset_directory, *options)
        print(f"fold {fold_index}: {usage}", flush=True)
        model = acinus.load_model(model_directory)
        probabilities, source_indices = predict_gland_patches(
            model, [sources[index] for index in test_indices]
        )
        fold_probabilities.append(probabilities)
        fold_image_indices.append(test_indices[source_indices])
    image_indices = np.concatenate(fold_image_indices)
    metrics = compute_patch_metrics(
        np.concatenate(fold_probabilities),
        labels[image_indices],
        patients[image_indices],
        image_indices,
        has_patients=True,
        recipe=PatchInferenceEngine.from_model(model).recipe,
    )
    print_patch_metrics(metrics)


class WSInferAdapter(torch.nn.Module):
    """Adds acinus's downsampling and standardization to a network, so both tools give it equal input."""

    def __init__(self, network: torch.nn.Module, downsample: int) -> None:
        super().__init__()
        self.network = network
        self.downsample = downsample

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the logits of a batch of images with values from 0 to 1."""
        if self.downsample > 1:
            averaged_images = torch.nn.functional.avg_pool2d(images, self.downsample)
            # Round halves up to 8 bits, as acinus does.
            images = (averaged_images * 255 + 0.5001).floor() / 255
        return self.network(images * (1 / INPUT_SD) - INPUT_MEAN / INPUT_SD)


def write_wsinfer_job(directory: Path, model: Model, patch_table: np.ndarray) -> None:
    """Write the traced network and the patch coordinates that `wsinfer_run.py` reads."""
    assert model.card.window_px is not None
    side_px = round(patch_table[0, SIDE_COLUMN])
    adapter = WSInferAdapter(SmoothGrad(model, 1, 0, 0).network, side_px // model.card.window_px)
    write_torchscript(directory / "model.pt", adapter, side_px)
    job = {
        "side_px": side_px,
        "class_count": len(model.card.classes),
        "corners_px": patch_table[:, :2].round().astype(int).tolist(),
    }
    (directory / "job.json").write_text(json.dumps(job), encoding="utf-8")


def benchmark_wsinfer(
    python_path: str, directory: Path, loader_count: int, patch_table: np.ndarray, analysis_s: float
) -> None:
    """Print WSInfer's time against `analysis_s`, and its largest difference from acinus's probabilities."""
    usage = run_process(python_path, BENCHMARK_DIRECTORY / "wsinfer_run.py", directory, loader_count)
    (table_path,) = (directory / f"wsinfer-{loader_count}/model-outputs-csv").iterdir()
    wsinfer_table = np.genfromtxt(table_path, delimiter=",", skip_header=1)
    differences = (
        wsinfer_table[:, WSINFER_FIRST_PROBABILITY_COLUMN:] - patch_table[:, FIRST_PROBABILITY_COLUMN:]
    )
    print(
        f"WSInfer, {loader_count} loaders: {usage.elapsed_s:.2f} s, "
        f"{usage.elapsed_s / analysis_s:.1f} times as long; max difference {np.abs(differences).max():.4f}",
        flush=True,
    )


def print_command_time(description: str, *arguments: object) -> None:
    """Print a command's time. Its peak memory would be that of this process, which has loaded PyTorch."""
    print(f"{description}: {run_acinus(*arguments, '--quiet').elapsed_s:.2f} s")


def benchmark_speed(directory: Path, options: argparse.Namespace, train_options: Sequence[str]) -> None:
    """Print the time of whole processes: `analyze` on a mosaic, WSInfer, and the other patch commands."""
    slide_directory = directory / "slides"
    slide_directory.mkdir()
    slide_path = write_mosaic(slide_directory, options.side_px)
    model_directory = directory / "model"
    training_directory = DATA_DIRECTORY / "lung/train"
    step_options = ["--steps", SPEED_TRAINING_STEP_COUNT, *LUNG_TRAIN_OPTIONS, *train_options]
    run_acinus("train", training_directory, "--out", model_directory, *step_options)
    model = acinus.load_model(model_directory)

    analysis_times_s = []
    for repeat_index in range(options.repeats):
        output_options = ["--out", directory / f"study-{repeat_index}", "--quiet"]
        usage = run_acinus("analyze", slide_path, "--model", model_directory, *output_options)
        analysis_times_s.append(round(usage.elapsed_s, 2))
    study_directory = directory / "study-0"
    table_path = study_directory / slide_path.stem / model.name / PATCHES_FILE
    patch_table = np.genfromtxt(table_path, delimiter=",", skip_header=1)
    print(f"acinus, {len(patch_table):,} patches: {analysis_times_s} s", flush=True)

    if options.wsinfer:
        write_wsinfer_job(directory, model, patch_table)
        analysis_s = statistics.median(analysis_times_s)
        for loader_count in options.loaders:
            benchmark_wsinfer(options.wsinfer, directory, loader_count, patch_table, analysis_s)

    print_command_time("richest", "richest", study_directory, "--class", "tumor")
    center_px = options.side_px // 2
    explain_options = ["--at", f"{center_px},{center_px}", "--out", directory / "explanation.png"]
    print_command_time("explain", "explain", model_directory, slide_path, *explain_options)
    row_stride = len(patch_table) // EXPLAINED_PATCH_COUNT
    points_px = patch_table[::row_stride, :2][:EXPLAINED_PATCH_COUNT].tolist()
    explain_s = time_call(acinus.explain, model, slide_path, at=points_px)
    print(f"explain, in Python: {explain_s / EXPLAINED_PATCH_COUNT:.2f} s per patch")
    analyze_options = ["--model", model_directory, "--out", directory / "small"]
    print_command_time("small slide", "analyze", SKIN_SLIDE_PATH, *analyze_options)
    evaluate_options = ["--mpp", 1, "--overlap", LUNG_OVERLAP]
    print_command_time("evaluate", "evaluate", model_directory, training_directory, *evaluate_options)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options are passed to `train`.", allow_abbrev=False
    )
    parser.add_argument("part", choices=["lung", "glands", "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--side-px", type=int, default=32768)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--wsinfer", help="the Python of an environment with wsinfer 0.6.1 and tiffslide 2.5.1"
    )
    parser.add_argument("--loaders", nargs="+", type=int, default=[0, 2], help="WSInfer's num_workers")
    options, train_options = parser.parse_known_args()
    with create_temporary_directory() as directory:
        match options.part:
            case "lung":
                benchmark_lung(directory, options.seeds, train_options)
            case "glands":
                benchmark_glands(directory, train_options)
            case "speed":
                benchmark_speed(directory, options, train_options)


if __name__ == "__main__":
    main()
