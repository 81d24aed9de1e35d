import cv2
import numpy as np
import pytest
import tifffile

from acinus import open_slide
from acinus.synthetic import generate_synthetic_section
from tests.helpers import write_tiff


@pytest.fixture(scope="module")
def section_rgb():
    return generate_synthetic_section(300, 0.3, 0).rgb[:592, :560]


@pytest.mark.parametrize("factor", [2, 4, 16])
@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2), (4, 1)])
def test_jpeg_downsampling_matches_area_average(tmp_path, section_rgb, subsampling, factor):
    path = write_tiff(tmp_path / "a.tif", section_rgb, compression="jpeg", subsampling=subsampling)
    expected = cv2.resize(
        tifffile.imread(path), None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
    )
    with open_slide(path) as slide:
        errors = np.abs(slide.read(slide.bounds(factor), factor).astype(int) - expected)
    # With 4:2:0 subsampling, the full decode blurs the chroma slightly as it upsamples it.
    max_mean_error = 1.5 if subsampling == (2, 2) else 0.6
    assert errors.mean() < max_mean_error


def test_aperio_without_thumbnail_keeps_second_level(tmp_path):
    options = {"tile": (64, 64), "description": "Aperio Image Library\n|MPP = 1", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.svs") as tiff:
        for side_px, gray_level in ((1024, 50), (256, 100), (64, 150)):
            tiff.write(np.full((side_px, side_px, 3), gray_level, np.uint8), **options)
    with open_slide(tmp_path / "a.svs") as slide:
        assert [slide.read_overview(um_per_px).max() for um_per_px in (1, 4, 16)] == [50, 100, 150]
