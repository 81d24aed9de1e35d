"""Generates an H&E section of a synthetic gland: lobules of acini, patches of ducts, and stroma between."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from acinus.geometry import Array

SYNTHETIC_CLASS_NAMES = ("synthetic acini", "synthetic ducts", "synthetic stroma")
ACINUS_LABEL = 1
DUCT_LABEL = 2
STROMA_LABEL = 3

BACKGROUND_RGB = np.array([243, 242, 244], np.float32)
# Rows are the RGB optical densities of hematoxylin and eosin.
SYNTHETIC_STAIN_MATRIX = np.array([[0.68, 0.95, 0.36], [0.12, 0.85, 0.30]], np.float32)
GLAND_SPACING_UM = 40
# The row spacing of a hexagonal grid, relative to its column spacing.
HEXAGONAL_ROW_RATIO = 0.87
GLAND_JITTER_SD_UM = 2.2
DUCT_WALL_UM = 7
# The probability that a grid position in injured tissue has a duct instead of stroma.
DUCT_PROBABILITY = 0.85
STROMA_AREA_PER_ELEMENT_UM2 = 130
# The probability that an element of the stroma is a nucleus instead of a fiber.
STROMAL_NUCLEUS_PROBABILITY = 0.2
SUBPIXEL_BITS = 3


@dataclass(frozen=True)
class SyntheticSection:
    """A generated uint8 RGB image and its ground truth: 0 for background, and a `*_LABEL` for tissue."""

    rgb: Array
    labels: Array
    um_per_px: float


def generate_synthetic_section(
    side_um: float, duct_fraction: float, seed: int, um_per_px: float = 0.5
) -> SyntheticSection:
    """Generate a square section in which ducts replace about `duct_fraction` of the lobules' area."""
    rng = np.random.default_rng(seed)
    canvas = _Canvas(side_um, um_per_px, rng)
    y, x = np.ogrid[-1 : 1 : canvas.side_px * 1j, -1 : 1 : canvas.side_px * 1j]
    # The distance inside the edge of an irregular ellipse, in units of half the side.
    depth = 0.86 - np.hypot(x, 1.12 * y) + 0.05 * canvas.generate_noise(side_um / 5)
    # The zero crossings of the noise become the septa between lobules.
    lobule_mask = (depth > 30 / side_um) & (np.abs(canvas.generate_noise(side_um / 4)) > 0.13)
    injury_noise = canvas.generate_noise(side_um / 6)
    injury_mask = injury_noise < np.quantile(injury_noise[lobule_mask][::97], duct_fraction)

    canvas.draw_stroma(depth > 0)
    for row, y_um in enumerate(np.arange(0, side_um, HEXAGONAL_ROW_RATIO * GLAND_SPACING_UM)):
        for x_um in np.arange(row % 2 * GLAND_SPACING_UM / 2, side_um, GLAND_SPACING_UM):
            center_um = np.array([x_um, y_um]) + rng.normal(0, GLAND_JITTER_SD_UM, 2)
            pixel_index = tuple((center_um[::-1] / um_per_px).astype(int).clip(0, canvas.side_px - 1))
            if not lobule_mask[pixel_index]:
                continue
            if not injury_mask[pixel_index]:
                canvas.draw_acinus(center_um)
            elif rng.random() < DUCT_PROBABILITY:
                canvas.draw_duct(center_um)
    canvas.apply_elastic_distortion()
    return SyntheticSection(canvas.render_rgb(), canvas.labels, um_per_px)


