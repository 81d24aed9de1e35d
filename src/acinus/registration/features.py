"""The stain-independent features by which two sections are compared.

A feature image is float32 with two channels: stain intensity and lumen depth. A contrast image is a feature
image after `normalize_local_contrast`.
"""

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.slides.resampling import downsample_by_averaging

DENOISE_SIGMA_PX = 0.7
ANTIALIAS_SIGMA_PX = 0.8
BACKGROUND_SIGMA_PX = 4
CONTRAST_SIGMA_PX = 3
MIN_LOCAL_CONTRAST = 0.05
# Lumen depth is a feature because large lumina persist through many sections, unlike single alveoli.
MIN_LUMEN_DEPTH_PX = 1
MAX_LUMEN_DEPTH_PX = 5
LUMEN_DEPTH_SCALE_PX = 8
LUMEN_WEIGHT = 0.55


def apply_gaussian_blur(image: Array, sigma_px: float) -> Array:
    """Return `image` blurred, with its border replicated."""
    return cv2.GaussianBlur(image, (0, 0), sigma_px, borderType=cv2.BORDER_REPLICATE)


def build_feature_channels(stain_intensity: Array, lumen_threshold: float) -> Array:
    """Return a feature image. Pixels with `stain_intensity` below `lumen_threshold` are lumen."""
    lumen_mask = (stain_intensity < lumen_threshold).view(np.uint8)
    depth_px: Array = cv2.distanceTransform(lumen_mask, cv2.DIST_L2, 5)
    depth_px = depth_px.clip(MIN_LUMEN_DEPTH_PX, MAX_LUMEN_DEPTH_PX)
    lumen_depth = (depth_px - MIN_LUMEN_DEPTH_PX) / LUMEN_DEPTH_SCALE_PX
    return cv2.merge([stain_intensity, lumen_depth])


def downsample_by_two(image: Array) -> Array:
    """Return `image` at half its resolution, with antialiasing."""
    return downsample_by_averaging(apply_gaussian_blur(image, ANTIALIAS_SIGMA_PX), 2)


def normalize_local_contrast(feature_channels: Array) -> Array:
    """Return band-pass detail divided by its local standard deviation. Flat background stays near 0."""
    denoised = apply_gaussian_blur(feature_channels, DENOISE_SIGMA_PX)
    detail = denoised - apply_gaussian_blur(denoised, BACKGROUND_SIGMA_PX)
    variance = apply_gaussian_blur(detail * detail, CONTRAST_SIGMA_PX) + MIN_LOCAL_CONTRAST**2
    contrast: Array = detail / np.sqrt(variance)
    contrast[..., 1] *= LUMEN_WEIGHT
    return contrast


class FeaturePyramid:
    """A feature image at successively halved resolutions, each computed on first use."""

    def __init__(self, feature_channels: Array) -> None:
        self._levels = [feature_channels]

    def get_level(self, level_index: int) -> Array:
        """Return the feature image downsampled by `2**level_index`."""
        while len(self._levels) <= level_index:
            self._levels.append(downsample_by_two(self._levels[-1]))
        return self._levels[level_index]


def compute_weighted_correlation(first: Array, second: Array, weights: Array) -> float:
    """Return the uncentered correlation of two contrast images, given a weight for each pixel."""
    covariance = _compute_weighted_dot_product(first, second, weights)
    first_energy = _compute_weighted_dot_product(first, first, weights)
    second_energy = _compute_weighted_dot_product(second, second, weights)
    norm: float = (first_energy * second_energy) ** 0.5
    return covariance / max(norm, 1e-9)


def sum_channels(image: Array) -> Array:
    """Return the sum of a two-channel image's channels."""
    total: Array = image[..., 0] + image[..., 1]
    return total


def _compute_weighted_dot_product(first: Array, second: Array, weights: Array) -> float:
    products = sum_channels(first * second)
    return float(np.vdot(weights, products))
