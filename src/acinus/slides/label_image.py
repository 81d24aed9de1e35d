"""Masks and class maps, whose values are labels and so are sampled but never interpolated."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from acinus.errors import SlideError
from acinus.geometry import Array, Box, compute_center_indices
from acinus.slides.backends.base import select_pyramid_level, wrap_decoder_errors
from acinus.slides.backends.registry import open_backend
from acinus.slides.scale import get_backend_scale

MAX_CHUNK_SOURCE_PX = 4096
SQUARE_CHUNK_PX = 2048
NARROW_CHUNK_PX = 256
MAX_LABEL_VALUE = 2**16 - 1


class LabelImage:
    """An open mask or class map of any size. Use it as a context manager.

    Args:
        path: The image file.
        colors: The RGB color of each label value, if the image may store its labels as colors.
        keep_palette_indices: Whether the labels of a palette image are its indices, and not its colors.

    Attributes:
        path: The image file.
        format: The name of the file's format.
        bounds: The whole image, in full-resolution pixels.
        file_um_per_px: The scale that the file states, or None if it is absent or implausible.
        scale_problem: Why `file_um_per_px` is None, or else "".
    """

    def __init__(
        self, path: Path, colors: Mapping[int, Sequence[int]] | None = None, keep_palette_indices: bool = True
    ) -> None:
        self.path = path
        self._color_by_value = colors or {}
        self._backend = open_backend(path, keep_palette_indices)
        self.format = self._backend.format
        self.bounds = self._backend.levels[0].bounds
        self.file_um_per_px, self.scale_problem = get_backend_scale(self._backend)

    def __enter__(self) -> Self:
        """Return the image."""
        return self

    def __exit__(self, *_: object) -> None:
        """Close the file."""
        self._backend.close()

    def plan_chunks(self) -> list[Box]:
        """Return boxes that cover the image, shaped so that no stored block is decoded many times."""
        level = self._backend.levels[0]
        has_wide_blocks = level.block_width_px > MAX_CHUNK_SOURCE_PX
        has_tall_blocks = level.block_height_px > MAX_CHUNK_SOURCE_PX
        if has_wide_blocks and not has_tall_blocks:
            return list(self.bounds.iter_tiles(level.block_width_px, NARROW_CHUNK_PX))
        if has_tall_blocks and not has_wide_blocks:
            return list(self.bounds.iter_tiles(NARROW_CHUNK_PX, level.block_height_px))
        return list(self.bounds.iter_tiles(SQUARE_CHUNK_PX))

    def read_region(self, box: Box, downsample: float = 1, use_pyramid: bool = False) -> Array:
        """Read the label under the center of each pixel. Edge pixels are repeated outside the image.

        Args:
            box: The region, in output pixels.
            downsample: Full-resolution pixels per output pixel.
            use_pyramid: Whether to read from reduced levels. Other programs may interpolate labels to
                build them, so set it only for files that acinus wrote.

        Returns:
            A uint8 or uint16 array of `box.shape`.
        """
        if downsample == 1 and box & self.bounds == box:
            return self._read_labels(0, box)
        level = 0
        if use_pyramid:
            level, downsample = select_pyramid_level(self._backend.levels, downsample)
        bounds = self._backend.levels[level].bounds
        labels = np.zeros(box.shape, np.uint16)
        for tile in box.iter_tiles(max(1, int(MAX_CHUNK_SOURCE_PX / downsample))):
            rows = compute_center_indices(tile.top, tile.bottom, downsample).clip(0, bounds.bottom - 1)
            columns = compute_center_indices(tile.left, tile.right, downsample).clip(0, bounds.right - 1)
            source_box = Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
            values = self._read_labels(level, source_box)
            if source_box.shape != tile.shape or downsample != 1:
                values = values.take(rows - source_box.top, axis=0).take(columns - source_box.left, axis=1)
            labels[tile.to_slices(box)] = values
        return labels

    def _read_labels(self, level: int, box: Box) -> Array:
        """Decode `box` of one level, and convert its samples to validated labels."""
        with wrap_decoder_errors(self.path):
            samples = self._backend.read_region(level, box)
        if samples.shape[2] >= 3:
            if self._color_by_value:
                return self._convert_colors_to_labels(np.ascontiguousarray(samples[..., :3]))
            if (samples[..., 1:3] != samples[..., :1]).any():
                raise SlideError(f"{self.path}: a colour image; give each class a colour in classes.csv")
        values = samples[..., 0]
        if values.dtype == np.uint8:
            return values
        is_safe_dtype = np.can_cast(values.dtype, np.uint16)
        if not is_safe_dtype and (values.clip(0, MAX_LABEL_VALUE).round() != values).any():
            raise SlideError(f"{self.path}: a mask must hold whole numbers from 0 to {MAX_LABEL_VALUE}")
        return values.astype(np.uint16)

    def _convert_colors_to_labels(self, rgb: Array) -> Array:
        """Map listed colors to their values, black and white to 0, and any other gray to its level."""
        red = rgb[..., 0]
        labels = red.astype(np.uint16) * (red != 255)
        is_valid = (rgb[..., 1] == red) & (rgb[..., 2] == red)
        for value, color in self._color_by_value.items():
            has_color = cv2.inRange(rgb, np.array(color, float), np.array(color, float)) > 0
            labels[has_color] = value
            is_valid |= has_color
        if not is_valid.all():
            invalid_color = rgb[~is_valid][0].tolist()
            raise SlideError(f"{self.path}: not a class map: no class has the colour {invalid_color}")
        return np.asarray(labels)
