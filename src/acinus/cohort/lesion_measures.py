"""The table of a cohort's individual lesions, and the measures that are computed from it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from acinus.cohort.lesion_tables import assign_labels, read_lesions, split_lesions
from acinus.cohort.measures import (
    AREA_CONCENTRATION_GROUP,
    LESION_SIZE_GROUP,
    PERCENT,
    SHANNON_INDEX_GROUP,
    MeasureGroup,
)
from acinus.geometry import Array
from acinus.study import SlideResult
from acinus.study.file_names import LESIONS_FILE
from acinus.tables.writer import format_class_column_name

ANIMAL_INDEX_COLUMN = "animal_index"
# The animal index of a lesion in a section that is not part of the cohort.
NO_ANIMAL = -1


def read_cohort_lesions(
    results: Sequence[SlideResult], animal_index_by_label: Mapping[str, int]
) -> pd.DataFrame:
    """Concatenate the `lesions.csv` rows of `results`, adding the columns slide and ANIMAL_INDEX_COLUMN.

    Each file is read once, however many of its slide's sections are in `results`.
    """
    sections_by_source: dict[tuple[str, Path], dict[str | None, int]] = {}
    for result in results:
        if any(total.count for total in result.record.lesions):
            animal_index_by_section = sections_by_source.setdefault((result.slide, result.folder), {})
            animal_index_by_section[result.section] = animal_index_by_label[result.label]
    # `SlideResult.exclude_out_of_distribution` marks its result by removing the quality record.
    in_distribution_directories = {result.folder for result in results if result.record.quality is None}

    tables = []
    for (slide, directory), animal_index_by_section in sections_by_source.items():
        table = assign_labels(read_lesions(directory / LESIONS_FILE), slide=slide)
        if None in animal_index_by_section:
            table[ANIMAL_INDEX_COLUMN] = animal_index_by_section[None]
        else:
            animal_indices = table["section"].map(animal_index_by_section)
            table[ANIMAL_INDEX_COLUMN] = animal_indices.fillna(NO_ANIMAL).astype(int)
        is_included = table[ANIMAL_INDEX_COLUMN] != NO_ANIMAL
        if directory in in_distribution_directories and "unfamiliar" in table:
            is_included &= table["unfamiliar"] == 0
        tables.append(table[is_included])
    if not tables:
        return pd.DataFrame({ANIMAL_INDEX_COLUMN: np.zeros(0, int)})
    return pd.concat(tables, ignore_index=True)


def get_animal_indices(lesions: pd.DataFrame) -> Array:
    """Return the index of each lesion's animal in `Cohort.animals`."""
    return lesions[ANIMAL_INDEX_COLUMN].to_numpy()


def summarize_lesions_by_animal(lesions: pd.DataFrame) -> Iterator[tuple[MeasureGroup, int, float]]:
    """Yield (measure group, animal index, value) for the measures that are not ratios of sums.

    `lesions` must be of one type. The Shannon index is omitted if that type has only one class.
    """
    class_fractions = lesions.filter(like="share_of_")
    has_several_classes = np.count_nonzero(class_fractions.notna().to_numpy().any(axis=0)) > 1
    required_columns = lesions.filter([ANIMAL_INDEX_COLUMN, "area_um2", "shannon"])
    for animal_index, animal_lesions in split_lesions(required_columns, ANIMAL_INDEX_COLUMN).items():
        areas_um2 = np.sort(animal_lesions["area_um2"].to_numpy())[::-1]
        half_area_count = int(np.searchsorted(np.cumsum(areas_um2), areas_um2.sum() / 2)) + 1
        yield LESION_SIZE_GROUP, animal_index, np.exp(np.log(areas_um2).mean())
        yield AREA_CONCENTRATION_GROUP, animal_index, PERCENT * half_area_count / len(areas_um2)
        if has_several_classes:
            yield SHANNON_INDEX_GROUP, animal_index, animal_lesions["shannon"].to_numpy(float).mean()


def get_lesion_areas_by_grade(
    results: Sequence[SlideResult], lesion_type: str, lesions: pd.DataFrame
) -> dict[int | None, Array]:
    """Map each grade to its area in µm² in each of `lesions`; empty if `lesion_type` is not graded."""
    areas_by_grade: dict[int | None, Array] = {}
    recipe_by_analysis = {result.analysis: result.recipe for result in results}
    for recipe in recipe_by_analysis.values():
        for rule in recipe.lesions:
            if rule.name != lesion_type or not recipe.is_graded(rule):
                continue
            for tissue_class in recipe.get_group_classes(rule):
                column = format_class_column_name("um2", tissue_class.name)
                if column in lesions:
                    areas_by_grade[tissue_class.grade] = lesions[column].fillna(0).to_numpy()
    return areas_by_grade


def compute_grade_composition(
    lesions: pd.DataFrame, areas_by_grade: Mapping[int | None, Array]
) -> dict[tuple[int, int], Array]:
    """Pool lesion areas by animal and overall grade.

    Args:
        lesions: The lesions of one graded type.
        areas_by_grade: The result of `get_lesion_areas_by_grade` for `lesions`.

    Returns:
        For each (animal index, overall grade), the percentage of the pooled area in each grade.
    """
    areas_um2 = pd.DataFrame(np.column_stack(list(areas_by_grade.values())))
    totals_um2 = areas_um2.groupby([get_animal_indices(lesions), lesions["grade"].to_numpy()]).sum()
    keys: list[tuple[int, float]] = totals_um2.index.to_list()
    return {
        (animal_index, int(overall_grade)): PERCENT * (sums_um2 / sums_um2.sum())
        for (animal_index, overall_grade), sums_um2 in zip(keys, totals_um2.to_numpy(), strict=True)
    }
