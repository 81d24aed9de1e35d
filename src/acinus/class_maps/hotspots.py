"""Finding the square regions of a class map with the largest share of some classes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from acinus.class_maps.tile import CONFIDENCE_STRIDE_PX
from acinus.geometry import Array, Box
from acinus.recipes.schema import ABSTAINED_VALUE
from acinus.slides import LabelImage
from acinus.study import SlideResult, records
from acinus.study.file_names import CLASS_MAP_FILE
from acinus.study.slide_result import TableRow

# The search grid has this many cells along a square's side, unless it would exceed its maximum size.
SEARCH_STEPS_PER_SIDE = 40
MAX_SEARCH_GRID_SIDE = 4096
# A matching cell weighs at least 1, so a smaller sum means that a square has none.
MIN_WINDOW_SUM = 0.5
HOTSPOT_READ_TILE_PX = 2048
HOTSPOT_COLUMNS = (
    "slide",
    "section",
    "rank",
    "left_px",
    "top_px",
    "side_px",
    "area_um2",
    "share",
    "abstained_share",
)


def find_hotspots(
    result: SlideResult, confidence_path: Path, class_values: Sequence[int], side_um: float, count: int
) -> list[TableRow]:
    """Return non-overlapping squares, in descending order of their share of `class_values`.

    Args:
        result: The result whose class map is searched.
        confidence_path: Its confidence layer, which breaks ties if the file exists.
        class_values: The map values to count.
        side_um: The side of each square.
        count: The maximum number of squares.

    Returns:
        Rows with the `HOTSPOT_COLUMNS` from "left_px" on. Positions are in full-resolution slide pixels.
    """
    resolution = result.record.resolution
    side_px = max(1, round(side_um / resolution.um_per_px))
    rows = []
    with LabelImage(result.folder / CLASS_MAP_FILE) as class_map:
        if side_px > min(class_map.bounds.shape):
            return []
        max_step_count = MAX_SEARCH_GRID_SIDE * side_px / max(class_map.bounds.shape)
        step_count = int(np.clip(max_step_count, 1, min(SEARCH_STEPS_PER_SIDE, side_px)))
        step_px = side_px / step_count
        grid = class_map.bounds.scale_by_pixel_centers(1 / step_px)
        labels = class_map.read_region(grid, step_px, use_pyramid=True)
        weights = np.isin(labels, class_values).astype(np.float32)
        if confidence_path.is_file():
            with LabelImage(confidence_path) as confidence_map:
                percent = confidence_map.read_region(grid, step_px / CONFIDENCE_STRIDE_PX, use_pyramid=True)
            # Over a whole square this adds at most the weight of one cell.
            weights *= 1 + percent / (100 * step_count**2)
        for x, y in iter_max_sum_windows(weights, step_count, count):
            box = Box.from_size(side_px, side_px).translate(int(x * step_px), int(y * step_px))
            rows.append(_measure_hotspot(class_map, box, class_values, resolution))
    return sorted((row for row in rows if row["share"]), key=lambda row: -row["share"])


def _measure_hotspot(
    class_map: LabelImage, box: Box, class_values: Sequence[int], resolution: records.MapResolution
) -> TableRow:
    counts = np.zeros(256)
    for tile in (box & class_map.bounds).iter_tiles(HOTSPOT_READ_TILE_PX):
        counts += np.bincount(class_map.read_region(tile).ravel(), minlength=256)
    pixel_count = counts[list(class_values)].sum()
    return {
        "left_px": round(box.left * resolution.slide_px_per_map_px, 2),
        "top_px": round(box.top * resolution.slide_px_per_map_px, 2),
        "side_px": round(box.width * resolution.slide_px_per_map_px, 2),
        "area_um2": round(float(pixel_count * resolution.um_per_px**2), 2),
        "share": float(pixel_count / box.area),
        "abstained_share": float(counts[ABSTAINED_VALUE] / box.area),
    }


def iter_max_sum_windows(weights: Array, side: int, count: int) -> Iterator[tuple[int, int]]:
    """Yield the x and y of up to `count` non-overlapping square windows, greedily by the sum of `weights`."""
    integral = cv2.integral(weights, sdepth=cv2.CV_64F)
    sums = (
        integral[side:, side:] - integral[:-side, side:] - integral[side:, :-side] + integral[:-side, :-side]
    )
    row_maxima = sums.max(axis=1, initial=0)
    for _ in range(count):
        if row_maxima.max(initial=0) < MIN_WINDOW_SUM:
            return
        y = int(row_maxima.argmax())
        x = int(sums[y].argmax())
        yield x, y
        overlapping_rows = slice(max(0, y - side + 1), y + side)
        sums[overlapping_rows, max(0, x - side + 1) : x + side] = 0
        row_maxima[overlapping_rows] = sums[overlapping_rows].max(axis=1)