class _Canvas:
    """A label image, and the concentrations of hematoxylin and eosin in hundredths. Coordinates are in µm."""

    def __init__(self, side_um: float, um_per_px: float, rng: np.random.Generator) -> None:
        self._side_um = side_um
        self._um_per_px = um_per_px
        self._rng = rng
        self.side_px = round(side_um / um_per_px)
        self._concentrations: Array = np.zeros((self.side_px, self.side_px, 2), np.uint8)
        self.labels: Array = np.zeros((self.side_px, self.side_px), np.uint8)

    def generate_noise(self, feature_size_um: float) -> Array:
        """Return smooth noise with a standard deviation of about 1, in the shape of the canvas."""
        grid_size = math.ceil(self._side_um / feature_size_um) + 1
        coarse_noise = self._rng.standard_normal((grid_size, grid_size), np.float32)
        return cv2.resize(coarse_noise, (self.side_px, self.side_px), interpolation=cv2.INTER_CUBIC)

    def draw_stroma(self, tissue_mask: Array) -> None:
        """Fill `tissue_mask` with wavy fibers and spindle-shaped nuclei."""
        rng = self._rng
        self.labels[tissue_mask] = STROMA_LABEL
        self._concentrations[tissue_mask] = (8, 42)
        element_count = round(self._side_um**2 / STROMA_AREA_PER_ELEMENT_UM2)
        for center_um in rng.uniform(0, self._side_um, (element_count, 2)):
            angle_deg = (
                60 * math.sin(center_um[0] / 140) + 60 * math.cos(center_um[1] / 170) + rng.normal(0, 14)
            )
            if rng.random() < STROMAL_NUCLEUS_PROBABILITY:
                radii_um = (rng.uniform(3, 6), 1.4)
                self._draw_ellipse(center_um, radii_um, angle_deg, (rng.uniform(100, 150), 30))
            else:
                radii_um = (rng.uniform(10, 26), rng.uniform(0.5, 1.6))
                self._draw_ellipse(center_um, radii_um, angle_deg, (7, rng.uniform(8, 85)))
        self._concentrations[~tissue_mask] = 0

    def draw_acinus(self, center_um: Array) -> None:
        """Draw a pale border, basophilic cytoplasm, an eosinophilic center and a ring of nuclei."""
        radii_um = self._rng.uniform(19, 25, 2)
        angle_deg = self._rng.uniform(0, 180)
        self._draw_ellipse(center_um, radii_um + 0.8, angle_deg, (8, 22), ACINUS_LABEL)
        self._draw_ellipse(center_um, radii_um, angle_deg, (self._rng.uniform(48, 66), 48))
        self._draw_ellipse(center_um, 0.58 * radii_um, angle_deg, (18, self._rng.uniform(90, 120)))
        self._draw_nucleus_ring(center_um, 0.72 * radii_um, angle_deg, spacing_um=13)

    def draw_duct(self, center_um: Array) -> None:
        """Draw a thin wall with dense nuclei around an empty lumen."""
        radii_um = self._rng.uniform(12, 21, 2)
        angle_deg = self._rng.uniform(0, 180)
        self._draw_ellipse(center_um, radii_um, angle_deg, (24, self._rng.uniform(36, 54)), DUCT_LABEL)
        self._draw_ellipse(center_um, radii_um - DUCT_WALL_UM, angle_deg, (0, 2))
        self._draw_nucleus_ring(center_um, radii_um - DUCT_WALL_UM / 2, angle_deg, spacing_um=7)

    def apply_elastic_distortion(self) -> None:
        """Warp the canvas by a few µm, so that no shape is an exact ellipse."""
        grid: Array = np.indices(self.labels.shape, np.float32)
        x = grid[1] + self._generate_displacement_px()
        y = grid[0] + self._generate_displacement_px()
        self._concentrations = cv2.remap(self._concentrations, x, y, cv2.INTER_LINEAR)
        self.labels = cv2.remap(self.labels, x, y, cv2.INTER_NEAREST)

    def render_rgb(self) -> Array:
        """Return the uint8 image, with optical blur, uneven staining and sensor noise."""
        concentrations: Array = cv2.GaussianBlur(
            self._concentrations.astype(np.float32), (0, 0), 0.45 / self._um_per_px
        )
        concentrations *= (1 + 0.13 * self.generate_noise(1.3) + 0.06 * self.generate_noise(60))[..., None]
        stain_strengths = self._rng.uniform(0.85, 1.15, (2, 1)).astype(np.float32) / 100
        transmittance = cv2.exp(cv2.transform(concentrations, -(SYNTHETIC_STAIN_MATRIX * stain_strengths).T))
        intensity = transmittance * BACKGROUND_RGB + self.generate_noise(0.7)[..., None]
        return np.asarray(intensity.clip(0, 255).astype(np.uint8))

    def _generate_displacement_px(self) -> Array:
        displacement_um = 3.6 * self.generate_noise(34) + 0.7 * self.generate_noise(9)
        return np.asarray(displacement_um / self._um_per_px)

    def _draw_nucleus_ring(
        self, center_um: Array, radii_um: Array, angle_deg: float, spacing_um: float
    ) -> None:
        count = round(math.pi * radii_um.sum() / spacing_um)
        phases = (np.arange(count) + self._rng.normal(0, 0.15, count)) * 2 * math.pi / count
        # Complex numbers x + iy, which multiplication rotates.
        offsets_um = radii_um[0] * np.cos(phases) + 1j * radii_um[1] * np.sin(phases)
        for offset_um in offsets_um * np.exp(1j * math.radians(angle_deg)):
            concentrations = (self._rng.uniform(110, 175), 30)
            nucleus_center_um = center_um + np.array([offset_um.real, offset_um.imag])
            self._draw_ellipse(nucleus_center_um, self._rng.uniform(2.1, 3.1, 2), angle_deg, concentrations)

    def _draw_ellipse(
        self,
        center_um: Array,
        radii_um: Array | tuple[float, float],
        angle_deg: float,
        concentrations: tuple[float, float],
        label: int = 0,
    ) -> None:
        """Fill an ellipse with `concentrations` and, unless it is 0, with `label`."""
        subpixels_per_um = 2**SUBPIXEL_BITS / self._um_per_px
        center = [round(coordinate * subpixels_per_um) for coordinate in center_um]
        axes = [round(radius * subpixels_per_um) for radius in radii_um]
        cv2.ellipse(
            self._concentrations,
            center,
            axes,
            angle_deg,
            0,
            360,
            concentrations,
            cv2.FILLED,
            shift=SUBPIXEL_BITS,
        )
        if label:
            cv2.ellipse(self.labels, center, axes, angle_deg, 0, 360, label, cv2.FILLED, shift=SUBPIXEL_BITS)
