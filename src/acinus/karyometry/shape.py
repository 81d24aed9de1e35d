"""Size and shape features, computed from the contours of all nuclei at once.

A point is the complex number x + iy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acinus.geometry import Array
from acinus.karyometry.contours import NucleusContours

MAX_HARMONIC_ORDER = 6
# Slightly off the centroid, so that no symmetry places three vertices of a contour on one ray from it.
HULL_PIVOT_UM = 1e-3 * np.exp(1j)
# Exceeds 2π, so that one sort orders the vertices by ring and then by angle.
RING_SORT_OFFSET = 8
MIN_CONVEX_CROSS_PRODUCT = 1e-12
ANGLE_TOLERANCE_RAD = 1e-8


@dataclass(frozen=True)
class _Rings:
    """The layout of closed rings in one concatenated array.

    Attributes:
        offsets: The index of each ring's first vertex, followed by the total number of vertices.
    """

    offsets: Array

    @classmethod
    def from_vertex_counts(cls, vertex_counts: Array) -> _Rings:
        return cls(np.cumsum(np.r_[0, vertex_counts]))

    def compute_sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.offsets[:-1])

    def compute_maximums(self, values: Array) -> Array:
        return np.maximum.reduceat(values, self.offsets[:-1])

    def broadcast_to_vertices(self, values: Array) -> Array:
        return np.repeat(values, np.diff(self.offsets))

    def get_previous(self, values: Array) -> Array:
        """Return the value of each vertex's predecessor in its ring."""
        previous_values = np.roll(values, 1)
        previous_values[self.offsets[:-1]] = values[self.offsets[1:] - 1]
        return previous_values


class _HullMeasurements(NamedTuple):
    """Measurements of each ring's convex hull."""

    area_um2: Array
    perimeter_um: Array
    max_feret_um: Array
    min_feret_um: Array


def compute_shape_features(contours: NucleusContours, um_per_px: float) -> dict[str, Array]:
    """Return the shape features of docs/features.md, with an element for each contour."""
    rings = _Rings(contours.contour_offsets)
    points = (contours.points[:, 0] + 1j * contours.points[:, 1]) * um_per_px
    # Area and moments follow from Green's theorem. Coordinates relative to the first vertex limit rounding.
    points -= rings.broadcast_to_vertices(points[rings.offsets[:-1]])
    previous_points = rings.get_previous(points)
    cross_products = _compute_cross_products(previous_points, points)
    double_signed_area = rings.compute_sums(cross_products)
    centroids = rings.compute_sums((previous_points + points) * cross_products) / (3 * double_signed_area)
    points -= rings.broadcast_to_vertices(centroids)
    previous_points = rings.get_previous(points)

    major_axis, minor_axis = _compute_axis_lengths(previous_points, points, double_signed_area, rings)
    area = np.abs(double_signed_area) / 2
    edge_lengths = np.abs(points - previous_points)
    perimeter = rings.compute_sums(edge_lengths)
    hull = _measure_convex_hulls(points, rings)
    features = {
        "area_um2": area,
        "perimeter_um": perimeter,
        "equivalent_diameter_um": 2 * np.sqrt(area / np.pi),
        "roundness": perimeter**2 / (4 * np.pi * area),
        "major_axis_um": major_axis,
        "minor_axis_um": minor_axis,
        "aspect_ratio": major_axis / minor_axis,
        "eccentricity": np.sqrt(1 - (minor_axis / major_axis) ** 2),
        "ellipse_fill": area / (np.pi / 4 * major_axis * minor_axis),
        "convex_area_um2": hull.area_um2,
        "solidity": area / hull.area_um2,
        "convexity": hull.perimeter_um / perimeter,
        "max_feret_um": hull.max_feret_um,
        "min_feret_um": hull.min_feret_um,
    }
    edge_fractions = edge_lengths / rings.broadcast_to_vertices(perimeter)
    return features | _compute_radial_features(previous_points, points, edge_fractions, rings)


def _compute_cross_products(first: Array, second: Array) -> Array:
    return np.asarray(first.real * second.imag - first.imag * second.real)


def _compute_axis_lengths(
    previous_points: Array, points: Array, double_signed_area: Array, rings: _Rings
) -> tuple[Array, Array]:
    """Return the major and minor axes of the ellipses with the second moments of rings centered on 0."""
    weights = _compute_cross_products(previous_points, points)
    weights /= rings.broadcast_to_vertices(6 * double_signed_area)
    x0: Array = previous_points.real
    y0: Array = previous_points.imag
    x1: Array = points.real
    y1: Array = points.imag
    variance_x = rings.compute_sums((x0 * x0 + x0 * x1 + x1 * x1) * weights)
    variance_y = rings.compute_sums((y0 * y0 + y0 * y1 + y1 * y1) * weights)
    mixed_terms = (x0 * y1 + x1 * y0) / 2
    covariance = rings.compute_sums((x0 * y0 + mixed_terms + x1 * y1) * weights)
    mean_variance = (variance_x + variance_y) / 2
    half_eigenvalue_gap = np.hypot((variance_x - variance_y) / 2, covariance)
    major_axis = 4 * np.sqrt(mean_variance + half_eigenvalue_gap)
    minor_axis = 4 * np.sqrt(mean_variance - half_eigenvalue_gap)
    return major_axis, minor_axis


