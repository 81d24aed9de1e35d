import math

import numpy as np
import pytest

from acinus.stain.optical_density import (
    build_optical_density_lut,
    compute_decimal_optical_density,
    convert_to_optical_density,
)


def test_compute_optical_density_is_decimal_and_relative_to_each_channel():
    rgb = np.array([[[20, 24, 25], [200, 240, 250], [255, 255, 255], [0, 0, 0]]], np.uint8)
    expected = [[1, 1, 1], [0, 0, 0], [0, 0, 0], np.log10([200, 240, 250])]
    assert compute_decimal_optical_density(rgb, (200, 240, 250))[0] == pytest.approx(np.array(expected))


def test_convert_to_optical_density_is_negative_only_with_higher_max_transmittance():
    intensity = np.array([199])
    assert convert_to_optical_density(intensity, 100, offset=1) == [0]
    unclipped = convert_to_optical_density(intensity, 100, offset=1, max_transmittance=math.inf)
    assert unclipped == pytest.approx([-math.log(2)])


def test_convert_to_optical_density_uses_float32_with_float32_offset():
    assert (
        convert_to_optical_density(np.array([255], np.uint8), 256, offset=np.float32(1)).dtype == np.float32
    )


def test_build_optical_density_lut_limits_black_to_min_transmittance():
    lut = build_optical_density_lut((200, 220, 240), min_transmittance=1 / 255)
    assert (lut.shape, lut.dtype) == ((256, 1, 3), np.float32)
    assert lut[0, 0] == pytest.approx([math.log(255)] * 3)
