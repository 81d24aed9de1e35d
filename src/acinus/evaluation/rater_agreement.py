"""The records of `compare`, and the pooling of lesion agreement over slides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acinus.evaluation.segmentation_metrics import divide_or_none
from acinus.geometry import Array
from acinus.lesions.grades import compute_overall_grade_indices
from acinus.recipes import LesionRule, Recipe, TissueClass
from acinus.recipes.schema import build_class_index, get_class_names
from acinus.stats.association import compute_cohens_kappa
from acinus.stats.metrics import compute_dice
from acinus.utils.names import normalize_name
from acinus.utils.serialization import FrozenModel


class RatedLesion(FrozenModel):
    """One of the rater's annotations, compared with the class map."""

    slide: str
    lesion: str
    centroid_x_px: float
    centroid_y_px: float
    area_um2: float
    rater_class: str
    # The class that the map's pixels inside the annotation amount to, or None if the map missed it.
    map_class: str | None
    found: bool
    # The fraction of the annotation that the map's lesions cover.
    covered_share: float
    # The total area of the map's lesions that overlap the annotation, divided by the annotation's area.
    area_ratio: float


class KappaEstimate(FrozenModel):
    """Cohen's kappa and its 95% confidence interval, which treats lesions as independent."""

    value: float
    low: float | None
    high: float | None


class ClassAgreement(FrozenModel):
    """One class's F1 by area, and its area in the map divided by its area in the annotations."""

    f1: float | None
    area_ratio: float | None


class LesionAgreement(FrozenModel):
    """The agreement for one lesion type over all slides."""

    outlined: int
    found: int
    missed: int
    # The number of the map's lesions that overlap no annotation.
    extra: int
    covered_share: float | None
    area_ratio: float | None
    micro_f1: float | None
    classes: dict[str, ClassAgreement]
    same_class_share: float | None
    kappa: KappaEstimate | None
    linear_kappa: KappaEstimate | None
    # Annotation counts: a row for each of the rater's classes; columns are missed, then each map class.
    table: list[list[int]]


class Comparison(FrozenModel):
    """The result of `compare`: the agreement for each lesion type, and a record for each annotation."""

    kinds: dict[str, LesionAgreement]
    lesions: tuple[RatedLesion, ...]


@dataclass(frozen=True)
class SlideComparison:
    """The comparison of one lesion type on one slide.

    Attributes:
        lesions: A record for each of the rater's annotations that was compared.
        unmatched_lesion_count: The number of the map's lesions that overlap no annotation.
        excluded_annotation_count: The number of annotations that lie entirely in excluded tissue.
        confusion_um2: Rows are the rater's classes and columns the map's overall lesion classes. Index 0
            of both is "no lesion".
    """

    lesions: list[RatedLesion]
    unmatched_lesion_count: int
    excluded_annotation_count: int
    confusion_um2: Array


@dataclass(frozen=True)
class ComparedLesionType:
    """A lesion type. `merges_classes` treats its classes as one, for a rater who did not distinguish them."""

    rule: LesionRule
    recipe: Recipe
    merges_classes: bool

    @property
    def classes(self) -> list[TissueClass]:
        """The classes that are compared."""
        if self.merges_classes:
            return [TissueClass(name=self.rule.name)]
        return self.recipe.get_group_classes(self.rule)

    @property
    def label_by_class(self) -> dict[str, int]:
        """The 1-based index in `classes` of each normalized class name."""
        label_by_class = build_class_index(self.recipe.get_group_classes(self.rule))
        if self.merges_classes:
            return dict.fromkeys([*label_by_class, *get_lesion_type_keys(self.rule)], 1)
        return label_by_class

    @property
    def is_graded(self) -> bool:
        """Whether `classes` are ordered grades."""
        return self.recipe.is_graded(self.rule) and not self.merges_classes

    def classify_lesion(self, pixel_count_by_value: Array) -> str | None:
        """Return a region's overall class from its histogram of map values, or None if none occurs."""
        class_values = self.recipe.get_class_values(get_class_names(self.recipe.get_group_classes(self.rule)))
        class_pixel_counts = pixel_count_by_value[class_values]
        if not class_pixel_counts.any():
            return None
        if self.merges_classes:
            class_index = 0
        elif self.is_graded:
            class_index = int(compute_overall_grade_indices(class_pixel_counts[None], self.rule)[0])
        else:
            class_index = int(class_pixel_counts.argmax())
        return self.classes[class_index].name