def _measure_convex_hulls(points: Array, rings: _Rings) -> _HullMeasurements:
    """Measure the hulls of rings centered on 0. The Feret diameters are found with rotating calipers."""
    vertices, hulls = _compute_convex_hulls(points, rings)
    edge_starts = hulls.get_previous(vertices)
    edges = vertices - edge_starts
    # The vertex opposite an edge is where the edge direction has turned by a further half circle.
    turn_angles = np.angle(edges * hulls.get_previous(edges).conj())
    edge_angles = np.cumsum(turn_angles)
    # If the opposite edge is parallel, the tolerance selects its first vertex despite rounding.
    opposite_angles = edge_angles + (np.pi - ANGLE_TOLERANCE_RAD)
    last_angles = hulls.broadcast_to_vertices(edge_angles[hulls.offsets[1:] - 1])
    opposite_angles -= 2 * np.pi * (opposite_angles > last_angles)
    opposite_indices = np.searchsorted(edge_angles, opposite_angles)
    opposite_indices = np.maximum(opposite_indices, hulls.broadcast_to_vertices(hulls.offsets[:-1]))
    chords = edge_starts[opposite_indices] - edge_starts
    edge_lengths = np.abs(edges)
    negated_widths = _compute_cross_products(chords, edges) / edge_lengths
    return _HullMeasurements(
        area_um2=hulls.compute_sums(_compute_cross_products(edge_starts, vertices)) / 2,
        perimeter_um=hulls.compute_sums(edge_lengths),
        max_feret_um=hulls.compute_maximums(np.abs(chords)),
        min_feret_um=-hulls.compute_maximums(negated_widths),
    )


def _compute_convex_hulls(points: Array, rings: _Rings) -> tuple[Array, _Rings]:
    """Return the hulls of rings centered on 0, by a Graham scan that drops all concave vertices at once."""
    ring_indices = rings.broadcast_to_vertices(np.arange(len(rings.offsets) - 1))
    sort_keys = np.angle(points - HULL_PIVOT_UM) + RING_SORT_OFFSET * ring_indices
    points = points[np.argsort(sort_keys, kind="stable")]
    is_hull_vertex = np.ones(len(points), bool)
    # The remaining vertices of the rings that are not yet known to be convex.
    active_indices = np.arange(len(points))
    active_rings = rings
    while len(active_indices):
        active_points = points[active_indices]
        edges = active_points - active_rings.get_previous(active_points)
        turns = _compute_cross_products(active_rings.get_previous(edges), edges)
        is_previous_concave = turns < MIN_CONVEX_CROSS_PRODUCT
        is_hull_vertex[active_rings.get_previous(active_indices)[is_previous_concave]] = False
        has_ring_changed = active_rings.compute_maximums(is_previous_concave)
        stays_active = is_hull_vertex[active_indices] & active_rings.broadcast_to_vertices(has_ring_changed)
        active_indices = active_indices[stays_active]
        active_rings = _Rings.from_vertex_counts(active_rings.compute_sums(stays_active)[has_ring_changed])
    return points[is_hull_vertex], _Rings.from_vertex_counts(rings.compute_sums(is_hull_vertex))


def _compute_radial_features(
    previous_points: Array, points: Array, edge_fractions: Array, rings: _Rings
) -> dict[str, Array]:
    """Describe the distance from the centroid along each contour, weighting edges by `edge_fractions`."""
    radii = np.abs(previous_points + points) / 2
    mean_radius = rings.compute_sums(radii * edge_fractions)
    deviations = radii - rings.broadcast_to_vertices(mean_radius)
    variance = rings.compute_sums(deviations**2 * edge_fractions)
    features = {
        "radius_mean_um": mean_radius,
        "radius_sd_um": np.sqrt(variance),
        "radius_min_um": -rings.compute_maximums(-radii),
        "radius_max_um": rings.compute_maximums(np.abs(points)),
    }
    # Each preceding ring adds exactly 1 to the arc position, which does not change the phase.
    arc_positions = np.cumsum(edge_fractions) - edge_fractions / 2
    phasors = np.exp(2j * np.pi * arc_positions)
    fourier_terms = deviations * edge_fractions * phasors
    for order in range(2, MAX_HARMONIC_ORDER + 1):
        fourier_terms *= phasors
        coefficients = rings.compute_sums(fourier_terms)
        features[f"harmonic_{order}"] = 2 * np.abs(coefficients) / mean_radius
    return features
