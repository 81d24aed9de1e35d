from functools import partial

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import shapely
from PIL import Image
from sklearn.metrics import cohen_kappa_score, f1_score

import acinus
from acinus.errors import SlidesFailedError
from tests.helpers import read_csv_rows, read_result_layer, write_annotations, write_tiff

GRADES = [1, 2, 3, 4]
ALVEOLI_VALUE = 5


def make_glass_ai_map():
    """Return a map with two tumours, where 1 to 4 are grades, 5 alveoli, 6 airway and 7 background."""
    labels = np.zeros((300, 500), np.uint8)
    labels[:, 100:] = 7
    labels[40:280, 160:480] = ALVEOLI_VALUE
    labels[50:110, 170:270] = 2
    labels[50:110, 270:290] = 4
    labels[150:190, 400:440] = 1
    labels[200:240, 200:240] = 7
    labels[250:270, 300:340] = 6
    return labels


def write_mat_v73(path, labels, **dataset_options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("classifications", data=labels.T, **dataset_options)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


MAP_WRITERS = {
    "m1.png": lambda path, labels: Image.fromarray(labels).save(path),
    "m1.tiff": lambda path, labels: write_tiff(path, labels.astype(np.uint16), None, tile=None),
    "m1.mat": lambda path, labels: scipy.io.savemat(path, {"classes": labels, "note": "text"}),
    "m1_classes.mat": partial(write_mat_v73, chunks=(7, 300), compression="gzip"),
    "m1_CLASSES.MAT": lambda path, labels: write_mat_v73(path, labels.astype(float)),
}


@pytest.mark.parametrize("file_name", MAP_WRITERS)
def test_measure_writes_glass_ai_tables_from_any_format(tmp_path, file_name):
    MAP_WRITERS[file_name](tmp_path / file_name, make_glass_ai_map())
    study = acinus.measure(tmp_path, "mouse-lung", tmp_path / "study", mpp=2)
    assert (read_result_layer(study.folder, "m1") == make_glass_ai_map() % 7).all()
    workbook_directory = study.folder / "glass-ai/mouse-lung"
    header, *tumor_rows = openpyxl.load_workbook(workbook_directory / "m1.xlsx").active.values
    assert " ".join(header) == (
        "image_id tumor_id tumor_grade grade_assign_method g1_percentage g2_percentage g3_percentage "
        "g4_percentage g1_area g2_area g3_area g4_area total_tumor_area centroid_x centroid_y"
    )
    assert tumor_rows[0] == pytest.approx(
        ("m1", 1, 4, "highest", 0, 5 / 6, 0, 1 / 6, 0, 24000, 0, 4800, 28800, 230.5, 80.5)
    )
    header, summary_row = openpyxl.load_workbook(
        workbook_directory / "Whole slide summary.xlsx"
    ).active.values
    assert " ".join(header) == (
        "image_id number_of_tumors g1_tumor_count g2_tumor_count g3_tumor_count g4_tumor_count "
        "grade_assign_method g1_percentage_in_image g2_percentage_in_image g3_percentage_in_image "
        "g4_percentage_in_image g1_area_in_image g2_area_in_image g3_area_in_image g4_area_in_image "
        "total_tumor_area_in_image total_tissue_area_in_image"
    )
    assert summary_row == pytest.approx(
        ("m1", 2, 1, 0, 0, 1, "highest", 2 / 11, 15 / 22, 0, 3 / 22, 6400, 24000, 0, 4800, 35200, 300800)
    )
    burden_row = study.burden()[0]
    assert burden_row["burden_without_white_space"] == 35200 / 300800
    assert burden_row["burden_with_white_space"] == pytest.approx(35200 / 307200, rel=0.01)


def test_measure_assesses_optional_class_in_all_maps_if_one_has_it(tmp_path):
    labels = make_glass_ai_map()
    map_paths = [
        write_tiff(tmp_path / f"{value}.tif", np.where(labels == 1, np.uint8(value), labels))
        for value in (1, 8)
    ]
    study = acinus.measure(map_paths, "mouse-lung", tmp_path / "study", without="grade 3")
    counts = [(row["slide"], row["count"]) for row in study.burden() if row["grade"] in (3, 5)]
    assert counts == [("1", None), ("1", 0), ("8", None), ("8", 1)]


def test_measure_decodes_vista_colors(tmp_path):
    labels = np.minimum(make_glass_ai_map(), 4)
    palette = np.array([(0, 0, 0), (122, 230, 213), (222, 31, 123), (230, 210, 30), (19, 16, 163)], np.uint8)
    study = acinus.measure(
        write_tiff(tmp_path / "a.tif", palette[labels]), "mouse-pancreas", tmp_path / "study"
    )
    assert (read_result_layer(study.folder, "a") == labels).all()


def test_measure_reads_classes_from_class_table(tmp_path):
    (tmp_path / "classes.csv").write_text("value,name\n40,rest\n10,small\n20,large\n")
    map_path = write_tiff(tmp_path / "b.tif", np.minimum(make_glass_ai_map(), 4) * 10)
    study = acinus.measure(map_path, "tissue", tmp_path / "study", lesions=["small"])
    assert [(row["class"], row["area_um2"]) for row in study.areas()][1:] == [
        ("small", 1600),
        ("large", 6000),
    ]


@pytest.mark.parametrize(
    ("labels", "options", "expected_message"),
    [
        (make_glass_ai_map(), {}, "`mpp`"),
        (make_glass_ai_map() * 3, {"mpp": 1}, "holds the value 21"),
        (make_glass_ai_map() * 0, {"mpp": 1}, "only background"),
        (make_glass_ai_map(), {"mpp": 1, "without": "G4"}, "holds 'grade 4'"),
        (np.full((9, 9, 3), (9, 8, 7), np.uint8), {"mpp": 1}, r"colour \[9, 8, 7\]"),
    ],
)
def test_measure_reports_why_map_is_invalid(tmp_path, labels, options, expected_message):
    map_path = write_tiff(tmp_path / "a.tif", labels, None)
    with pytest.raises(SlidesFailedError, match=expected_message):
        acinus.measure(map_path, "mouse-lung", tmp_path / "study", **options)


class RatedMap:
    """A measured map with 40 possible lesions, and a rater's grades of them. Grade 0 means no lesion."""

    def __init__(self, directory):
        rng = np.random.default_rng(0)
        self.map_grades = rng.integers(0, 5, 40)
        self.rater_grades = rng.integers(0, 5, 40)
        self.rater_grades[::2] = self.map_grades[::2]
        labels = np.full((500, 800), ALVEOLI_VALUE, np.uint8)
        rater_labels = np.zeros((500, 800), int)
        self.annotations = []
        for index, (map_grade, rater_grade) in enumerate(
            zip(self.map_grades, self.rater_grades, strict=True)
        ):
            top = 100 * (index // 8) + 10
            left = 100 * (index % 8) + 10
            labels[top : top + 50, left : left + 50] = map_grade or ALVEOLI_VALUE
            rater_labels[top : top + 50, left + 10 : left + 50 + index] = rater_grade
            if rater_grade:
                # The slide has twice the map's resolution.
                box = shapely.box(2 * left + 20, 2 * top, 2 * (left + 50 + index), 2 * top + 100)
                self.annotations.append((f"Grade {rater_grade}", box))
        self.map_pixels = labels.ravel() % ALVEOLI_VALUE
        self.rater_pixels = rater_labels.ravel()
        self.directory = directory
        acinus.measure(
            write_tiff(directory / "a.tif", labels), "mouse-lung", directory / "study", slide_mpp=0.5
        )

    def compare_tumors(self, annotations, **options):
        annotation_path = write_annotations(self.directory / "a.geojson", *annotations)
        return acinus.compare(self.directory / "study", annotation_path, **options).kinds["tumour"]


@pytest.fixture(scope="module")
def rated_map(tmp_path_factory):
    return RatedMap(tmp_path_factory.mktemp("rated"))


def test_compare_matches_scikit_learn(tmp_path, rated_map):
    agreement = rated_map.compare_tumors(rated_map.annotations, out=tmp_path / "outlines.csv")
    is_rated = rated_map.rater_grades > 0
    rater_grades = rated_map.rater_grades[is_rated]
    map_grades = rated_map.map_grades[is_rated]
    assert agreement.found == (map_grades > 0).sum()
    assert agreement.missed == (map_grades == 0).sum()
    assert agreement.extra == (rated_map.map_grades[~is_rated] > 0).sum()
    assert agreement.kappa.value == pytest.approx(cohen_kappa_score(rater_grades, map_grades))
    assert agreement.kappa.low < agreement.kappa.value < agreement.kappa.high
    expected_linear_kappa = cohen_kappa_score(rater_grades, map_grades, weights="linear", labels=range(5))
    assert agreement.linear_kappa.value == pytest.approx(expected_linear_kappa)

    rater_pixels = rated_map.rater_pixels
    map_pixels = rated_map.map_pixels
    assert agreement.micro_f1 == pytest.approx(
        f1_score(rater_pixels, map_pixels, labels=GRADES, average="micro")
    )
    expected_f1 = f1_score(rater_pixels, map_pixels, labels=GRADES, average=None)
    assert [metrics.f1 for metrics in agreement.classes.values()] == pytest.approx(expected_f1)
    assert agreement.area_ratio == pytest.approx((map_pixels > 0).sum() / (rater_pixels > 0).sum())
    assert agreement.covered_share == pytest.approx((map_pixels[rater_pixels > 0] > 0).mean())
    map_classes = [row["map_class"] for row in read_csv_rows(tmp_path / "outlines.csv")]
    assert map_classes == [f"grade {grade}" if grade else "" for grade in map_grades]


def test_compare_omits_kappa_for_ungraded_annotations(rated_map):
    graded = rated_map.compare_tumors(rated_map.annotations)
    ungraded = rated_map.compare_tumors([("Tumor", box) for _, box in rated_map.annotations])
    assert (ungraded.found, ungraded.area_ratio, ungraded.kappa) == (graded.found, graded.area_ratio, None)
    assert ungraded.micro_f1 == pytest.approx(f1_score(rated_map.rater_pixels > 0, rated_map.map_pixels > 0))


def test_compare_counts_only_included_region(rated_map):
    agreement = rated_map.compare_tumors([*rated_map.annotations, ("Include", shapely.box(0, 0, 1600, 200))])
    is_rated = rated_map.rater_grades[:8] > 0
    assert agreement.outlined == is_rated.sum()
    assert agreement.extra == (rated_map.map_grades[:8][~is_rated] > 0).sum()
    assert agreement.kappa.low is None


def test_compare_gives_no_score_to_unassessed_class(tmp_path):
    map_path = write_tiff(tmp_path / "a.tif", make_glass_ai_map())
    study = acinus.measure(map_path, "mouse-lung", tmp_path / "study", without="G3")
    annotation_path = write_annotations(tmp_path / "a.geojson", ("G3", shapely.box(170, 50, 290, 110)))
    agreement = acinus.compare(study.folder, annotation_path).kinds["tumour"]
    assert (agreement.found, agreement.classes["grade 3"].f1, agreement.classes["grade 4"].f1) == (1, None, 0)
