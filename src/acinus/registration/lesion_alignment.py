"""Refining the alignment around each lesion, and assessing whether it is reliable.

Lesion geometries and landmarks are in µm on the fixed slide.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import shapely

from acinus.annotations.rasterization import rasterize_geometry
from acinus.geometry import Array, Box
from acinus.registration.deformation import (
    DISPLACEMENT_CELL_PX,
    MEMBRANE_STIFFNESS,
    RegistrationLevel,
    build_pixel_center_grid,
    fit_displacement_field,
    limit_displacement_gradient,
)
from acinus.registration.features import (
    apply_gaussian_blur,
    build_feature_channels,
    compute_weighted_correlation,
    normalize_local_contrast,
)
from acinus.registration.images import RegistrationImage
from acinus.registration.transform import FragmentTransform, PiecewiseTransform, interpolate_at_points
from acinus.registration.warp import crop_with_zero_padding, warp_region
from acinus.study.registration_records import LesionAlignmentStatus

LESION_MARGIN_PX = 10
# The margin of a large lesion is its size divided by this.
LESION_SIZE_IN_MARGINS = 5
# A refinement fades to 0 over this many cells at the edge of its field.
TAPER_CELLS = 8
MIN_REFINED_AREA_UM2 = 2000
MAX_REFINED_AREA_PX = 400_000
# A lesion is not refined if that needs pixels smaller than this fraction of the fixed slide's.
MIN_REFINEMENT_PIXEL_SIZE_RATIO = 0.9
REFINEMENT_STIFFNESS = 3 * MEMBRANE_STIFFNESS
OVERLAP_SMOOTHING_SIGMA_CELLS = 2
# Unrelated tissue reaches about 0.35 after deformation.
MIN_LESION_CORRELATION = 0.5
MIN_ON_TISSUE_FRACTION = 0.8
MAX_AREA_RATIO = 2
# Shapes are compared after a blur whose sigma is the lesion's size divided by this.
LESION_SIZE_IN_SIGMAS = 20
LESION_SAMPLE_PIXELS = 2000


def fit_lesion_refinement(
    transform: PiecewiseTransform,
    fixed: RegistrationImage,
    moving: RegistrationImage,
    lesion_um: shapely.Geometry,
) -> FragmentTransform | None:
    """Fit additional displacements around a lesion, at twice the registration resolution.

    Returns:
        A transform with an identity matrix, to apply before `transform`. None if the lesion is too small or
        too large, the slide is too coarse, or the sections do not correlate at this resolution.
    """
    um_per_px = fixed.um_per_px / 2
    moving_um_per_px = moving.um_per_px / 2
    box = Box.from_float_bounds(*lesion_um.bounds).scale(1 / um_per_px)
    box = box.expand(2 * LESION_MARGIN_PX).align_to_grid(DISPLACEMENT_CELL_PX)
    if um_per_px < MIN_REFINEMENT_PIXEL_SIZE_RATIO * fixed.slide.um_per_px:
        return None
    if lesion_um.area < MIN_REFINED_AREA_UM2 or box.area > MAX_REFINED_AREA_PX:
        return None
    read_moving_region = partial(moving.read_stain_intensity, um_per_px=moving_um_per_px)
    moving_intensity = warp_region(transform, read_moving_region, box, um_per_px, moving_um_per_px)
    if moving_intensity is None:
        return None
    fixed_contrast = _compute_contrast(fixed.read_stain_intensity(box, um_per_px), fixed)
    moving_contrast = _compute_contrast(moving_intensity, moving)
    full_mask = np.ones(box.shape, np.float32)
    level = RegistrationLevel(fixed_contrast, moving_contrast, full_mask, full_mask)
    field = fit_displacement_field(
        level, level.create_zero_displacement_field(), stiffness=REFINEMENT_STIFFNESS
    )
    warped_contrast, weights = level.warp_moving(field)
    if compute_weighted_correlation(fixed_contrast, warped_contrast, weights) < MIN_LESION_CORRELATION:
        return None
    taper: Array = np.outer(_build_taper(field.shape[0]), _build_taper(field.shape[1]))
    return FragmentTransform(
        matrix=np.eye(3),
        origin_um=np.array(box.edges[:2]) * um_per_px,
        displacement_field=field * taper[..., None] * um_per_px,
        cell_um=DISPLACEMENT_CELL_PX * um_per_px,
    )


def apply_lesion_refinements(
    transform: PiecewiseTransform, refinements: Sequence[FragmentTransform]
) -> PiecewiseTransform:
    """Return `transform` with each refinement composed into the fragment nearest to its center."""
    if not refinements:
        return transform
    centers_um = np.array([refinement.origin_um + refinement.size_um / 2 for refinement in refinements])
    nearest_ids, _ = transform.find_nearest_fragments(centers_um)
    refined_fragments = []
    for fragment_id, fragment in enumerate(transform.fragments, 1):
        indices = np.flatnonzero(nearest_ids == fragment_id).tolist()
        refined_fragments.append(_refine_fragment(fragment, [refinements[index] for index in indices]))
    return replace(transform, fragments=refined_fragments)


def assess_lesion_alignment(
    transform: PiecewiseTransform,
    fixed: RegistrationImage,
    moving: RegistrationImage,
    lesion_um: shapely.Geometry,
    landmarks_um: Array,
) -> tuple[LesionAlignmentStatus, float | None]:
    """Return a lesion's alignment status, and its correlation, which is None if the lesion is missing.

    A lesion next to one of `landmarks_um` (rows of x and y) counts as aligned despite a low correlation.
    """
    um_per_px = fixed.um_per_px
    size_px = math.sqrt(lesion_um.area) / um_per_px
    margin_px = round(max(LESION_MARGIN_PX, size_px / LESION_SIZE_IN_MARGINS))
    box = Box.from_float_bounds(*lesion_um.bounds).scale(1 / um_per_px).expand(margin_px)
    box &= Box.from_array(fixed.stain_intensity)
    lesion_mask = rasterize_geometry(lesion_um, box, um_per_px)
    points_um = _sample_lesion_pixels(lesion_mask, box, size_px) * um_per_px
    if not len(points_um):
        points_um = shapely.get_coordinates(lesion_um.representative_point())
    read_moving_region = partial(crop_with_zero_padding, moving.stain_intensity)
    moving_intensity = warp_region(transform, read_moving_region, box, um_per_px, moving.um_per_px)
    if moving_intensity is None or not _is_on_moving_tissue(transform, moving, points_um):
        return "missing", None

    # A lesion can be recognized by its shape against the surrounding tissue, or by its own texture.
    fixed_intensity = crop_with_zero_padding(fixed.stain_intensity, box)
    neighborhood_mask = _build_neighborhood_mask(lesion_mask, margin_px)
    sigma_px = max(1, size_px / LESION_SIZE_IN_SIGMAS)
    shape_correlation = _compute_pearson_correlation(
        apply_gaussian_blur(fixed_intensity, sigma_px)[neighborhood_mask],
        apply_gaussian_blur(moving_intensity, sigma_px)[neighborhood_mask],
    )
    texture_correlation = compute_weighted_correlation(
        _compute_contrast(fixed_intensity, fixed), _compute_contrast(moving_intensity, moving), lesion_mask
    )
    correlation = max(shape_correlation, texture_correlation)
    if not 1 / MAX_AREA_RATIO <= _compute_area_ratio(transform, points_um) <= MAX_AREA_RATIO:
        return "distorted", correlation
    has_landmark = shapely.dwithin(lesion_um, shapely.points(landmarks_um), margin_px * um_per_px).any()
    if correlation >= MIN_LESION_CORRELATION or has_landmark:
        return "aligned", correlation
    return "poor", correlation


def _compute_contrast(stain_intensity: Array, image: RegistrationImage) -> Array:
    return normalize_local_contrast(build_feature_channels(stain_intensity, image.lumen_threshold))


def _build_taper(cell_count: int) -> Array:
    """Return weights that rise from 0 at either end to 1 at `TAPER_CELLS` from it."""
    indices = np.arange(cell_count)
    weights: Array = np.minimum(indices, indices[::-1]) / TAPER_CELLS
    return weights.clip(0, 1)


def _refine_fragment(
    fragment: FragmentTransform, refinements: Sequence[FragmentTransform]
) -> FragmentTransform:
    """Compose `refinements` into a fragment's displacement field, averaging them where they overlap."""
    field = fragment.displacement_field
    field_bounds = Box.from_array(field)
    change_sums_um = np.zeros_like(field)
    overlap_counts = np.zeros((*field_bounds.shape, 1), np.float32)
    for refinement in refinements:
        corners_um: Array = np.array([refinement.origin_um, refinement.origin_um + refinement.size_um])
        corner_cells = (corners_um - fragment.origin_um).ravel() / fragment.cell_um
        box = Box.from_float_bounds(*corner_cells.tolist()) & field_bounds
        if not box.area:
            continue
        cell_centers = (build_pixel_center_grid(box.shape) + box.edges[:2]).reshape(-1, 2)
        points_um = fragment.origin_um + cell_centers * fragment.cell_um
        refinement_um = refinement.interpolate_displacements(points_um)
        composed_um = refinement_um + fragment.interpolate_displacements(points_um + refinement_um)
        change_um = composed_um - fragment.interpolate_displacements(points_um)
        slices = box.to_slices(field_bounds)
        change_sums_um[slices] += change_um.reshape(*box.shape, 2)
        overlap_counts[slices] += 1
    smoothed_counts = apply_gaussian_blur(overlap_counts, OVERLAP_SMOOTHING_SIGMA_CELLS)
    divisors: Array = np.maximum(smoothed_counts, 1)[..., None]
    refined_field = limit_displacement_gradient(field + change_sums_um / divisors, fragment.cell_um)
    return replace(fragment, displacement_field=refined_field)


