"""Analyses with a patch model whose probabilities have a closed form."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.special import softmax

import acinus
from acinus.cli import main
from acinus.inference.preprocessing import standardize_transmittance
from tests.helpers import (
    BLANK_SLIDE_RGB,
    PINK_RGB,
    PURPLE_RGB,
    make_block_image,
    make_random_texture,
    read_csv_rows,
    read_result_layer,
    write_annotations,
    write_patch_model,
    write_tiff,
)

PATCH_PX = 32
PATCH_AREA_UM2 = PATCH_PX**2
ABSTAINED_VALUE = 251


@pytest.fixture(scope="module")
def patch_model(tmp_path_factory):
    return write_patch_model(tmp_path_factory.mktemp("models") / "colour")


@pytest.fixture
def study_directory(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def striped_slide(tmp_path):
    return write_tiff(tmp_path / "a.tif", make_striped_image())


def make_striped_image(scale=1):
    """Return 12 rows of patches: 10 pink columns, one that is half pink and half purple, and 4 purple."""
    rgb = np.full((600, 800, 3), BLANK_SLIDE_RGB, np.uint8)
    rgb[96:480, 160:496] = PINK_RGB
    rgb[96:480, 496:640] = PURPLE_RGB
    return rgb.repeat(scale, 0).repeat(scale, 1)


def get_patch_counts(study):
    """Return the area of each class in the latest analysis, in patches."""
    rows = [row for row in study.areas() if row["analysis"] == study.latest]
    return {row["class"]: row["area_um2"] / PATCH_AREA_UM2 for row in rows}


@pytest.mark.parametrize("scale", [1, 2])
def test_abstentions_appear_in_areas_map_table_and_overlay(tmp_path, patch_model, study_directory, scale):
    slide_path = write_tiff(tmp_path / "a.tif", make_striped_image(scale), 1 / scale)
    study = acinus.analyze(slide_path, patch_model, study_directory)
    assert get_patch_counts(study) == pytest.approx({"pink": 120, "purple": 48, "abstained": 12}, rel=0.01)
    assert sum(row["share"] for row in study.areas()) == pytest.approx(1)
    assert set(np.unique(read_result_layer(study.folder, "a"))) == {0, 1, 2, ABSTAINED_VALUE}

    rows = read_csv_rows(study.folder / "a/colour/patches.csv")
    assert len(rows) == 180
    assert {row["side_px"] for row in rows} == {f"{32.0 * scale}"}
    assert {float(row["left_px"]) for row in rows if row["call"] == "abstained"} == {480 * scale}

    faded_overlay = np.asarray(Image.open(study.folder / "a/colour/faded.jpg")).astype(int)
    assert np.abs(faded_overlay[600, 600] - (230, 159, 0)).max() < 12
    assert faded_overlay[600, 992].min() > 240


def test_threshold_and_groups_create_separate_analysis(striped_slide, patch_model, study_directory):
    acinus.analyze(striped_slide, patch_model, study_directory)
    study = acinus.analyze(
        striped_slide, patch_model, study_directory, threshold=0, groups=["pink, purple=all"]
    )
    assert study.latest == "colour-2"
    assert get_patch_counts(study)["abstained"] == 0
    assert [(row["group"], row["share"]) for row in study.groups()] == [("all", 1)]


@pytest.mark.parametrize(
    ("options", "message"), [({"threshold": 1}, "less than 1"), ({"groups": ["pink"]}, "CLASSES=GROUP")]
)
def test_analyze_rejects_invalid_patch_option(striped_slide, patch_model, study_directory, options, message):
    with pytest.raises(acinus.AcinusError, match=message):
        acinus.analyze(striped_slide, patch_model, study_directory, **options)


def test_analyze_rejects_threshold_for_pixel_model(striped_slide, study_directory):
    with pytest.raises(acinus.AcinusError, match="is for models of patches"):
        acinus.analyze(striped_slide, "lung-example", study_directory, threshold=0.5)


@settings(max_examples=12)
@given(st.integers(40, 300), st.integers(40, 300), st.integers(32, 200), st.integers(1, 3))
def test_patch_probabilities_match_closed_form_for_any_tiling(
    tmp_path_factory, patch_model, height, width, tile_px, workers
):
    directory = tmp_path_factory.mktemp("tiling")
    pink_fraction = make_random_texture(height, width, grain_px=40)[..., :1] / 255
    rgb = np.rint(pink_fraction * PINK_RGB + (1 - pink_fraction) * PURPLE_RGB).astype(np.uint8)
    slide_path = write_tiff(directory / "a.tif", rgb)
    acinus.analyze(slide_path, patch_model, directory / "study", tile_px=tile_px, workers=workers)
    rows = read_csv_rows(directory / "study/a/colour/patches.csv")
    corners = [(round(float(row["top_px"])), round(float(row["left_px"]))) for row in rows]
    assert corners == sorted(set(corners))
    assert len(rows) >= (height // PATCH_PX) * (width // PATCH_PX)

    padded_rgb = np.pad(rgb, [(0, PATCH_PX), (0, PATCH_PX), (0, 0)], "symmetric")
    class_colors = standardize_transmittance(np.array([PINK_RGB, PURPLE_RGB]) / 255)
    for (top, left), row in zip(corners, rows, strict=True):
        patch_rgb = padded_rgb[top : top + PATCH_PX, left : left + PATCH_PX]
        mean_color = standardize_transmittance(patch_rgb.mean(axis=(0, 1)) / 255)
        expected = softmax(-((class_colors - mean_color) ** 2).sum(axis=1))
        assert float(row["probability_of_pink"]) == pytest.approx(expected[0], abs=2e-4)


def test_patch_map_supports_exclusions_lesions_measure_correct_and_compare(
    tmp_path, striped_slide, patch_model, study_directory
):
    annotation_path = write_annotations(tmp_path / "a.geojson", ("Exclude", shapely.box(0, 0, 320, 600)))
    study = acinus.analyze(
        striped_slide, patch_model, study_directory, outlines=annotation_path, lesions=["purple"]
    )
    assert get_patch_counts(study)["pink"] == pytest.approx(60, rel=0.01)
    assert len(read_csv_rows(study_directory / "a/colour/patches.csv")) == 120
    assert [row["area_um2"] / PATCH_AREA_UM2 for row in study.lesions()] == pytest.approx([48], rel=0.01)

    map_path = study_directory / "a/colour/labels.ome.tif"
    remeasured_study = acinus.measure(map_path, "patches", tmp_path / "remeasured")
    assert get_patch_counts(remeasured_study) == get_patch_counts(study)
    with pytest.raises(acinus.AcinusError, match="recipe of patches"):
        acinus.measure(map_path, "tissue", tmp_path / "rejected")

    write_annotations(annotation_path, ("purple", shapely.box(480, 0, 512, 600)))
    corrected_study = acinus.correct(study_directory, annotation_path)
    expected_counts = {"pink": 60, "purple": 60, "abstained": 0}
    assert get_patch_counts(corrected_study) == pytest.approx(expected_counts, rel=0.01)
    assert acinus.compare(study_directory, annotation_path, analysis="colour").kinds["purple"].outlined == 1
    assert acinus.richest(study_directory, "purple", side_um=160).rows[0]["share"] == 1


def test_analyze_rejects_slide_smaller_than_half_a_patch(tmp_path, patch_model, study_directory):
    slide_path = write_tiff(tmp_path / "a.tif", make_striped_image()[100:112, 200:212])
    with pytest.raises(acinus.SlidesFailedError) as error_info:
        acinus.analyze(slide_path, patch_model, study_directory)
    (message,) = error_info.value.failures.values()
    assert "no patch of 32 µm is half tissue" in message


def test_richest_ranks_hotspots_and_saves_them_as_annotations(tmp_path, patch_model, study_directory, capsys):
    rgb = np.full((640, 960, 3), PINK_RGB, np.uint8)
    rgb[64:192, 64:192] = PURPLE_RGB
    rgb[384:512, 640:736] = PURPLE_RGB
    rgb[448:480, 128:160] = PURPLE_RGB
    slide_path = write_tiff(tmp_path / "a.tif", rgb.repeat(2, 0).repeat(2, 1), 0.5)
    acinus.analyze(slide_path, patch_model, study_directory)
    assert not main(["richest", str(study_directory), "--class", "Purple", "--side-um", "128", "--json"])
    rows = json.loads(capsys.readouterr().out)
    assert [row["share"] for row in rows] == pytest.approx([1, 0.75, 1 / 16], abs=0.02)
    first_square = (rows[0]["left_px"], rows[0]["top_px"], rows[0]["side_px"])
    assert first_square == pytest.approx((128, 128, 256), abs=4)
    annotation_info = acinus.info(study_directory / "richest/colour/purple 128 um/a.geojson")
    assert annotation_info["classes"] == {"purple": {"objects": 3, "area_px2": 3 * 256**2}}
    assert acinus.richest(study_directory, "purple", side_um=5000).rows == []
    with pytest.raises(acinus.AcinusError, match="no class 'blue'"):
        acinus.richest(study_directory, "blue")


def test_richest_supports_pixel_models(tmp_path, color_model, study_directory):
    acinus.analyze(write_tiff(tmp_path / "b.tif", make_block_image()), color_model, study_directory)
    rows = acinus.richest(study_directory, "purple", side_um=120).rows
    assert [row["share"] for row in rows[:2]] == [1, 1]


def test_report_warns_when_abstention_differs_between_groups(tmp_path, study_directory):
    color_by_class = {"exocrine": PINK_RGB, "adenocarcinoma": PURPLE_RGB}
    model = write_patch_model(tmp_path / "model", color_by_class, recipe="human-pancreas")
    (tmp_path / "slides").mkdir()
    sheet_lines = ["slide,patient,arm"]
    arms_and_ambiguous_columns = [("a", 0), ("a", 1), ("a", 2), ("b", 6), ("b", 7), ("b", 8)]
    for index, (arm, column_count) in enumerate(arms_and_ambiguous_columns):
        rgb = make_striped_image()
        rgb[96:480, 160 : 160 + PATCH_PX * column_count] = np.mean([PINK_RGB, PURPLE_RGB], axis=0)
        write_tiff(tmp_path / f"slides/{index}.tif", rgb)
        sheet_lines.append(f"{index}.tif,p{index},{arm}")
    (tmp_path / "sheet.csv").write_text("\n".join(sheet_lines))
    study = acinus.analyze(tmp_path / "slides", model, study_directory)
    assert {row["group"] for row in study.groups() if row["share"]} == {"benign", "malignant"}

    report = acinus.report(study_directory, samples=tmp_path / "sheet.csv", by="arm")
    assert any("abstained differs between groups" in notice for notice in report.notices)
    assert "patch of 32 µm" in report.methods
    assert "under 0.6" in report.methods
