"""The animals' values in the layout of GraphPad Prism's grouped tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from acinus.cohort.assembly import Cohort
from acinus.cohort.measures import MeasureGroup
from acinus.cohort.time_course import get_time_series_groups
from acinus.geometry import Array
from acinus.tables.writer import Table
from acinus.utils.names import make_unique_name, normalize_file_name
from acinus.utils.text_format import slugify

# Excel allows 31 characters, which leaves room for a suffix that makes the name unique.
MAX_SHEET_NAME_LENGTH = 28


def build_prism_sheets(cohort: Cohort) -> dict[str, Table]:
    """Return one worksheet for each measure group.

    A worksheet stacks tables that have a title column and an equal number of columns for each series of
    groups. The last table gives the animals' names in the same layout.
    """
    has_row_factor = cohort.time_factor is not None or len(cohort.design.factors) > 1
    build_sheet = _build_two_way_sheet if has_row_factor else _build_one_way_sheet
    sheets: dict[str, Table] = {}
    for measure_group in cohort.measure_groups:
        values_by_name = {
            measure.name: values
            for measure, values in cohort.values_by_measure.items()
            if measure.measure_group == measure_group
        }
        used_names = {normalize_file_name(name) for name in sheets}
        name = make_unique_name(slugify(measure_group.title)[:MAX_SHEET_NAME_LENGTH], used_names)
        sheets[name] = build_sheet(cohort, measure_group, values_by_name)
    return sheets


def _build_one_way_sheet(
    cohort: Cohort, measure_group: MeasureGroup, values_by_name: Mapping[str, Array]
) -> Table:
    """Return one table with a row for each measure."""
    groups_by_series = {label: [index] for index, label in enumerate(cohort.group_labels)}
    column_groups = list(groups_by_series.values())
    rows = [[name, *_arrange_cells(cohort, values, column_groups)] for name, values in values_by_name.items()]
    rows.append([])
    rows.append(["animal", *_arrange_cells(cohort, np.array(cohort.animals, object), column_groups)])
    return Table([measure_group.unit, *_build_headings(cohort, list(groups_by_series))], rows)


def _build_two_way_sheet(
    cohort: Cohort, measure_group: MeasureGroup, values_by_name: Mapping[str, Array]
) -> Table:
    """Return one table for each measure, with a row for each level of the last factor."""
    design = cohort.design
    groups_by_series = get_time_series_groups(cohort)
    headings = _build_headings(cohort, list(groups_by_series))
    values_by_title = {f"{name} ({measure_group.unit})": values for name, values in values_by_name.items()}
    values_by_title["animal"] = np.array(cohort.animals, object)
    rows: list[list[object]] = []
    for title, values in values_by_title.items():
        rows.append([title, *headings])
        for level in cohort.factors[design.factors[-1]].levels:
            column_groups = [
                [index for index in series_groups if design.groups[index][-1] == level]
                for series_groups in groups_by_series.values()
            ]
            rows.append([level, *_arrange_cells(cohort, values, column_groups)])
        rows.append([])
    return Table([str(cell) for cell in rows[0]], rows[1:])


def _build_headings(cohort: Cohort, series_names: Sequence[str]) -> list[str]:
    replicate_count = max(cohort.group_sizes)
    return [name or "all" for name in series_names for _ in range(replicate_count)]


def _arrange_cells(cohort: Cohort, values: Array, column_groups: Sequence[list[int]]) -> list[object]:
    """Concatenate the values of each list of group indices, padding each to the largest group's size."""
    replicate_count = max(cohort.group_sizes)
    cells: list[object] = []
    for group_indices in column_groups:
        replicates = values[np.isin(cohort.group_indices, group_indices)].tolist()
        cells += replicates
        cells += [None] * (replicate_count - len(replicates))
    return cells
