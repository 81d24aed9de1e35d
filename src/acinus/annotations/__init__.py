"""Manual labels: polygon annotations and masks, and their matching to slides."""

from acinus.annotations.formats.geojson import read_geojson
from acinus.annotations.formats.registry import is_annotation_file, read_annotations

__all__ = [
    "is_annotation_file",
    "read_annotations",
    "read_geojson",
]
