"""Matching of a rater's annotations to the lesions of one slide, by object and by area."""

from collections.abc import Sequence

import numpy as np
import shapely

from acinus.annotations.annotation_set import Annotation, AnnotationFile, AnnotationLabelReader
from acinus.annotations.rasterization import get_polygon_edges, rasterize_edges
from acinus.class_maps.edits import ClassMapEdits
from acinus.evaluation.rater_agreement import ComparedLesionType, RatedLesion, SlideComparison
from acinus.evaluation.segmentation_metrics import compute_joint_histogram
from acinus.geometry import Array, Box
from acinus.recipes import EXCLUDED_VALUE
from acinus.slides import LabelImage
from acinus.study import SlideResult
from acinus.utils.concurrency import parallel_map
from acinus.utils.names import normalize_name

COMPARISON_TILE_PX = 2048
MAP_VALUE_COUNT = 256


class LesionMatcher:
    """Compares one lesion type on one slide.

    Args:
        result: The slide's result.
        class_map: Its class map.
        lesion_type: The lesion type to compare.
        map_lesions: The contours of the map's lesions of that type.
        rater_edits: The rater's annotations, inclusions and exclusions.
    """

    def __init__(
        self,
        result: SlideResult,
        class_map: LabelImage,
        lesion_type: ComparedLesionType,
        map_lesions: Sequence[Annotation],
        rater_edits: ClassMapEdits,
    ) -> None:
        self._slide_name = result.slide
        self._resolution = result.record.resolution
        self._class_map = class_map
        self._lesion_type = lesion_type
        self._label_by_class = lesion_type.label_by_class
        self._rater_edits = rater_edits
        self._rater_annotations = [
            annotation
            for annotation in rater_edits.class_annotations
            if normalize_name(annotation.class_name or "") in self._label_by_class
        ]
        self._rater_labels = self._create_label_reader(self._rater_annotations, result.record.slide.bounds)
        self._map_labels = self._create_label_reader(map_lesions, result.record.slide.bounds)
        self._map_lesion_tree = shapely.STRtree([lesion.geometry for lesion in map_lesions])

    def compare_lesions(self, worker_count: int) -> SlideComparison:
        """Match each annotation to the map's lesions, and accumulate the confusion matrix by area."""
        rated_lesions = []
        matched_indices = set()
        pixel_counts = parallel_map(self._count_pixels_inside, self._rater_annotations, worker_count)
        for annotation, (value_counts, covered_count) in zip(
            self._rater_annotations, pixel_counts, strict=True
        ):
            if not value_counts.any():
                continue
            overlapping_indices = self._find_overlapping_lesions(annotation)
            matched_indices.update(overlapping_indices.tolist())
            rated_lesions.append(
                self._rate_annotation(annotation, value_counts, covered_count, overlapping_indices)
            )

        label_count = len(self._lesion_type.classes) + 1
        confusion_px = np.zeros((label_count, label_count))
        tiles = self._class_map.bounds.iter_tiles(COMPARISON_TILE_PX)
        for tile_confusion_px in parallel_map(self._compute_tile_confusion, tiles, worker_count):
            if tile_confusion_px is not None:
                confusion_px += tile_confusion_px
        return SlideComparison(
            rated_lesions,
            self._count_unmatched_lesions(matched_indices),
            len(self._rater_annotations) - len(rated_lesions),
            confusion_px * self._resolution.um_per_px**2,
        )

    def _create_label_reader(
        self, annotations: Sequence[Annotation], slide_bounds: Box
    ) -> AnnotationLabelReader:
        annotation_file = AnnotationFile(self._rater_edits.path, annotations, {})
        return AnnotationLabelReader(annotation_file, self._label_by_class, slide_bounds)

    def _read_labels(self, label_reader: AnnotationLabelReader, box: Box) -> Array:
        labels = label_reader.read_region(box, self._resolution.slide_px_per_map_px)
        return np.zeros(box.shape, np.uint8) if labels is None else labels

    def _read_class_map(self, box: Box) -> tuple[Array, Array]:
        """Return the map's values in `box`, and the mask of pixels that neither it nor the rater excludes."""
        values = self._class_map.read_region(box)
        rater_exclusion_mask = self._rater_edits.compute_exclusion_mask(box, self._resolution.um_per_px)
        return values, (values != EXCLUDED_VALUE) & ~rater_exclusion_mask

    def _count_pixels_inside(self, annotation: Annotation) -> tuple[Array, int]:
        """Return the histogram of map values inside `annotation`, and the pixel count that lesions cover."""
        downsample = self._resolution.slide_px_per_map_px
        edges = get_polygon_edges(annotation.geometry) / downsample
        bounds = (
            Box.from_float_bounds(*annotation.geometry.bounds).scale(1 / downsample) & self._class_map.bounds
        )
        value_counts = np.zeros(MAP_VALUE_COUNT, np.int64)
        covered_count = 0
        for box in bounds.iter_tiles(COMPARISON_TILE_PX):
            values, mask = self._read_class_map(box)
            mask &= rasterize_edges(edges, box)
            value_counts += np.bincount(values[mask], minlength=MAP_VALUE_COUNT)
            covered_count += int(np.count_nonzero(self._read_labels(self._map_labels, box)[mask]))
        return value_counts, covered_count

    def _find_overlapping_lesions(self, annotation: Annotation) -> Array:
        """Return the indices of the map's lesions that share area, not only a boundary, with `annotation`."""
        indices = self._map_lesion_tree.query(annotation.geometry, "intersects")
        only_touches = shapely.touches(self._map_lesion_tree.geometries[indices], annotation.geometry)
        return np.asarray(indices[~only_touches])

    def _rate_annotation(
        self, annotation: Annotation, value_counts: Array, covered_count: int, overlapping_indices: Array
    ) -> RatedLesion:
        rater_label = self._label_by_class[normalize_name(annotation.class_name or "")]
        map_class = self._lesion_type.classify_lesion(value_counts) if covered_count else None
        overlapping_area_px2 = shapely.area(self._map_lesion_tree.geometries[overlapping_indices]).sum()
        return RatedLesion(
            slide=self._slide_name,
            lesion=self._lesion_type.rule.name,
            centroid_x_px=round(annotation.geometry.centroid.x, 1),
            centroid_y_px=round(annotation.geometry.centroid.y, 1),
            area_um2=round(value_counts.sum() * self._resolution.um_per_px**2, 4),
            rater_class=self._lesion_type.classes[rater_label - 1].name,
            map_class=map_class,
            found=map_class is not None,
            covered_share=covered_count / value_counts.sum(),
            area_ratio=overlapping_area_px2 / annotation.geometry.area,
        )

    def _count_unmatched_lesions(self, matched_indices: set[int]) -> int:
        """Count the map's other lesions, except those in tissue that the rater excludes."""
        unmatched_geometries = np.delete(self._map_lesion_tree.geometries, list(matched_indices))
        interior_points_px = shapely.get_coordinates(shapely.point_on_surface(unmatched_geometries))
        unmatched_count = 0
        for x, y in interior_points_px.astype(int).tolist():
            pixel_box = Box(x, y, x + 1, y + 1)
            if not self._rater_edits.compute_exclusion_mask(pixel_box, self._resolution.slide_um_per_px)[
                0, 0
            ]:
                unmatched_count += 1
        return unmatched_count

    def _compute_tile_confusion(self, tile: Box) -> Array | None:
        """Return the pixel counts by rater label and map label, or None if the tile has no lesion."""
        rater_labels = self._read_labels(self._rater_labels, tile)
        map_labels = self._read_labels(self._map_labels, tile)
        if not (rater_labels.any() or map_labels.any()):
            return None
        _, mask = self._read_class_map(tile)
        return compute_joint_histogram(rater_labels * mask, map_labels * mask, len(self._lesion_type.classes))
