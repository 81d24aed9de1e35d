"""Measure how much `lung-example`'s results on real slides depend on the tiling, scale and file format."""

import argparse
from pathlib import Path

import cv2
import numpy as np
import tifffile
from common import (
    CARCINOMA_SLIDE_PATH,
    CARCINOMA_UM_PER_PX,
    EXAMPLE_MODEL,
    SKIN_SLIDE_PATH,
    create_temporary_directory,
)

import acinus
from acinus.study.file_names import CLASS_MAP_FILE
from acinus.synthetic import write_synthetic_slide

# Both slides fit in one tile of this size.
UNTILED_SIZE_PX = 8192
WORKER_COUNT_BY_TILE_PX = {100: 5, 333: 1, 1000: 3, 1536: 2}
SKIN_UM_PER_PX = 0.499
SKIN_COPY_SUFFIXES = ("-dicom", ".jpeg.tiff", ".webp.tiff")


def compute_class_map(slide_path: Path, mpp: float | None, tile_px: int, worker_count: int) -> np.ndarray:
    """Analyze a slide, and return its class map."""
    with create_temporary_directory() as study_directory:
        acinus.analyze(
            slide_path, EXAMPLE_MODEL, study_directory, mpp=mpp, tile_px=tile_px, workers=worker_count
        )
        return tifffile.imread(study_directory / slide_path.stem / EXAMPLE_MODEL / CLASS_MAP_FILE)


def compute_class_fractions(slide_path: Path, mpp: float | None = None) -> np.ndarray:
    """Analyze a slide, and return the fraction of its tissue in each class."""
    with create_temporary_directory() as study_directory:
        study = acinus.analyze(slide_path, EXAMPLE_MODEL, study_directory, mpp=mpp)
        return np.array([row["share"] for row in study.areas()])


def compute_image_class_fractions(rgb: np.ndarray, um_per_px: float) -> np.ndarray:
    """Save an image as a JPEG pyramid, and return the fraction of its tissue in each class."""
    with create_temporary_directory() as directory:
        slide_path = directory / "copy.tif"
        write_synthetic_slide(slide_path, rgb, um_per_px)
        return compute_class_fractions(slide_path)


def print_fraction_difference(description: str, first: np.ndarray, second: np.ndarray) -> None:
    """Print the largest difference between two arrays of class fractions, in percentage points."""
    print(f"{description}: class fractions differ by {100 * np.abs(first - second).max():.1f} points")


def compare_tilings(slide_path: Path, mpp: float | None) -> None:
    """Print, for each tile size, the fraction of tissue pixels that have the class of an untiled analysis."""
    untiled_map = compute_class_map(slide_path, mpp, UNTILED_SIZE_PX, 1)
    for tile_px, worker_count in WORKER_COUNT_BY_TILE_PX.items():
        is_equal = compute_class_map(slide_path, mpp, tile_px, worker_count) == untiled_map
        agreement = is_equal[untiled_map > 0].mean()
        print(
            f"{slide_path.name}, {tile_px} px tiles, {worker_count} workers: "
            f"{agreement:.3%} of tissue as untiled"
        )


def compare_scales() -> None:
    """Compare the skin slide at 0.5 µm/px with a copy that is upsampled to 0.25 µm/px."""
    with acinus.open_slide(SKIN_SLIDE_PATH, 0.5) as slide:
        rgb = slide.read_overview(0.5)
    upsampled_rgb = cv2.resize(rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    print_fraction_difference(
        f"{SKIN_SLIDE_PATH.name} as JPEG pyramids at 0.25 and 0.5 µm/px",
        compute_image_class_fractions(rgb, 0.5),
        compute_image_class_fractions(upsampled_rgb, 0.25),
    )


def compare_formats() -> None:
    """Compare the skin slide's SVS file with its copies in other formats."""
    svs_fractions = compute_class_fractions(SKIN_SLIDE_PATH)
    for suffix in SKIN_COPY_SUFFIXES:
        copy_path = SKIN_SLIDE_PATH.with_name(SKIN_SLIDE_PATH.stem + suffix)
        copy_fractions = compute_class_fractions(copy_path, SKIN_UM_PER_PX)
        print_fraction_difference(f"{copy_path.name} against the SVS", copy_fractions, svs_fractions)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    compare_tilings(SKIN_SLIDE_PATH, None)
    compare_tilings(CARCINOMA_SLIDE_PATH, CARCINOMA_UM_PER_PX)
    compare_scales()
    compare_formats()


if __name__ == "__main__":
    main()
