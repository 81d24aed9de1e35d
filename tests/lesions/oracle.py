"""A reference implementation of lesion detection on whole arrays. It shares no code with acinus."""

import math
from fractions import Fraction

import numpy as np
from scipy import ndimage

MIN_GRADE_FRACTION = Fraction(1, 10)


def make_disk(radius_px):
    rows, columns = np.ogrid[-radius_px : radius_px + 1, -radius_px : radius_px + 1]
    return rows**2 + columns**2 <= radius_px**2


def apply_mode_filter(labels, class_values, radius_px):
    """Give each pixel with one of `class_values` the most frequent of them in a square window."""
    kernel = np.ones(2 * radius_px + 1, int)
    votes = np.array([labels == value for value in class_values], int)
    for axis in (1, 2):
        votes = ndimage.convolve1d(votes, kernel, axis, mode="constant")
    modes = np.array(class_values)[votes.argmax(axis=0)]
    return np.where(np.isin(labels, class_values), modes, labels)


def label_lesions(labels, class_values, radius_px, min_area_px):
    """Return an image of lesion IDs, numbered from 1 in the order of their first pixels."""
    class_mask = np.isin(labels, class_values)
    margin_px = radius_px + 1
    mask = np.pad(ndimage.binary_fill_holes(class_mask), margin_px)
    mask = ndimage.binary_closing(mask, make_disk(radius_px))[margin_px:-margin_px, margin_px:-margin_px]
    component_ids, _ = ndimage.label(ndimage.binary_fill_holes(mask), np.ones((3, 3)))
    is_lesion = np.bincount(component_ids.ravel()) >= min_area_px
    is_lesion &= np.bincount(component_ids.ravel(), class_mask.ravel()) > 0
    is_lesion[0] = False
    return (np.cumsum(is_lesion) * is_lesion)[component_ids]


def measure_lesions(labels, lesion_ids, class_values):
    """Return each lesion's pixel count by grade, footprint, overall grade, Shannon index and centroid."""
    lesions = []
    for lesion_id, (rows, columns) in enumerate(ndimage.find_objects(lesion_ids), 1):
        mask = lesion_ids[rows, columns] == lesion_id
        pixel_counts = [int((labels[rows, columns][mask] == value).sum()) for value in class_values]
        fractions = [Fraction(count, sum(pixel_counts)) for count in pixel_counts]
        grades = [grade for grade, fraction in enumerate(fractions, 1) if fraction >= MIN_GRADE_FRACTION]
        y, x = np.add(ndimage.center_of_mass(mask), [rows.start + 0.5, columns.start + 0.5])
        lesions.append(
            {
                "pixel_counts": pixel_counts,
                "footprint_px": int(mask.sum()),
                "grade": max(grades),
                "shannon": -sum(fraction * math.log(fraction) for fraction in fractions if fraction),
                "centroid": (x, y),
            }
        )
    return lesions
