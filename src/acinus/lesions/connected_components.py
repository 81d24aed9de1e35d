"""Streaming hole filling and connected component labeling, one band of rows at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from acinus.geometry import Array
from acinus.lesions.run_length import RunLengthMask, label_run_components

MIN_RUNS_PER_BATCH = 100_000


def iter_filled_components(
    bands: Iterable[tuple[RunLengthMask, int]], row_pitch: int
) -> Iterator[tuple[RunLengthMask, Array]]:
    """Yield batches of 8-connected components with their holes filled.

    Only the components that reach the last row of a band stay in memory for the next band.

    Args:
        bands: The runs of each band from the top down, with the band's exclusive bottom row.
        row_pitch: The row pitch of the runs.

    Yields:
        The runs of a batch, and the component index of each run. Indices start at 0 in every batch.
    """
    buffered_masks: list[RunLengthMask] = []
    pending_run_count = 0
    new_run_count = 0
    for band, bottom_row in bands:
        buffered_masks.append(band)
        new_run_count += len(band)
        # Waiting for as many new runs as pending ones keeps the time linear for a very large lesion.
        if new_run_count >= max(MIN_RUNS_PER_BATCH, pending_run_count):
            runs, component_indices, pending_runs = _split_complete_components(
                RunLengthMask.merge(buffered_masks), row_pitch, bottom_row
            )
            buffered_masks = [pending_runs]
            pending_run_count = len(pending_runs)
            new_run_count = 0
            if len(runs):
                yield runs, component_indices
    if pending_run_count + new_run_count:
        remaining_runs = RunLengthMask.merge(buffered_masks)
        # One empty row after the last run completes every component.
        bottom_row = int(remaining_runs.stops[-1]) // row_pitch + 2
        yield _split_complete_components(remaining_runs, row_pitch, bottom_row)[:2]


def _split_complete_components(
    runs: RunLengthMask, row_pitch: int, bottom_row: int
) -> tuple[RunLengthMask, Array, RunLengthMask]:
    """Separate the components that no row from `bottom_row` on can change.

    Returns:
        The filled runs of the complete components, the component index of each, and the pending runs.
    """
    last_row_offset = (bottom_row - 1) * row_pitch
    # The first gap starts above the map, so its label is that of the exterior.
    gap_starts = np.r_[-2 * row_pitch, runs.stops]
    gap_stops = np.r_[runs.starts, bottom_row * row_pitch]
    gap_labels = label_run_components(gap_starts, gap_stops, row_pitch, connect_diagonals=False)
    is_enclosed = gap_labels[1:-1] != gap_labels[0]
    reaches_last_row = np.isin(gap_labels[1:-1], gap_labels[gap_stops > last_row_offset])

    # Later rows may close a gap that reaches the last row, so components that border it or lie in it wait.
    filled_runs = runs.fill_gaps(is_enclosed)
    labels = label_run_components(filled_runs.starts, filled_runs.stops, row_pitch, connect_diagonals=True)
    is_pending = np.isin(labels, labels[filled_runs.starts >= last_row_offset])
    closed_runs = runs.fill_gaps(is_enclosed & ~reaches_last_row)
    filled_run_indices = np.searchsorted(filled_runs.starts, closed_runs.starts, "right") - 1
    _, component_indices = np.unique(labels[~is_pending], return_inverse=True)
    return filled_runs[~is_pending], component_indices, closed_runs[is_pending[filled_run_indices]]
