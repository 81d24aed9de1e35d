"""Training crops for nuclei models, with each pixel's offset to the center of its nucleus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from acinus.geometry import Array, Box, sample_nearest
from acinus.karyometry.instance_decoder import OFFSET_UNIT_PX
from acinus.slides import Slide
from acinus.slides.resampling import downsample_by_averaging
from acinus.stain.color_shift import apply_random_stain
from acinus.stain.optical_density import (
    HED_DECONVOLUTION_MATRIX,
    HED_STAIN_MATRIX,
    build_optical_density_lut,
)
from acinus.tissue import WhitePoint
from acinus.training.augmentation import apply_scanner_augmentation, warp_square
from acinus.training.samplers.crops import INPUT_NORMALIZATION_LUT

# Images are stored at this multiple of the model's resolution, so that rotation does not blur them.
SUPERSAMPLING_FACTOR = 2
OUTSIDE_LABEL = 0
BACKGROUND_LABEL = 1
NUCLEI_MAX_LOG_SCALE = 0.35
NUCLEI_MAX_LOG_ANISOTROPY = 0.1
# The minimum distance from a crop's center to the image border, as a fraction of the crop's side.
NUCLEI_MIN_CENTER_INSET_FRACTION = 0.45
LOG_STAIN_STRENGTH_RANGE = (-0.5, 0.4)
DAB_PROBABILITY = 0.15
UNEVEN_STAIN_PROBABILITY = 0.3
LOW_RESOLUTION_PROBABILITY = 0.15
MIN_LOW_RESOLUTION_SCALE = 0.65
OVERSTAIN_PROBABILITY = 0.65
FREEZING_ARTIFACT_PROBABILITY = 0.6
# The percentiles of a crop's hematoxylin that stand for the cytoplasm and for dark nuclei.
HEMATOXYLIN_PERCENTILES = [35, 97]


@dataclass(frozen=True)
class NucleiTrainingImage:
    """An image and its nuclei, at SUPERSAMPLING_FACTOR times the model's resolution.

    Attributes:
        rgb: The 8-bit pixels.
        labels: BACKGROUND_LABEL, or a consecutive nucleus label from 2. Crops pad it with OUTSIDE_LABEL.
        white_point: The color of the slide background.
    """

    rgb: Array
    labels: Array
    white_point: WhitePoint

    @classmethod
    def from_slide(
        cls, slide: Slide, instance_labels: Array, white_point: WhitePoint, um_per_px: float
    ) -> Self:
        """Resample `slide` and its full-resolution `instance_labels` for a model of `um_per_px`."""
        fine_um_per_px = um_per_px / SUPERSAMPLING_FACTOR
        bounds = slide.bounds(fine_um_per_px)
        resampled_labels = sample_nearest(
            instance_labels, Box.from_array(instance_labels), bounds, fine_um_per_px / slide.um_per_px
        )
        is_present = np.bincount(resampled_labels.ravel())[1:] > 0
        label_lut = np.r_[BACKGROUND_LABEL, np.cumsum(is_present) + BACKGROUND_LABEL].astype(np.uint16)
        return cls(slide.read(bounds, fine_um_per_px), label_lut[resampled_labels], white_point)


class NucleiCropSampler:
    """Draws augmented crops of nuclei, and computes their regression targets."""

    def __init__(
        self,
        images: Sequence[NucleiTrainingImage],
        side_px: int,
        rng: np.random.Generator,
        use_strong_augmentation: bool,
    ) -> None:
        """Create a sampler of crops of `side_px` at the model's resolution.

        With `use_strong_augmentation`, some crops imitate overstained or frozen sections. That suits only a
        network that already detects nuclei.
        """
        self._images = images
        self._side_px = side_px
        self._rng = rng
        self._use_strong_augmentation = use_strong_augmentation
        # The geometric mean of weighting by area and by the number of nuclei.
        weights = np.sqrt([image.labels.size * float(image.labels.max()) for image in images])
        self._image_probabilities = weights / weights.sum()
        self._coordinates_xy = np.indices((side_px, side_px), np.float32)[::-1]

    def sample_batch(self, batch_size: int) -> tuple[Array, Array]:
        """Return standardized (batch, side, side, 3) crops, and their (batch, 4, side, side) targets.

        The target channels are the fraction of the pixel that is nuclear, the x and y offsets to the center
        of its nucleus in units of OFFSET_UNIT_PX, and whether the pixel lies within the image.
        """
        image_indices = self._rng.choice(len(self._images), batch_size, p=self._image_probabilities)
        crops = [self._sample_crop(self._images[index]) for index in image_indices.tolist()]
        return np.stack([inputs for inputs, _ in crops]), np.stack([targets for _, targets in crops])

    def _sample_crop(self, image: NucleiTrainingImage) -> tuple[Array, Array]:
        fine_side_px = self._side_px * SUPERSAMPLING_FACTOR
        matrix = _sample_crop_transform(np.array(image.labels.shape[::-1]), fine_side_px, self._rng)
        fine_rgb = warp_square(image.rgb, matrix, fine_side_px, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        fine_labels = warp_square(image.labels, matrix, fine_side_px, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        labels = fine_labels[::SUPERSAMPLING_FACTOR, ::SUPERSAMPLING_FACTOR].astype(np.intp)
        fine_nuclear_mask = (fine_labels > BACKGROUND_LABEL).astype(np.float32)
        nuclear_fraction = downsample_by_averaging(fine_nuclear_mask, SUPERSAMPLING_FACTOR)
        targets = np.array(
            [nuclear_fraction, *self._compute_offsets(labels), labels > OUTSIDE_LABEL], np.float32
        )
        rgb = downsample_by_averaging(fine_rgb, SUPERSAMPLING_FACTOR)
        return cv2.LUT(self._augment_colors(rgb, image.white_point, labels), INPUT_NORMALIZATION_LUT), targets

    def _compute_offsets(self, labels: Array) -> list[Array]:
        """Return the x and y offsets from each pixel to the centroid of its nucleus, or 0 outside nuclei."""
        pixel_counts = np.maximum(np.bincount(labels.ravel()), 1)
        offsets = []
        for coordinates in self._coordinates_xy:
            centroids = np.bincount(labels.ravel(), coordinates.ravel()) / pixel_counts
            offsets.append((centroids[labels] - coordinates) * (labels > BACKGROUND_LABEL) / OFFSET_UNIT_PX)
        return offsets

    def _augment_colors(self, rgb: Array, white_point: WhitePoint, labels: Array) -> Array:
        """Return `rgb` as 8-bit transmittance with a random stain, resolution and scanner."""
        rng = self._rng
        optical_density = cv2.LUT(rgb, build_optical_density_lut(white_point, offset=0.5))
        stain_draw = rng.random()
        has_dab = stain_draw < DAB_PROBABILITY
        if has_dab:
            optical_density = _simulate_immunostain(optical_density, labels, rng)
        elif stain_draw < DAB_PROBABILITY + UNEVEN_STAIN_PROBABILITY:
            optical_density = _simulate_uneven_stain(optical_density, labels, rng)
        if self._use_strong_augmentation and not has_dab and rng.random() < OVERSTAIN_PROBABILITY:
            rgb = _simulate_overstaining(optical_density, labels, rng)
        else:
            strength = float(np.exp(rng.uniform(*LOG_STAIN_STRENGTH_RANGE)))
            rgb = apply_random_stain(optical_density * strength, rng)
        if rng.random() < LOW_RESOLUTION_PROBABILITY:
            scale = rng.uniform(MIN_LOW_RESOLUTION_SCALE, 1)
            downsampled = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            rgb = cv2.resize(downsampled, labels.shape)
        return apply_scanner_augmentation(rgb, rng)


def _sample_crop_transform(image_size_xy: Array, side_px: int, rng: np.random.Generator) -> Array:
    """Return the 2 × 3 matrix from a randomly placed, rotated, mirrored and rescaled crop to its image."""
    angle = rng.uniform(0, 2 * np.pi)
    log_scale = rng.uniform(-1, 1) * NUCLEI_MAX_LOG_SCALE
    scale_xy = np.exp(log_scale + rng.uniform(-1, 1, 2) * NUCLEI_MAX_LOG_ANISOTROPY)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * scale_xy * [1, rng.choice([-1, 1])]
    inset_xy = np.minimum(NUCLEI_MIN_CENTER_INSET_FRACTION * side_px * scale_xy, image_size_xy / 2)
    center_xy = rng.uniform(inset_xy, image_size_xy - inset_xy)
    return np.column_stack([linear, center_xy - linear.sum(axis=1) * (side_px - 1) / 2])


class _SeparatedStains:
    """The hematoxylin and eosin of a crop, and the part of the hematoxylin that exceeds the cytoplasm's."""

    def __init__(self, optical_density: Array) -> None:
        concentrations = np.maximum(cv2.transform(optical_density, HED_DECONVOLUTION_MATRIX.T), 0)
        self.hematoxylin, self.eosin, _ = cv2.split(concentrations)
        cytoplasm_level, nucleus_level = np.percentile(self.hematoxylin[::2, ::2], HEMATOXYLIN_PERCENTILES)
        self.cytoplasm_level = float(cytoplasm_level)
        self.nuclear_contrast = float(nucleus_level) - self.cytoplasm_level
        # Added stain follows the visible nucleus. Following its annotation would leak the label.
        smoothed = cv2.GaussianBlur(self.hematoxylin, (3, 3), 0.6)
        self.nuclear_hematoxylin = np.maximum(smoothed - self.cytoplasm_level, 0)

    def scale_nuclei(self, labels: Array, factor_by_label: Array) -> Array:
        """Return the nuclear hematoxylin multiplied by a factor for each nucleus, and 0 elsewhere."""
        factors = np.r_[0, 0, factor_by_label[2:]].astype(np.float32)[labels]
        smoothed_factors = cv2.GaussianBlur(cv2.dilate(factors, np.ones((3, 3), np.uint8)), (5, 5), 1)
        return np.asarray(smoothed_factors * self.nuclear_hematoxylin)


