"""A slide's patch predictions as a table and as heat maps, in memory that does not grow with their number."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from acinus.class_maps.edits import ClassMapEdits
from acinus.class_maps.sections import SlideSections
from acinus.geometry import Array, Box
from acinus.inference.patches import PatchPredictions, compute_abstention_mask
from acinus.models.card import MAP_PX_PER_PATCH, ModelCard
from acinus.recipes.classes import get_class_rgb
from acinus.recipes.schema import ABSTAINED_CLASS, get_class_names
from acinus.rendering import overlay
from acinus.study import records
from acinus.study.file_names import FADED_OVERLAY_FILE, PATCHES_FILE, PROBABILITIES_FILE
from acinus.tables.writer import Table, format_class_column_name, write_table_csv
from acinus.utils.filesystem import ByteRange, SpoolFile

# The longer side of the confidence map, and of each class's panel.
CONFIDENCE_MAP_SIDE_PX = 1600
HEATMAP_PANEL_SIDE_PX = 520
MIN_HEATMAP_COLUMN_COUNT = 3
HEATMAP_LEGEND_ENTRY_COUNT = 5
# The heat maps subsample the patch grid, so that they hold at most this many probabilities.
MAX_HEATMAP_VALUES = 2**25
PROBABILITY_DECIMALS = 4


class PatchPredictionWriter:
    """Collects each tile's patch predictions in a temporary file, then writes the table and heat maps."""

    def __init__(
        self, output_directory: Path, card: ModelCard, map_bounds: Box, resolution: records.MapResolution
    ) -> None:
        self._output_directory = output_directory
        self._card = card
        self._resolution = resolution
        self._grid = map_bounds.scale(1 / MAP_PX_PER_PATCH)
        self._class_names = get_class_names(card.classes)
        self._patch_dtype = np.dtype(
            [("position", np.int64, 2), ("probabilities", np.float32, (len(self._class_names),))]
        )
        self._spool = SpoolFile(output_directory)
        self._range_by_top_left: dict[tuple[int, int], ByteRange] = {}

    def close(self) -> None:
        """Delete the temporary file."""
        self._spool.close()

    def add_tile(self, box: Box, predictions: PatchPredictions, edits: ClassMapEdits | None) -> None:
        """Store the patches whose centers `edits` does not exclude. This may be called from many threads."""
        patches = np.empty(len(predictions.grid_positions), self._patch_dtype)
        patches["position"] = predictions.grid_positions
        patches["probabilities"] = predictions.probabilities
        if edits:
            grid_box = box.scale(1 / MAP_PX_PER_PATCH)
            x, y = (predictions.grid_positions - grid_box.edges[:2]).T
            patches = patches[~edits.compute_exclusion_mask(grid_box, self._card.patch_size_um)[y, x]]
        if len(patches):
            self._range_by_top_left[box.top, box.left] = self._spool.append_bytes(patches.tobytes())

    def write_files(self, sections: SlideSections | None, title: str) -> None:
        """Write the table of patches, the confidence map and the heat map of each class."""
        column_names = ["left_px", "top_px", "side_px"]
        if sections:
            column_names.append("section")
        column_names += ["call", "likeliest", "probability"]
        column_names += [format_class_column_name("probability", name) for name in self._class_names]
        table = Table(column_names, self._iter_table_rows(sections))
        write_table_csv(self._output_directory / PATCHES_FILE, table)

        levels, um_per_px = self._build_probability_levels()
        self._write_confidence_map(levels, um_per_px, title)
        self._write_class_heatmaps(levels, um_per_px, title)

    def _iter_tile_rows(self) -> Iterator[Array]:
        """Yield the patches of each row of tiles, sorted by y and then by x."""
        ranges_by_top: dict[int, list[ByteRange]] = {}
        for (top, _), byte_range in sorted(self._range_by_top_left.items()):
            ranges_by_top.setdefault(top, []).append(byte_range)
        for byte_ranges in ranges_by_top.values():
            patches = np.frombuffer(b"".join(map(self._spool.read_range, byte_ranges)), self._patch_dtype)
            yield patches[np.lexsort(patches["position"].T)]

    def _iter_table_rows(self, sections: SlideSections | None) -> Iterator[tuple[Any, ...]]:
        assert self._card.recipe.patches
        threshold = self._card.recipe.patches.threshold
        side_px = MAP_PX_PER_PATCH * self._resolution.slide_px_per_map_px
        for patches in self._iter_tile_rows():
            corners_px = patches["position"] * side_px
            probabilities = patches["probabilities"]
            top_classes = np.array(self._class_names, object)[probabilities.argmax(axis=1)]
            is_abstained = compute_abstention_mask(probabilities, threshold)
            probability_columns = np.vstack([probabilities.max(axis=1), probabilities.T])
            columns = [*corners_px.round(2).T, np.full(len(patches), round(side_px, 2))]
            if sections:
                columns.append(np.array(sections.names)[sections.assign_points(corners_px + side_px / 2)])
            columns += [np.where(is_abstained, ABSTAINED_CLASS.name, top_classes), top_classes]
            columns.extend(probability_columns.astype(float).round(PROBABILITY_DECIMALS))
            yield from zip(*(column.tolist() for column in columns), strict=True)

    def _build_probability_levels(self) -> tuple[Array, float]:
        """Return uint8 probabilities of shape (height, width, class_count), and their µm per pixel."""
        class_count = len(self._class_names)
        size_limited_stride = max(self._grid.shape) / CONFIDENCE_MAP_SIDE_PX
        memory_limited_stride = math.sqrt(self._grid.area * class_count / MAX_HEATMAP_VALUES)
        stride = math.ceil(max(size_limited_stride, memory_limited_stride))
        levels = np.zeros((*self._grid.scale(1 / stride).shape, class_count), np.uint8)
        for patches in self._iter_tile_rows():
            x, y = (patches["position"] // stride).T
            levels[y, x] = np.rint(255 * patches["probabilities"])
        return levels, stride * self._card.patch_size_um

    def _write_confidence_map(self, levels: Array, um_per_px: float, title: str) -> None:
        max_levels = levels.max(axis=2)
        colors = [
            get_class_rgb(tissue_class) for tissue_class in self._card.effective_recipe.assessed_classes
        ]
        # White is the uniform probability, which is the minimum of the top probability.
        uniform_probability = 1 / len(self._class_names)
        saturation = ((max_levels / 255 - uniform_probability) / (1 - uniform_probability)).clip(0)
        top_colors = np.array(colors)[levels.argmax(axis=2)]
        image = np.rint(255 - saturation[..., None] * (255 - top_colors)).astype(np.uint8)
        image = _resize_longer_side(image, CONFIDENCE_MAP_SIDE_PX)
        tissue_mask = _resize_longer_side((max_levels > 0).view(np.uint8), CONFIDENCE_MAP_SIDE_PX)
        contours, _ = cv2.findContours(tissue_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, overlay.EXCLUDED_COLOR)
        image = overlay.add_legend_footer(
            image,
            f"{title}: the likeliest class, from full colour if certain to white at chance",
            list(zip(colors, self._class_names, strict=True)),
            self._build_scale_bar(levels, um_per_px, CONFIDENCE_MAP_SIDE_PX),
        )
        overlay.write_jpeg(self._output_directory / FADED_OVERLAY_FILE, image)

    def _write_class_heatmaps(self, levels: Array, um_per_px: float, title: str) -> None:
        has_patch = levels.max(axis=2, keepdims=True) > 0
        panels = []
        for class_index in range(len(self._class_names)):
            heatmap = np.where(has_patch, apply_heatmap_colormap(levels[..., class_index]), np.uint8(255))
            panels.append(_resize_longer_side(heatmap, HEATMAP_PANEL_SIDE_PX))
        column_count = max(MIN_HEATMAP_COLUMN_COUNT, math.ceil(math.sqrt(len(panels))))
        image = overlay.add_legend_footer(
            overlay.build_montage(panels, self._class_names, column_count),
            f"{title}: the probability of each class",
            build_heatmap_legend(),
            self._build_scale_bar(levels, um_per_px, HEATMAP_PANEL_SIDE_PX),
        )
        overlay.write_jpeg(self._output_directory / PROBABILITIES_FILE, image)

    def _build_scale_bar(self, levels: Array, um_per_px: float, side_px: int) -> overlay.ScaleBar:
        """Return the scale bar of `levels` once its longer side is resized to `side_px`."""
        scale_factor = side_px / max(levels.shape[:2])
        slide_width_um = self._grid.width * self._card.patch_size_um
        return um_per_px / scale_factor, overlay.choose_scale_bar_um(slide_width_um)


def _resize_longer_side(image: Array, side_px: int) -> Array:
    height, width = image.shape[:2]
    scale_factor = side_px / max(height, width)
    size = (max(1, round(scale_factor * width)), max(1, round(scale_factor * height)))
    return cv2.resize(image, size, interpolation=cv2.INTER_NEAREST if scale_factor > 1 else cv2.INTER_AREA)


def apply_heatmap_colormap(levels: Array) -> Array:
    """Map uint8 levels to RGB with viridis, which people with color blindness can read."""
    return cv2.applyColorMap(np.ascontiguousarray(levels), cv2.COLORMAP_VIRIDIS)[..., ::-1]


def build_heatmap_legend() -> list[overlay.LegendEntry]:
    """Return legend entries for `apply_heatmap_colormap`, evenly spaced from 0 to 1."""
    fractions = np.linspace(0, 1, HEATMAP_LEGEND_ENTRY_COUNT)
    colors = apply_heatmap_colormap(np.rint(255 * fractions).astype(np.uint8)[None])[0].tolist()
    return [(tuple(color), f"{fraction:g}") for color, fraction in zip(colors, fractions, strict=True)]
