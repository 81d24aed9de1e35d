"""Loading a recipe by bundled name or by path."""

import tomllib
from pathlib import Path
from typing import Any

from acinus.errors import RecipeError
from acinus.recipes.schema import Recipe
from acinus.utils.filesystem import StrPath, read_bytes_limited
from acinus.utils.serialization import validate_document

BUNDLED_RECIPES_DIRECTORY = Path(__file__).parent
MAX_RECIPE_FILE_BYTES = 2**20


def load_recipe(recipe: StrPath) -> Recipe:
    """Load a bundled recipe by its case-insensitive name, or a TOML file by its path."""
    bundled_paths = list_bundled_recipes()
    path = bundled_paths.get(str(recipe).lower(), Path(recipe))
    if not path.is_file():
        raise RecipeError(
            f"{recipe}: neither a TOML file nor a bundled recipe ({', '.join(bundled_paths)})",
            parameter="recipe",
            value=recipe,
        )
    return validate_document(Recipe, _read_recipe_fields(path), path, RecipeError)


def list_bundled_recipes() -> dict[str, Path]:
    """Return the path of each bundled recipe, sorted by name."""
    return dict(sorted((path.stem, path) for path in BUNDLED_RECIPES_DIRECTORY.glob("*.toml")))


def _read_recipe_fields(path: Path) -> dict[str, Any]:
    """Parse a recipe file. Its top-level keys replace those of the bundled recipe that it `extends`."""
    content = read_bytes_limited(path, RecipeError, MAX_RECIPE_FILE_BYTES)
    try:
        fields = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as cause:
        raise RecipeError(f"{path}: not valid TOML ({cause})") from cause
    if not fields:
        raise RecipeError(f"{path}: the recipe is empty")
    if "extends" not in fields:
        return {"name": path.stem} | fields
    base_name = fields.pop("extends")
    bundled_paths = list_bundled_recipes()
    base_path = bundled_paths.get(str(base_name).lower())
    if base_path is None:
        raise RecipeError(
            f"{path}: extends: must be a bundled recipe ({', '.join(bundled_paths)}), not {base_name!r}"
        )
    return _read_recipe_fields(base_path) | {"name": path.stem, "description": ""} | fields
