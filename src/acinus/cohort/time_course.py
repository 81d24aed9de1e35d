"""Time courses: each animal's value relative to the mean of its series at the reference time."""

import numpy as np

from acinus.cohort.assembly import Cohort
from acinus.cohort.measures import PERCENT
from acinus.geometry import Array


def get_time_series_groups(cohort: Cohort) -> dict[str, list[int]]:
    """Map each series' name to the indices of its groups.

    A series is a set of groups that differ only in the design's last factor, which is time if the design
    has a time factor. With a single factor there is one series, whose name is empty.
    """
    groups_by_series: dict[str, list[int]] = {}
    for group_index, levels in enumerate(cohort.design.groups):
        name = cohort.design.format_level_name(0, levels[0]) if len(levels) > 1 else ""
        groups_by_series.setdefault(name, []).append(group_index)
    return groups_by_series


def compute_percent_of_reference(cohort: Cohort, values: Array) -> Array:
    """Return one value per animal as a percentage of the reference mean; NaN if that is missing or 0."""
    percentages = np.full(len(values), np.nan)
    reference_time = cohort.reference_levels[-1]
    for series_groups in get_time_series_groups(cohort).values():
        reference_groups = [
            index for index in series_groups if cohort.design.groups[index][-1] == reference_time
        ]
        reference_values = values[np.isin(cohort.group_indices, reference_groups) & ~np.isnan(values)]
        if reference_values.any():
            series_mask = np.isin(cohort.group_indices, series_groups)
            percentages[series_mask] = PERCENT * values[series_mask] / reference_values.mean()
    return percentages
