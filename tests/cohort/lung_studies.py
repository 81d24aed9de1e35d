"""Synthetic lung studies, measured from generated class maps of square tumors."""

import numpy as np

import acinus
from tests.helpers import write_tiff

GRID_CELL_PX = 50
TUMOR_MARGIN_PX = 3
UM_PER_PX = 2
ALVEOLI_LABEL = 5


def make_lung_map(tumors, grid_size=4):
    """Return a class map with one grid cell for each tumor: (side in px, grade, fraction one grade lower)."""
    size_px = GRID_CELL_PX * grid_size
    labels = np.full((size_px, size_px), ALVEOLI_LABEL, np.uint8)
    for index, (side_px, grade, lower_grade_fraction) in enumerate(tumors):
        row, column = divmod(index, grid_size)
        top = GRID_CELL_PX * row + TUMOR_MARGIN_PX
        left = GRID_CELL_PX * column + TUMOR_MARGIN_PX
        labels[top : top + side_px, left : left + side_px] = grade
        labels[top : top + round(lower_grade_fraction * side_px), left : left + side_px] = max(1, grade - 1)
    return labels


def make_random_tumors(rng, count, severity=0.0):
    """Return `count` tumors for `make_lung_map`, whose size and grade increase with `severity`."""
    mean_side_px = rng.normal(20 + 6 * severity, 2)
    sides_px = rng.normal(mean_side_px, 5, count).round().clip(12, 40).astype(int)
    grades = 1 + rng.binomial(3, 0.35 + 0.25 * severity, count)
    lower_grade_fractions = rng.uniform(-0.3, 0.8, count).clip(0)
    return zip(sides_px, grades, lower_grade_fractions, strict=True)


def write_lung_study(directory, map_by_slide):
    """Measure the class maps into `directory`/study, and return that path."""
    (directory / "maps").mkdir(parents=True)
    for slide, labels in map_by_slide.items():
        write_tiff(directory / f"maps/{slide}.tif", labels, UM_PER_PX)
    return acinus.measure(directory / "maps", "mouse-lung", directory / "study").folder
