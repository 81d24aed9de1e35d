"""Everything about a class map, other than its pixels, that is settled before it is measured."""

from dataclasses import dataclass

from acinus.class_maps.sections import SlideSections
from acinus.geometry import Box
from acinus.quality.flags import QualityMap
from acinus.recipes import Recipe
from acinus.study.records import MapResolution

# Stands for all tissue, flagged or not, in a `PartitionKey`.
ANY_FLAG = 0

# The index of a section or None for the whole slide, and a quality flag or `ANY_FLAG`.
type PartitionKey = tuple[int | None, int]


@dataclass(frozen=True)
class MapLayout:
    """A map's extent in its own pixels, scale and classes, and the partitions that are measured apart."""

    bounds: Box
    resolution: MapResolution
    recipe: Recipe
    sections: SlideSections | None = None
    quality_map: QualityMap | None = None

    @property
    def section_names(self) -> list[str]:
        """The name of each section, by index. Empty if the slide is measured as a whole."""
        return self.sections.names if self.sections else []
