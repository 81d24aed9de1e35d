"""Measure registration error, IHC scoring error, and the spatial enrichment test's error rates."""

import argparse
import itertools
import sys
from pathlib import Path

import cv2
import numpy as np
import tifffile
from common import DATA_DIRECTORY, IHC_UM_PER_PX, REPOSITORY_DIRECTORY, create_temporary_directory, run_acinus

import acinus
from acinus.stats.enrichment import compute_g_test_p_value, compute_spatial_permutation_p_value

sys.path.insert(0, str(REPOSITORY_DIRECTORY))
from tests.serial.synthetic_sections import (
    AIR,
    ALVEOLAR_WALL,
    HE_PALETTE,
    IHC_PALETTE,
    LOW_GRADE,
    make_smooth_noise,
    simulate_tumor_cells,
)

# The organ, the stain of the moving image, and the µm/px of each pair of sections.
SECTION_PAIRS = (
    ("lung-lesion", "cc10", 3.5),
    ("lung-lesion", "cd31", 3.5),
    ("lung-lesion", "ki67", 3.5),
    ("lung-lesion", "prospc", 3.5),
    ("rat-kidney", "pan-keratin", 5),
)
# The moving image's rotation in degrees, and whether it is mirrored.
POSES = ((0, False), (23, False), (90, False), (161, False), (0, True), (308, True))
ROUNDING_TOLERANCE_PX = 1e-6

# The large slides are upsampled from a synthetic class map.
MAP_SIDE_PX = 4096
MAP_UM_PER_PX = 4
SLIDE_UM_PER_PX = 0.5
SLIDE_PX_PER_MAP_PX = 8
LEVEL_ZOOMS = (SLIDE_PX_PER_MAP_PX, 2, 0.5)
TILE_SIZE_PX = 256
ROTATION_MATRIX = np.array([[0.6, -0.8], [0.8, 0.6]], np.float32)
# The `mouse-lung` label of each synthetic tissue type.
RECIPE_LABELS = np.array([0, 2, 0, 5], np.uint8)
CHECK_POINT_RANGE_PX = (900, 3200)
CHECK_POINT_COUNT = 2000

# The radius in µm of clusters of positive cells, and the enrichment of the highest grade.
ENRICHMENT_CASES = ((0, 0), (25, 0), (50, 0), (100, 0), (0, 0.25), (25, 0.5))
NULL_TUMOR_COUNT = 1000
ENRICHED_TUMOR_COUNT = 200
SIGNIFICANCE_LEVEL = 0.01


def read_points(path: Path) -> np.ndarray:
    """Return the (x, y) rows of a CSV file that has a header."""
    return np.genfromtxt(path, delimiter=",", skip_header=1)


