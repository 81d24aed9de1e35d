"""Contour tracing on runs. A contour contains exactly its pixels' centers, and touches no other contour."""

import numpy as np
import shapely

from acinus.geometry import Array
from acinus.lesions.run_length import RunLengthMask

# A contour stays at least 0.354 px from any pixel center. The difference allows for rounded coordinates.
SIMPLIFY_TOLERANCE_PX = 0.32


def trace_component_contours(
    runs: RunLengthMask, component_indices: Array, row_pitch: int
) -> tuple[Array, Array]:
    """Trace the closed contour of each component.

    A contour passes through the midpoints of the outer pixel edges, so diagonal neighbors share one ring.

    Args:
        runs: The runs of components without holes.
        component_indices: The component of each run.
        row_pitch: The row pitch of `runs`.

    Returns:
        The x and y of the vertices of all rings, in map pixels, and the stop index of each ring.
    """
    # Each run has two vertical edges. A contour goes up the left one (even index) and down the right one.
    edge_offsets = np.column_stack([runs.starts, runs.stops]).ravel()
    next_edges = _find_next_edges(edge_offsets, row_pitch)
    _, first_runs = np.unique(component_indices, return_index=True)
    edge_order = _order_edges_by_ring(next_edges, 2 * first_runs)

    rows, columns = np.divmod(edge_offsets, row_pitch)
    x = columns[edge_order]
    y = rows[edge_order]
    step_x = (columns[next_edges] - columns)[edge_order]
    exit_y = y + edge_order % 2
    half_step_x = np.sign(step_x) / 2
    # Each edge has three candidate vertices: its midpoint, and both ends of the step to the next edge.
    vertices = np.stack([x, y + 0.5, x + half_step_x, exit_y, x + step_x - half_step_x, exit_y], axis=1)
    vertices = vertices.reshape(-1, 3, 2)
    ring_indices = component_indices[edge_order // 2]

    # Collinear vertices are dropped here, which is much faster than leaving them to the simplification.
    starts_ring = np.r_[True, ring_indices[1:] != ring_indices[:-1]]
    is_long_step = np.abs(step_x) > 1
    is_corner = starts_ring | (step_x != np.roll(step_x, 1)) | is_long_step
    reverses_direction = (step_x != 0) & (edge_order % 2 != next_edges[edge_order] % 2)
    is_vertex = np.column_stack([is_corner, is_long_step | reverses_direction, is_long_step])
    rings = shapely.linearrings(vertices[is_vertex], indices=np.repeat(ring_indices, is_vertex.sum(axis=1)))
    # A line string is simplified without a validity check, which these rings cannot fail.
    closed_vertices, ring_indices = shapely.get_coordinates(rings, return_index=True)
    lines = shapely.linestrings(closed_vertices, indices=ring_indices)
    lines = shapely.simplify(lines, SIMPLIFY_TOLERANCE_PX, preserve_topology=False)
    return shapely.get_coordinates(lines), np.cumsum(shapely.get_num_coordinates(lines))


def _find_next_edges(edge_offsets: Array, row_pitch: int) -> Array:
    """Return the index of the edge that follows each edge along its contour.

    On each boundary between two rows, the endpoints of the edges pair up from left to right.
    """
    edge_count = len(edge_offsets)
    is_right_edge = np.arange(edge_count) % 2
    # Where two endpoints coincide the left edge sorts first, which connects diagonal neighbors.
    endpoint_keys = np.r_[2 * edge_offsets + is_right_edge, 2 * (edge_offsets + row_pitch) + is_right_edge]
    endpoint_pairs = np.argsort(endpoint_keys, kind="stable").reshape(-1, 2)
    # A contour leaves a left edge at its top endpoint, and a right edge at its bottom one.
    is_first_exit = endpoint_pairs[:, 0] % 2 == endpoint_pairs[:, 0] // edge_count
    endpoint_pairs %= edge_count
    first_edges, second_edges = endpoint_pairs.T
    source_edges = np.where(is_first_exit, first_edges, second_edges)
    next_edges = np.empty(edge_count, np.intp)
    next_edges[source_edges] = np.where(is_first_exit, second_edges, first_edges)
    return next_edges


def _order_edges_by_ring(next_edges: Array, first_edges: Array) -> Array:
    """Return the edge indices ring by ring, by linking each ring's last edge to the next ring's first."""
    # SciPy is slow to import.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    edge_count = len(next_edges)
    redirects = np.arange(edge_count)
    redirects[first_edges] = np.roll(first_edges, -1)
    row_offsets = np.arange(edge_count + 1)
    chain = csr_array((np.ones(edge_count), redirects[next_edges], row_offsets), (edge_count, edge_count))
    return np.asarray(breadth_first_order(chain, first_edges[0], return_predecessors=False), np.intp)
