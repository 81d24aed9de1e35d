"""The polygon operations of the annotation editor, all on QuPath's coordinate grid."""

from collections.abc import Sequence

import shapely

# QuPath's precision. On a finer grid, its rounding could make a polygon invalid.
COORDINATE_PRECISION_PX = 0.01
MIN_FRAGMENT_AREA_PX2 = 0.5


def snap_geometry(geometry: shapely.Geometry) -> shapely.Geometry:
    """Snap `geometry` to the grid, and drop its lines, points and polygons below MIN_FRAGMENT_AREA_PX2."""
    snapped_geometry = shapely.set_precision(geometry, COORDINATE_PRECISION_PX)
    # The parts of a geometry collection may be multipolygons.
    parts = shapely.get_parts(shapely.get_parts(snapped_geometry))
    polygons = [part for part in parts if part.area >= MIN_FRAGMENT_AREA_PX2]
    return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)


def subtract_stroke(
    geometry: shapely.Geometry,
    stroke: shapely.Geometry,
    earlier_geometries: Sequence[shapely.Geometry],
    later_geometries: Sequence[shapely.Geometry],
) -> shapely.Geometry:
    """Return `geometry` minus `stroke`, such that no pixel outside `stroke` changes class.

    Where polygons overlap, the smaller has priority, or the later in the file if their areas are equal.
    A fragment that becomes small enough to gain priority therefore also loses the overlapping area.

    Args:
        geometry: The annotation to cut.
        stroke: The area to remove.
        earlier_geometries: The intersecting annotations of other classes that precede it in the file.
        later_geometries: Those that follow it.
    """
    if not earlier_geometries and not later_geometries:
        return shapely.difference(geometry, stroke, grid_size=COORDINATE_PRECISION_PX)
    earlier_polygons = [part for other in earlier_geometries for part in shapely.get_parts(other)]
    later_polygons = [part for other in later_geometries for part in shapely.get_parts(other)]
    fragments = []
    for polygon in shapely.get_parts(geometry):
        priority_polygons = [other for other in earlier_polygons if other.area < polygon.area]
        priority_polygons += [other for other in later_polygons if other.area <= polygon.area]
        remainder = shapely.difference(polygon, stroke, grid_size=COORDINATE_PRECISION_PX)
        for fragment in shapely.get_parts(remainder):
            fragments.append(snap_geometry(_preserve_priority(fragment, priority_polygons)))
    return shapely.union_all(fragments, grid_size=COORDINATE_PRECISION_PX)


def has_significant_overlap(geometry: shapely.Geometry, other: shapely.Geometry) -> bool:
    """Return whether `other` overlaps `geometry` by more than the rounding error along its boundary."""
    return bool(shapely.intersection(other, geometry).area > COORDINATE_PRECISION_PX * geometry.length)


def _preserve_priority(
    fragment: shapely.Geometry, priority_polygons: Sequence[shapely.Geometry]
) -> shapely.Geometry:
    """Subtract `priority_polygons` from `fragment`, unless all that intersect it are smaller than it."""
    overlapping = [polygon for polygon in priority_polygons if polygon.intersects(fragment)]
    rounding_error_px2 = COORDINATE_PRECISION_PX * fragment.length
    if all(polygon.area < fragment.area - rounding_error_px2 for polygon in overlapping):
        return fragment
    return shapely.difference(fragment, shapely.union_all(overlapping), grid_size=COORDINATE_PRECISION_PX)
