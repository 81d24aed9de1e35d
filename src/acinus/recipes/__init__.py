"""Recipes: TOML files that define the classes to predict, how to train for them, and how to measure them."""

from acinus.recipes.classes import build_label_by_class, resolve_recipe_classes
from acinus.recipes.loader import load_recipe
from acinus.recipes.schema import EXCLUDED_VALUE, LesionRule, Recipe, TissueClass

__all__ = [
    "EXCLUDED_VALUE",
    "LesionRule",
    "Recipe",
    "TissueClass",
    "build_label_by_class",
    "load_recipe",
    "resolve_recipe_classes",
]
