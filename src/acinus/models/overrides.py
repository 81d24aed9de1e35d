"""Deriving a model with another threshold, other groups or other lesion rules.

Each override changes the model's fingerprint, so its results are never mixed with the original's.
"""

from collections.abc import Sequence
from dataclasses import replace

from acinus.errors import ModelError
from acinus.models import Model
from acinus.models.card import PatchModelCard
from acinus.recipes import Recipe
from acinus.recipes.options import (
    LesionOptions,
    apply_group_options,
    apply_lesion_options,
    apply_patch_options,
)


def override_threshold_and_groups(
    model: Model, threshold: float | None = None, groups: Sequence[str] = ()
) -> Model:
    """Return `model` with a patch abstention `threshold`, and with `groups` written as "CLASSES=GROUP"."""
    if threshold is not None and not isinstance(model.card, PatchModelCard):
        message = f"{model.name}: `threshold` is for models of patches"
        raise ModelError(message, parameter="threshold", value=threshold)
    recipe = apply_patch_options(model.card.recipe, threshold=threshold)
    class_groups = apply_group_options(model.card.effective_recipe, groups).groups
    return _replace_recipe(model, recipe.model_copy(update={"groups": class_groups}))


def override_lesion_rules(model: Model, options: LesionOptions) -> Model:
    """Return `model` with `options` applied to its lesion rules."""
    lesion_rules = apply_lesion_options(model.card.effective_recipe, options).lesions
    return _replace_recipe(model, model.card.recipe.model_copy(update={"lesions": lesion_rules}))


def _replace_recipe(model: Model, recipe: Recipe) -> Model:
    return replace(model, card=model.card.model_copy(update={"recipe": recipe}))
