"""The contributions of a class map to its animal's measures."""

from collections.abc import Iterator

from acinus.cohort.measures import (
    ALTERNATE_COMPOSITION_GROUP_BY_BASIS,
    ARTIFACT_MEASURE,
    CLASS_GROUP_COMPOSITION_GROUP,
    COMPOSITION_GROUP,
    GRADE_DISTRIBUTION_GROUP,
    LESION_BURDEN_GROUP,
    LESION_COUNT_GROUP,
    LESION_DENSITY_GROUP,
    OUT_OF_DISTRIBUTION_MEASURE,
    PERCENT,
    STAINED_LESION_BURDEN_GROUP,
    UM2_PER_MM2,
    WHITE_SPACE_MEASURE,
    Measure,
    MeasureContribution,
    MeasureGroup,
)
from acinus.study import SlideResult
from acinus.utils.names import format_grade_name


def iter_class_map_contributions(result: SlideResult) -> Iterator[MeasureContribution]:
    """Yield the contributions of a slide or section. Classes and lesions that were not assessed have none."""
    if not result.areas:
        return
    yield from _iter_composition_contributions(result)
    white_space_um2 = result.organ_area_um2 - result.stained_area_um2
    yield MeasureContribution(WHITE_SPACE_MEASURE, PERCENT * white_space_um2, result.organ_area_um2)
    yield from iter_flagged_tissue_contributions(result)
    yield from _iter_lesion_contributions(result)


def iter_flagged_tissue_contributions(result: SlideResult) -> Iterator[MeasureContribution]:
    """Yield the out-of-distribution and artifact percentages, each only if that check was run."""
    record = result.record
    if record.out_of_distribution_area_um2 is not None:
        yield MeasureContribution(
            OUT_OF_DISTRIBUTION_MEASURE, PERCENT * record.out_of_distribution_area_um2, result.organ_area_um2
        )
    if record.artifact_area_um2 is not None:
        yield MeasureContribution(
            ARTIFACT_MEASURE, PERCENT * record.artifact_area_um2, record.inspected_area_um2
        )


def _iter_composition_contributions(result: SlideResult) -> Iterator[MeasureContribution]:
    if result.recipe.shares_of == "area":
        area_column = "area_um2"
        alternate_column = "stained_area_um2"
        alternate_total_um2 = result.stained_area_um2
    else:
        area_column = "stained_area_um2"
        alternate_column = "area_um2"
        alternate_total_um2 = result.organ_area_um2
    alternate_group = ALTERNATE_COMPOSITION_GROUP_BY_BASIS[result.recipe.shares_of]
    class_rows = [row for row in result.iter_area_rows() if row["share"] is not None]
    total_um2 = sum(row[area_column] for row in class_rows)
    for row in class_rows:
        measure = Measure(COMPOSITION_GROUP, row["class"])
        yield MeasureContribution(measure, PERCENT * row[area_column], total_um2)
        measure = Measure(alternate_group, row["class"])
        yield MeasureContribution(measure, PERCENT * row[alternate_column], alternate_total_um2)
    for row in result.iter_group_rows():
        if row["share"] is not None:
            measure = Measure(CLASS_GROUP_COMPOSITION_GROUP, row["group"])
            yield MeasureContribution(measure, PERCENT * row[area_column], total_um2)


def _iter_lesion_contributions(result: SlideResult) -> Iterator[MeasureContribution]:
    count_by_type = {total.lesion: total.count for total in result.record.lesions if total.grade is None}
    lesion_types = list(count_by_type)
    totals = sorted(
        result.record.lesions, key=lambda total: (lesion_types.index(total.lesion), total.grade or 0)
    )
    for total in totals:
        ratio_by_group: dict[MeasureGroup, tuple[float, float]] = {
            LESION_DENSITY_GROUP: (total.count, result.organ_area_um2 / UM2_PER_MM2),
            LESION_COUNT_GROUP: (total.count, 1),
            LESION_BURDEN_GROUP: (PERCENT * total.area_um2, result.organ_area_um2),
            STAINED_LESION_BURDEN_GROUP: (PERCENT * total.stained_area_um2, result.stained_area_um2),
        }
        name = total.lesion
        family = ""
        if total.grade is not None:
            name = format_grade_name(total.lesion, total.grade)
            family = total.lesion
            ratio_by_group[GRADE_DISTRIBUTION_GROUP] = (PERCENT * total.count, count_by_type[total.lesion])
        for measure_group, (numerator, denominator) in ratio_by_group.items():
            yield MeasureContribution(Measure(measure_group, name, family), numerator, denominator)
