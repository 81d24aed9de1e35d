"""Tests of whether a lesion's positive cells are distributed unevenly among its grades."""

import math

import numpy as np
from scipy.special import chdtrc, xlogy

from acinus.geometry import Array

MAX_SPATIAL_BLOCKS = 400
CELLS_PER_BLOCK = 2
# The largest shift, as a fraction of the distance from the lesion's center to its edge.
MAX_SHIFT_FRACTION = 0.35
MAX_PERMUTATIONS = 2000
PERMUTATIONS_PER_ROUND = 200
EARLY_STOP_EXCEEDANCE_COUNT = 20


def compute_g_statistic(observed: Array, weights: Array) -> Array:
    """Return the G statistic along the last axis, with expected counts proportional to `weights`."""
    expected = weights * observed.sum(-1, keepdims=True) / weights.sum(-1, keepdims=True).clip(1e-12)
    return np.asarray(2 * xlogy(observed, observed / expected.clip(1e-12)).sum(-1)).clip(0)


def compute_g_test_p_value(observed: Array, weights: Array) -> float:
    """Return the p-value of a G-test, which assumes that cells are independent."""
    return float(chdtrc(len(observed) - 1, compute_g_statistic(observed, weights)))


def compute_spatial_permutation_p_value(
    points: Array, grades: Array, is_positive: Array, rng: np.random.Generator
) -> float:
    """Return the p-value of G under random rigid transformations of the cells relative to the grade map.

    Cells are binned into square blocks, which are rotated, mirrored and shifted together. That preserves
    clusters of every size. Permuting blocks individually would break up clusters larger than a block, and
    multiply the false-positive rate.

    Args:
        points: The cells' (x, y) coordinates, in any unit.
        grades: The index of the grade at each cell, from 0.
        is_positive: Whether each cell is positive.
        rng: The source of the transformations.
    """
    grid_indices = _assign_grid_indices(points)
    # Block positions are complex numbers x + iy, so that multiplication rotates and conjugation mirrors them.
    block_positions, block_indices = np.unique(grid_indices @ [1, 1j], return_inverse=True)
    block_count = len(block_positions)
    cell_counts = np.bincount(block_indices)
    positive_counts = np.bincount(block_indices, is_positive)
    # The extra last row, of zeros, is for positions outside the lesion.
    grade_fractions = np.zeros((block_count + 1, grades.max() + 1), np.float32)
    np.add.at(grade_fractions, (block_indices, grades), 1 / cell_counts[block_indices])
    block_grid = np.full(grid_indices.max(axis=0) + 2, block_count)
    block_grid[*grid_indices.T] = block_indices

    def compute_statistic(positions: Array) -> Array:
        x = np.rint(positions.real).astype(int).clip(0, block_grid.shape[0] - 1)
        y = np.rint(positions.imag).astype(int).clip(0, block_grid.shape[1] - 1)
        fractions = grade_fractions[block_grid[x, y]]
        cells_by_grade = cell_counts @ fractions
        g_statistic = compute_g_statistic(positive_counts @ fractions, cells_by_grade)
        # With clustered cells G grows with the area, and a transformed lesion overlaps only part of itself.
        return np.asarray(g_statistic / cells_by_grade.sum(axis=-1).clip(1))

    # The tolerance makes ties count as exceedances despite rounding errors.
    threshold = compute_statistic(block_positions) * (1 - 1e-5) - 1e-9
    center = block_positions.mean()
    offsets = block_positions - center
    exceedance_count = 0
    permutation_count = 0
    # Besag and Clifford's early stopping: a large p-value need not be precise.
    while permutation_count < MAX_PERMUTATIONS and exceedance_count < EARLY_STOP_EXCEEDANCE_COUNT:
        rotations = np.exp(2j * np.pi * rng.random((PERMUTATIONS_PER_ROUND // 2, 2, 1)))
        shifts = MAX_SHIFT_FRACTION * rng.choice(offsets, rotations.shape)
        transformed_offsets = np.array([offsets, offsets.conj()]) * rotations + shifts
        exceedance_count += int((compute_statistic(transformed_offsets + center) >= threshold).sum())
        permutation_count += PERMUTATIONS_PER_ROUND
    return (exceedance_count + 1) / (permutation_count + 1)


def _assign_grid_indices(points: Array) -> Array:
    """Return the (x, y) indices of each point's block. They start at 1, to leave an empty border."""
    centered = points - points.mean(axis=0)
    # After whitening, an elongated lesion still overlaps itself when it is rotated.
    variances, axes = np.linalg.eigh(np.cov(centered.T))
    whitened = centered @ axes / np.sqrt(variances.clip(1e-9 * variances.max() + 1e-12))
    target_block_count = min(len(points) / CELLS_PER_BLOCK, MAX_SPATIAL_BLOCKS)
    block_side = math.sqrt(np.ptp(whitened, axis=0).clip(1).prod() / target_block_count)
    return np.asarray(((whitened - whitened.min(axis=0)) // block_side).astype(int) + 1)
