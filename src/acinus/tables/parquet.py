"""Streaming Arrow tables to and from Parquet files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from acinus.errors import StudyError
from acinus.geometry import Array

# The maximum number of rows in a row group, and in a table that is read.
MAX_ROW_GROUP_ROWS = 8192
# The name and type of the contour column. Each cell is a list of alternating x and y coordinates.
CONTOUR_COLUMN = "outline_px"
CONTOUR_COLUMN_TYPE = pa.list_(pa.field("element", pa.float32()))


def build_table(columns: Mapping[str, Array]) -> pa.Table:
    """Convert NumPy columns to a table. Object arrays become strings; None and masked values become null."""
    arrays = {}
    for name, values in columns.items():
        arrow_type = pa.string() if values.dtype == object else None
        arrays[name] = pa.array(values, arrow_type)
    return pa.table(arrays)


def replace_column(table: pa.Table, name: str, values: Array) -> pa.Table:
    """Return `table` with `values` in its existing column `name`."""
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def iter_rows(table: pa.Table, column_names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Yield a tuple of the values of `column_names` for each row, with None for null."""
    return zip(*(table[name].to_pylist() for name in column_names), strict=True)


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write `tables`, which share a schema, to one file. There must be at least one, which may be empty."""
    tables = iter(tables)
    first_table = next(tables)
    schema = first_table.schema
    string_column_names = [field.name for field in schema if field.type == pa.string()]
    with (
        path.open("wb") as file,
        pq.ParquetWriter(
            file, schema, use_dictionary=string_column_names, write_page_checksum=True
        ) as writer,
    ):
        for table in chain([first_table], tables):
            if len(table):
                writer.write_table(table, MAX_ROW_GROUP_ROWS)


def read_column_names(path: Path) -> list[str]:
    """Return the column names of a Parquet file, without reading its rows."""
    with _open_parquet(path) as reader:
        return list(reader.schema_arrow.names)


def read_tables(path: Path, column_names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield at least one table, of at most GROUP_ROWS rows each. If given, only `column_names` are read."""
    with _open_parquet(path) as reader:
        stored_names = reader.schema_arrow.names
        requested_names = list(dict.fromkeys(column_names or stored_names))
        for name in requested_names:
            if name not in stored_names:
                raise StudyError(f"{path}: has no column {name!r}; find this slide's nuclei again")
        if not reader.metadata.num_rows:
            yield reader.schema_arrow.empty_table().select(requested_names)
        for batch in reader.iter_batches(MAX_ROW_GROUP_ROWS, columns=requested_names, use_threads=False):
            batch.validate(full=True)
            yield pa.table(batch)


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Open `path`, converting I/O and decoding errors to StudyError. Other exceptions propagate."""
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    except PermissionError:
        raise
    except (OSError, UnicodeDecodeError, pa.ArrowInvalid) as error:
        raise StudyError(f"{path}: is missing or damaged; find this slide's nuclei again") from error
