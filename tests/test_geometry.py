import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from acinus.geometry import Box, compute_center_indices

COORDINATES = st.integers(-60, 60)
SIZES = st.integers(1, 70)
BOXES = st.builds(Box.translate, st.builds(Box.from_size, SIZES, SIZES), COORDINATES, COORDINATES)


def list_pixels(box):
    return {(x, y) for x in range(box.left, box.right) for y in range(box.top, box.bottom)}


@given(BOXES, BOXES)
def test_box_intersection_matches_pixel_sets(first, second):
    expected = list_pixels(first) & list_pixels(second)
    assert list_pixels(first & second) == expected
    assert (first & second).area == len(expected)


@given(BOXES, st.integers(3, 50), st.integers(3, 50))
def test_iter_tiles_covers_every_pixel_once(box, width, height):
    coverage_counts = np.zeros(box.shape, int)
    for tile in box.iter_tiles(width, height):
        coverage_counts[tile.to_slices(box)] += 1
    assert (coverage_counts == 1).all()


@given(BOXES, st.integers(1, 32))
def test_align_to_grid_returns_smallest_aligned_cover(box, step):
    aligned = box.align_to_grid(step)
    assert aligned & box == box
    assert aligned & box.expand(step - 1) == aligned
    assert all(edge % step == 0 for edge in aligned.edges)


@given(BOXES, st.sampled_from([0.25, 0.499, 0.5, 0.62, 1, 1.82, 2, 4]))
def test_scale_by_pixel_centers_matches_compute_center_indices(box, downsample):
    source_indices = compute_center_indices(-600, 600, downsample)
    expected = np.arange(-600, 600)[(box.left <= source_indices) & (source_indices < box.right)]
    actual = box.scale_by_pixel_centers(1 / downsample)
    assert list(range(actual.left, actual.right)) == list(expected)
