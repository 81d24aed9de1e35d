"""Synthetic serial sections with a known deformation between them. Coordinates are in µm."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from tests.helpers import BLANK_SLIDE_RGB, write_tiff

# The tissue classes: air, a low-grade tumor, a high-grade tumor, and alveolar wall.
AIR, LOW_GRADE, HIGH_GRADE, ALVEOLAR_WALL = range(4)
HE_COLOR_BY_CLASS_NAME = {"grade 2": (150, 70, 170), "grade 3": (90, 50, 130), "alveoli": (225, 130, 190)}
# The RGB color of each tissue class, in H&E and under a hematoxylin counterstain.
HE_PALETTE = np.array([BLANK_SLIDE_RGB, *HE_COLOR_BY_CLASS_NAME.values()], np.uint8)
IHC_PALETTE = np.array([BLANK_SLIDE_RGB, (185, 190, 220), (175, 180, 215), (200, 205, 228)], np.uint8)
# The mean intensity of each tissue class in the DAPI, amylase and keratin channels.
FLUORESCENCE_LEVELS = np.array([[0, 900, 900, 900], [0, 500, 500, 2000], [0, 3000, 3000, 750]], float)
# The x, y and radius of each tumor. The first `MIXED_GRADE_TUMOR_COUNT` have a high-grade region.
TUMOR_CIRCLES_UM = [(480, 420, 190), (1100, 440, 170), (1080, 900, 150), (500, 900, 110)]
MIXED_GRADE_TUMOR_COUNT = 3
SECTION_SIZE_UM = (1600, 1300)
WARP_GRID_STEP_PX = 4


def make_smooth_noise(shape, grain_px, seed):
    """Return smooth float32 Gaussian noise with features of about `grain_px`."""
    coarse_shape = [round(extent / grain_px) + 2 for extent in shape]
    coarse = np.random.default_rng(seed).normal(size=coarse_shape)
    return cv2.resize(coarse.astype(np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)


def make_lung_classes(seed=0, tumor_circles_um=TUMOR_CIRCLES_UM):
    """Return the tissue class of each pixel of a lung section, at 1 µm/px."""
    shape = SECTION_SIZE_UM[::-1]
    y, x = np.ogrid[: shape[0], : shape[1]]
    is_in_lobe = np.hypot(x / 740 - 1.08, y / 590 - 1.1) + 0.04 * make_smooth_noise(shape, 300, seed) < 1
    is_septum = np.abs(make_smooth_noise(shape, 36, seed + 1)) < 0.45
    is_outside_airway = make_smooth_noise(shape, 130, seed + 2) < 1.3
    classes = np.where(is_in_lobe & is_septum & is_outside_airway, ALVEOLAR_WALL, AIR)
    edge_noise = make_smooth_noise(shape, 50, seed + 3)
    grade_noise = make_smooth_noise(shape, 110, seed + 4)
    for index, (center_x, center_y, radius_um) in enumerate(tumor_circles_um):
        is_tumor = np.hypot(x - center_x, y - center_y) < radius_um + 8 * edge_noise
        classes[is_tumor] = LOW_GRADE
        if index < MIXED_GRADE_TUMOR_COUNT:
            classes[is_tumor & (grade_noise > np.quantile(grade_noise[is_tumor], 0.65))] = HIGH_GRADE
    return classes.astype(np.uint8)


@dataclass(frozen=True)
class Mounting:
    """The rotation, mirroring and sinusoidal deformation of the moving section on a square slide."""

    angle_deg: float = 0
    is_mirrored: bool = False
    side_um: int = 2000
    deformation_um: float = 14

    def to_fixed(self, moving_um):
        """Return the true position on the fixed section of points of the moving section."""
        cos = np.cos(np.radians(self.angle_deg))
        sin = np.sin(np.radians(self.angle_deg))
        rotated_um = (moving_um - self.side_um / 2) @ np.array([[cos, -sin], [sin, cos]])
        rigid_um = rotated_um * [-1 if self.is_mirrored else 1, 1]
        displacements_um = self.deformation_um * np.sin(rigid_um[..., ::-1] / 210)
        return rigid_um + displacements_um + np.divide(SECTION_SIZE_UM, 2)

    def warp_image(self, fixed_image, um_per_px=1.0, fill_value=0):
        """Warp an image of the fixed section, at 1 µm/px, onto the moving slide at `um_per_px`."""
        step = WARP_GRID_STEP_PX
        side_px = round(self.side_um / um_per_px)
        axis_um = (np.arange(-1, side_px // step + 2) + 0.5) * step * um_per_px
        grid_um = np.dstack(np.meshgrid(axis_um, axis_um))
        coarse_source_px = self.to_fixed(grid_um).astype(np.float32) - 0.5
        source_px = cv2.resize(coarse_source_px, None, fx=step, fy=step)
        source_px = source_px[step : side_px + step, step : side_px + step]
        return cv2.remap(fixed_image, source_px, None, cv2.INTER_NEAREST, borderValue=(fill_value,) * 3)

    def sample_tissue_points(self, classes, count, seed=0):
        """Draw `count` random points, and return the moving µm, fixed µm and class of those on tissue."""
        moving_um = np.random.default_rng(seed).uniform(0, self.side_um, (count, 2))
        fixed_um = self.to_fixed(moving_um)
        x, y = fixed_um.clip(0, np.subtract(SECTION_SIZE_UM, 1)).astype(int).T
        point_classes = classes[y, x]
        is_on_tissue = point_classes > AIR
        return moving_um[is_on_tissue], fixed_um[is_on_tissue], point_classes[is_on_tissue]


def write_ihc_slide(path, classes, mounting, um_per_px=2.0):
    """Write the moving section as a counterstained IHC slide."""
    return write_tiff(path, IHC_PALETTE[mounting.warp_image(classes, um_per_px)], um_per_px)


def write_qupath_detections(path, points_um, classifications):
    """Write a table of detections in QuPath's format."""
    lines = ["Image\tObject type\tClassification\tCentroid X µm\tCentroid Y µm"]
    for (x, y), classification in zip(points_um, classifications, strict=True):
        lines.append(f"a.tif\tCell\t{classification}\t{x:.1f}\t{y:.1f}")
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def simulate_tumor_cells(rng, cluster_radius_um, enrichment=0.0):
    """Simulate the cells of an elliptical tumor, whose higher grades are denser.

    Args:
        rng: The random generator.
        cluster_radius_um: The radius of the clusters of positive cells, or 0 for independent cells.
        enrichment: The fraction of the highest grade's negative cells that become positive.

    Returns:
        Each cell's x and y, its grade index, and whether it is positive.
    """
    radius_um = rng.choice([150, 300, 450])
    elongation = rng.choice([1, 1, 1.7])
    cell_count = int(np.pi * radius_um**2 / 150)
    disk_points = radius_um * np.sqrt(rng.random(cell_count)) * np.exp(2j * np.pi * rng.random(cell_count))
    points_um = np.c_[disk_points.real * elongation, disk_points.imag / elongation]
    wave_vectors = rng.normal(0, 2 / radius_um, (2, 12))
    grade_field = np.sin(points_um @ wave_vectors + rng.uniform(0, 7, 12)).sum(axis=1)
    grade_quantiles = [[0.7], [0.5], [0.4, 0.8]][rng.integers(3)]
    grades = np.digitize(grade_field, np.quantile(grade_field, grade_quantiles))
    is_retained = (grades > 0) | (np.arange(cell_count) % 5 < 3)
    points_um = points_um[is_retained]
    grades = grades[is_retained]
    probabilities = np.full(len(points_um), 0.2)
    if cluster_radius_um:
        extent_um = radius_um * elongation + cluster_radius_um
        cluster_count = 1 + rng.poisson(0.3 * (extent_um / cluster_radius_um) ** 2)
        centers_um = rng.uniform(-extent_um, extent_um, (cluster_count, 2))
        distances_um, _ = KDTree(centers_um).query(points_um)
        probabilities = np.where(distances_um < cluster_radius_um, 0.8, 0.03)
    enriched_probabilities = probabilities + enrichment * (1 - probabilities)
    probabilities = np.where(grades == grades.max(), enriched_probabilities, probabilities)
    return points_um, grades, rng.random(len(points_um)) < probabilities


def make_fluorescence_channels(classes, seed=0, illumination_ratio=5):
    """Return noisy DAPI, amylase and keratin channels, `unevenness` times brighter at the right edge."""
    illumination = illumination_ratio ** np.linspace(-1, 0, classes.shape[1])
    photon_counts = np.random.default_rng(seed).poisson(FLUORESCENCE_LEVELS[:, classes] * illumination + 10)
    return (100 + photon_counts).astype(np.uint16)