def get_lesion_type_keys(rule: LesionRule) -> set[str]:
    """Return the normalized class names by which an annotation names a lesion type itself."""
    key = normalize_name(rule.name)
    return {key, key.replace("tumour", "tumor")}


def pool_slide_comparisons(
    comparisons: Sequence[SlideComparison], lesion_type: ComparedLesionType
) -> LesionAgreement:
    """Return the agreement for `lesion_type` over all slides. A class that is not assessed has no metrics."""
    classes = lesion_type.classes
    label_by_name: dict[str | None, int] = {None: 0}
    label_by_name |= {tissue_class.name: label for label, tissue_class in enumerate(classes, 1)}
    lesion_counts = np.zeros((len(label_by_name), len(label_by_name)), np.int64)
    for comparison in comparisons:
        for lesion in comparison.lesions:
            lesion_counts[label_by_name[lesion.rater_class], label_by_name[lesion.map_class]] += 1
    confusion_um2: Array = np.sum([comparison.confusion_um2 for comparison in comparisons], axis=0)
    rater_areas_um2 = confusion_um2.sum(axis=1)
    map_areas_um2 = confusion_um2.sum(axis=0)
    agreed_areas_um2 = confusion_um2.diagonal()

    reported_labels = []
    agreement_by_class = {}
    for label, tissue_class in enumerate(classes, 1):
        is_used = rater_areas_um2[label] or map_areas_um2[label] or lesion_counts[:, label].any()
        if tissue_class.optional and not is_used:
            continue
        reported_labels.append(label)
        agreement = ClassAgreement(f1=None, area_ratio=None)
        if lesion_type.merges_classes or tissue_class in lesion_type.recipe.assessed_classes:
            agreement = ClassAgreement(
                f1=_compute_f1(agreed_areas_um2[label], rater_areas_um2[label], map_areas_um2[label]),
                area_ratio=divide_or_none(map_areas_um2[label], rater_areas_um2[label]),
            )
        agreement_by_class[tissue_class.name] = agreement

    rater_area_um2 = rater_areas_um2[1:].sum()
    map_area_um2 = map_areas_um2[1:].sum()
    annotation_count = int(lesion_counts.sum())
    missed_count = int(lesion_counts[:, 0].sum())
    return LesionAgreement(
        outlined=annotation_count,
        found=annotation_count - missed_count,
        missed=missed_count,
        extra=sum(comparison.unmatched_lesion_count for comparison in comparisons),
        covered_share=divide_or_none(confusion_um2[1:, 1:].sum(), rater_area_um2),
        area_ratio=divide_or_none(map_area_um2, rater_area_um2),
        micro_f1=_compute_f1(agreed_areas_um2[1:].sum(), rater_area_um2, map_area_um2),
        classes=agreement_by_class,
        same_class_share=divide_or_none(int(np.trace(lesion_counts)), annotation_count),
        kappa=_estimate_kappa(lesion_counts, None),
        linear_kappa=_estimate_kappa(lesion_counts, "linear") if lesion_type.is_graded else None,
        table=lesion_counts[np.ix_(reported_labels, [0, *reported_labels])].tolist(),
    )


def _compute_f1(agreed_area_um2: float, rater_area_um2: float, map_area_um2: float) -> float | None:
    return (
        compute_dice(agreed_area_um2, rater_area_um2, map_area_um2) if rater_area_um2 + map_area_um2 else None
    )


def _estimate_kappa(lesion_counts: Array, weighting: str | None) -> KappaEstimate | None:
    """Return kappa, with a missed lesion as the lowest grade. None if the rater used only one class."""
    if np.count_nonzero(lesion_counts.sum(axis=1)) < 2:
        return None
    result = compute_cohens_kappa(lesion_counts, weighting)
    return KappaEstimate(
        value=result.estimate,
        low=None if np.isnan(result.low) else result.low,
        high=None if np.isnan(result.high) else result.high,
    )
