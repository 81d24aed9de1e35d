"""Building valid polygons from what other programs store: rings, corners, and holes without a parent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from acinus.annotations.annotation_set import Annotation, AnnotationFile, RgbColor
from acinus.geometry import Array

# Coordinates in nanometers across a whole glass slide are well below this.
MAX_COORDINATE_MAGNITUDE = 1e9
# Enough for an ellipse's area to be correct within 0.002%.
ELLIPSE_VERTEX_COUNT = 720
EMPTY_POLYGON = shapely.Polygon()


@dataclass
class AnnotationCollector:
    """Accumulates a file's annotations, and the number of skipped objects by type, during parsing."""

    annotations: list[Annotation] = field(default_factory=list)
    skipped_counts: Counter[str] = field(default_factory=Counter)

    def add_annotation(
        self, geometry: shapely.Geometry, class_name: str | None, color: RgbColor | None = None
    ) -> None:
        """Add an annotation with the whitespace of `class_name` collapsed, or skip it if it has no area."""
        if geometry.area:
            class_name = " ".join((class_name or "").split()) or None
            self.annotations.append(Annotation(geometry, class_name, color))
        else:
            self.skipped_counts["empty"] += 1

    def build_file(self, path: Path) -> AnnotationFile:
        """Return the collected content as that of the file `path`."""
        skipped_counts = {name: count for name, count in self.skipped_counts.items() if count}
        return AnnotationFile(path, self.annotations, skipped_counts)


def validate_coordinates(points: Array) -> Array:
    """Return `points`, or raise ValueError if a coordinate is NaN or exceeds MAX_COORDINATE_MAGNITUDE."""
    is_valid = np.abs(points) <= MAX_COORDINATE_MAGNITUDE
    if not is_valid.all():
        raise ValueError(
            f"invalid polygon coordinate {points[~is_valid][0]}: "
            f"expected a finite number with magnitude at most {MAX_COORDINATE_MAGNITUDE:g}"
        )
    return points


def repair_geometry(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return a valid geometry that covers everything that `geometry` encloses, even if it self-intersects."""
    if geometry.is_valid:
        return geometry
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def build_polygon(points: Array) -> shapely.Geometry:
    """Return the valid polygon with the vertices `points`, of shape (count, 2). It is empty for under 3."""
    if len(points) < 3:
        return EMPTY_POLYGON
    return repair_geometry(shapely.Polygon(validate_coordinates(points)))


def build_rectangle(corners: Array) -> shapely.Geometry:
    """Return the axis-aligned rectangle with two opposite `corners`, or the polygon through four."""
    if len(corners) == 2:
        (x0, y0), (x1, y1) = corners
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    return build_polygon(corners)


def build_ellipse(corners: Array) -> shapely.Geometry:
    """Return the axis-aligned ellipse that is inscribed in the bounding box of `corners`."""
    if not len(corners):
        return EMPTY_POLYGON
    validate_coordinates(corners)
    minimum = corners.min(axis=0)
    maximum = corners.max(axis=0)
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return build_polygon((minimum + maximum + (maximum - minimum) * unit_circle) / 2)


def subtract_holes(
    geometries: Sequence[shapely.Geometry], holes: Sequence[shapely.Geometry]
) -> tuple[list[shapely.Geometry], int]:
    """Subtract each hole from the geometries that it intersects, except for islands that it covers.

    Returns:
        The geometries in the same order, and the number of holes that were subtracted from none.
    """
    tree = shapely.STRtree(holes)
    remainders = []
    used_indices: set[int] = set()
    for geometry in geometries:
        candidate_indices = tree.query(geometry, "intersects").tolist()
        hole_indices = [index for index in candidate_indices if not holes[index].covers(geometry)]
        if hole_indices:
            geometry = geometry.difference(shapely.union_all([holes[index] for index in hole_indices]))
        remainders.append(geometry)
        used_indices.update(hole_indices)
    return remainders, len(holes) - len(used_indices)
