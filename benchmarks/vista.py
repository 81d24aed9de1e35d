"""Measure the agreement and speed of imported VISTA-shaped networks, against Keras and ONNX Runtime alone.

Keras trains the networks on a synthetic mosaic of real lung and colon, whose four classes replace VISTA's.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from common import (
    BENCHMARK_DIRECTORY,
    REPOSITORY_DIRECTORY,
    THREAD_COUNT,
    create_temporary_directory,
    get_mask_path,
    list_images,
    time_call,
)
from PIL import Image

import acinus
from acinus.inference.preprocessing import preprocess_image
from acinus.inference.runtime import OnnxNetwork
from acinus.models import Model
from acinus.study.file_names import CLASS_MAP_FILE

sys.path.insert(0, str(REPOSITORY_DIRECTORY))
from tests.importers import vista_reference

MOSAIC_SIDE_PX = 2048
CROP_SIDE_PX = 256
UM_PER_PX = 0.22
# Maps each dataset's mask values to 1 (lung tumor), 2 (lung stroma), 3 (colon gland) or 4 (anything else).
LABEL_LOOKUP_BY_DATASET = {"lung": (4, 1, 2, 4), "glands": (4, 4, 3)}
IDENTITY_WHITE_POINT = (255, 255, 255)
REPEAT_COUNT = 3
SLIDE_NAME = "synthetic"
# `vista_keras.py` writes this file last.
KERAS_SUMMARY_FILE = "summary.json"


def build_labeled_mosaic() -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB mosaic that is half lung and half colon, and its labels."""
    crops_per_side = MOSAIC_SIDE_PX // CROP_SIDE_PX
    crops_per_dataset = crops_per_side**2 // len(LABEL_LOOKUP_BY_DATASET)
    crops: list[np.ndarray] = []
    for dataset_name, label_lookup in LABEL_LOOKUP_BY_DATASET.items():
        dataset_crops = []
        for image_path in list_images(dataset_name, "train"):
            mask = np.asarray(Image.open(get_mask_path(image_path)))
            if min(mask.shape) >= CROP_SIDE_PX:
                labels = np.array(label_lookup, np.uint8)[mask]
                dataset_crops.append(
                    np.dstack([Image.open(image_path), labels])[:CROP_SIDE_PX, :CROP_SIDE_PX]
                )
        crops.extend(itertools.islice(itertools.cycle(dataset_crops), crops_per_dataset))
    rows = [np.hstack(crops[row_index::crops_per_side]) for row_index in range(crops_per_side)]
    mosaic = np.vstack(rows)
    return mosaic[..., :3].copy(), mosaic[..., 3]


def run_keras_script(python_path: str, keras_directory: Path, arrays: dict[str, np.ndarray]) -> None:
    """Save `arrays` by name in `keras_directory`, and run `vista_keras.py` on them."""
    keras_directory.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(keras_directory / f"{name}.npy", array)
    environment = dict(os.environ)
    if python_path == sys.executable:
        environment["KERAS_BACKEND"] = "torch"
    command = [python_path, str(BENCHMARK_DIRECTORY / "vista_keras.py"), str(keras_directory)]
    subprocess.run(command, check=True, env=environment)


def time_network_passes(model: Model, inputs: Sequence[np.ndarray]) -> list[float]:
    """Return the seconds of two passes of ONNX Runtime alone over `inputs`.

    The first includes loading the networks, as `analyze` does. The second reuses the allocated memory.
    """
    times_s = []
    start_time = time.perf_counter()
    network = OnnxNetwork(model.onnx_bytes, model.name, THREAD_COUNT)
    for _ in range(2):
        for image in inputs:
            network(image)
        end_time = time.perf_counter()
        times_s.append(end_time - start_time)
        start_time = end_time
    return times_s


def benchmark_speed(model: Model, rgb: np.ndarray, directory: Path, repeat_count: int) -> None:
    """Print the time of `analyze` against the networks alone, which see every pixel once."""
    slide_path = directory / f"{SLIDE_NAME}.tif"
    tifffile.imwrite(slide_path, rgb, tile=(256, 256))
    bounds = acinus.Box.from_array(rgb)
    tiles = [rgb[box.to_slices(bounds)].copy() for box in bounds.iter_tiles(MOSAIC_SIDE_PX)]
    inputs = [preprocess_image(tile, IDENTITY_WHITE_POINT) for tile in tiles]
    times_s = []
    for _ in range(repeat_count):
        analysis_s = time_call(
            acinus.analyze,
            slide_path,
            model,
            directory / "study",
            mpp=UM_PER_PX,
            workers=THREAD_COUNT,
            again=True,
        )
        times_s.append([analysis_s, *time_network_passes(model, inputs)])
    analysis_s, first_pass_s, second_pass_s = np.median(times_s, axis=0)
    print(
        f"{len(rgb)} px: analyze {analysis_s:.2f} s, {analysis_s / first_pass_s:.2f} times a first pass "
        f"and {analysis_s / second_pass_s:.2f} times a second",
        flush=True,
    )


def print_probability_difference(model: Model, normalized_rgb: np.ndarray, keras_directory: Path) -> None:
    """Print the largest difference between the imported networks' probabilities and those of Keras."""
    expected = np.load(keras_directory / "untiled_probabilities.npy")
    network = OnnxNetwork(model.onnx_bytes, model.name, THREAD_COUNT)
    probabilities = network(preprocess_image(normalized_rgb, IDENTITY_WHITE_POINT))[: len(expected)]
    print(f"largest difference from Keras's probabilities: {np.abs(probabilities - expected).max():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keras-python", default=sys.executable, help="a Python that has Keras")
    parser.add_argument("--keep", type=Path, help="a directory in which to cache Keras's files between runs")
    options = parser.parse_args()
    rgb, labels = build_labeled_mosaic()
    normalized_rgb = vista_reference.normalize_stain(rgb)
    with create_temporary_directory() as directory:
        keras_directory = options.keep or directory
        summary_path = keras_directory / KERAS_SUMMARY_FILE
        if not summary_path.exists():
            arrays = {"rgb": rgb, "normalized_rgb": normalized_rgb, "labels": labels}
            run_keras_script(options.keras_python, keras_directory, arrays)
        print(summary_path.read_text(encoding="utf-8"))

        model = acinus.import_model(keras_directory, directory / "model")
        print_probability_difference(model, normalized_rgb, keras_directory)
        benchmark_speed(model, rgb, directory, REPEAT_COUNT)
        class_map = tifffile.imread(directory / "study" / SLIDE_NAME / model.name / CLASS_MAP_FILE)
        is_equal = class_map == np.load(keras_directory / "published_classes.npy")
        print(f"pixels as in the published pipeline: {is_equal.mean():.2%}")
        half_side_px = MOSAIC_SIDE_PX // 2
        benchmark_speed(model, rgb[:half_side_px, :half_side_px], directory, REPEAT_COUNT)
        benchmark_speed(model, np.tile(rgb, (2, 2, 1)), directory, 1)


if __name__ == "__main__":
    main()
