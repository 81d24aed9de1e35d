import numpy as np
import pytest
from scipy import ndimage

from acinus.evaluation.instance_metrics import compute_instance_metrics

TRUE_LABELS = np.array([[1, 1, 1, 1, 0, 2, 2, 0]])


def compute_reference_aji(true_labels, predicted_labels):
    """Return the aggregated Jaccard index by its definition, one true instance at a time."""
    intersection_px = 0
    union_px = 0
    matched_ids = set()
    for true_id in np.unique(true_labels[true_labels > 0]):
        true_mask = true_labels == true_id
        iou_by_id = {}
        for predicted_id in sorted(set(predicted_labels[true_mask]) - {0}):
            predicted_mask = predicted_labels == predicted_id
            iou_by_id[predicted_id] = (true_mask & predicted_mask).sum() / (true_mask | predicted_mask).sum()
        best_id = max(iou_by_id, key=iou_by_id.get, default=-1)
        matched_ids.add(best_id)
        intersection_px += (true_mask & (predicted_labels == best_id)).sum()
        union_px += (true_mask | (predicted_labels == best_id)).sum()
    unmatched_px = np.isin(predicted_labels, [0, *matched_ids], invert=True).sum()
    return intersection_px / (union_px + unmatched_px)


@pytest.mark.parametrize("seed", range(5))
def test_aji_matches_its_definition(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 80, 80)), (0, 2, 2))
    # The factor makes the instance IDs nonconsecutive.
    true_labels = 7 * ndimage.label(noise[0] > 0.1)[0]
    predicted_labels = 7 * ndimage.label(noise[0] + noise[1] / 2 > 0.1)[0]
    expected = compute_reference_aji(true_labels, predicted_labels)
    assert compute_instance_metrics(true_labels, predicted_labels)[0] == pytest.approx(expected)


def test_instance_metrics_match_manual_calculation():
    predicted_labels = np.array([[0, 5, 5, 5, 0, 0, 0, 9]])
    expected = [3 / 7, 0.75 / 2, 1 / 2, 6 / 10, 2, 2]
    assert compute_instance_metrics(TRUE_LABELS, predicted_labels) == pytest.approx(expected)


def test_instance_metrics_are_zero_for_empty_prediction():
    assert compute_instance_metrics(TRUE_LABELS, np.zeros_like(TRUE_LABELS))[:4].tolist() == [0, 0, 0, 0]
