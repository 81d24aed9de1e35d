import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acinus.class_maps.hotspots import iter_max_sum_windows


@given(st.integers(0, 999), st.integers(1, 6))
def test_each_hotspot_is_best_window_that_overlaps_no_earlier_one(seed, side_px):
    weights = np.random.default_rng(seed).random((14, 19)).astype(np.float32) + 0.5
    sum_by_corner = {
        (x, y): weights[y : y + side_px, x : x + side_px].sum()
        for x in range(20 - side_px)
        for y in range(15 - side_px)
    }
    for left, top in iter_max_sum_windows(weights, side_px, 1000):
        assert sum_by_corner[left, top] == pytest.approx(max(sum_by_corner.values()))
        sum_by_corner = {
            (x, y): window_sum
            for (x, y), window_sum in sum_by_corner.items()
            if max(abs(x - left), abs(y - top)) >= side_px
        }
    assert not sum_by_corner