def _sample_lesion_pixels(lesion_mask: Array, box: Box, size_px: float) -> Array:
    """Return the centers on the slide of at most about `LESION_SAMPLE_PIXELS` pixels of the lesion."""
    stride = 1 + int(size_px**2) // LESION_SAMPLE_PIXELS
    rows_and_columns: Array = np.argwhere(lesion_mask)
    centers_px: Array = rows_and_columns[::stride, ::-1] + box.edges[:2] + 0.5
    return centers_px


def _is_on_moving_tissue(transform: PiecewiseTransform, moving: RegistrationImage, points_um: Array) -> bool:
    """Return whether at least `MIN_ON_TISSUE_FRACTION` of the fixed points land on moving tissue."""
    moving_px = transform.to_moving(points_um) / moving.um_per_px
    is_on_slide = ((moving_px >= 0) & (moving_px < moving.tissue_mask.shape[::-1])).all(axis=1)
    mask_values = interpolate_at_points(moving.tissue_mask, moving_px[is_on_slide], order=0)
    return int(np.count_nonzero(mask_values)) >= MIN_ON_TISSUE_FRACTION * len(points_um)


def _build_neighborhood_mask(lesion_mask: Array, margin_px: int) -> Array:
    """Return the pixels within `margin_px` of the lesion, or all pixels if it covers no pixel center."""
    if not lesion_mask.any():
        return np.ones_like(lesion_mask)
    background_mask = (~lesion_mask).view(np.uint8)
    distances_px: Array = cv2.distanceTransform(background_mask, cv2.DIST_L2, 3)
    return distances_px <= margin_px


def _compute_pearson_correlation(first: Array, second: Array) -> float:
    first = first - first.mean()
    second = second - second.mean()
    norm_product = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(first @ second / max(norm_product, 1e-9))


def _compute_area_ratio(transform: PiecewiseTransform, points_um: Array) -> float:
    """Return the mean Jacobian determinant at the points, in the fragment that has most of them."""
    fragment_ids, _ = transform.find_nearest_fragments(points_um)
    point_counts: Array = np.bincount(fragment_ids.clip(0))
    fragment = transform.fragments[int(point_counts.argmax()) - 1]
    return float(fragment.compute_jacobian_determinants(points_um).mean())
