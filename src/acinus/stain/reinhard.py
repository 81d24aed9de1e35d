"""Normalization after Reinhard et al. (2001), which matches each CIELAB channel's mean and deviation."""

from collections.abc import Callable

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.stain.color_samples import StainSample, compute_background_mask
from acinus.stain.settings import StainSettings

# OpenCV's 8-bit CIELAB is `lab * OPENCV_LAB_SCALE + OPENCV_LAB_OFFSET`.
OPENCV_LAB_SCALE = np.array([2.55, 1, 1])
OPENCV_LAB_OFFSET = np.array([0, 128, 128])
UINT8_LEVELS = np.arange(256.0)[:, None]
WHITE_PERCENTILE = 95
MIN_LAB_SD = 0.1
# A larger gain would only amplify the noise of a nearly uniform color.
MAX_REINHARD_GAIN = 4.0


def fit_reinhard(sample: StainSample, stretch: bool) -> Array:
    """Return the three means and three deviations of the stained pixels, and the 8-bit white lightness.

    The white lightness is 255, unless `stretch` scales it to that from its `WHITE_PERCENTILE`.
    """
    lab: Array = cv2.cvtColor(sample.stained_pixels[None], cv2.COLOR_RGB2LAB)
    white_lightness = 255.0
    if stretch:
        histogram = np.bincount(lab[0, :, 0], minlength=256) + sample.background_lightness_histogram
        percentile = np.percentile(
            UINT8_LEVELS[:, 0], WHITE_PERCENTILE, weights=histogram, method="inverted_cdf"
        )
        white_lightness = max(1, percentile)
        lab = _stretch_lightness(lab, white_lightness)
    opencv_means, opencv_sds = cv2.meanStdDev(lab)
    means = (opencv_means.ravel() - OPENCV_LAB_OFFSET) / OPENCV_LAB_SCALE
    sds = np.maximum(opencv_sds.ravel() / OPENCV_LAB_SCALE, MIN_LAB_SD)
    return np.concatenate([means, sds, [white_lightness]])


def build_reinhard_transform(
    source: Array, target: Array, balance_lut: Array, settings: StainSettings
) -> Callable[[Array], Array]:
    """Return a function that maps uint8 RGB from the `source` parameters to the `target` parameters.

    It applies `balance_lut` first, and does not change background pixels any further.
    """
    sd_ratios: Array = target[3:6] / source[3:6]
    gains: Array = np.minimum(sd_ratios, MAX_REINHARD_GAIN)
    source_levels = (UINT8_LEVELS - OPENCV_LAB_OFFSET) / OPENCV_LAB_SCALE
    target_levels = (source_levels - source[:3]) * gains + target[:3]
    lab_lut = _convert_to_lut(target_levels * OPENCV_LAB_SCALE + OPENCV_LAB_OFFSET)
    white_lightness = source[6]

    def transform_colors(rgb: Array) -> Array:
        if settings.balance:
            rgb = cv2.LUT(rgb, balance_lut)
        lab: Array = cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB)
        if settings.stretch:
            lab = _stretch_lightness(lab, white_lightness)
        normalized = cv2.cvtColor(cv2.LUT(lab, lab_lut), cv2.COLOR_LAB2RGB)
        return cv2.copyTo(rgb, compute_background_mask(rgb, settings.background_level), normalized)

    return transform_colors


def _stretch_lightness(lab: Array, white_lightness: float) -> Array:
    """Scale `white_lightness` to 255. The round trip through RGB clips to its gamut, as VISTA does."""
    stretched = cv2.LUT(lab, _convert_to_lut(UINT8_LEVELS * [255, 1, 1] / [white_lightness, 1, 1]))
    return cv2.cvtColor(cv2.cvtColor(stretched, cv2.COLOR_LAB2RGB), cv2.COLOR_RGB2LAB)


def _convert_to_lut(levels: Array) -> Array:
    # Truncated instead of rounded, as in the programs whose networks can be imported.
    return np.asarray(levels.clip(0, 255).astype(np.uint8)[:, None])
