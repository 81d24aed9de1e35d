import re
from collections import Counter
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import shapely
from scipy import ndimage, stats
from skimage import color, feature, measure

from acinus.karyometry.contours import NucleusContours, trace_nucleus_contours
from acinus.karyometry.features import NUCLEI_UM_PER_PX, compute_nuclear_features
from acinus.karyometry.instance_decoder import NucleusInstances
from acinus.karyometry.shape import compute_shape_features
from tests.helpers import make_random_texture
from tests.karyometry.synthetic_nuclei import label_instances, make_ellipse_logits

WHITE_POINT = (250, 244, 247)


class MeasuredImage(NamedTuple):
    """Random nuclei: the features and the mask of each, the RGB optical densities, and the logits."""

    nuclei: list[tuple[dict, np.ndarray]]
    rgb_density: np.ndarray
    logits: np.ndarray


def measure_instances(nuclei, rgb, white_point=WHITE_POINT):
    contours, _ = trace_nucleus_contours(nuclei)
    return compute_nuclear_features(nuclei, contours, np.ascontiguousarray(rgb), white_point)


def get_nucleus_features(feature_columns, index=0):
    return {name: values[index] for name, values in feature_columns.items()}


def measure_first_nucleus(logits, rgb, white_point=WHITE_POINT):
    return get_nucleus_features(measure_instances(label_instances(logits), rgb, white_point))


def measure_polygon(points, um_per_px):
    contours = NucleusContours(points, np.array([0, len(points)]))
    return get_nucleus_features(compute_shape_features(contours, um_per_px))


