import numpy as np
import pytest

from acinus.inference.preprocessing import preprocess_image


@pytest.mark.parametrize("shape", [(16, 16), (33, 47)])
def test_preprocess_image_matches_model_format(shape):
    rgb = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    white_point = (240, 200, 150)
    expected = (np.minimum(rgb / white_point, 1) - 0.47) / 0.24
    assert preprocess_image(rgb, white_point) == pytest.approx(expected.transpose(2, 0, 1), abs=1e-5)
