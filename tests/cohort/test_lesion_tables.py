import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

from acinus.cohort.lesion_measures import ANIMAL_INDEX_COLUMN, compute_grade_composition
from acinus.cohort.lesion_tables import assign_labels, iterate_lesion_rows, read_lesions, split_lesions
from acinus.errors import StudyError
from acinus.tables.writer import Table, write_table_csv

SPECIAL_TEXTS = [
    "tumour",
    "=1+1",
    'a, "b"',
    "two\r\nlines",
    "#1",
    " µ ",
    "NA",
    "nan",
    "001",
    "true",
    "'a",
    None,
]


def write_lesions(path, **columns):
    write_table_csv(path, Table(list(columns), zip(*columns.values(), strict=True)))
    return path


def get_values(lesions, name):
    return [value for (value,) in iterate_lesion_rows(lesions, [name])]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [0, 1, 200])
def test_read_lesions_round_trips_values(tmp_path, row_count):
    rng = np.random.default_rng(row_count)
    columns = {
        "lesion_id": list(range(row_count)),
        "lesion": rng.choice(SPECIAL_TEXTS, row_count).tolist(),
        "p": rng.choice([0.5, 1e-300, None], row_count).tolist(),
        "area_um2": rng.lognormal(5, 3, row_count).tolist(),
        "is_uneven": rng.choice([True, False, None], row_count).tolist(),
    }
    path = write_lesions(tmp_path / "胰腺 [é].csv", **columns)
    lesions = read_lesions(path)
    # repr distinguishes 1 from 1.0 and True.
    assert repr({name: get_values(lesions, name) for name in lesions}) == repr(columns)
    assert list(read_lesions(path, ["p", "lesion", "absent"])) == ["lesion", "p"]


@pytest.mark.parametrize("text", ["NA", "001", "true", "1e3", "2020-01-02", "-1"])
def test_read_lesions_keeps_text_that_resembles_another_type(tmp_path, text):
    lesions = read_lesions(write_lesions(tmp_path / "a.csv", lesion_id=[1], lesion=[text], section=[text]))
    assert list(iterate_lesion_rows(lesions, ["lesion", "section"])) == [(text, text)]


def test_read_lesions_infers_types_from_all_rows(tmp_path):
    columns = {"lesion_id": [1, 2], "grade": [1, None], "area_um2": [1, 2.5], "note": [0.5, "text"]}
    lesions = read_lesions(write_lesions(tmp_path / "a.csv", **columns))
    assert list(iterate_lesion_rows(lesions, list(columns))) == [(1, 1, 1, "0.5"), (2, None, 2.5, "text")]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (None, "is missing or damaged"),
        (b"", "is missing or damaged"),
        (b"lesion_id,lesion,area_um2\n1,a,2\n2,a", "is missing or damaged"),
        (b"lesion_id,lesion\n1,\xff\n", "is missing or damaged"),
        (b"lesion_id,\xff\n1,2\n", "is missing or damaged"),
        (b"lesion_id;lesion\n1;a\n", "is not as acinus wrote it"),
        (b"lesion_id,p,p\n1,1,1\n", "is not as acinus wrote it"),
        (b"lesion_id,area_um2\n1,2\n2,x\n", "column 'area_um2' has a value that is not a number"),
    ],
)
def test_read_lesions_reports_malformed_file(tmp_path, data, expected_message):
    if data is not None:
        (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(
        StudyError, match=rf"a\.csv: {expected_message}; analyse its slide with `again=True`$"
    ):
        read_lesions(tmp_path / "a.csv")


def test_read_lesions_propagates_unexpected_exceptions(tmp_path, monkeypatch):
    monkeypatch.setattr(pyarrow.csv, "read_csv", lambda *args: int("x"))
    with pytest.raises(ValueError, match="invalid literal"):
        read_lesions(write_lesions(tmp_path / "a.csv", lesion_id=[1]))


def test_assign_labels_accepts_undecodable_file_name():
    tables = [assign_labels(pd.DataFrame({"lesion_id": [1]}), slide=name) for name in ("a\udcff", "b")]
    assert get_values(pd.concat(tables, ignore_index=True), "slide") == ["a\udcff", "b"]


def test_split_lesions_orders_groups_and_omits_missing_keys():
    lesions = pd.DataFrame({"lesion": ["b", None, "a", "b"], "grade": [3, 1, np.nan, 1]})
    expected_groups = {"lesion": [("b", [0, 3]), ("a", [2])], "grade": [(1, [1, 3]), (3, [0])], "absent": []}
    for name, expected in expected_groups.items():
        assert [(key, list(rows.index)) for key, rows in split_lesions(lesions, name).items()] == expected


def test_grade_composition_pools_areas_by_animal_and_grade():
    lesions = pd.DataFrame({ANIMAL_INDEX_COLUMN: [1, 0, 1, 1], "grade": [2, 1, 2, 1]}, index=[9, 4, 7, 2])
    percentages = compute_grade_composition(lesions, {1: np.array([1, 5, 0, 3]), 2: np.array([1, 0, 2, 1])})
    assert [(key, values.tolist()) for key, values in percentages.items()] == [
        ((0, 1), [100, 0]),
        ((1, 1), [75, 25]),
        ((1, 2), [25, 75]),
    ]


def test_analyze_imports_neither_pandas_nor_pyarrow():
    code = (
        "import sys, acinus.analysis.segmentation, acinus.cli.commands; acinus.analyze; "
        "print({'pandas', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
