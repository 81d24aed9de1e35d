"""`check.jpg`, the image for checking a registration by eye."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely

from acinus.geometry import Array, Box
from acinus.registration.alignment import SlideAlignment
from acinus.registration.warp import crop_with_zero_padding, warp_region
from acinus.rendering.overlay import add_legend_footer, build_montage, choose_scale_bar_um, write_jpeg

REGISTRATION_PANEL_SIDE_PX = 1200
PANEL_COLUMN_COUNT = 2
CHECKERBOARD_SQUARE_PX = REGISTRATION_PANEL_SIDE_PX // 10
STAIN_DISPLAY_GAIN = 380
LESION_LINE_WIDTH_PX = 2
ALIGNED_LESION_COLOR = (0, 114, 178)
EXCLUDED_LESION_COLOR = (213, 94, 0)
LESION_ALIGNMENT_LEGEND = (
    (ALIGNED_LESION_COLOR, "lesion aligned"),
    (EXCLUDED_LESION_COLOR, "lesion left out"),
)
FALSE_COLOR_LEGEND = (((255, 0, 255), "only fixed"), ((0, 255, 0), "only moving"), ((0, 0, 0), "both"))


def write_check_image(
    path: Path, alignment: SlideAlignment, geometry_by_lesion_id: Mapping[int, shapely.Geometry], title: str
) -> None:
    """Write a JPEG of both slides and, unless the registration failed, of their superposition."""
    fixed = alignment.fixed
    longest_side_px = max(fixed.stain_intensity.shape)
    legend: list[tuple[tuple[int, ...], str]] = []
    if alignment.status == "failed":
        scale = REGISTRATION_PANEL_SIDE_PX / max(longest_side_px, *alignment.moving.stain_intensity.shape)
        panel_by_caption = _render_unaligned_panels(alignment, scale)
    else:
        scale = REGISTRATION_PANEL_SIDE_PX / longest_side_px
        panel_by_caption = _render_aligned_panels(alignment, geometry_by_lesion_id, scale)
        legend.extend(FALSE_COLOR_LEGEND)
        if geometry_by_lesion_id:
            legend.extend(LESION_ALIGNMENT_LEGEND)
    montage = build_montage(list(panel_by_caption.values()), list(panel_by_caption), PANEL_COLUMN_COUNT)
    scale_bar_um = choose_scale_bar_um(fixed.stain_intensity.shape[1] * fixed.um_per_px)
    write_jpeg(path, add_legend_footer(montage, title, legend, (fixed.um_per_px / scale, scale_bar_um)))


def draw_lesion_alignment(
    image: Array,
    geometry_by_lesion_id: Mapping[int, shapely.Geometry],
    alignment: SlideAlignment,
    scale: float,
) -> None:
    """Draw each lesion's contour on `image`, in the color of its alignment status.

    Args:
        image: A uint8 RGB image of the fixed slide. It is modified in place.
        geometry_by_lesion_id: The lesions, in the fixed slide's full-resolution pixels.
        alignment: The alignment that assessed these lesions.
        scale: Pixels of `image` per full-resolution pixel.
    """
    for lesion_fit in alignment.lesion_fits:
        polygons = shapely.get_parts(geometry_by_lesion_id[lesion_fit.lesion_id])
        contours = []
        for ring in shapely.get_rings(polygons):
            points_px: Array = shapely.get_coordinates(ring) * scale
            contours.append(np.rint(points_px).astype(np.int32))
        color = ALIGNED_LESION_COLOR if lesion_fit.verdict == "aligned" else EXCLUDED_LESION_COLOR
        cv2.polylines(image, contours, True, color, LESION_LINE_WIDTH_PX, cv2.LINE_AA)


def _render_unaligned_panels(alignment: SlideAlignment, scale: float) -> dict[str, Array]:
    """Return the two overviews by caption, padded with white to the same size."""
    fixed_rgb = _resize_image(alignment.fixed.overview_rgb, scale)
    moving_rgb = _resize_image(alignment.moving.overview_rgb, scale)
    width = max(fixed_rgb.shape[1], moving_rgb.shape[1])
    height = max(fixed_rgb.shape[0], moving_rgb.shape[0])
    panel_box = Box.from_size(width, height)
    return {
        f"Fixed: {alignment.fixed.slide.path.name}": ~crop_with_zero_padding(~fixed_rgb, panel_box),
        f"Moving: {alignment.moving.slide.path.name}": ~crop_with_zero_padding(~moving_rgb, panel_box),
    }


def _render_aligned_panels(
    alignment: SlideAlignment, geometry_by_lesion_id: Mapping[int, shapely.Geometry], scale: float
) -> dict[str, Array]:
    """Return, by caption: the fixed slide, the warped moving one, a false-color blend and a checkerboard.

    `scale` is the number of panel pixels per pixel of the fixed overview.
    """
    fixed = alignment.fixed
    moving = alignment.moving
    is_fluorescent = moving.white_point is None
    if is_fluorescent:
        warped_rgb = _warp_to_fixed(alignment, moving.overview_rgb)
    else:
        # Inverting makes the zero fill white.
        warped_rgb = ~_warp_to_fixed(alignment, ~moving.overview_rgb)
    fixed_panel = _resize_image(fixed.overview_rgb, scale)
    moving_panel = _resize_image(warped_rgb, scale)
    checkerboard = _render_checkerboard(fixed_panel, moving_panel)
    lesion_scale = scale * fixed.slide.um_per_px / fixed.um_per_px
    for panel in (fixed_panel, moving_panel):
        draw_lesion_alignment(panel, geometry_by_lesion_id, alignment, lesion_scale)
    return {
        f"Fixed: {fixed.slide.path.name}": fixed_panel,
        f"Moved: {moving.slide.path.name}": moving_panel,
        "Both": _render_false_color_blend(alignment, scale),
        "In turns": checkerboard,
    }


def _render_false_color_blend(alignment: SlideAlignment, scale: float) -> Array:
    fixed_stain = cv2.convertScaleAbs(alignment.fixed.stain_intensity, alpha=STAIN_DISPLAY_GAIN)
    moving_stain = cv2.convertScaleAbs(alignment.moving.stain_intensity, alpha=STAIN_DISPLAY_GAIN)
    green = ~_resize_image(fixed_stain, scale)
    red_and_blue = ~_resize_image(_warp_to_fixed(alignment, moving_stain), scale)
    return cv2.merge([red_and_blue, green, red_and_blue])


def _render_checkerboard(first_rgb: Array, second_rgb: Array) -> Array:
    square_rows: Array = np.arange(first_rgb.shape[0]) // CHECKERBOARD_SQUARE_PX
    square_columns: Array = np.arange(first_rgb.shape[1]) // CHECKERBOARD_SQUARE_PX
    is_first = (square_rows[:, None] + square_columns) % 2 == 0
    return np.where(is_first[..., None], first_rgb, second_rgb)


def _warp_to_fixed(alignment: SlideAlignment, moving_image: Array) -> Array:
    """Warp a uint8 image of the whole moving slide, at the registration resolution. The fill is 0."""
    bounds = Box.from_array(alignment.fixed.stain_intensity)
    read_region = partial(crop_with_zero_padding, moving_image)
    warped = warp_region(
        alignment.transform, read_region, bounds, alignment.fixed.um_per_px, alignment.moving.um_per_px
    )
    if warped is None:
        return np.zeros((*bounds.shape, *moving_image.shape[2:]), np.uint8)
    return warped


def _resize_image(image: Array, scale: float) -> Array:
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)
