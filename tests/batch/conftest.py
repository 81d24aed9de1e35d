import pytest

from tests.helpers import PINK_RGB, make_block_image, write_tiff


@pytest.fixture
def slide_directory(tmp_path):
    """Eight slides, s0.tif to s7.tif, whose purple areas differ."""
    directory = tmp_path / "project/slides"
    directory.mkdir(parents=True)
    for index in range(8):
        image = make_block_image()
        image[96 : 120 + 20 * index, 480:640] = PINK_RGB
        write_tiff(directory / f"s{index}.tif", image)
    return directory
