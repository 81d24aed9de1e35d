"""Confusion matrices between the model and each rater, and between raters, on validation fields."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from acinus.annotations import read_geojson
from acinus.annotations.annotation_set import AnnotationLabelReader
from acinus.annotations.validation_fields import ValidationField, ValidationStore
from acinus.class_maps.sections import SlideSections
from acinus.cohort.assembly import Cohort
from acinus.evaluation.segmentation_metrics import compute_joint_histogram
from acinus.geometry import Array
from acinus.recipes import Recipe, TissueClass
from acinus.recipes.schema import build_class_index, get_class_names
from acinus.slides import LabelImage
from acinus.study import SlideResult, Study
from acinus.study.file_names import CLASS_MAP_FILE
from acinus.utils.names import normalize_name

# Larger fields are compared at a reduced resolution.
MAX_FIELD_SIZE_PX = 4096
LABEL_VALUE_COUNT = 256

# The names of two raters. None stands for the model, which is always first.
type RaterPair = tuple[str | None, str]


@dataclass(frozen=True)
class FieldConfusion:
    """One field's area in µm², by the first rater's class (rows) and the second rater's (columns)."""

    animal_index: int
    matrix_um2: Array


@dataclass(frozen=True)
class CohortConfusion:
    """The confusion matrices of all usable fields.

    Attributes:
        recipe: The class maps' recipe, extended by the classes that only raters used. Its classes index
            the matrices.
        fields_by_pair: The fields that both raters of a pair labeled.
        field_count: The number of fields that are on the cohort's slides and that any rater finished.
    """

    recipe: Recipe
    fields_by_pair: dict[RaterPair, list[FieldConfusion]]
    field_count: int

    def sum_matrices(self, fields: Sequence[FieldConfusion]) -> Array:
        """Return the sum of the matrices of `fields`, which may be empty."""
        class_count = len(self.recipe.classes)
        total_um2 = np.zeros((class_count, class_count))
        for field in fields:
            total_um2 += field.matrix_um2
        return total_um2


def compute_cohort_confusion(study: Study, cohort: Cohort, store: ValidationStore) -> CohortConfusion:
    """Compare the uncorrected class maps and the raters' labels on every finished field in `store`."""
    recipe = _add_rater_classes(cohort.results[0].recipe, store)
    completed_by_rater = {rater: store.read_completed_fields(rater) for rater in store.list_raters()}
    fields_by_pair: dict[RaterPair, list[FieldConfusion]] = defaultdict(list)
    field_count = 0
    for field_id, field in enumerate(store.read_fields(), 1):
        raters = [rater for rater, field_ids in completed_by_rater.items() if field_id in field_ids]
        result = _find_field_result(field, cohort) if raters else None
        if result is None:
            continue
        labels_by_rater = _read_field_labels(study, result, recipe, store, field, field_id, raters)
        for first, second in combinations(labels_by_rater, 2):
            histogram = compute_joint_histogram(
                labels_by_rater[first], labels_by_rater[second], len(recipe.classes)
            )
            matrix_um2 = histogram[1:, 1:] * result.record.resolution.um_per_px**2
            confusion = FieldConfusion(cohort.get_animal_index(result), matrix_um2)
            fields_by_pair[first, str(second)].append(confusion)
        field_count += 1
    return CohortConfusion(recipe, dict(fields_by_pair), field_count)


def _add_rater_classes(recipe: Recipe, store: ValidationStore) -> Recipe:
    """Return `recipe` with the classes that only raters used appended."""
    label_by_class = build_class_index(recipe.classes)
    extra_name_by_key = {}
    for rater in store.list_raters():
        for field_id in store.read_completed_fields(rater):
            for annotation in read_geojson(store.get_annotation_path(rater, field_id)).annotations:
                if annotation.class_key and annotation.class_key not in label_by_class:
                    extra_name_by_key[annotation.class_key] = annotation.class_name
    extra_classes = [TissueClass.model_construct(name=name) for name in extra_name_by_key.values()]
    return recipe.model_copy(update={"classes": (*recipe.classes, *extra_classes)})


def _find_field_result(field: ValidationField, cohort: Cohort) -> SlideResult | None:
    """Return the result of the field's slide, or of the section that contains the field's center."""
    result_by_section = {
        result.section: result
        for result in cohort.results
        if result.record.slide.fingerprint == field.fingerprint
    }
    if not result_by_section:
        return None
    sections = SlideSections.load(next(iter(result_by_section.values())).folder)
    if not sections:
        return result_by_section.get(None)
    center_px = np.reshape(field.edges_px, (2, 2)).mean(axis=0, keepdims=True)
    return result_by_section.get(sections.names[sections.assign_points(center_px)[0]])


def _read_field_labels(
    study: Study,
    result: SlideResult,
    recipe: Recipe,
    store: ValidationStore,
    field: ValidationField,
    field_id: int,
    raters: Sequence[str],
) -> dict[str | None, Array]:
    """Return the field's label image for the model and each rater, with 0 where the model has no class."""
    slide_px_per_map_px = result.record.resolution.slide_px_per_map_px
    map_box = field.box.scale_by_pixel_centers(1 / slide_px_per_map_px)
    downsample = 1 + max(map_box.shape) // MAX_FIELD_SIZE_PX
    box = map_box.scale_by_pixel_centers(1 / downsample)

    # With mixed models, this result's classes can be numbered differently from those of `recipe`.
    label_by_class = build_class_index(recipe.classes)
    label_lookup = np.zeros(LABEL_VALUE_COUNT, np.uint8)
    for map_label, name in enumerate(get_class_names(result.recipe.classes), 1):
        label_lookup[map_label] = label_by_class.get(normalize_name(name), 0)
    uncorrected_analysis = study.index.analyses[result.analysis].corrects or result.analysis
    with LabelImage(result.folder.with_name(uncorrected_analysis) / CLASS_MAP_FILE) as class_map:
        model_labels = label_lookup[class_map.read_region(box, downsample)]

    labels_by_rater: dict[str | None, Array] = {None: model_labels}
    for rater in raters:
        annotations = read_geojson(store.get_annotation_path(rater, field_id))
        reader = AnnotationLabelReader(annotations, label_by_class, result.record.slide.bounds)
        labels = reader.read_region(box, slide_px_per_map_px * downsample)
        if labels is None:
            labels_by_rater[rater] = np.zeros(box.shape, np.uint8)
        else:
            labels_by_rater[rater] = labels * (model_labels > 0)
    return labels_by_rater
