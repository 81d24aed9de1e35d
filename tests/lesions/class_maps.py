"""Random class maps for the mouse-lung recipe."""

import numpy as np
from scipy import ndimage

GRADE_VALUES = [1, 2, 3, 4]
ALVEOLI_VALUE = 5
LAST_CLASS_VALUE = 6


def make_random_class_map(seed, shape, grain_px, tumor_fraction):
    """Return blobs (even `seed`) or rings (odd `seed`) of mixed grades, among alveoli and background."""
    rng = np.random.default_rng(seed)

    def make_smooth_noise(sigma_px):
        return ndimage.gaussian_filter(rng.normal(size=shape), sigma_px)

    tumor_scores = make_smooth_noise(grain_px)
    if seed % 2:
        tumor_scores = -np.abs(tumor_scores)
    is_tumor = tumor_scores >= np.quantile(tumor_scores, 1 - tumor_fraction)
    grades = np.argmax([make_smooth_noise(2 * grain_px + 1) for _ in GRADE_VALUES], axis=0) + 1
    normal_labels = np.where(make_smooth_noise(3) > 0, ALVEOLI_VALUE, 0)
    labels = np.where(is_tumor, grades, normal_labels).astype(np.uint8)
    labels[-1, -1] = LAST_CLASS_VALUE
    return labels
