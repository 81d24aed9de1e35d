"""Agreement, bias and false-positive statistics from the validation fields of a cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from acinus.annotations.validation_fields import ValidationStore
from acinus.cohort.assembly import Cohort
from acinus.cohort.factors import is_control_level
from acinus.cohort.field_confusion import CohortConfusion, RaterPair, compute_cohort_confusion
from acinus.cohort.measures import COMPOSITION_GROUP, PERCENT, Measure
from acinus.cohort.pooling import divide_or_nan
from acinus.geometry import Array
from acinus.stats.association import compute_cohens_kappa
from acinus.stats.design import SIGNIFICANCE_LEVEL
from acinus.stats.group_comparison import adjust_holm_sidak, compare_groups
from acinus.stats.metrics import compute_class_dice
from acinus.study import Study

ALL_GROUPS_LABEL = "all"


@dataclass(frozen=True)
class FieldAgreement:
    """The agreement of a pair of raters over the pooled fields of one group, or of all groups."""

    pair_label: str
    group_label: str
    field_count: int
    kappa: float
    mean_dice: float
    class_dice: list[float]


@dataclass(frozen=True)
class GroupBiasEstimate:
    """The mean over a group's animals of the first rater's class fraction minus the second's.

    The mean and its 95% confidence interval, `low` to `high`, are in percentage points.
    """

    group_label: str
    animal_count: int
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassBias:
    """The bias for one class in each group. `p_value` tests whether it differs between the groups."""

    pair_label: str
    class_name: str
    estimates: list[GroupBiasEstimate]
    # Adjusted across the classes.
    p_value: float


@dataclass(frozen=True)
class FalsePositiveFloor:
    """The percentage of a control group's tissue that is classified as one lesion type.

    The mean, minimum and maximum are over the animals' whole sections. The model's and the raters'
    percentages are over the group's validation fields.
    """

    lesion_type: str
    group_label: str
    mean_percent: float
    min_percent: float
    max_percent: float
    model_percent: float
    rater_percent: float


@dataclass(frozen=True)
class FieldValidationResult:
    """The validation statistics of a cohort.

    `field_count` counts the fields that any rater finished. `class_names` lists the classes that occur in
    them, in the order of `FieldAgreement.class_dice`.
    """

    field_count: int
    raters: list[str]
    class_names: list[str]
    agreements: list[FieldAgreement]
    biases: list[ClassBias]
    floors: list[FalsePositiveFloor]
    notices: list[str]


def evaluate_validation_fields(study: Study, cohort: Cohort, store: ValidationStore) -> FieldValidationResult:
    """Compare the model with each rater, and the raters with each other, on the fields in `store`."""
    confusion = compute_cohort_confusion(study, cohort, store)
    all_fields = [field for fields in confusion.fields_by_pair.values() for field in fields]
    total_um2 = confusion.sum_matrices(all_fields)
    class_indices = np.flatnonzero(total_um2.sum(axis=0) + total_um2.sum(axis=1))
    agreements: list[FieldAgreement] = []
    biases: list[ClassBias] = []
    for pair in confusion.fields_by_pair:
        agreements += _iter_agreements(cohort, confusion, pair, class_indices)
        biases += _compute_class_biases(cohort, confusion, pair, class_indices)

    notices = [
        f"The bias of {bias.pair_label} for {bias.class_name} differs between groups "
        f"(adjusted p = {bias.p_value:.2g}), which can make or hide an effect."
        for bias in biases
        if bias.p_value < SIGNIFICANCE_LEVEL
    ]
    stored_count = len(store.read_fields())
    if unused_count := stored_count - confusion.field_count:
        notices.append(
            f"{unused_count} of {stored_count} validation fields are unfinished, or on slides left out."
        )
    return FieldValidationResult(
        field_count=confusion.field_count,
        raters=[second for first, second in confusion.fields_by_pair if first is None],
        class_names=[confusion.recipe.classes[int(index)].name for index in class_indices],
        agreements=agreements,
        biases=biases,
        floors=list(_iter_false_positive_floors(cohort, confusion)),
        notices=notices,
    )


def _format_pair_label(pair: RaterPair) -> str:
    first, second = pair
    return f"{first or 'the model'} against {second}"


def _iter_agreements(
    cohort: Cohort, confusion: CohortConfusion, pair: RaterPair, class_indices: Array
) -> Iterator[FieldAgreement]:
    pair_fields = confusion.fields_by_pair[pair]
    fields_by_group = {ALL_GROUPS_LABEL: pair_fields}
    if cohort.design.factors:
        for group_index, group_label in enumerate(cohort.group_labels):
            fields_by_group[group_label] = [
                field for field in pair_fields if cohort.group_indices[field.animal_index] == group_index
            ]
    for group_label, fields in fields_by_group.items():
        matrix_um2 = confusion.sum_matrices(fields)
        if not matrix_um2.any():
            continue
        class_dice = compute_class_dice(matrix_um2)[class_indices]
        yield FieldAgreement(
            pair_label=_format_pair_label(pair),
            group_label=group_label,
            field_count=len(fields),
            kappa=compute_cohens_kappa(matrix_um2).estimate,
            mean_dice=float(np.nanmean(class_dice)),
            class_dice=class_dice.tolist(),
        )


def _compute_class_biases(
    cohort: Cohort, confusion: CohortConfusion, pair: RaterPair, class_indices: Array
) -> list[ClassBias]:
    """Pool each animal's fields, and test each class's bias with the animal as the unit."""
    classes = confusion.recipe.classes
    matrices_um2 = np.zeros((len(cohort.animals), len(classes), len(classes)))
    for field in confusion.fields_by_pair[pair]:
        matrices_um2[field.animal_index] += field.matrix_um2
    differences_um2 = matrices_um2.sum(axis=2) - matrices_um2.sum(axis=1)
    bias_points = divide_or_nan(PERCENT * differences_um2, matrices_um2.sum(axis=(1, 2))[:, None])

    biases = []
    for class_index in class_indices:
        values = bias_points[:, class_index]
        samples = cohort.split_valid_values(values)
        estimates = [
            _estimate_group_bias(group_label, sample)
            for group_label, sample in zip(cohort.group_labels, samples, strict=True)
        ]
        p_value = _test_bias_difference(cohort, values)
        biases.append(ClassBias(_format_pair_label(pair), classes[class_index].name, estimates, p_value))
    adjusted_p_values = adjust_holm_sidak([bias.p_value for bias in biases])
    return [replace(bias, p_value=p_value) for bias, p_value in zip(biases, adjusted_p_values, strict=True)]


def _test_bias_difference(cohort: Cohort, bias_points: Array) -> float:
    """Return the smallest adjusted p value of the tests of whole factors, or of the only pair of groups."""
    design = cohort.design
    if not design.pairs:
        return np.nan
    test_results = compare_groups(bias_points, cohort.group_indices, design)
    p_values = [result.p for result in test_results if result.pair is None or len(design.groups) == 2]
    return float(np.fmin.reduce(adjust_holm_sidak(p_values), initial=np.nan))


def _estimate_group_bias(group_label: str, bias_points: Array) -> GroupBiasEstimate:
    animal_count = len(bias_points)
    mean = bias_points.mean() if animal_count else np.nan
    margin = np.nan
    if animal_count > 1:
        margin = stats.t.isf(SIGNIFICANCE_LEVEL / 2, animal_count - 1) * stats.sem(bias_points)
    low, high = np.clip([mean - margin, mean + margin], -PERCENT, PERCENT)
    return GroupBiasEstimate(group_label, animal_count, mean, low, high)


def _is_control_group(levels: Sequence[str], reference_levels: Sequence[str | None]) -> bool:
    """Return whether every level is its factor's reference or, if that has none, a control's name."""
    return all(
        level == reference_level if reference_level else is_control_level(level)
        for level, reference_level in zip(levels, reference_levels, strict=True)
    )


def _iter_false_positive_floors(cohort: Cohort, confusion: CohortConfusion) -> Iterator[FalsePositiveFloor]:
    if not cohort.design.factors:
        return
    recipe = confusion.recipe
    model_fields = []
    for (first_rater, _), fields in confusion.fields_by_pair.items():
        if first_rater is None:
            model_fields += fields
    for group_index, levels in enumerate(cohort.design.groups):
        if not _is_control_group(levels, cohort.reference_levels):
            continue
        group_mask = cohort.group_indices == group_index
        matrix_um2 = confusion.sum_matrices(
            [field for field in model_fields if group_mask[field.animal_index]]
        )
        field_area_um2 = matrix_um2.sum() or np.nan
        for rule in recipe.lesions:
            class_names = [tissue_class.name for tissue_class in recipe.get_group_classes(rule)]
            measures = [Measure(COMPOSITION_GROUP, name) for name in class_names]
            class_percentages = [
                cohort.values_by_measure[measure][group_mask]
                for measure in measures
                if measure in cohort.values_by_measure
            ]
            if not class_percentages:
                continue
            lesion_percentages = np.nansum(class_percentages, axis=0)
            class_indices = np.array(recipe.get_class_values(rule.classes)) - 1
            yield FalsePositiveFloor(
                lesion_type=rule.name,
                group_label=cohort.design.format_group_label(group_index),
                mean_percent=lesion_percentages.mean(),
                min_percent=lesion_percentages.min(),
                max_percent=lesion_percentages.max(),
                model_percent=PERCENT * matrix_um2.sum(axis=1)[class_indices].sum() / field_area_um2,
                rater_percent=PERCENT * matrix_um2.sum(axis=0)[class_indices].sum() / field_area_um2,
            )
