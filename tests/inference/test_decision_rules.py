import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from acinus.geometry import Box
from acinus.inference.decision_rules import assign_class_labels


@given(st.integers(0, 99), st.integers(2, 7), st.integers(0, 60), st.integers(0, 90))
def test_assign_class_labels_matches_argmax_of_interpolated_scores(seed, class_count, left, top):
    scores = np.random.default_rng(seed).normal(size=(class_count, 50, 30)).astype(np.float32)
    expected = ndimage.zoom(scores, (1, 4, 4), order=1, grid_mode=True, mode="nearest").argmax(axis=0) + 1
    box = Box(left, top, left + 60, top + 110)
    labels = assign_class_labels(scores, 4, box)
    assert (labels == expected[box.to_slices(Box.from_array(expected))]).mean() > 0.9995


@given(st.integers(0, 99), st.permutations([1, 2, 3, 4]), st.integers(1, 4))
def test_assign_class_labels_applies_thresholds_in_order_before_argmax(seed, label_order, threshold_count):
    rng = np.random.default_rng(seed)
    scores = rng.random((4, 9, 11), np.float32)
    thresholds = {label: rng.uniform(0.3, 0.9) for label in label_order[:threshold_count]}
    argmax_candidates = label_order[threshold_count:] or label_order
    labels = assign_class_labels(scores, 1, Box.from_size(11, 9), thresholds)
    for row, column in np.ndindex(9, 11):
        score_by_label = dict(enumerate(scores[:, row, column], 1))
        passing_labels = [label for label in thresholds if score_by_label[label] >= thresholds[label]]
        expected = passing_labels[0] if passing_labels else max(argmax_candidates, key=score_by_label.get)
        assert labels[row, column] == expected
