"""The three studies of docs/studies.md, run on synthetic slides."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely

import acinus
from acinus.cli import main
from tests.docs.markdown import extract_commands, read_page
from tests.helpers import BLANK_SLIDE_RGB, read_csv_rows, write_annotations, write_tiff
from tests.serial.synthetic_sections import HE_PALETTE, TUMOR_CIRCLES_UM, make_lung_classes

DAB_RGB = (80, 45, 20)
HEMATOXYLIN_RGB = (80, 95, 170)


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_study_commands(heading):
    """Run the commands under `heading` as written, except that training takes 40 steps."""
    section = read_page("docs/studies.md").split(f"## {heading}")[1].split("\n## ")[0]
    for arguments in extract_commands(section):
        if arguments[0] == "train":
            arguments += ["--steps", "40"]
        assert main(arguments) == 0


def draw_nuclei(rgb, centers_px, colors, radius_px):
    for center_px, color in zip(np.rint(centers_px).astype(int).tolist(), colors, strict=True):
        cv2.circle(rgb, center_px, radius_px, color, -1, cv2.LINE_AA)
    return rgb


def trace_annotations(mask_by_class):
    """Return a class name and a polygon for each component of over 500 px."""
    annotations = []
    for class_name, mask in mask_by_class.items():
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            if cv2.contourArea(contour) > 500:
                annotations.append((class_name, shapely.Polygon(contour[:, 0]).buffer(0)))
    return annotations


def test_time_course_study_measures_acinar_loss():
    Path("pancreas").mkdir()
    sheet_lines = ["slide,animal,day"]
    for index, (day, acinar_width_px) in enumerate([(0, 300), (0, 310), (2, 150), (2, 160)]):
        boundary_px = 50 + acinar_width_px
        rgb = np.full((500, 500, 3), BLANK_SLIDE_RGB, np.uint8)
        rgb[50:450, 50:450] = (230, 150, 190)
        rgb[50:450, 50:boundary_px] = (120, 60, 150)
        write_tiff(Path(f"pancreas/m{index}.tif"), rgb)
        write_annotations(
            Path(f"pancreas/m{index}.geojson"),
            ("acinar", shapely.box(50, 50, boundary_px, 450)),
            ("non-acinar", shapely.box(boundary_px, 50, 450, 450)),
        )
        sheet_lines.append(f"m{index},{index},{day}")
    Path("pancreas/samples.csv").write_text("\n".join(sheet_lines))

    run_study_commands("Acinar loss")

    assert acinus.load_model("acinar-model").card.validation.held_out == "animals"
    acinar_rows = [
        row for row in read_csv_rows("course/report_files/animals.csv") if row["measure"] == "acinar"
    ]
    percents = [float(row["percent_of_reference"]) for row in acinar_rows[:4]]
    assert percents == pytest.approx([98, 102, 49, 52], abs=8)


def test_lung_study_measures_positive_cells():
    Path("lung").mkdir()
    Path("ihc").mkdir()
    for index, positive_interval in enumerate((2, 10)):
        labels = make_lung_classes(10 * index, TUMOR_CIRCLES_UM[:1])[100:800, 100:900]
        write_tiff(Path(f"lung/m{index}.tif"), HE_PALETTE[labels])
        annotations = trace_annotations(
            {"grade 2": labels == 1, "grade 3": labels == 2, "alveoli": labels == 3}
        )
        write_annotations(Path(f"lung/m{index}.geojson"), *annotations)

        centers_px = np.argwhere(labels[::14, ::14] > 0)[:, ::-1] * 28
        colors = [HEMATOXYLIN_RGB if cell % positive_interval else DAB_RGB for cell in range(len(centers_px))]
        counterstain = np.where(labels[..., None] > 0, np.uint8([205, 208, 228]), np.uint8(BLANK_SLIDE_RGB))
        ihc_rgb = draw_nuclei(counterstain.repeat(2, 0).repeat(2, 1), centers_px, colors, 8)
        write_tiff(Path(f"ihc/m{index}_p-Erk.tif"), np.rot90(ihc_rgb), 0.5)
    Path("lung/samples.csv").write_text("slide,animal,genotype\nm0,a,mutant\nm1,b,control")

    run_study_commands("Lung tumours")

    tissue_rows = [row for row in read_csv_rows("tumours/markers.csv") if row["by"] == "tissue"]
    assert [float(row["positive_share"]) for row in tissue_rows] == pytest.approx([0.5, 0.1], abs=0.08)
    close_ups = cv2.imread("tumours/m0/p-Erk/cells.jpg", cv2.IMREAD_COLOR_RGB).astype(int)
    assert np.mean(np.abs(close_ups - DAB_RGB).max(axis=2) < 20) > 0.02


def test_signature_study_predicts_new_lesions():
    centers_px = np.mgrid[20:200:28, 20:200:28].reshape(2, -1).T
    for directory, slide_count in (("lesions", 12), ("new", 2)):
        Path(directory).mkdir()
        for index in range(slide_count):
            rgb = np.full((220, 220, 3), (230, 170, 205), np.uint8)
            colors = [(70 + 3 * index, 40, 130)] * len(centers_px)
            draw_nuclei(rgb, centers_px, colors, radius_px=7 + 3 * (index % 2))
            write_tiff(Path(f"{directory}/p{index}.tif"), rgb, 0.5)
            write_annotations(
                Path(f"{directory}/p{index}.geojson"), ("epithelium", shapely.box(0, 0, 220, 220))
            )
    sheet_lines = [f"p{index},{index},{['small', 'large'][index % 2]}" for index in range(12)]
    Path("patients.csv").write_text("\n".join(["slide,patient,diagnosis", *sheet_lines]))

    run_study_commands("A nuclear signature")

    assert [row["call"] for row in read_csv_rows("calls.csv")] == ["small", "large"]
