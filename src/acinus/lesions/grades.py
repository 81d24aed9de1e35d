"""The overall grade and the grade diversity of lesions.

`pixel_counts` has a row for each lesion and a column for each class, in ascending order of grade.
"""

from fractions import Fraction

import numpy as np

from acinus.geometry import Array
from acinus.recipes import LesionRule, Recipe

MAX_FRACTION_DENOMINATOR = 10**6


def get_class_values_by_grade(rule: LesionRule, recipe: Recipe) -> list[int]:
    """Return the map values of a rule's assessed classes, in ascending order of grade."""
    return recipe.get_class_values(
        tissue_class.name
        for tissue_class in recipe.get_group_classes(rule)
        if tissue_class in recipe.assessed_classes
    )


def get_lesion_grades(rule: LesionRule, recipe: Recipe) -> list[int]:
    """Return the grade of each class of `get_class_values_by_grade`, or [] if `rule` is not graded."""
    if not recipe.is_graded(rule):
        return []
    return [recipe.classes[value - 1].grade or 0 for value in get_class_values_by_grade(rule, recipe)]


def compute_overall_grade_indices(pixel_counts: Array, rule: LesionRule) -> Array:
    """Return the column of `pixel_counts` that is each lesion's overall grade.

    It is the highest grade that covers at least `rule.min_grade_share` of the lesion. If none does, or if
    `rule.grading` is "commonest", it is the grade with the most pixels, and ties go to the lower grade.
    """
    modal_indices = pixel_counts.argmax(axis=1)
    if rule.grading == "commonest":
        return np.asarray(modal_indices)
    # The comparison uses integers, because 0.1 × 30 exceeds 3 in floating point.
    min_fraction = Fraction(rule.min_grade_share).limit_denominator(MAX_FRACTION_DENOMINATOR)
    totals = pixel_counts.sum(axis=1, keepdims=True)
    reaches_minimum = pixel_counts * min_fraction.denominator >= totals * min_fraction.numerator
    highest_indices = pixel_counts.shape[1] - 1 - reaches_minimum[:, ::-1].argmax(axis=1)
    return np.asarray(np.where(reaches_minimum.any(axis=1), highest_indices, modal_indices))


def compute_shannon_diversity(pixel_counts: Array) -> Array:
    """Return the Shannon index of each lesion's classes, in nats."""
    fractions = pixel_counts / pixel_counts.sum(axis=1, keepdims=True)
    log_fractions = np.log(np.where(pixel_counts, fractions, 1))
    # Unary minus would give a lesion of one class an index of -0.0.
    return np.asarray(0.0 - (fractions * log_fractions).sum(axis=1))
