"""Finding which of many points lie in each of many geometries."""

import numpy as np
import shapely

from acinus.geometry import Array


class PointIndex:
    """Points of shape (point_count, 2), as x and y or NaN, sorted by y so that a query tests only a band."""

    def __init__(self, points: Array) -> None:
        self._points = points
        self._y_order = np.argsort(points[:, 1])
        self._sorted_y = points[self._y_order, 1]

    def find_inside(self, geometry: shapely.Geometry) -> Array:
        """Return the indices of the points that `geometry` contains."""
        left, top, right, bottom = geometry.bounds
        start, stop = np.searchsorted(self._sorted_y, [top, bottom])
        candidates = self._y_order[start:stop]
        x = self._points[candidates, 0]
        candidates = candidates[(x >= left) & (x <= right)]
        return np.asarray(candidates[shapely.contains_xy(geometry, *self._points[candidates].T)])
