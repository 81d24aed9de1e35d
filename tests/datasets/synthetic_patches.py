"""Synthetic patches of two classes: "plain" is pink, and "spotted" is pink with purple spots."""

import cv2
import numpy as np
from PIL import Image

from tests.helpers import PINK_RGB, PURPLE_RGB

PIXELS_PER_SPOT = 150
SPOT_RADIUS_PX = 3


def make_patch(class_name, seed, side_px=32):
    """Return a uint8 RGB patch of `class_name`, with Gaussian noise."""
    rng = np.random.default_rng(seed)
    rgb = np.full((side_px, side_px, 3), PINK_RGB, np.uint8)
    spot_count = side_px**2 // PIXELS_PER_SPOT if class_name == "spotted" else 0
    for center in rng.integers(SPOT_RADIUS_PX, side_px - SPOT_RADIUS_PX, (spot_count, 2)).tolist():
        cv2.circle(rgb, center, SPOT_RADIUS_PX, PURPLE_RGB, cv2.FILLED)
    return (rgb + rng.normal(0, 4, rgb.shape)).clip(0, 255).astype(np.uint8)


def write_patches(data_directory, patient_ids, patch_count=4):
    """Write `patch_count` patches at 1 µm/px for each class and patient, as CLASS/PATIENT/INDEX.png."""
    for class_name in ("plain", "spotted"):
        for patient_id in patient_ids:
            patient_directory = data_directory / class_name / f"p{patient_id}"
            patient_directory.mkdir(parents=True)
            for index in range(patch_count):
                rgb = make_patch(class_name, [patient_id, index])
                Image.fromarray(rgb).save(patient_directory / f"{index}.png")
    return data_directory