def _simulate_uneven_stain(optical_density: Array, labels: Array, rng: np.random.Generator) -> Array:
    """Return the optical density with each nucleus made paler or darker independently."""
    stains = _SeparatedStains(optical_density)
    factor_by_label = rng.uniform(0, 2 * rng.random(), int(labels.max()) + 1)
    added_hematoxylin = stains.scale_nuclei(labels, factor_by_label) + stains.hematoxylin * rng.uniform(
        -0.4, 0.3
    )
    return np.asarray(optical_density + cv2.transform(added_hematoxylin, HED_STAIN_MATRIX[:1].T))


def _simulate_immunostain(optical_density: Array, labels: Array, rng: np.random.Generator) -> Array:
    """Return the optical density with DAB in some nuclei and in the cytoplasm, and with no eosin."""
    stains = _SeparatedStains(optical_density)
    label_count = int(labels.max()) + 1
    is_positive = rng.random(label_count) < rng.random()
    dab = stains.scale_nuclei(labels, is_positive * np.exp(rng.uniform(-1, 1.6, label_count)))
    dab *= 1 / max(stains.nuclear_contrast, 0.25)
    cytoplasm_weight = np.maximum(1 - 2 * stains.nuclear_hematoxylin / (stains.nuclear_contrast + 0.05), 0)
    cytoplasm_strength = float(rng.choice([0.05, rng.random()]))
    dab += stains.eosin * cytoplasm_weight * cytoplasm_strength
    removed_hematoxylin = rng.random() * np.minimum(stains.hematoxylin, stains.cytoplasm_level)
    counterstain = (stains.hematoxylin - removed_hematoxylin) * rng.uniform(0.25, 1)
    counterstain = counterstain + stains.eosin * rng.uniform(0, 0.15)
    return cv2.transform(cv2.merge([counterstain, dab]), HED_STAIN_MATRIX[::2].T)