def make_blob_logits(seed):
    """Return logits that are positive on irregular blobs without holes, each of more than 30 pixels."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(90, 110)), 3)
    logits = noise / noise.std() - 0.8
    labels, _ = ndimage.label(ndimage.binary_fill_holes(logits > 0))
    is_nucleus = (labels > 0) & (np.bincount(labels.ravel())[labels] > 30)
    return np.where(is_nucleus, 1, -1) * (np.abs(logits) + 0.01)


def compute_min_width(closed_hull_points):
    normals = np.diff(closed_hull_points, axis=0) @ [[0, 1], [-1, 0]]
    return (np.ptp(closed_hull_points @ normals.T, axis=0) / np.linalg.norm(normals, axis=1)).min()


def assert_features_close(features, expected, relative_tolerance=1e-4, absolute_tolerance=1e-5):
    actual = {name: features[name] for name in expected}
    assert actual == pytest.approx(expected, rel=relative_tolerance, abs=absolute_tolerance)


@pytest.fixture(params=range(3))
def measured_image(request):
    logits = make_blob_logits(request.param)
    rgb = make_random_texture(90, 110, request.param) // 2 + 20
    instances = label_instances(logits)
    feature_columns = measure_instances(instances, rgb)
    nuclei = [
        (get_nucleus_features(feature_columns, index), instances.labels == index + 1)
        for index in range(len(instances))
    ]
    assert len(nuclei) > 3
    return MeasuredImage(nuclei, np.log10(np.array(WHITE_POINT) / rgb).astype(np.float32), logits)


def test_shape_features_of_rectangle_match_closed_form():
    corners = np.array([[0.0, 0], [8, 0], [8, 6], [0, 6]]) + 500
    expected = {
        "area_um2": 12,
        "perimeter_um": 14,
        "roundness": 14**2 / (48 * np.pi),
        "solidity": 1,
        "convexity": 1,
        "max_feret_um": 5,
        "min_feret_um": 3,
        "radius_min_um": 1.5,
        "radius_max_um": 2.5,
        "major_axis_um": 8 / 3**0.5,
        "aspect_ratio": 4 / 3,
        "ellipse_fill": 3 / np.pi,
    }
    assert_features_close(measure_polygon(corners, 0.5), expected)


def test_shape_features_of_ellipse_match_closed_form():
    features = measure_first_nucleus(make_ellipse_logits(20, 10, 30), make_random_texture(80, 80))
    expected = {
        "area_um2": 50 * np.pi,
        "perimeter_um": 48.442,
        "major_axis_um": 20,
        "minor_axis_um": 10,
        "eccentricity": 0.75**0.5,
        "max_feret_um": 20,
        "min_feret_um": 10,
        "ellipse_fill": 1,
    }
    assert_features_close(features, expected, relative_tolerance=0.005)


@pytest.mark.parametrize("lobe_count", [3, 4, 6])
def test_lobed_contour_has_only_the_matching_harmonic(lobe_count):
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    radii = 10 + 0.3 * np.cos(lobe_count * angles)
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = {f"harmonic_{order}": 0.03 if order == lobe_count else 0 for order in range(2, 7)}
    expected |= {"radius_mean_um": 10, "radius_sd_um": 0.3 / 2**0.5}
    assert_features_close(measure_polygon(points, 1), expected, absolute_tolerance=0.005)


def test_shape_features_match_shapely_and_scikit_image(measured_image):
    contours, _ = trace_nucleus_contours(label_instances(measured_image.logits))
    for (features, mask), polygon in zip(measured_image.nuclei, contours.to_polygons(), strict=True):
        hull = polygon.convex_hull
        hull_points = shapely.get_coordinates(hull)
        expected_from_polygon = {
            "area_um2": polygon.area / 4,
            "perimeter_um": polygon.length / 2,
            "solidity": polygon.area / hull.area,
            "convexity": hull.length / polygon.length,
            "max_feret_um": np.linalg.norm(hull_points - hull_points[:, None], axis=2).max() / 2,
            "min_feret_um": compute_min_width(hull_points) / 2,
        }
        assert_features_close(features, expected_from_polygon)
        (region,) = measure.regionprops(mask.astype(int), spacing=NUCLEI_UM_PER_PX)
        expected_from_mask = {
            "area_um2": region.area,
            "major_axis_um": region.axis_major_length,
            "minor_axis_um": region.axis_minor_length,
        }
        assert_features_close(features, expected_from_mask, relative_tolerance=0.08)


def test_optical_density_features_match_numpy_scipy_and_scikit_image(measured_image):
    rgb_density = measured_image.rgb_density
    for features, mask in measured_image.nuclei:
        densities = rgb_density.mean(axis=2)[mask]
        concentrations = rgb_density[mask] @ color.hed_from_rgb
        bin_fractions = np.histogram(densities, [*np.arange(16) / 10, 9])[0] / len(densities)
        expected = {
            "od_total_um2": densities.sum() / 4,
            "od_mean": densities.mean(),
            "od_variance": densities.var(),
            "od_cv": stats.variation(densities),
            "od_skewness": stats.skew(densities),
            "od_kurtosis": stats.kurtosis(densities),
            "od_iqr": stats.iqr(densities),
            "od_entropy_bits": stats.entropy(bin_fractions, base=2),
            "od_min": densities.min(),
            "od_p10": np.percentile(densities, 10),
            "od_max": densities.max(),
            "od_blue_mean": rgb_density[mask, 2].mean(),
            "haematoxylin_mean": concentrations[:, 0].mean(),
            "eosin_sd": concentrations[:, 1].std(),
            "dab_mean": concentrations[:, 2].mean(),
        }
        expected |= {f"od_bin_{index:02}": fraction for index, fraction in enumerate(bin_fractions)}
        assert_features_close(features, expected)


def test_glcm_features_match_scikit_image(measured_image):
    gray_levels = (measured_image.rgb_density.mean(axis=2) / 0.05).astype(np.uint8)
    property_names = ("ASM", "contrast", "dissimilarity", "homogeneity", "correlation", "variance", "entropy")
    distances = [("near", 1), ("far", 2)]
    for (features, mask), (distance_name, distance_px) in product(measured_image.nuclei, distances):
        # Level 32 marks the background, and is dropped from the matrix.
        image = np.where(mask, gray_levels, 32)
        axial = feature.graycomatrix(image, [distance_px], [0, np.pi / 2], 33, symmetric=True)
        diagonal_angles = [np.pi / 4, 3 * np.pi / 4]
        diagonal = feature.graycomatrix(image, [distance_px * 2**0.5], diagonal_angles, 33, symmetric=True)
        matrix = (axial + diagonal)[:32, :32].sum(axis=3, keepdims=True)
        expected = {name.lower(): feature.graycoprops(matrix, name)[0, 0] for name in property_names}
        probabilities = (matrix / matrix.sum()).ravel()
        i, j = np.indices((32, 32)).reshape(2, -1)
        expected["sum_entropy"] = stats.entropy(np.bincount(i + j, probabilities))
        expected["difference_entropy"] = stats.entropy(np.bincount(abs(i - j), probabilities))
        expected["cluster_shade"] = probabilities @ (i + j - probabilities @ (i + j)) ** 3
        expected = {f"glcm_{distance_name}_{name}": value for name, value in expected.items()}
        assert_features_close(features, expected)


def test_run_length_features_match_direct_count(measured_image):
    gray_levels = (measured_image.rgb_density.mean(axis=2) / 0.1).astype(int)
    for features, mask in measured_image.nuclei:
        image = np.where(mask, gray_levels, -1)
        lines = [*image, *image.T]
        for offset in range(-90, 110):
            lines += [image.diagonal(offset), image[::-1].diagonal(offset)]
        runs = [(level, len(list(run))) for line in lines for level, run in groupby(line) if level >= 0]
        levels, lengths = np.array(runs).T
        expected = {
            "run_short_emphasis": np.mean(1 / lengths**2),
            "run_long_emphasis": np.mean(lengths**2),
            "run_percentage": 100 * len(runs) / (4 * mask.sum()),
            "run_high_emphasis": np.mean((levels + 1) ** 2),
            "run_length_nonuniformity": sum(count**2 for count in Counter(lengths).values()) / len(runs) ** 2,
            "run_mid_3_4": np.mean((levels // 4 == 1) & np.isin(lengths, (3, 4))),
        }
        assert_features_close(features, expected)


def test_chromatin_features_match_scipy(measured_image):
    density = measured_image.rgb_density.mean(axis=2)
    for features, mask in measured_image.nuclei:
        dark_mask = mask & (density > 1.2 * density[mask].mean())
        core_mask = ndimage.binary_erosion(mask, iterations=2)
        clump_labels, _ = ndimage.label(dark_mask, np.ones((3, 3)))
        clump_areas = np.bincount(clump_labels.ravel())[1:]
        displacement = np.subtract(ndimage.center_of_mass(density * mask), ndimage.center_of_mass(mask))
        margination = density[mask & ~core_mask].mean() / density[core_mask].mean() if core_mask.any() else 1
        expected = {
            "dark_area_um2": dark_mask.sum() / 4,
            "clump_count": len(clump_areas),
            "clumpiness": np.sum((clump_areas / max(1, dark_mask.sum())) ** 2),
            "mass_displacement_um": np.hypot(*displacement) / 2,
            "light_share": np.mean(density[mask] < 0.8 * density[mask].mean()),
            "margination": margination,
            "condensation": density[dark_mask].sum() / density[mask].sum(),
        }
        assert_features_close(features, expected)


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, lambda image: image.swapaxes(0, 1)])
def test_features_are_invariant_to_right_angle_rotation_and_reflection(transform):
    logits = make_ellipse_logits(15, 9, 25) + make_random_texture(80, 80, 1)[..., 0] / 200
    rgb = make_random_texture(80, 80)
    features = measure_first_nucleus(transform(logits).copy(), transform(rgb))
    assert_features_close(features, measure_first_nucleus(logits, rgb))


@pytest.mark.parametrize("angle_deg", [17, 45, 71])
def test_features_are_nearly_invariant_to_arbitrary_rotation(angle_deg):
    def rotate_image(image):
        return ndimage.rotate(image, angle_deg, reshape=False, mode="nearest")

    rgb = ndimage.gaussian_filter(make_random_texture(80, 80, grain_px=5), (0.7, 0.7, 0)) // 2 + 30
    logits = make_ellipse_logits(30, 22)
    original_features = measure_first_nucleus(logits, rgb)
    rotated_features = measure_first_nucleus(rotate_image(logits), rotate_image(rgb))
    names = [
        "roundness",
        "solidity",
        "max_feret_um",
        "harmonic_2",
        "od_total_um2",
        "od_variance",
        "margination",
        "glcm_near_contrast",
        "glcm_far_entropy",
        "run_short_emphasis",
        "run_percentage",
        "medium_share",
    ]
    expected = {name: original_features[name] for name in names}
    assert_features_close(rotated_features, expected, relative_tolerance=0.04)


def test_features_are_invariant_to_illumination():
    logits = make_ellipse_logits(12, 9)
    rgb = make_random_texture(80, 80) // 4 * 2 + 2
    bright_features = measure_first_nucleus(logits, rgb, (240, 230, 220))
    assert_features_close(measure_first_nucleus(logits, rgb // 2, (120, 115, 110)), bright_features)


@pytest.mark.parametrize("intensity", [0, 90, 255])
def test_features_are_finite_for_uniform_nucleus(intensity):
    features = measure_first_nucleus(make_ellipse_logits(12, 9), np.full((80, 80, 3), intensity, np.uint8))
    assert np.isfinite(list(features.values())).all()


@pytest.mark.parametrize("selected_indices", [[], [2], [3, 0]])
def test_features_are_independent_of_other_selected_nuclei(selected_indices):
    nuclei = label_instances(make_blob_logits(0))
    rgb = make_random_texture(90, 110)
    selected_features = measure_instances(nuclei.select(np.array(selected_indices, int)), rgb)
    for name, values in measure_instances(nuclei, rgb).items():
        assert selected_features[name] == pytest.approx(values[selected_indices])


def test_touching_nuclei_share_no_pixel_pairs_runs_or_clumps():
    logits = np.ones((12, 20))
    rgb = make_random_texture(12, 20)
    labels = np.broadcast_to(np.repeat(np.int32([1, 2]), 10), logits.shape)
    bounding_boxes = np.array([[0, 0, 10, 12], [10, 0, 20, 12]])
    nuclei = NucleusInstances(labels, logits, np.array([1, 2]), bounding_boxes, np.array([[5, 6], [15, 6]]))
    feature_columns = measure_instances(nuclei, rgb)
    for index, region in enumerate((np.s_[:, :10], np.s_[:, 10:])):
        isolated_features = measure_first_nucleus(logits[region], rgb[region])
        expected = {name: value for name, value in isolated_features.items() if "gradient" not in name}
        assert_features_close(get_nucleus_features(feature_columns, index), expected)


def test_every_feature_is_documented():
    page = (Path(__file__).parents[2] / "docs/features.md").read_text(encoding="utf-8")
    # Capital letters in a documented name are a placeholder.
    patterns = [re.sub("[A-Z]+", r"\\w+", name) for name in re.findall(r"`(\w*[a-z]\w*)`", page)]
    names = list(measure_first_nucleus(make_ellipse_logits(9, 9), make_random_texture(80, 80)))
    undocumented_names = [
        name for name in names if not any(re.fullmatch(pattern, name) for pattern in patterns)
    ]
    assert undocumented_names == []
    assert len(names) >= 93
    assert f"{len(names)} features" in page
