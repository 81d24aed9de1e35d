"""The types that describe a measure, and the measures of a class map.

Most measures are ratios. Each slide or section yields a `MeasureContribution`, and an animal's value is the
sum of its numerators over the sum of its denominators. To add a kind of result to the report, yield its
contributions in `pooling.py`: the tests, figures and tables are derived from them.
"""

from dataclasses import dataclass

UM2_PER_MM2 = 1e6
PERCENT = 100


@dataclass(frozen=True)
class MeasureGroup:
    """Measures of one quantity, which share a heading and a figure. Tables call this a topic.

    Attributes:
        title: The heading in the report.
        unit: The label of the value axis.
        has_time_course: Whether the group is also plotted against time, if the design has a time factor.
        is_compositional: Whether the measures of a family sum to 100%.
        is_marker_group: Whether the measures come from a marker, which not every slide is expected to have.
    """

    title: str
    unit: str
    has_time_course: bool = False
    is_compositional: bool = False
    is_marker_group: bool = False


@dataclass(frozen=True)
class Measure:
    """One value per animal. P values are adjusted among the measures of one `measure_group` and `family`."""

    measure_group: MeasureGroup
    name: str
    family: str = ""


@dataclass(frozen=True)
class MeasureContribution:
    """The terms that one slide or section adds to its animal's value of `measure`."""

    measure: Measure
    numerator: float
    denominator: float


COMPOSITION_GROUP = MeasureGroup("Composition", "% of tissue", has_time_course=True, is_compositional=True)
# For each value of a recipe's `shares_of`, the composition computed on the other basis.
ALTERNATE_COMPOSITION_GROUP_BY_BASIS = {
    "stained_area": MeasureGroup("Composition with white space", "% of organ"),
    "area": MeasureGroup("Composition without white space", "% of stained tissue"),
}
CLASS_GROUP_COMPOSITION_GROUP = MeasureGroup("Groups of classes", "% of tissue")
WHITE_SPACE_GROUP = MeasureGroup("White space", "% of organ")
FLAGGED_TISSUE_GROUP = MeasureGroup("Flagged tissue", "% of organ")
LESION_DENSITY_GROUP = MeasureGroup("Lesions per mm²", "lesions per mm² of organ", has_time_course=True)
LESION_COUNT_GROUP = MeasureGroup("Lesions per section", "lesions per section")
LESION_BURDEN_GROUP = MeasureGroup("Burden with white space", "% of organ", has_time_course=True)
STAINED_LESION_BURDEN_GROUP = MeasureGroup("Burden without white space", "% of stained tissue")
GRADE_DISTRIBUTION_GROUP = MeasureGroup("Share of lesions by grade", "% of lesions", is_compositional=True)
LESION_SIZE_GROUP = MeasureGroup("Lesion size", "geometric mean area (µm²)")
SHANNON_INDEX_GROUP = MeasureGroup("Shannon index", "mean Shannon index")
AREA_CONCENTRATION_GROUP = MeasureGroup("Lesions that hold half the area", "% of lesions")

WHITE_SPACE_MEASURE = Measure(WHITE_SPACE_GROUP, "white space")
OUT_OF_DISTRIBUTION_MEASURE = Measure(FLAGGED_TISSUE_GROUP, "unfamiliar")
ARTIFACT_MEASURE = Measure(FLAGGED_TISSUE_GROUP, "artefacts")

# These duplicate other groups if no slide has white space, as with some imported class maps.
WHITE_SPACE_DEPENDENT_GROUPS = (
    *ALTERNATE_COMPOSITION_GROUP_BY_BASIS.values(),
    WHITE_SPACE_GROUP,
    STAINED_LESION_BURDEN_GROUP,
)
# Groups that are not listed, such as those of nuclei and markers, follow in order of appearance.
MEASURE_GROUP_ORDER = (
    COMPOSITION_GROUP,
    *ALTERNATE_COMPOSITION_GROUP_BY_BASIS.values(),
    CLASS_GROUP_COMPOSITION_GROUP,
    WHITE_SPACE_GROUP,
    LESION_DENSITY_GROUP,
    LESION_COUNT_GROUP,
    LESION_BURDEN_GROUP,
    STAINED_LESION_BURDEN_GROUP,
    GRADE_DISTRIBUTION_GROUP,
    LESION_SIZE_GROUP,
    SHANNON_INDEX_GROUP,
    AREA_CONCENTRATION_GROUP,
    FLAGGED_TISSUE_GROUP,
)
