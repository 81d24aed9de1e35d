import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from acinus.lesions.morphology import close_mask
from tests.lesions import oracle


@given(st.integers(0, 99), st.integers(1, 24))
def test_close_mask_matches_scipy(seed, radius_px):
    mask = np.random.default_rng(seed).random((90, 70)) < 0.5 / radius_px**2
    mask = np.pad(mask, 2 * radius_px)
    expected = ndimage.binary_closing(mask, oracle.make_disk(radius_px))
    assert (close_mask(mask.view(np.uint8), radius_px) == expected).all()
