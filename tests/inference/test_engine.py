import cv2
import numpy as np
import pytest

import acinus
from acinus.synthetic import generate_synthetic_section
from tests.helpers import PUBLIC_DATA_DIRECTORY, read_result_layer, requires_public_data, write_tiff

REAL_SLIDE_PATH = PUBLIC_DATA_DIRECTORY / "slides/CMU-1-Small-Region.svs"
IMAGE_SOURCES = ["synthetic", pytest.param("real", marks=requires_public_data)]


def assert_similar_class_fractions(slide_paths, study_directory):
    study = acinus.analyze(slide_paths, "lung-example", study_directory)
    fractions = [row["share"] for row in study.areas()]
    assert fractions[:3] == pytest.approx(fractions[3:], abs=0.02)


@pytest.mark.parametrize("source", IMAGE_SOURCES)
def test_tiled_inference_matches_untiled_pass(tmp_path, synthetic_section, source):
    if source == "real":
        slide_path = REAL_SLIDE_PATH
    else:
        slide_path = write_tiff(tmp_path / "a.tif", synthetic_section.rgb, 0.5022)

    def compute_class_map(tile_px, workers):
        study_directory = tmp_path / f"{tile_px}-{workers}"
        acinus.analyze(slide_path, "lung-example", study_directory, tile_px=tile_px, workers=workers)
        return read_result_layer(study_directory, slide_path.stem)

    expected = compute_class_map(8192, 1)
    assert len(np.unique(expected)) >= 3
    for tile_px, workers in [(64, 2), (200, 5), (333, 1), (512, 2), (1536, 2)]:
        assert (compute_class_map(tile_px, workers) == expected)[expected > 0].mean() >= 0.999
    assert (compute_class_map(512, 7) == compute_class_map(512, 1)).all()


@pytest.mark.parametrize("source", IMAGE_SOURCES)
def test_class_fractions_are_independent_of_scan_resolution(tmp_path, source):
    if source == "real":
        with acinus.open_slide(REAL_SLIDE_PATH, 0.5) as slide:
            coarse_rgb = slide.read_overview(0.5)
        fine_rgb = cv2.resize(coarse_rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    else:
        fine_rgb = generate_synthetic_section(500, 0.4, seed=2, um_per_px=0.25).rgb
        coarse_rgb = cv2.resize(fine_rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    tiff_options = {"compression": "jpeg", "levels": (1, 4)}
    slide_paths = [
        write_tiff(tmp_path / "a.tif", fine_rgb, 0.25, **tiff_options),
        write_tiff(tmp_path / "b.tif", coarse_rgb, 0.5, **tiff_options),
    ]
    assert_similar_class_fractions(slide_paths, tmp_path / "study")


def test_class_fractions_are_independent_of_illumination(tmp_path, synthetic_section):
    dim_rgb = (synthetic_section.rgb * np.array([0.66, 0.6, 0.5])).round().astype(np.uint8)
    slide_paths = [
        write_tiff(tmp_path / "a.tif", synthetic_section.rgb, 0.5),
        write_tiff(tmp_path / "b.tif", dim_rgb, 0.5),
    ]
    assert_similar_class_fractions(slide_paths, tmp_path / "study")
