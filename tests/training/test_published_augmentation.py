"""The patch augmentation of Kriegsmann et al. (2021)."""

import numpy as np
import pytest

from acinus.training.samplers.patches import apply_published_augmentation
from tests.helpers import make_random_texture


def test_published_augmentation_varies_patches_and_preserves_brightness():
    rng = np.random.default_rng(0)
    rgb = make_random_texture(48, 48, grain_px=12)
    patches = np.array([apply_published_augmentation(rgb, rng) for _ in range(60)])
    assert patches.shape[1:] == rgb.shape
    assert patches.dtype == np.uint8
    assert len({patch.tobytes() for patch in patches}) >= 58
    assert patches.mean() == pytest.approx(rgb.mean(), abs=12)
