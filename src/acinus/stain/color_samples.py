"""Sampling a slide's colors from a regular grid of patches, at the pixel size of the network's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from acinus.geometry import Array, Box
from acinus.slides import Slide
from acinus.stain.settings import BALANCED_BACKGROUND_LEVEL, StainSettings
from acinus.tissue import TissueMask, WhitePoint
from acinus.utils.concurrency import parallel_map

STAIN_PATCH_SIZE_PX = 128
MIN_STAIN_PATCH_COUNT = 512
TARGET_SAMPLE_PIXEL_COUNT = 400_000
MIN_PIXELS_PER_PATCH = 128
MIN_STAINED_PIXEL_COUNT = 200


@dataclass(frozen=True)
class StainSample:
    """The pixels that stain parameters are fitted to.

    Attributes:
        stained_pixels: uint8 RGB, of shape (count, 3).
        background_lightness_histogram: The number of other pixels at each 8-bit CIELAB lightness.
    """

    stained_pixels: Array
    background_lightness_histogram: Array

    @classmethod
    def from_pixels(cls, pixels: Array, is_stained: Array) -> Self:
        """Split uint8 RGB rows into stained and background pixels by the boolean mask `is_stained`."""
        background = pixels[~is_stained]
        # OpenCV rejects an empty image.
        lab: Array = cv2.cvtColor(background[None], cv2.COLOR_RGB2LAB)[0] if len(background) else background
        return cls(pixels[is_stained], np.bincount(lab[:, 0], minlength=256))

    @classmethod
    def from_samples(cls, samples: Sequence[Self]) -> Self:
        """Pool any number of samples, including none."""
        stained_pixels = [np.empty((0, 3), np.uint8), *(sample.stained_pixels for sample in samples)]
        histogram = sum(
            (sample.background_lightness_histogram for sample in samples), np.zeros(256, np.int64)
        )
        return cls(np.concatenate(stained_pixels), histogram)


def compute_background_mask(rgb: Array, level: int) -> Array:
    """Return a uint8 mask that is 255 where every channel is at least `level`."""
    return cv2.inRange(rgb, np.full(3, float(level)), np.full(3, 256.0))


def build_white_balance_lut(white_point: WhitePoint, settings: StainSettings) -> Array:
    """Return the table that maps `white_point` to neutral gray, or the identity if balancing is off."""
    gain = BALANCED_BACKGROUND_LEVEL / np.array(white_point) if settings.balance else np.ones(3)
    levels: Array = np.rint(np.arange(256)[:, None, None] * gain)
    return np.asarray(levels.clip(0, 255).astype(np.uint8))


def sample_stain_patches(
    slide: Slide,
    tissue: TissueMask,
    um_per_px: float,
    settings: StainSettings,
    patch_count: int,
    workers: int,
) -> list[tuple[Box, StainSample]]:
    """Return the box and the white-balanced sample of each patch of a grid over the slide.

    The grid has about `patch_count` patches on tissue, and at least `MIN_STAIN_PATCH_COUNT`. Patches off the
    tissue are not read: they count as uniform background.
    """
    balance_lut = build_white_balance_lut(tissue.white_point, settings)
    boxes = tissue.sample_grid_boxes(
        slide.bounds(um_per_px), um_per_px, STAIN_PATCH_SIZE_PX, max(patch_count, MIN_STAIN_PATCH_COUNT)
    )
    tissue_boxes = {box for box in boxes if tissue.find_bounding_box(box, um_per_px)}
    patch_area_px = STAIN_PATCH_SIZE_PX**2
    tissue_area_px = sum(box.area for box in tissue_boxes)
    # An odd step visits every column of a patch in turn.
    pixel_step = min(tissue_area_px // TARGET_SAMPLE_PIXEL_COUNT, patch_area_px // MIN_PIXELS_PER_PATCH) | 1

    pixels_per_patch = patch_area_px // pixel_step
    background_pixel = cv2.LUT(np.array([[tissue.white_point]], np.uint8), balance_lut)[0]
    background_sample = StainSample.from_pixels(
        background_pixel.repeat(pixels_per_patch, axis=0), np.zeros(pixels_per_patch, bool)
    )

    def sample_patch(box: Box) -> StainSample:
        rgb = cv2.LUT(slide.read(box, um_per_px), balance_lut)
        stained_mask = ~compute_background_mask(rgb, settings.background_level)
        stained_mask &= tissue.compute_refined_mask(box, um_per_px, stained_mask)
        return StainSample.from_pixels(
            rgb.reshape(-1, 3)[::pixel_step], stained_mask.ravel()[::pixel_step] > 0
        )

    tissue_samples = parallel_map(sample_patch, [box for box in boxes if box in tissue_boxes], workers)
    return [(box, next(tissue_samples) if box in tissue_boxes else background_sample) for box in boxes]
