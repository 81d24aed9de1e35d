"""Pixel counts, areas and shares of the classes of a map."""

from collections.abc import Sequence

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.recipes import Recipe
from acinus.study import ClassArea

CLASS_AREA_DECIMALS = 4
# Row 0 counts all pixels of each 8-bit map value, and row 1 those that are white space.
PIXEL_COUNTS_SHAPE = (2, 256)


def count_class_pixels(labels: Array, white_space_mask: Array, class_values: Sequence[int]) -> Array:
    """Return int64 counts of shape `PIXEL_COUNTS_SHAPE`. Columns that are not in `class_values` are 0."""
    counts = np.zeros(PIXEL_COUNTS_SHAPE, np.int64)
    max_value = labels.max()
    for value in class_values:
        if value <= max_value:
            class_mask = (labels == value).view(np.uint8)
            counts[0, value] = cv2.countNonZero(class_mask)
            counts[1, value] = cv2.countNonZero(class_mask & white_space_mask)
    return counts


def compute_area_um2(pixel_count: int, um_per_px: float) -> float:
    """Return the area of `pixel_count` pixels, rounded to `CLASS_AREA_DECIMALS`."""
    return round(float(pixel_count * um_per_px**2), CLASS_AREA_DECIMALS)


def compute_class_areas(counts: Array, recipe: Recipe, um_per_px: float) -> tuple[ClassArea, ...] | None:
    """Convert summed results of `count_class_pixels` to areas, or to None if the organ has no pixels."""
    class_by_value = recipe.measured_class_by_value
    stained_counts = counts[0] - counts[1]
    share_counts = counts[0] if recipe.shares_of == "area" else stained_counts
    organ_pixel_count = sum(
        share_counts[value] for value, tissue_class in class_by_value.items() if tissue_class.in_organ
    )
    if not organ_pixel_count:
        return None
    return tuple(
        ClassArea(
            name=tissue_class.name,
            area_um2=compute_area_um2(counts[0, value], um_per_px),
            stained_area_um2=compute_area_um2(stained_counts[value], um_per_px),
            share=share_counts[value] / organ_pixel_count if tissue_class.in_organ else None,
        )
        for value, tissue_class in class_by_value.items()
    )


def format_class_area(area: ClassArea) -> str:
    """Return a class's name and its share of the organ, such as "acinar 61.2%"."""
    return f"{area.name} (outside the organ)" if area.share is None else f"{area.name} {area.share:.1%}"
