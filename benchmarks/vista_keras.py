"""Train and save three U-Nets for `vista.py`, and run the published tiled inference with them.

It needs only Keras and NumPy, so that it also runs in VISTA's own Python 3.7 and Keras 2.2.4.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path

import keras
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.importers import vista_reference

CROP_SIDE_PX = 48
BATCH_SIZE = 12
LEARNING_RATE = 7e-4
STEPS_PER_ROUND = 500
MAX_ROUND_COUNT = 8
CLASS_COUNT = 4
# Training stops when every class is predicted on this fraction of the image.
MIN_CLASS_FRACTION = 0.1


def create_network() -> keras.Model:
    """Return a compiled U-Net with random weights."""
    network = vista_reference.build_unet(keras)
    network.compile(keras.optimizers.Adam(LEARNING_RATE), "binary_crossentropy")
    return network


def train_round(
    network: keras.Model, rgb: np.ndarray, class_mask: np.ndarray, rng: np.random.RandomState
) -> None:
    """Train `network` to predict `class_mask` for `STEPS_PER_ROUND` batches of random crops."""
    for _ in range(STEPS_PER_ROUND):
        corners = rng.randint(0, len(rgb) - CROP_SIDE_PX, (BATCH_SIZE, 2))
        crops = [np.s_[y : y + CROP_SIDE_PX, x : x + CROP_SIDE_PX] for y, x in corners]
        images = np.stack([rgb[crop] for crop in crops]).astype(float)
        targets = np.stack([class_mask[crop] for crop in crops])[..., None].astype(float)
        network.train_on_batch(images, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the arrays of vista.py, and receives the output")
    directory = parser.parse_args().directory
    rgb = np.load(directory / "rgb.npy")
    normalized_rgb = np.load(directory / "normalized_rgb.npy")
    labels = np.load(directory / "labels.npy")
    rng = np.random.RandomState(0)
    weight_paths = [directory / f"{stem}.h5" for stem in vista_reference.FILE_STEMS]
    networks = [create_network() for _ in weight_paths]
    for index, weight_path in enumerate(weight_paths):
        if weight_path.exists():
            networks[index].load_weights(str(weight_path))

    for round_index in range(MAX_ROUND_COUNT + 1):
        start_time = time.perf_counter()
        probabilities = [
            vista_reference.predict_probabilities(network, normalized_rgb) for network in networks
        ]
        prediction_s = time.perf_counter() - start_time
        classes = vista_reference.assign_classes(probabilities, rgb)
        class_fractions = np.bincount(classes.ravel(), minlength=CLASS_COUNT + 1)[1:] / labels.size
        print("class fractions:", class_fractions.round(3), flush=True)
        if class_fractions.min() >= MIN_CLASS_FRACTION or round_index == MAX_ROUND_COUNT:
            break
        for index, weight_path in enumerate(weight_paths):
            # A network this small sometimes never reaches its threshold, so it is reinitialized.
            if probabilities[index].max() < vista_reference.THRESHOLDS[index]:
                networks[index] = create_network()
            # The last class has no network: it is what the three networks leave.
            if min(class_fractions[index], class_fractions[-1]) < MIN_CLASS_FRACTION:
                train_round(networks[index], normalized_rgb, labels == index + 1, rng)
            networks[index].save(str(weight_path))

    np.save(directory / "untiled_probabilities.npy", probabilities)
    tiled_probabilities = [vista_reference.predict_tiled(network, normalized_rgb) for network in networks]
    np.save(directory / "published_classes.npy", vista_reference.assign_classes(tiled_probabilities, rgb))
    summary = {
        "keras": keras.__version__,
        "class_fractions": class_fractions.round(3).tolist(),
        "prediction_s": round(prediction_s, 2),
    }
    (directory / "summary.json").write_text(json.dumps(summary), encoding="utf-8")


if __name__ == "__main__":
    main()
