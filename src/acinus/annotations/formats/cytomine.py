"""Cytomine annotations, as JSON from its API or CSV from its client's scripts. Their y axis points up."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from acinus.annotations.annotation_set import AnnotationFile
from acinus.annotations.formats.base import read_annotation_bytes
from acinus.annotations.polygons import AnnotationCollector, repair_geometry, validate_coordinates
from acinus.errors import AnnotationError
from acinus.tables.reader import read_sheet

CYTOMINE_COLUMNS = {
    "wkt": ("wkt", "location"),
    "term": ("term", "terms", "term name"),
    "image": ("image", "image id"),
}
MAX_WKT_NESTING_DEPTH = 100
# The brackets and quotes of a Python list, and the ".0" that a spreadsheet may append to an integer.
TERM_NOISE_PATTERN = re.compile(r"[][']|(?<=\d)\.0+\b")

# One geometry is one cell, which may be far longer than the default limit.
csv.field_size_limit(2**26)


class _Record(NamedTuple):
    wkt: str
    term: str
    image_id: object


def read_cytomine_json(path: Path) -> AnnotationFile:
    """Read a collection, a list or one annotation. The class is the term, which is usually a numeric ID."""
    content = json.loads(read_annotation_bytes(path))
    items = content.get("collection", [content]) if isinstance(content, dict) else content
    records = (
        _Record(item["location"], ", ".join(map(str, item.get("term") or [])), item.get("image"))
        for item in items
        if not item.get("deleted")
    )
    return _parse_records(path, records)


def read_cytomine_csv(path: Path) -> AnnotationFile:
    """Read a table with a WKT column. The class is the term, which is usually a numeric ID."""
    records = []
    for row in read_sheet(path, CYTOMINE_COLUMNS, required_columns=["wkt"]):
        wkt = row.cells["wkt"]
        if not re.match(r"[A-Za-z ]+(\(|EMPTY)", wkt):
            raise AnnotationError(f"{row.location}: its WKT is {wkt[:20]!r}, and not an outline")
        term = TERM_NOISE_PATTERN.sub("", row.get_text("term") or "")
        records.append(_Record(wkt, term, row.get_text("image")))
    return _parse_records(path, records)


def _parse_records(path: Path, records: Iterable[_Record]) -> AnnotationFile:
    collector = AnnotationCollector()
    image_ids = set()
    for wkt, term, image_id in records:
        if wkt.upper().count("GEOMETRYCOLLECTION") > MAX_WKT_NESTING_DEPTH:
            raise ValueError(f"a geometry has more than {MAX_WKT_NESTING_DEPTH} nested collections")
        with np.errstate(invalid="ignore", over="ignore"):
            geometry = shapely.force_2d(shapely.from_wkt(wkt))
        validate_coordinates(shapely.get_coordinates(geometry))
        parts = shapely.get_parts(shapely.get_parts(geometry))
        polygons = [repair_geometry(part) for part in parts if part.geom_type == "Polygon"]
        if polygons:
            collector.add_annotation(shapely.union_all(polygons), None if term == "None" else term)
        else:
            collector.skipped_counts[geometry.geom_type] += 1
        image_ids.add(image_id)
    if len(image_ids) > 1:
        raise ValueError(f"it has the annotations of {len(image_ids)} images; export a file for each")
    return collector.build_file(path)
