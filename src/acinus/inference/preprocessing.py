"""Conversion of RGB pixels to network input, and detection of white space."""

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.recipes import Recipe
from acinus.tissue import WhitePoint

# ImageNet's statistics on a scale where the slide background, typically 242 of 255, is 1. They are part of
# the model format.
INPUT_MEAN = 0.47
INPUT_SD = 0.24
# Small enough for one strip to stay in the CPU cache.
PREPROCESS_STRIP_PIXEL_COUNT = 2**18


def standardize_transmittance(transmittance: Array) -> Array:
    """Return the network input for intensities that are relative to the white point."""
    return np.asarray((transmittance - INPUT_MEAN) / INPUT_SD)


def preprocess_image(rgb: Array, white_point: WhitePoint) -> Array:
    """Return the standardized transmittance of an image.

    Args:
        rgb: A uint8 array of shape (rows, columns, 3).
        white_point: The RGB value of the slide background. Brighter values are clipped to it.

    Returns:
        A float32 array of shape (3, rows, columns).
    """
    channels = np.empty((3, *rgb.shape[:2]), np.float32)
    strip_height_px = max(1, PREPROCESS_STRIP_PIXEL_COUNT // rgb.shape[1])
    offset = -INPUT_MEAN / INPUT_SD
    for top in range(0, len(rgb), strip_height_px):
        rows = slice(top, top + strip_height_px)
        for source, level, target in zip(cv2.split(rgb[rows]), white_point, channels[:, rows], strict=True):
            cv2.threshold(source, level, level, cv2.THRESH_TRUNC, dst=source)
            gain = 1 / (level * INPUT_SD)
            cv2.addWeighted(source, gain, source, 0, offset, dst=target, dtype=cv2.CV_32F)
    return channels


def compute_min_white_space_width_px(recipe: Recipe, um_per_px: float) -> int:
    """Return the side of the smallest square that counts as white space, as an odd number."""
    return round(recipe.white_width_um / um_per_px) | 1


def compute_white_space_mask(rgb: Array, white_point: WhitePoint, recipe: Recipe, um_per_px: float) -> Array:
    """Return a uint8 mask that is 255 where `rgb` is white space by the recipe's rule, and 0 elsewhere."""
    if recipe.white_cut:
        thresholds: Array = np.full(3, float(recipe.white_cut))
    else:
        thresholds = np.array(white_point) * recipe.white_level
    min_white_levels = np.ceil(thresholds)
    if recipe.white_channels == "all":
        mask: Array = cv2.inRange(rgb, min_white_levels, np.full(3, 255.0))
    else:
        mask = cv2.inRange(rgb, np.zeros(3), min_white_levels - 1)
        mask = cv2.bitwise_not(mask)
    width_px = compute_min_white_space_width_px(recipe, um_per_px)
    if width_px > 1:
        kernel = np.ones((width_px, width_px), np.uint8)
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel)
    return mask
