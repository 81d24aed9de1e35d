import errno
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from acinus.errors import SlideError, StudyError
from acinus.karyometry.table_rows import build_empty_nuclei_table
from acinus.study import nucleus_tables
from acinus.tables.parquet import (
    CONTOUR_COLUMN,
    CONTOUR_COLUMN_TYPE,
    MAX_ROW_GROUP_ROWS,
    build_table,
    read_tables,
    write_tables,
)
from tests.helpers import read_csv_rows

STORED_TABLE_PATH = Path(__file__).parents[1] / "stored/nuclei-1/synthetic/nuclei/nuclei.parquet"


def make_nuclei_table(row_count):
    rng = np.random.default_rng(0)
    offsets = 2 * np.r_[0, rng.integers(4, 9, row_count).cumsum()]
    table = build_table(
        {
            "nucleus_id": rng.integers(1, 4, row_count).cumsum(),
            "lesion_id": rng.integers(0, 9, row_count, np.int32),
            "section": rng.choice(np.array([None, "007", "=胰"], object), row_count),
            "at_edge": rng.random(row_count) < 0.5,
            **{
                name: rng.random(row_count, np.float32)
                for name in nucleus_tables.QUPATH_MEASUREMENT_COLUMNS[2:]
            },
        }
    )
    coordinates = rng.uniform(0, 1e5, offsets[-1]).astype(np.float32)
    return table.append_column(
        CONTOUR_COLUMN, pa.ListArray.from_arrays(offsets, coordinates, type=CONTOUR_COLUMN_TYPE)
    )


@pytest.mark.parametrize("row_count", [0, 5, MAX_ROW_GROUP_ROWS + 5])
def test_write_tables_round_trips_through_pyarrow(tmp_path, row_count):
    table = make_nuclei_table(row_count)
    path = tmp_path / "胰腺 [é].parquet"
    write_tables(path, [table[:0], table[:3], table[3:]])
    assert pyarrow.parquet.read_table(path) == table
    assert pa.concat_tables(read_tables(path)) == table
    assert max(map(len, read_tables(path))) == min(row_count, MAX_ROW_GROUP_ROWS)


def test_read_tables_matches_pyarrow_on_stored_file():
    assert pa.concat_tables(read_tables(STORED_TABLE_PATH)) == pyarrow.parquet.read_table(STORED_TABLE_PATH)


def test_nuclei_schema_matches_stored_file(tmp_path):
    write_tables(tmp_path / "a", [build_empty_nuclei_table()])
    assert pyarrow.parquet.read_schema(tmp_path / "a") == pyarrow.parquet.read_table(STORED_TABLE_PATH).schema


def test_build_table_converts_masked_values_to_null(tmp_path):
    write_tables(tmp_path / "a", [build_table({"level": np.ma.masked_greater(np.int8([0, 4, 3]), 3)})])
    assert pyarrow.parquet.read_table(tmp_path / "a") == pa.table({"level": pa.array([0, None, 3], "int8")})


@pytest.mark.parametrize("error_type", [SlideError, KeyboardInterrupt])
def test_write_tables_propagates_producer_exception(tmp_path, error_type):
    def iter_tables():
        yield make_nuclei_table(5)
        raise error_type("stopped")

    with pytest.raises(error_type, match=r"^stopped$"):
        write_tables(tmp_path / "a", iter_tables())


def test_write_tables_stops_when_disk_is_full(tmp_path, monkeypatch):
    class FullDiskFile(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "full")

    tables = iter([make_nuclei_table(MAX_ROW_GROUP_ROWS)] * 9)
    monkeypatch.setattr(Path, "open", lambda *_: FullDiskFile())
    with pytest.raises(OSError, match="full"):
        write_tables(tmp_path / "a", tables)
    assert list(tables)


def test_read_tables_names_missing_or_corrupt_file(tmp_path, capfd):
    data = STORED_TABLE_PATH.read_bytes()
    (tmp_path / "truncated").write_bytes(data[:-99])
    (tmp_path / "zeroed").write_bytes(bytes(999) + data[999:])
    for name in ("missing", "truncated", "zeroed"):
        with pytest.raises(StudyError, match=f"{name}: is missing or damaged"):
            list(read_tables(tmp_path / name))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("row_count", [0, 5])
def test_read_tables_returns_requested_columns(tmp_path, row_count):
    table = make_nuclei_table(row_count)
    write_tables(tmp_path / "a", [table])
    (actual,) = read_tables(tmp_path / "a", [CONTOUR_COLUMN, "section", "lesion_id", "section"])
    assert actual == table.select([CONTOUR_COLUMN, "section", "lesion_id"])
    assert len(nucleus_tables.get_nucleus_contours(actual)) == row_count
    with pytest.raises(StudyError, match="has no column 'absent'"):
        list(read_tables(tmp_path / "a", ["absent"]))


def test_read_tables_decodes_only_requested_columns(tmp_path):
    path = tmp_path / "a"
    table = make_nuclei_table(500)
    write_tables(path, [table])
    column = pyarrow.parquet.read_metadata(path).row_group(0).column(table.column_names.index("od_mean"))
    data = bytearray(path.read_bytes())
    data[column.data_page_offset + column.total_compressed_size // 2] ^= 1
    path.write_bytes(data)
    assert list(read_tables(path, ["area_um2"])) == [table.select(["area_um2"])]
    with pytest.raises(StudyError, match="damaged"):
        list(read_tables(path, ["od_mean"]))


@pytest.mark.parametrize("error_type", [TypeError, ValueError, KeyError, MemoryError])
def test_read_tables_propagates_unexpected_exceptions(monkeypatch, error_type):
    def raise_error(*args, **kwargs):
        raise error_type

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", raise_error)
    with pytest.raises(error_type):
        list(read_tables(STORED_TABLE_PATH))


def test_get_nucleus_contours_respects_slice_offset():
    table = make_nuclei_table(9)[4:7]
    contours = nucleus_tables.get_nucleus_contours(table)
    assert [contour.ravel().tolist() for contour in contours] == table[CONTOUR_COLUMN].to_pylist()


def test_write_nuclei_preserves_text_in_csv(tmp_path):
    table = make_nuclei_table(50)
    nucleus_tables.write_nuclei(tmp_path, [table], True)
    rows = read_csv_rows(tmp_path / "nuclei.csv")
    assert {row["section"] for row in rows} == {"", "007", "'=胰"}
    assert [row["od_mean"] for row in rows] == list(map(str, table["od_mean"].to_numpy()))
    assert {row["at_edge"] for row in rows} == {"true", "false"}


@pytest.mark.parametrize("change", ["no table", "no detections", "truncated", "reformatted"])
def test_read_nucleus_contours_uses_either_file(tmp_path, change):
    table = make_nuclei_table(2000)
    nucleus_tables.write_nuclei(tmp_path, [table], False)
    detections_path = tmp_path / "nuclei.geojson"
    data = detections_path.read_bytes()
    match change:
        case "no table":
            (tmp_path / "nuclei.parquet").unlink()
        case "no detections":
            detections_path.unlink()
        case "truncated":
            detections_path.write_bytes(data[: len(data) // 2])
        case "reformatted":
            detections_path.write_bytes(data.replace(b"\n", b""))
    for row_indices in ([], [0], [1999], [0, 1, 128, 257, 900, 901, 1999], range(2000)):
        rows = table.take(np.array(row_indices, int))
        actual = nucleus_tables.read_nucleus_contours(tmp_path, rows["nucleus_id"].to_numpy())
        expected = nucleus_tables.get_nucleus_contours(rows)
        assert [contour.tolist() for contour in actual] == [contour.tolist() for contour in expected]
