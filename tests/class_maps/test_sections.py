from typing import NamedTuple

import cv2
import numpy as np
import pytest
import shapely

import acinus
from acinus.class_maps.sections import SectionSettings, SlideSections
from acinus.datasets.segmentation import load_annotated_dataset
from acinus.errors import SheetError
from acinus.progress import Progress
from acinus.tissue import detect_tissue
from tests.helpers import BLANK_SLIDE_RGB, PINK_RGB, PURPLE_RGB, read_csv_rows, write_annotations, write_tiff

TWO_SECTION_SHEET = "slide,section,animal,genotype\na,1,m1,WT\na,Section 2,m2,KO\n"
THREE_SECTION_SHEET = TWO_SECTION_SHEET + "a,03,m3,KO\n"


class Circle(NamedTuple):
    x: int
    y: int
    radius: int
    thickness: int = cv2.FILLED


@pytest.fixture
def slide_path(tmp_path):
    """Three sections that are one, two and three fifths purple. The first has a detached fragment."""
    image = np.full((2800, 2400, 3), BLANK_SLIDE_RGB, np.uint8)
    for purple_fifths, (top, left) in enumerate([(1040, 96), (896, 1600), (2200, 400)], 1):
        image[top : top + 400, left : left + 400] = PINK_RGB
        image[top : top + 400, left : left + 80 * purple_fifths] = PURPLE_RGB
    image[824:920, 952:1048] = PINK_RGB
    return write_tiff(tmp_path / "a.tif", image)


def get_purple_area_by_section(study, analysis_name="colour"):
    return {
        row["section"]: row["area_um2"]
        for row in study.areas()
        if row["class"] == "purple" and row["analysis"] == analysis_name
    }


def detect_circle_names(directory, circles, um_per_px=10, are_cores=False):
    """Draw `circles` on a slide, and return the name of the section at each one's edge, and the warnings."""
    image = np.full((1200, 1400, 3), BLANK_SLIDE_RGB, np.uint8)
    for circle in circles:
        cv2.circle(image, (circle.x, circle.y), circle.radius, PURPLE_RGB, circle.thickness)
    settings = SectionSettings.from_options(not are_cores, are_cores, None)
    with acinus.open_slide(write_tiff(directory / "a.tif", image, um_per_px)) as slide:
        sections, warnings = SlideSections.detect(detect_tissue(slide, 1), um_per_px, settings)
    edge_points = np.array([(circle.x + circle.radius - 3, circle.y) for circle in circles], float)
    return [sections.names[index] for index in sections.assign_points(edge_points)], warnings


def test_sections_are_numbered_in_reading_order_and_sum_to_slide(slide_path, color_model, tmp_path):
    study = acinus.analyze(
        slide_path, color_model, tmp_path / "s", sections=True, lesions=["purple"], tile_px=500
    )
    purple_areas_um2 = get_purple_area_by_section(study)
    assert purple_areas_um2 == pytest.approx({"1": 32_000, "2": 64_000, "3": 96_000}, rel=0.01)
    (result,) = study.get_slide_results()
    assert sum(section.organ_area_um2 for section in result.split_by_section()) == result.organ_area_um2
    assert result.organ_area_um2 > 3 * 400**2
    assert {row["section"]: row["area_um2"] for row in study.lesions()} == purple_areas_um2
    assert [(row["section"], row["count"]) for row in study.burden()] == [("1", 1), ("2", 1), ("3", 1)]

    exclusion_path = write_annotations(
        tmp_path / "a.geojson", ("Exclude", shapely.box(1500, 800, 1680, 1400))
    )
    corrected_areas_um2 = get_purple_area_by_section(
        acinus.correct(study.folder, exclusion_path), "colour-corrected"
    )
    assert corrected_areas_um2 == pytest.approx({"1": 32_000, "2": 32_000, "3": 96_000}, rel=0.01)


def test_sections_merge_when_closer_than_gap(slide_path, tmp_path):
    assert acinus.info(slide_path, sections=True, gap_um=2000, draw=tmp_path / "a.png")["sections"] == ["1"]


