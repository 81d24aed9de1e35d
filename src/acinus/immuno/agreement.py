"""The areas of fluorescent marker masks, and their Dice and SSIM against an H&E class map."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from acinus.class_maps.layers import RasterLayer
from acinus.class_maps.sections import SlideSections
from acinus.errors import StudyError
from acinus.geometry import Array, Box
from acinus.immuno.fluorescence import COUNTERSTAIN_ONLY, FLUORESCENCE_TILE_PX, FluorescenceSegmenter
from acinus.recipes import EXCLUDED_VALUE, Recipe
from acinus.recipes.classes import resolve_class_names
from acinus.registration.deformation import build_pixel_center_grid
from acinus.registration.features import apply_gaussian_blur
from acinus.registration.transform import PiecewiseTransform
from acinus.registration.warp import warp_region
from acinus.slides import LabelImage
from acinus.stats.metrics import compute_dice
from acinus.study import SlideResult
from acinus.study.file_names import CLASS_MAP_FILE, MARKER_MASKS_FILE, WHITE_SPACE_FILE
from acinus.study.marker_records import FluorescenceArea
from acinus.study.slide_result import WHOLE_SLIDE_SECTION
from acinus.utils.concurrency import parallel_map

SSIM_BLUR_SIGMA_UM = 4
BLUR_RADIUS_IN_SIGMAS = 4
SSIM_WINDOW_PX = 7
SSIM_K1 = 0.01
SSIM_K2 = 0.03
JACOBIAN_GRID_STEP_PX = 8
# The sums over pixels that are kept for each section and marker. "area" is "marked" weighted by each
# pixel's area on the fluorescent section.
AGREEMENT_SUM_NAMES = ("area", "marked", "predicted", "intersection", "ssim", "tissue", "stained")


def compute_ssim_map(first: Array, second: Array) -> Array:
    """Return the structural similarity at each pixel of two images with values from 0 to 1.

    As in scikit-image, the window is uniform and the variances are sample variances.
    """
    first_mean = _average_over_window(first)
    second_mean = _average_over_window(second)
    squared_means = first_mean * first_mean + second_mean * second_mean
    product_of_means = first_mean * second_mean
    covariance = _average_over_window(first * second) - product_of_means
    variance_sum = _average_over_window(first * first) + _average_over_window(second * second) - squared_means
    bessel_correction = SSIM_WINDOW_PX**2 / (SSIM_WINDOW_PX**2 - 1)
    luminance_term = (2 * product_of_means + SSIM_K1**2) / (squared_means + SSIM_K1**2)
    structure_numerator = 2 * bessel_correction * covariance + SSIM_K2**2
    structure_term = structure_numerator / (bessel_correction * variance_sum + SSIM_K2**2)
    ssim: Array = luminance_term * structure_term
    return ssim


def get_class_values_by_marker(recipe: Recipe, marker_names: Sequence[str]) -> dict[str, list[int]]:
    """Return the class map values of the class or group that has each marker's name.

    A marker with no such class or group is omitted. If all the others have one, `COUNTERSTAIN_ONLY` defaults
    to the organ's remaining classes.
    """
    values_by_marker = {}
    for name in marker_names:
        with suppress(StudyError):
            values_by_marker[name] = list(resolve_class_names(recipe, [name], ""))
    if set(marker_names) - values_by_marker.keys() == {COUNTERSTAIN_ONLY}:
        assigned_values = {value for values in values_by_marker.values() for value in values}
        values_by_marker[COUNTERSTAIN_ONLY] = [
            value for value in recipe.organ_class_values if value not in assigned_values
        ]
    return values_by_marker


def measure_marker_areas(
    output_directory: Path, segmenter: FluorescenceSegmenter, worker_count: int
) -> list[FluorescenceArea]:
    """Write the marker mask on the fluorescent slide's own grid, and return each marker's area."""

    def measure_tile(tile: Box) -> Array:
        labels = segmenter.read_labels(tile)
        layer.write_region(tile, labels)
        return np.bincount(labels.ravel(), minlength=len(segmenter.marker_names) + 1)[1:]

    with RasterLayer(output_directory, segmenter.bounds) as layer:
        tiles = segmenter.bounds.iter_tiles(FLUORESCENCE_TILE_PX)
        tile_counts = list(parallel_map(measure_tile, tiles, worker_count))
        layer.save_ome_tiff(output_directory / MARKER_MASKS_FILE, segmenter.um_per_px)
    pixel_counts: list[int] = np.sum(tile_counts, axis=0).tolist()
    return [
        FluorescenceArea(name=name, area_um2=pixel_count * segmenter.um_per_px**2)
        for name, pixel_count in zip(segmenter.marker_names, pixel_counts, strict=True)
    ]


def measure_marker_agreement(
    output_directory: Path,
    segmenter: FluorescenceSegmenter,
    map_result: SlideResult,
    transform: PiecewiseTransform,
    worker_count: int,
) -> list[FluorescenceArea]:
    """Write the marker mask on the H&E slide's grid, and compare it with the class map.

    Only pixels that were scanned on both slides are compared, without those that the map excludes or assigns
    to a class outside the organ.

    Args:
        output_directory: The directory for the mask file.
        segmenter: The source of the marker mask.
        map_result: The H&E slide's class map result.
        transform: The transform from the H&E slide to the fluorescent slide.
        worker_count: The number of threads.

    Returns:
        A record for each marker, in the whole slide and in each section that has compared tissue.
    """
    slide = map_result.record.slide
    with (
        LabelImage(map_result.folder / CLASS_MAP_FILE) as class_map,
        LabelImage(map_result.folder / WHITE_SPACE_FILE) as white_space,
    ):
        comparator = _MaskComparator(segmenter, map_result, transform, class_map, white_space)
        with RasterLayer(
            output_directory, slide.bounds.scale(slide.um_per_px / comparator.um_per_px)
        ) as layer:
            tiles = layer.bounds.iter_tiles(FLUORESCENCE_TILE_PX)
            tile_sums = list(
                parallel_map(lambda tile: comparator.compare_tile(tile, layer), tiles, worker_count)
            )
            layer.save_ome_tiff(output_directory / MARKER_MASKS_FILE, comparator.um_per_px)
    totals: Array = np.sum(tile_sums, axis=0)
    # Index 0 has the pixels outside every section until it becomes the whole slide.
    totals[0] = totals.sum(axis=0)
    areas = []
    for section_name, section_totals in zip(comparator.section_names, totals, strict=True):
        if not section_totals.any():
            continue
        for marker_name, marker_totals in zip(segmenter.marker_names, section_totals.tolist(), strict=True):
            sum_by_name = dict(zip(AGREEMENT_SUM_NAMES, marker_totals, strict=True))
            areas.append(comparator.build_area_record(section_name, marker_name, sum_by_name))
    return areas


class _MaskComparator:
    """Compares the warped marker mask with a class map, tile by tile, in pixels of `um_per_px`."""

    def __init__(
        self,
        segmenter: FluorescenceSegmenter,
        map_result: SlideResult,
        transform: PiecewiseTransform,
        class_map: LabelImage,
        white_space: LabelImage,
    ) -> None:
        self._segmenter = segmenter
        self._transform = transform
        self._class_map = class_map
        self._white_space = white_space
        self._slide_um_per_px = map_result.record.slide.um_per_px
        self.um_per_px = max(1, round(segmenter.um_per_px / self._slide_um_per_px)) * self._slide_um_per_px
        self._map_downsample = self.um_per_px / map_result.record.resolution.um_per_px
        self._sigma_px = SSIM_BLUR_SIGMA_UM / self.um_per_px
        self._values_by_marker = get_class_values_by_marker(map_result.recipe, segmenter.marker_names)
        self._organ_values = map_result.recipe.organ_class_values
        non_organ_values = map_result.assessed_name_by_value.keys() - self._organ_values
        self._ignored_values = [EXCLUDED_VALUE, *non_organ_values]
        self._sections = SlideSections.load(map_result.folder)
        self.section_names = [WHOLE_SLIDE_SECTION]
        if self._sections:
            self.section_names.extend(self._sections.names)

    def compare_tile(self, tile: Box, mask_layer: RasterLayer) -> Array:
        """Write the tile's marker mask, and return its sums by section, marker and `AGREEMENT_SUM_NAMES`."""
        marker_names = self._segmenter.marker_names
        section_count = len(self.section_names)
        sums = np.zeros((section_count, len(marker_names), len(AGREEMENT_SUM_NAMES)))
        box = tile.expand(round(BLUR_RADIUS_IN_SIGMAS * self._sigma_px) + SSIM_WINDOW_PX)
        label_images = self._read_label_images(box)
        if label_images is None:
            mask_layer.write_region(tile, None)
            return sums
        marker_labels, class_values = label_images
        tile_slices = tile.to_slices(box)
        mask_layer.write_region(tile, marker_labels[tile_slices])
        is_stained = np.isin(class_values, self._organ_values)
        is_tissue = (is_stained | (marker_labels > 0))[tile_slices]
        area_ratios, section_ids = self._compute_area_ratios_and_sections(tile)
        tissue_section_ids = section_ids[is_tissue]
        for marker_index, marker_name in enumerate(marker_names):
            is_marked = marker_labels == marker_index + 1
            is_predicted = np.isin(class_values, self._values_by_marker.get(marker_name, []))
            ssim = compute_ssim_map(self._blur_mask(is_marked), self._blur_mask(is_predicted))
            image_by_sum_name = {
                "area": is_marked[tile_slices] * area_ratios,
                "marked": is_marked[tile_slices],
                "predicted": is_predicted[tile_slices],
                "intersection": (is_marked & is_predicted)[tile_slices],
                "ssim": ssim[tile_slices],
                "tissue": is_tissue,
                "stained": is_stained[tile_slices],
            }
            for sum_index, sum_name in enumerate(AGREEMENT_SUM_NAMES):
                weights = image_by_sum_name[sum_name][is_tissue]
                sums[:, marker_index, sum_index] = np.bincount(tissue_section_ids, weights, section_count)
        return sums

    def build_area_record(
        self, section_name: str, marker_name: str, sums: Mapping[str, float]
    ) -> FluorescenceArea:
        """Convert sums by name to a record. It has only the area if the map has no class for the marker."""
        pixel_area_um2 = self.um_per_px**2
        area_um2 = sums["area"] * pixel_area_um2
        if marker_name not in self._values_by_marker:
            return FluorescenceArea(section=section_name, name=marker_name, area_um2=area_um2)
        dice = None
        if sums["marked"] or sums["predicted"]:
            dice = float(compute_dice(sums["intersection"], sums["marked"], sums["predicted"]))
        return FluorescenceArea(
            section=section_name,
            name=marker_name,
            area_um2=area_um2,
            predicted_um2=sums["predicted"] * pixel_area_um2,
            organ_um2=sums["stained"] * pixel_area_um2,
            dice=dice,
            ssim=sums["ssim"] / sums["tissue"],
        )

    def _read_label_images(self, box: Box) -> tuple[Array, Array] | None:
        """Return the marker labels and the stained class values, both 0 where they are not compared."""
        offset_labels = warp_region(
            self._transform,
            self._read_offset_labels,
            box,
            self.um_per_px,
            self._segmenter.um_per_px,
            is_label_image=True,
        )
        if offset_labels is None:
            return None
        class_values = self._class_map.read_region(box, self._map_downsample)
        is_ignored = np.isin(class_values, self._ignored_values)
        is_compared = (offset_labels > 0) & ~is_ignored
        is_stained = self._white_space.read_region(box, self._map_downsample) == 0
        return (offset_labels - 1) * is_compared, class_values * (is_compared & is_stained)

    def _read_offset_labels(self, box: Box) -> Array:
        """Return the marker labels plus 1, and 0 beyond the fluorescent slide."""
        labels = self._segmenter.read_labels(box)
        scanned_box = box & self._segmenter.bounds
        labels[scanned_box.to_slices(box)] += 1
        return labels

    def _blur_mask(self, mask: Array) -> Array:
        return apply_gaussian_blur(mask.astype(np.float32), self._sigma_px)

    def _compute_area_ratios_and_sections(self, tile: Box) -> tuple[Array, Array]:
        """Return each pixel's relative area on the fluorescent slide, and its section's number from 1."""
        grid_box = tile.scale(1 / JACOBIAN_GRID_STEP_PX)
        grid_points = (build_pixel_center_grid(grid_box.shape) + grid_box.edges[:2]).reshape(-1, 2)
        points_um = grid_points * JACOBIAN_GRID_STEP_PX * self.um_per_px
        area_ratios = np.ones(len(points_um))
        fragment_ids, _ = self._transform.find_nearest_fragments(points_um)
        for fragment_id in np.unique(fragment_ids[fragment_ids > 0]).tolist():
            fragment = self._transform.fragments[fragment_id - 1]
            is_in_fragment = fragment_ids == fragment_id
            affine_ratio = abs(np.linalg.det(fragment.matrix))
            field_ratios = fragment.compute_jacobian_determinants(points_um[is_in_fragment])
            area_ratios[is_in_fragment] = field_ratios * affine_ratio
        section_ids: Array = np.zeros(len(points_um), int)
        if self._sections:
            section_ids = self._sections.assign_points(points_um / self._slide_um_per_px) + 1
        return _upsample_grid(area_ratios, grid_box, tile), _upsample_grid(section_ids, grid_box, tile)


def _average_over_window(image: Array) -> Array:
    return cv2.blur(image, (SSIM_WINDOW_PX, SSIM_WINDOW_PX), borderType=cv2.BORDER_REFLECT)


def _upsample_grid(values: Array, grid_box: Box, tile: Box) -> Array:
    """Return an image of `tile` from the flat values of its coarse grid."""
    image = values.reshape(grid_box.shape).repeat(JACOBIAN_GRID_STEP_PX, 0).repeat(JACOBIAN_GRID_STEP_PX, 1)
    return image[: tile.height, : tile.width]
