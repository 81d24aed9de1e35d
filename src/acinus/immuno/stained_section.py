"""An open stained section, and its registration to the class map of an H&E slide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from acinus.annotations import read_geojson
from acinus.batch.job import JobContext
from acinus.errors import StudyError
from acinus.immuno.cell_assignment import LesionRegion
from acinus.immuno.slide_pairs import SerialSectionPair
from acinus.recipes.schema import get_class_names
from acinus.registration.alignment import SlideAlignment
from acinus.registration.images import RegistrationImage
from acinus.study import SlideResult
from acinus.study.file_names import REGIONS_FILE


@dataclass(frozen=True)
class MapRegistration:
    """A class map and its lesions, and the alignment of a stained section to its slide."""

    map_result: SlideResult
    alignment: SlideAlignment
    lesions: Sequence[LesionRegion]
    geometry_by_lesion_id: Mapping[int, shapely.Geometry]


@dataclass(frozen=True)
class StainedSection:
    """A section that is ready to measure. `registration` is None if it is measured alone."""

    pair: SerialSectionPair
    image: RegistrationImage
    registration: MapRegistration | None = None

    @property
    def path(self) -> Path:
        """The section's file."""
        return self.pair.stained_slide.path

    def add_warning(self, message: str, context: JobContext) -> None:
        """Show and store a warning. Both name the section, since the result is stored under the H&E slide."""
        context.add_warning(f"{self.path}: {message}", f"{self.path.name}: {message}")


def read_lesion_regions(map_result: SlideResult) -> list[LesionRegion]:
    """Return a map's lesions, with prepared geometries. Raises StudyError if lesions can overlap."""
    recipe = map_result.recipe
    class_names_by_rule = {
        rule.name: get_class_names(recipe.get_group_classes(rule)) for rule in recipe.lesions
    }
    all_class_names = [name for names in class_names_by_rule.values() for name in names]
    if len(set(all_class_names)) < len(all_class_names):
        raise StudyError(
            f"{map_result.analysis}: a class is in two kinds of lesion, and a cell can be in only one"
        )
    rows = list(map_result.iter_lesion_rows())
    if not rows:
        return []
    annotations = read_geojson(map_result.folder / REGIONS_FILE).annotations
    geometries = [annotation.geometry for annotation in annotations]
    shapely.prepare(geometries)
    values_by_rule = {name: recipe.get_class_values(names) for name, names in class_names_by_rule.items()}
    return [
        LesionRegion(row, geometry, values_by_rule[row["lesion"]])
        for row, geometry in zip(rows, geometries, strict=True)
    ]
