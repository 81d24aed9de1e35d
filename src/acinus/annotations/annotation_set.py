"""Annotations in full-resolution pixels, independent of their file format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from acinus.annotations.rasterization import PolygonRasterizer
from acinus.errors import AnnotationError
from acinus.geometry import Array, Box
from acinus.utils.names import normalize_name

type RgbColor = tuple[int, int, int]

# Class keys with a special meaning. Those with an asterisk are QuPath's: "Ignore*" is not to be trained on,
# and "Region*" is the frame of a region of interest.
IGNORE_CLASS_KEYS = ("ignore*", "ignore", "exclude", "exclude*", "excluded", "exclusion")
INCLUDE_CLASS_KEYS = ("include", "include*", "included")
REGION_CLASS_KEY = "region*"
SECTION_NAME_PATTERN = re.compile(r"section(?:\s*[:_-]\s*(\S.*)|\s*(\S*\d\S*))", re.IGNORECASE)
MIN_FRACTION_ON_SLIDE = 0.5


@dataclass(frozen=True)
class Annotation:
    """One annotated region.

    Attributes:
        geometry: A valid polygon or multipolygon.
        class_name: The class as the file spells it, or None if it is unclassified.
        color: The class's color, if the file gives one.
    """

    geometry: shapely.Geometry
    class_name: str | None
    color: RgbColor | None = None

    @cached_property
    def class_key(self) -> str | None:
        """The normalized name of the tissue class that it labels, or None if it labels none."""
        key = normalize_name(self.class_name or "")
        if not key or key == REGION_CLASS_KEY or self.is_roi:
            return None
        return key

    @cached_property
    def is_ignored(self) -> bool:
        """Whether it marks an area to exclude."""
        return normalize_name(self.class_name or "") in IGNORE_CLASS_KEYS

    @cached_property
    def is_roi(self) -> bool:
        """Whether it delimits the analysis: an area to include, an area to exclude, or a section."""
        is_included = normalize_name(self.class_name or "") in INCLUDE_CLASS_KEYS
        return is_included or self.is_ignored or self.section_name is not None

    @cached_property
    def section_name(self) -> str | None:
        """The name of the section that it encloses, if its class is like "Section 2" or "Section: m7"."""
        match = SECTION_NAME_PATTERN.fullmatch(self.class_name or "")
        if match is None:
            return None
        return match[1] or match[2]


@dataclass(frozen=True)
class AnnotationFile:
    """The parsed content of an annotation file.

    Attributes:
        path: The file.
        annotations: Its objects that have an area.
        skipped_counts: The number of its other objects, by type.
        uses_object_names: Whether no object is classified, so that objects' names are used as classes.
    """

    path: Path
    annotations: Sequence[Annotation]
    skipped_counts: Mapping[str, int]
    uses_object_names: bool = False

    def drop_object_names(self) -> AnnotationFile:
        """Return a copy in which only classifications, and not objects' names, are classes."""
        annotations = self.annotations
        if self.uses_object_names:
            annotations = [replace(annotation, class_name=None) for annotation in annotations]
        return AnnotationFile(self.path, annotations, self.skipped_counts)


@dataclass(frozen=True)
class AnnotationClass:
    """A class's name and color as annotated, and the first file that uses it."""

    name: str
    color: RgbColor | None
    source_path: Path


class AnnotationLabelReader:
    """Reads annotations as a label image.

    Where polygons overlap, the smaller has priority. An ignored area has priority over all, and is unlabeled.

    Args:
        annotation_file: The annotations, in full-resolution pixels.
        label_by_class_key: The label, from 1 to 255, of each class that occurs.
        slide_bounds: The slide's full-resolution bounds, against which the annotations are validated.
            None skips the validation.
    """

    def __init__(
        self, annotation_file: AnnotationFile, label_by_class_key: Mapping[str, int], slide_bounds: Box | None
    ) -> None:
        if slide_bounds:
            classified = [annotation for annotation in annotation_file.annotations if annotation.class_key]
            validate_annotations_on_slide(annotation_file.path, classified, slide_bounds)
        # Each polygon of a multipolygon has the priority of its own area.
        parts = [
            replace(annotation, geometry=polygon)
            for annotation in annotation_file.annotations
            if annotation.class_key or annotation.is_ignored
            for polygon in shapely.get_parts(annotation.geometry)
        ]
        parts.sort(key=lambda part: (part.is_ignored, -part.geometry.area))
        labels = [label_by_class_key[part.class_key] if part.class_key else 0 for part in parts]
        self._labels = np.array(labels, np.uint8)
        self._rasterizer = PolygonRasterizer([part.geometry for part in parts])

    def read_region(self, box: Box, downsample: float) -> Array | None:
        """Return the uint8 labels of `box` on a grid `downsample` times coarser, or None if all are 0."""
        if not self._rasterizer.find_candidates(box, downsample):
            return None
        labels = self._rasterizer.rasterize_labels(box, self._labels, downsample)
        return labels if labels.any() else None


def validate_annotations_on_slide(path: Path, annotations: Sequence[Annotation], slide_bounds: Box) -> None:
    """Raise `AnnotationError` if `annotations` seem to be for another slide or scale.

    That is so if one is wholly outside `slide_bounds`, or most of their area is. They may cross its edge.
    """
    geometries = [annotation.geometry for annotation in annotations]
    areas = shapely.area(geometries)
    areas_on_slide = shapely.area(shapely.clip_by_rect(geometries, *slide_bounds.edges))
    outside_indices = np.flatnonzero(areas_on_slide == 0)
    if not len(outside_indices) and areas_on_slide.sum() < MIN_FRACTION_ON_SLIDE * areas.sum():
        outside_indices = np.flatnonzero(areas_on_slide < MIN_FRACTION_ON_SLIDE * areas)
    if len(outside_indices):
        example = annotations[int(outside_indices[0])]
        centroid = example.geometry.centroid
        raise AnnotationError(
            f"{path}: {len(outside_indices)} of {len(annotations)} outlines lie off the slide "
            f"({slide_bounds.width} × {slide_bounds.height} px), such as {example.class_name!r} "
            f"at ({centroid.x:.0f}, {centroid.y:.0f})"
        )