def test_sample_sheet_assigns_each_section_to_its_animal(slide_path, color_model, tmp_path):
    sheet_path = tmp_path / "samples.csv"
    sheet_path.write_text(THREE_SECTION_SHEET)
    study_directory = acinus.analyze(tmp_path, color_model, tmp_path / "s", lesions=["purple"]).folder
    report = acinus.report(study_directory, samples=sheet_path, by="genotype")
    percent_by_animal = {
        row["animal"]: row["value"]
        for row in report.animals
        if row["topic"] == "Composition" and row["measure"] == "purple"
    }
    assert percent_by_animal == pytest.approx({"m1": 19.5, "m2": 40, "m3": 60}, abs=2.5)
    lesion_rows = read_csv_rows(report.files / "lesions.csv")
    assert {(row["section"], row["animal"]) for row in lesion_rows} == {("1", "m1"), ("2", "m2"), ("3", "m3")}

    (tmp_path / "two.csv").write_text(TWO_SECTION_SHEET)
    with pytest.raises(SheetError, match="lists sections 1, 2 of a, which has 1, 2, 3"):
        acinus.report(study_directory, samples=tmp_path / "two.csv")
    unsectioned_study = acinus.analyze(slide_path, color_model, tmp_path / "unsectioned")
    with pytest.raises(SheetError, match="`sections=True`"):
        acinus.report(unsectioned_study.folder, samples=sheet_path)


def test_section_annotations_name_sections_and_are_not_training_classes(slide_path, color_model, tmp_path):
    annotation_path = write_annotations(
        tmp_path / "a.geojson",
        ("Section: m7", shapely.box(0, 1000, 600, 1500)),
        ("section 2", shapely.box(1500, 800, 2100, 1400)),
    )
    study = acinus.analyze(slide_path, color_model, tmp_path / "s", outlines=annotation_path)
    assert get_purple_area_by_section(study) == pytest.approx({"m7": 32_000, "2": 64_000}, rel=0.01)
    assert load_annotated_dataset(tmp_path, None, Progress()).classes == []


@pytest.mark.parametrize("angle_deg", [0, 7, -12])
def test_cores_keep_grid_names_when_rotated_and_incomplete(tmp_path, color_model, angle_deg):
    image = np.full((1100, 1300, 3), BLANK_SLIDE_RGB, np.uint8)
    rng = np.random.default_rng(0)
    rotation = cv2.getRotationMatrix2D((650, 550), angle_deg, 1)
    expected_areas_um2 = {}
    for row, column in np.ndindex(5, 6):
        if column == 3 or (row, column) in [(0, 0), (2, 1), (4, 5)]:
            continue
        center = rotation @ [225 + 170 * column, 230 + 160 * row, 1] + rng.normal(0, 5, 2)
        radius_px = int(rng.integers(50, 60))
        cv2.circle(image, np.rint(center).astype(int).tolist(), radius_px, PURPLE_RGB, cv2.FILLED)
        expected_areas_um2[f"{'ABCDE'[row]}{column + 1}"] = np.pi * (4 * radius_px) ** 2
    study = acinus.analyze(write_tiff(tmp_path / "a.tif", image, 4), color_model, tmp_path / "s", cores=True)
    areas_um2 = {row["section"]: row["organ_area_um2"] for row in study.tissue()}
    assert areas_um2 == pytest.approx(expected_areas_um2, rel=0.03)


@pytest.mark.parametrize("y_offset_px", [-330, -200, 0, 200, 330])
def test_detect_numbers_adjacent_sections_from_left(tmp_path, y_offset_px):
    circles = [Circle(300, 600 + y_offset_px, 200), Circle(900, 600, 200)]
    assert detect_circle_names(tmp_path, circles) == (["1", "2"], [])


def test_detect_warns_of_ambiguous_order(tmp_path):
    names, (warning,) = detect_circle_names(tmp_path, [Circle(300, 900, 150), Circle(900, 300, 150)])
    assert names == ["2", "1"]
    assert "no clear rows" in warning


def test_detect_numbers_sloping_rows_in_order(tmp_path):
    circles = [
        Circle(250 + 300 * column, 300 + 400 * row + 60 * column, 90) for row, column in np.ndindex(2, 4)
    ]
    assert detect_circle_names(tmp_path, circles) == (list("12345678"), [])


def test_detect_keeps_small_section_separate(tmp_path):
    names, _ = detect_circle_names(tmp_path, [Circle(450, 600, 400), Circle(1200, 600, 70)])
    assert names == ["1", "2"]


def test_detect_separates_ring_from_enclosed_section(tmp_path):
    names, _ = detect_circle_names(tmp_path, [Circle(700, 600, 500, thickness=40), Circle(700, 600, 200)])
    assert len(set(names)) == 2


def test_detect_names_partial_core_and_ignores_off_grid_tissue(tmp_path):
    cores = [Circle(400 + 170 * column, 400 + 170 * row, 60) for row, column in np.ndindex(3, 4)]
    cores[6] = cores[6]._replace(radius=14)
    off_grid = [Circle(700, 1030, 130), Circle(150, 150, 12)]
    names, (warning,) = detect_circle_names(tmp_path, cores + off_grid, um_per_px=4, are_cores=True)
    assert names == [f"{row}{column}" for row in "ABC" for column in "1234"] + ["extra 1", "debris"]
    assert "extra 1: off the grid" in warning
