"""Measure the time, memory and page size of `report` on a small and a large synthetic study.

The large study has 200 slides, 100 animals and 100,000 lesions.
"""

import argparse
import math
import shutil
import sys
from pathlib import Path

import numpy as np
from common import (
    BYTES_PER_MB,
    EXAMPLE_MODEL,
    REPOSITORY_DIRECTORY,
    create_temporary_directory,
    run_acinus,
    write_mosaic,
)

sys.path.insert(0, str(REPOSITORY_DIRECTORY))
from tests.cohort.lung_studies import make_lung_map, make_random_tumors, write_lung_study

# The slide count and the lesions per slide of each study.
STUDY_SIZES = ((24, 40), (200, 500))
GROUPINGS = ("genotype", "genotype,day")
GENOTYPES = ("WT", "KO")
DAYS = (1, 3, 7)
SLIDES_PER_ANIMAL = 2
OVERLAY_SLIDE_SIDE_PX = 12288
OVERLAY_PATTERN = "*/*/overlay.jpg"


def prepare_overlay(study_directory: Path) -> Path:
    """Return the overlay of a mosaic of real tissue, which is analyzed unless `study_directory` exists."""
    if not study_directory.exists():
        with create_temporary_directory() as directory:
            slide_path = write_mosaic(directory, OVERLAY_SLIDE_SIDE_PX)
            run_acinus("analyze", slide_path, "--model", EXAMPLE_MODEL, "--out", study_directory, "--quiet")
    return next(study_directory.glob(OVERLAY_PATTERN))


def write_cohort(directory: Path, slide_count: int, lesions_per_slide: int, overlay_path: Path) -> None:
    """Write a synthetic study and its sample sheet.

    Each slide gets a copy of `overlay_path`, as a synthetic map's overlay would understate the page size.
    """
    rng = np.random.default_rng(0)
    lesions_per_row = math.ceil(math.sqrt(lesions_per_slide))
    sheet_lines = ["slide,animal,genotype,day,sex"]
    class_map_by_slide = {}
    for slide_index in range(slide_count):
        slide_name = f"synthetic-{slide_index}"
        animal_index = slide_index // SLIDES_PER_ANIMAL
        genotype_index = animal_index % len(GENOTYPES)
        day = DAYS[animal_index // len(GENOTYPES) % len(DAYS)]
        # Only an animal's second slide records its sex.
        sex = rng.choice(["F", "M"]) if slide_index % SLIDES_PER_ANIMAL else ""
        sheet_lines.append(f"{slide_name},m{animal_index},{GENOTYPES[genotype_index]},{day},{sex}")
        tumors = make_random_tumors(rng, lesions_per_slide, genotype_index)
        class_map_by_slide[slide_name] = make_lung_map(tumors, lesions_per_row)
    study_directory = write_lung_study(directory, class_map_by_slide)
    for synthetic_overlay_path in study_directory.glob(OVERLAY_PATTERN):
        shutil.copy(overlay_path, synthetic_overlay_path)
    (directory / "samples.csv").write_text("\n".join(sheet_lines), encoding="utf-8")


def benchmark_reports(directory: Path) -> None:
    """Print the cost of each study's report for each grouping. Studies in `directory` are reused."""
    overlay_path = prepare_overlay(directory / "real")
    for slide_count, lesions_per_slide in STUDY_SIZES:
        cohort_directory = directory / str(slide_count)
        if not cohort_directory.exists():
            write_cohort(cohort_directory, slide_count, lesions_per_slide, overlay_path)
        study_directory = cohort_directory / "study"
        sheet_path = cohort_directory / "samples.csv"
        for grouping in GROUPINGS:
            usage = run_acinus(
                "report", study_directory, "--samples", sheet_path, "--by", grouping, "--quiet"
            )
            page_mb = (study_directory / "report.html").stat().st_size / BYTES_PER_MB
            print(
                f"{slide_count} slides, {slide_count * lesions_per_slide} lesions, by {grouping}: "
                f"{usage}, page {page_mb:.1f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the studies between runs")
    options = parser.parse_args()
    with create_temporary_directory() as temporary_directory:
        directory = options.keep or temporary_directory
        directory.mkdir(exist_ok=True)
        benchmark_reports(directory)


if __name__ == "__main__":
    main()