def _simulate_overstaining(optical_density: Array, labels: Array, rng: np.random.Generator) -> Array:
    """Return 8-bit RGB with dense stain, purple cytoplasm, scanner haze and sometimes ice-crystal gaps."""
    nuclear_mask = (labels > BACKGROUND_LABEL).astype(np.float32)
    nuclear_weight = cv2.GaussianBlur(nuclear_mask, (7, 7), rng.uniform(1, 1.8))
    eosin = np.maximum(cv2.transform(optical_density, HED_DECONVOLUTION_MATRIX.T)[..., 1], 0)
    added_hematoxylin = eosin * rng.uniform(0, 0.8) + nuclear_weight * rng.uniform(0, 0.25)
    optical_density = optical_density + cv2.transform(added_hematoxylin, HED_STAIN_MATRIX[:1].T)
    target_mean_density = np.exp(rng.uniform(np.log(0.45), np.log(1.3)))
    optical_density *= target_mean_density / max(float(optical_density.mean()), 0.25)
    if rng.random() < FREEZING_ARTIFACT_PROBABILITY:
        white_noise = np.asarray(rng.standard_normal(labels.shape, np.float32))
        noise = cv2.GaussianBlur(white_noise, (0, 0), rng.uniform(1.5, 4))
        gap_depth = (noise / noise.std() - rng.uniform(0.2, 1.3)) * rng.uniform(0.7, 3)
        optical_density *= 1 - (gap_depth.clip(0, 1) * (1 - 2 * nuclear_weight).clip(0))[..., None]
    rgb = apply_random_stain(optical_density, rng)
    haze_fraction = rng.uniform(0, 0.18)
    hazy_rgb = cv2.convertScaleAbs(rgb, alpha=1 - haze_fraction, beta=255 * haze_fraction)
    return cv2.GaussianBlur(hazy_rgb, (5, 5), rng.uniform(0.3, 1))
