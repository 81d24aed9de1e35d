"""Resampling an image of the moving slide onto the pixel grid of the fixed slide."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy import ndimage

from acinus.geometry import Array, Box, copy_overlap
from acinus.registration.deformation import build_pixel_center_grid
from acinus.registration.transform import PiecewiseTransform

# Farther from its tissue, a fragment's transform would show neighboring fragments in wrong positions.
MAX_WARP_DISTANCE_UM = 300
# The transform is evaluated on a grid with at most this step, and interpolated in between.
MAX_WARP_GRID_STEP_PX = 8


def warp_region(
    transform: PiecewiseTransform,
    read_moving_region: Callable[[Box], Array],
    box: Box,
    fixed_um_per_px: float,
    moving_um_per_px: float,
    fill_value: float = 0,
    is_label_image: bool = False,
) -> Array | None:
    """Return a region of the fixed slide, filled with pixels of the moving slide.

    Args:
        transform: The transform between the slides.
        read_moving_region: Returns the pixels of any box of the moving slide, even beyond its edge.
        box: The region of the fixed slide.
        fixed_um_per_px: The pixel size of `box`.
        moving_um_per_px: The pixel size of `read_moving_region`.
        fill_value: The value of pixels that are not near a matched fragment.
        is_label_image: Whether to use nearest-neighbor interpolation instead of bilinear.

    Returns:
        An image of `box.shape` with the source's channels and dtype, or None if no matched fragment is near.
    """
    step = int(min(max(transform.cell_um / 2 / fixed_um_per_px, 1), MAX_WARP_GRID_STEP_PX))
    grid_box = box.scale(1 / step).expand(1)
    grid_origin: Array = np.array(grid_box.edges[:2])
    grid_um = (build_pixel_center_grid(grid_box.shape) + grid_origin) * step * fixed_um_per_px
    max_distance_um = max(MAX_WARP_DISTANCE_UM, 2 * step * fixed_um_per_px)
    fragment_ids = _assign_grid_to_fragments(transform, grid_um, max_distance_um)
    interpolation = cv2.INTER_NEAREST if is_label_image else cv2.INTER_LINEAR
    image = None
    # Each fragment's source is read separately, because fragments may lie far apart on the moving slide.
    for fragment_id, slices in enumerate(ndimage.find_objects(fragment_ids), 1):
        if slices is None:
            continue
        fragment_grid_box = (
            Box.from_slices(slices).translate(grid_box.left, grid_box.top).expand(1) & grid_box
        )
        fragment_box = fragment_grid_box.scale(step)
        output_box = fragment_box & box
        if not output_box.area:
            continue
        grid_slices = fragment_grid_box.to_slices(grid_box)
        output_slices = output_box.to_slices(fragment_box)
        grid_mask = fragment_ids[grid_slices] == fragment_id
        moving_um = transform.fragments[fragment_id - 1].to_moving(grid_um[grid_slices].reshape(-1, 2))
        moving_px = (moving_um / moving_um_per_px).reshape(*fragment_grid_box.shape, 2)
        source_box, source_px = _build_remap_coordinates(moving_px, grid_mask, step)
        source = read_moving_region(source_box)
        warped: Array = cv2.remap(
            source, source_px[output_slices], None, interpolation, borderValue=(fill_value,) * 4
        )
        if image is None:
            image = np.full((*box.shape, *warped.shape[2:]), fill_value, warped.dtype)
        mask = grid_mask.repeat(step, 0).repeat(step, 1)[output_slices]
        if warped.ndim > 2:
            mask = mask[..., None]
        np.copyto(image[output_box.to_slices(box)], warped, where=mask)
    return image


def crop_with_zero_padding(image: Array, box: Box) -> Array:
    """Return a copy of `box` of `image`. Pixels beyond the image's edge are 0."""
    crop = np.zeros((*box.shape, *image.shape[2:]), image.dtype)
    copy_overlap(image, Box.from_array(image), crop, box)
    return crop


def _assign_grid_to_fragments(transform: PiecewiseTransform, grid_um: Array, max_distance_um: float) -> Array:
    """Return each grid point's nearest fragment ID, or 0 if that is unmatched or too far away."""
    fragment_ids, distances_um = transform.find_nearest_fragments(grid_um.reshape(-1, 2))
    fragment_ids[(fragment_ids < 0) | (distances_um > max_distance_um)] = 0
    return fragment_ids.reshape(grid_um.shape[:2])


def _build_remap_coordinates(moving_px: Array, grid_mask: Array, step: int) -> tuple[Box, Array]:
    """Return the moving box that the masked grid points need, and each pixel's coordinates within it."""
    required_px = moving_px[grid_mask]
    left, top = required_px.min(axis=0).tolist()
    right, bottom = required_px.max(axis=0).tolist()
    source_box = Box.from_float_bounds(left, top, right, bottom).expand(2 * step + 2)
    grid_source_px: Array = (moving_px - source_box.edges[:2] - 0.5).astype(np.float32)
    return source_box, cv2.resize(grid_source_px, None, fx=step, fy=step)
