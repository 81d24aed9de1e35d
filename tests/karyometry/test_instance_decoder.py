import cv2
import numpy as np
import pytest
import shapely
from scipy import ndimage

from acinus.annotations.rasterization import rasterize_instances
from acinus.geometry import Box
from acinus.karyometry.contours import NucleusContours, trace_nucleus_contours
from acinus.karyometry.instance_decoder import decode_nucleus_instances
from tests.karyometry.synthetic_nuclei import make_ideal_scores


def test_decode_separates_touching_nuclei_and_fills_holes():
    labels = np.zeros((40, 80), np.int32)
    for instance_id, x in enumerate((12, 26, 40, 68), 1):
        cv2.circle(labels, (x, 20), 8, instance_id, cv2.FILLED)
    scores = make_ideal_scores(labels)
    scores[0, 19:22, 67:70] = -4
    nuclei = decode_nucleus_instances(scores, 1, labels.shape)
    assert np.array_equal(nuclei.labels, labels)
    assert nuclei.centroids_px[3] == pytest.approx((68.5, 20.5))
    _, touching_fractions = trace_nucleus_contours(nuclei)
    assert (touching_fractions > 0).tolist() == [True, True, True, False]


@pytest.mark.parametrize("seed", range(25))
def test_contours_are_valid_and_contain_exactly_their_pixels_for_random_scores(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(3, 40, 50))
    sigma_px = rng.uniform(0.6, 2)
    noise = ndimage.gaussian_filter(noise, (0, sigma_px, sigma_px))
    scores = noise / noise.std() * np.array([4, 0.4, 0.4])[:, None, None]
    nuclei = decode_nucleus_instances(scores.astype(np.float32), 2, (79, 97))
    contours, _ = trace_nucleus_contours(nuclei)
    polygons = NucleusContours(contours.points.round(2), contours.contour_offsets).to_polygons()
    assert len(polygons) > 3
    assert shapely.is_valid(polygons).all()
    for instance_id, polygon in enumerate(polygons, 1):
        expected_mask = ndimage.binary_fill_holes(nuclei.labels == instance_id, np.ones((3, 3)))
        assert np.array_equal(
            rasterize_instances([polygon], Box.from_array(nuclei.labels)) > 0, expected_mask
        )