def rotate_image(
    image: np.ndarray, points_px: np.ndarray, angle_deg: float, is_mirrored: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image and its landmarks, optionally mirrored and then rotated, on a larger white canvas."""
    angle = np.radians(angle_deg)
    cosine = np.cos(angle)
    sine = np.sin(angle)
    linear_map = np.array([[cosine, -sine], [sine, cosine]])
    if is_mirrored:
        linear_map[:, 0] *= -1
    input_size = image.shape[1::-1]
    output_size = np.ceil(np.abs(linear_map) @ input_size - ROUNDING_TOLERANCE_PX).astype(int)
    translation = (output_size - linear_map @ input_size) / 2
    # OpenCV's coordinates have their origin at the center of the first pixel.
    affine_matrix = np.c_[linear_map, translation + linear_map @ [0.5, 0.5] - 0.5]
    rotated = cv2.warpAffine(
        image, affine_matrix, output_size, None, cv2.INTER_CUBIC, borderValue=(255, 255, 255)
    )
    return rotated, points_px @ linear_map.T + translation


def measure_landmark_error(
    organ: str, stain: str, mpp: float, angle_deg: float, is_mirrored: bool
) -> tuple[float, float]:
    """Register a pair, and return its median landmark error over the diagonal, and the seconds taken."""
    pair_directory = DATA_DIRECTORY / "serial" / organ
    fixed_path = pair_directory / "he.jpg"
    moving_image, moving_points_px = rotate_image(
        cv2.imread(pair_directory / f"{stain}.jpg"),
        read_points(pair_directory / f"{stain}.csv"),
        angle_deg,
        is_mirrored,
    )
    with create_temporary_directory() as directory:
        moving_path = directory / "moving.png"
        points_path = directory / "moving-points.csv"
        output_directory = directory / "registration"
        cv2.imwrite(moving_path, moving_image)
        np.savetxt(points_path, moving_points_px, delimiter=",", header="x,y", comments="")
        options = ["--out", output_directory, "--mpp", mpp, "--points", points_path]
        usage = run_acinus("register", fixed_path, moving_path, *options)
        offsets_px = read_points(output_directory / "points.csv") - read_points(pair_directory / "he.csv")
    errors_px = np.hypot(*offsets_px.T)
    diagonal_px = np.hypot(*cv2.imread(fixed_path).shape[:2])
    return np.median(errors_px) / diagonal_px, usage.elapsed_s


def benchmark_landmarks() -> None:
    """Print the landmark error of each real pair of sections, in each pose."""
    for angle_deg, is_mirrored in POSES:
        errors = []
        times_s = []
        for organ, stain, mpp in SECTION_PAIRS:
            error, elapsed_s = measure_landmark_error(organ, stain, mpp, angle_deg, is_mirrored)
            errors.append(error)
            times_s.append(elapsed_s)
        print(
            f"{angle_deg}°, mirrored {is_mirrored}: {np.round(errors, 4)}, mean {np.mean(errors):.5f}; "
            f"at most {max(times_s):.1f} s"
        )


def generate_tissue_types(pixel_grid: np.ndarray) -> np.ndarray:
    """Return a synthetic map of a round lung section with alveolar walls and tumors."""
    shape = (MAP_SIDE_PX, MAP_SIDE_PX)
    tissue_types = np.full(shape, AIR, np.uint8)
    tissue_types[
        (np.abs(make_smooth_noise(shape, 10, 1)) < 0.5) & (make_smooth_noise(shape, 50, 2) < 1.2)
    ] = ALVEOLAR_WALL
    tissue_types[make_smooth_noise(shape, 110, 3) > 1.4] = LOW_GRADE
    radii_px = np.hypot(*(pixel_grid - MAP_SIDE_PX // 2).T)
    tissue_types[radii_px > 1800 + 80 * make_smooth_noise(shape, 700, 4)] = AIR
    return tissue_types


def transform_to_fixed(moving_points_px: np.ndarray) -> np.ndarray:
    """Apply the true transform between the synthetic maps: a rotation and a sinusoidal deformation."""
    center_px = MAP_SIDE_PX // 2
    rotated_px = (moving_points_px - center_px) @ ROTATION_MATRIX
    return rotated_px + 25 * np.sin(rotated_px[..., ::-1] / 300) + center_px


def write_upsampled_pyramid(path: Path, rgb: np.ndarray) -> None:
    """Write a JPEG TIFF pyramid with a level for each of `LEVEL_ZOOMS`."""
    tile_shape = (TILE_SIZE_PX, TILE_SIZE_PX)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for zoom in LEVEL_ZOOMS:
            crop_px = int(TILE_SIZE_PX / zoom)
            side_px = int(MAP_SIDE_PX * zoom)
            corners = itertools.product(range(0, MAP_SIDE_PX, crop_px), repeat=2)
            tiff.write(
                (cv2.resize(rgb[y : y + crop_px, x : x + crop_px], tile_shape) for y, x in corners),
                shape=(side_px, side_px, 3),
                dtype=np.uint8,
                tile=tile_shape,
                compression="jpeg",
                subfiletype=int(zoom < SLIDE_PX_PER_MAP_PX),
                metadata=None,
            )


def benchmark_large_slides() -> None:
    """Print the time, memory and error of registering two synthetic 32768 px slides and their lesions."""
    coordinates_px = np.arange(MAP_SIDE_PX, dtype=np.float32)
    pixel_grid = np.dstack(np.meshgrid(coordinates_px, coordinates_px))
    fixed_types = generate_tissue_types(pixel_grid)
    moving_types = cv2.remap(fixed_types, transform_to_fixed(pixel_grid), None, cv2.INTER_NEAREST)
    with create_temporary_directory() as directory:
        fixed_path = directory / "fixed.tif"
        moving_path = directory / "moving.tif"
        write_upsampled_pyramid(fixed_path, HE_PALETTE[fixed_types])
        write_upsampled_pyramid(moving_path, IHC_PALETTE[moving_types])
        class_map_path = directory / "fixed.png"
        cv2.imwrite(class_map_path, RECIPE_LABELS[fixed_types])
        study_directory = directory / "study"
        acinus.measure(
            class_map_path, "mouse-lung", study_directory, mpp=MAP_UM_PER_PX, slide_mpp=SLIDE_UM_PER_PX
        )

        output_directory = directory / "registration"
        lesion_path = study_directory / "fixed/mouse-lung/regions.geojson"
        options = ["--mpp", SLIDE_UM_PER_PX, "--out", output_directory, "--lesions", lesion_path]
        usage = run_acinus("register", fixed_path, moving_path, *options)
        registration = acinus.open_registration(output_directory)
        map_points_px = np.random.default_rng(0).uniform(*CHECK_POINT_RANGE_PX, (CHECK_POINT_COUNT, 2))
        fixed_points_px = registration.to_fixed(SLIDE_PX_PER_MAP_PX * (map_points_px + 0.5))
    offsets_px = fixed_points_px / SLIDE_PX_PER_MAP_PX - 0.5 - transform_to_fixed(map_points_px)
    median_um, percentile_95_um = np.percentile(MAP_UM_PER_PX * np.hypot(*offsets_px.T), [50, 95])
    print(
        f"{usage}; {registration.record.summary}; "
        f"error: median {median_um:.1f} µm, 95th percentile {percentile_95_um:.1f} µm"
    )


def count_labeled_cells(channel: np.ndarray) -> int:
    """Return the number of connected bright regions in one channel of an IHC label image."""
    component_count, _ = cv2.connectedComponents((channel > 127).view(np.uint8))
    return component_count - 1


def benchmark_ihc_tiles() -> None:
    """Print the error of each IHC tile's positive fraction against its labels, in percentage points."""
    with create_temporary_directory() as directory:
        rows = acinus.markers(DATA_DIRECTORY / "ihc/images", directory / "ihc", mpp=IHC_UM_PER_PX).positives()
    errors = []
    for row in rows:
        blue, _, red = cv2.split(cv2.imread(DATA_DIRECTORY / "ihc/labels" / f"{row['slide']}.png"))
        positive_count = count_labeled_cells(red)
        cell_count = positive_count + count_labeled_cells(blue)
        errors.append(100 * abs(row["positive_share"] - positive_count / cell_count))
        print(
            f"{row['slide']}: {row['positive']} of {row['cells']}; labeled {positive_count} of {cell_count}"
        )
    print(f"error in points: {np.round(errors, 1)}, mean {np.mean(errors):.1f}")


def benchmark_enrichment_tests() -> None:
    """Print how often the spatial permutation test and the G-test reject simulated tumors."""
    rng = np.random.default_rng(77)
    for cluster_radius_um, enrichment in ENRICHMENT_CASES:
        tumor_count = ENRICHED_TUMOR_COUNT if enrichment else NULL_TUMOR_COUNT
        tumors = [simulate_tumor_cells(rng, cluster_radius_um, enrichment) for _ in range(tumor_count)]
        p_values = []
        for points_um, grades, is_positive in tumors:
            spatial_p = compute_spatial_permutation_p_value(points_um, grades, is_positive, rng)
            g_test_p = compute_g_test_p_value(np.bincount(grades, is_positive), np.bincount(grades))
            p_values.append((spatial_p, g_test_p))
        spatial_rate, g_test_rate = (np.array(p_values) < SIGNIFICANCE_LEVEL).mean(axis=0)
        print(
            f"clusters of {cluster_radius_um} µm, enriched by {enrichment}: "
            f"spatial test {spatial_rate:.1%}, G-test {g_test_rate:.1%}"
        )


BENCHMARKS = {
    "landmarks": benchmark_landmarks,
    "large": benchmark_large_slides,
    "tiles": benchmark_ihc_tiles,
    "clumps": benchmark_enrichment_tests,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(BENCHMARKS))
    for name in parser.parse_args().parts:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
