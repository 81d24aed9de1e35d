"""Exhaustive rigid search for a fragment over position, rotation and mirroring, by FFT cross-correlation."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from scipy import fft

from acinus.geometry import Array
from acinus.registration.features import apply_gaussian_blur, normalize_local_contrast
from acinus.registration.transform import build_affine_matrix

# The images are downsampled until the fragment and the slide are at most this large. A fragment's side is
# the square root of its area.
SEARCH_FRAGMENT_SIDE_PX = 80
MAX_SEARCH_SLIDE_SIDE_PX = 360
MIN_SEARCH_FRAGMENT_SIDE_PX = 14
SEARCH_ANGLE_COUNT = 60
# The edge of a round fragment matches at any angle, so it must not outweigh the interior.
FRAGMENT_EDGE_WEIGHT = 0.3
FRAGMENT_EDGE_KERNEL = np.ones((7, 7), np.uint8)
# Two candidates are duplicates if `compute_transform_distance` is at most this.
DUPLICATE_DISTANCE_FRACTION = 0.08
# Larger downsample factors start with area averaging, which is faster than a wide blur.
MAX_BLUR_ONLY_DOWNSAMPLE = 4
ANTIALIAS_SIGMA_PER_DOWNSAMPLE = 0.4


def find_rigid_candidates(
    fixed_features: Array, fragment_mask: Array, moving_features: Array, max_count: int
) -> list[Array]:
    """Return distinct rigid transforms of a fragment, in descending order of correlation.

    Args:
        fixed_features: A feature image that contains the fragment.
        fragment_mask: A boolean mask of the fragment in `fixed_features`.
        moving_features: The feature image to search.
        max_count: The maximum number of candidates.

    Returns:
        3 × 3 matrices from fixed to moving pixels. The list is empty if either image is too small.
    """
    smaller_area_px = min(int(np.count_nonzero(fragment_mask)), moving_features[..., 0].size)
    smaller_side_px = math.sqrt(smaller_area_px)
    longest_side_px = max(*fragment_mask.shape, *moving_features.shape)
    downsample = max(1, smaller_side_px / SEARCH_FRAGMENT_SIDE_PX, longest_side_px / MAX_SEARCH_SLIDE_SIDE_PX)
    if smaller_side_px / downsample < MIN_SEARCH_FRAGMENT_SIDE_PX:
        return []
    template = _build_template(fixed_features, fragment_mask, downsample)
    moving_contrast = normalize_local_contrast(_downsample_image(moving_features, downsample))
    scored_matrices = _iter_best_translations(template, moving_contrast, downsample)
    candidates: list[Array] = []
    for _, matrix in sorted(scored_matrices, key=lambda scored: -scored[0]):
        distances = (compute_transform_distance(matrix, other, fragment_mask.shape) for other in candidates)
        if all(distance > DUPLICATE_DISTANCE_FRACTION for distance in distances):
            candidates.append(matrix)
        if len(candidates) == max_count:
            break
    return candidates


def compute_transform_distance(first: Array, second: Array, shape: tuple[int, ...]) -> float:
    """Return the mean distance between an image's corners under two matrices, divided by its diagonal."""
    height, width = shape[:2]
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    differences = (first - second) @ corners
    distances: Array = np.linalg.norm(differences, axis=0)
    return float(distances.mean() / math.hypot(height, width))


def _build_template(fixed_features: Array, fragment_mask: Array, downsample: float) -> Array:
    """Return the fragment's downsampled contrast image, attenuated at its edge and 0 outside."""
    template = normalize_local_contrast(_downsample_image(fixed_features, downsample))
    coverage = _downsample_image(fragment_mask.astype(np.float32), downsample)
    dilated: Array = cv2.dilate(coverage, FRAGMENT_EDGE_KERNEL)
    eroded: Array = cv2.erode(coverage, FRAGMENT_EDGE_KERNEL)
    weights = FRAGMENT_EDGE_WEIGHT * dilated + (1 - FRAGMENT_EDGE_WEIGHT) * eroded
    template *= weights[..., None]
    return template


def _iter_best_translations(
    template: Array, moving_contrast: Array, downsample: float
) -> Iterator[tuple[float, Array]]:
    """Yield, for each orientation, the peak cross-correlation and its matrix before downsampling."""
    template_center: Array = np.array(template.shape[1::-1]) / 2
    rotated_side = math.ceil(2 * np.hypot(template_center[0], template_center[1]))
    # With this padding, half of a fragment can lie off the slide without wrapping around.
    fft_shape = [
        fft.next_fast_len(max(rotated_side, extent + rotated_side // 2), True)
        for extent in moving_contrast.shape[:2]
    ]
    fft_size: Array = np.array(fft_shape[::-1])
    padding = (fft_size - moving_contrast.shape[1::-1]) / 2
    moving_spectrum = fft.rfft2(moving_contrast.transpose(2, 0, 1), fft_shape)
    for rotation in _iter_orientations():
        centering = (rotated_side - 1) / 2 - rotation @ (template_center - 0.5)
        warp_matrix = build_affine_matrix(rotation, centering)[:2]
        rotated: Array = cv2.warpAffine(template, warp_matrix, (rotated_side, rotated_side))
        template_spectrum = fft.rfft2(rotated.transpose(2, 0, 1), fft_shape)
        correlation = fft.irfft2((moving_spectrum * template_spectrum.conj()).sum(0), fft_shape)
        peak_row, peak_column = divmod(int(correlation.argmax()), fft_shape[1])
        peak_center: Array = np.array([peak_column, peak_row]) + rotated_side / 2
        peak_center = (peak_center + padding) % fft_size - padding
        translation = downsample * (peak_center - rotation @ template_center)
        yield float(correlation.max()), build_affine_matrix(rotation, translation)


def _iter_orientations() -> Iterator[Array]:
    """Yield the 2 × 2 matrix of each rotation, and then of each rotation after mirroring."""
    for index in range(2 * SEARCH_ANGLE_COUNT):
        angle = 2 * math.pi * index / SEARCH_ANGLE_COUNT
        cos = math.cos(angle)
        sin = math.sin(angle)
        x_sign = 1 if index < SEARCH_ANGLE_COUNT else -1
        yield np.array([[x_sign * cos, -sin], [x_sign * sin, cos]])


def _downsample_image(image: Array, factor: float) -> Array:
    """Return `image` downsampled by exactly `factor`, with its size rounded up."""
    output_size = [max(1, math.ceil(extent / factor)) for extent in image.shape[1::-1]]
    if factor > MAX_BLUR_ONLY_DOWNSAMPLE:
        integer_factor = int(factor / 2)
        scale = 1 / integer_factor
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        factor /= integer_factor
    offset = factor / 2 - 0.5
    matrix = np.array([[factor, 0, offset], [0, factor, offset]], float)
    blurred = apply_gaussian_blur(image, ANTIALIAS_SIGMA_PER_DOWNSAMPLE * factor)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(blurred, matrix, output_size, None, flags, cv2.BORDER_REPLICATE)
