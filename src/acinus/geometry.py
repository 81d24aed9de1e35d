"""Pixel rectangles, grids and nearest-neighbor sampling. Nothing here reads a file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]

# A coordinate this close to an integer is taken to be that integer, to absorb floating-point error.
ROUNDING_TOLERANCE_PX = 1e-6


@dataclass(frozen=True)
class Box:
    """An axis-aligned rectangle of whole pixels, with x to the right and y downward.

    A box has no scale. Its pixels are those of the `um_per_px` that is passed with it, as in `Slide.read`,
    counted from the slide's top left corner. Coordinates may be negative. `first & second` is the
    intersection of two boxes, with an area of 0 if they are disjoint.

    Attributes:
        left: The x of the first column, in pixels.
        top: The y of the first row, in pixels.
        right: The x just past the last column, in pixels.
        bottom: The y just past the last row, in pixels.
    """

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_size(cls, width: int, height: int) -> Box:
        """Return a box of `width` by `height` pixels whose top left corner is (0, 0)."""
        return cls(0, 0, width, height)

    @classmethod
    def from_array(cls, array: Array) -> Box:
        """Return the box at (0, 0) that covers `array`, whose first two axes are rows and columns."""
        return cls(0, 0, array.shape[1], array.shape[0])

    @classmethod
    def from_slices(cls, slices: tuple[slice, ...]) -> Box:
        """Return the box that `slices`, a row slice and a column slice with explicit limits, select."""
        return cls(slices[1].start, slices[0].start, slices[1].stop, slices[0].stop)

    @classmethod
    def from_float_bounds(cls, left: float, top: float, right: float, bottom: float) -> Box:
        """Return the smallest box that contains fractional pixel bounds, within ROUNDING_TOLERANCE_PX."""
        return cls(
            math.floor(left + ROUNDING_TOLERANCE_PX),
            math.floor(top + ROUNDING_TOLERANCE_PX),
            math.ceil(right - ROUNDING_TOLERANCE_PX),
            math.ceil(bottom - ROUNDING_TOLERANCE_PX),
        )

    @property
    def edges(self) -> tuple[int, int, int, int]:
        """The tuple (left, top, right, bottom), in pixels."""
        return self.left, self.top, self.right, self.bottom

    @property
    def width(self) -> int:
        """The number of pixel columns, never negative."""
        return max(0, self.right - self.left)

    @property
    def height(self) -> int:
        """The number of pixel rows, never negative."""
        return max(0, self.bottom - self.top)

    @property
    def shape(self) -> tuple[int, int]:
        """The tuple (height, width) in pixels, in NumPy's order."""
        return self.height, self.width

    @property
    def area(self) -> int:
        """The number of pixels."""
        return self.width * self.height

    def __and__(self, other: Box) -> Box:
        """Return the intersection with `other`."""
        left = max(self.left, other.left)
        top = max(self.top, other.top)
        right = min(self.right, other.right)
        bottom = min(self.bottom, other.bottom)
        return Box(left, top, max(left, right), max(top, bottom))

    def expand(self, margin: int) -> Box:
        """Return this box with `margin` pixels added on every side. A negative `margin` shrinks it."""
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def translate(self, dx: int, dy: int) -> Box:
        """Return this box moved `dx` pixels to the right and `dy` pixels down."""
        return Box(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def scale(self, factor: float) -> Box:
        """Return the smallest box that covers this one on a grid that is `factor` times finer."""
        return Box.from_float_bounds(
            self.left * factor, self.top * factor, self.right * factor, self.bottom * factor
        )

    def scale_by_pixel_centers(self, factor: float) -> Box:
        """Return the pixels whose centers are in this box, on a grid that is `factor` times finer.

        Unlike with `scale`, the results for adjacent boxes never overlap.
        """
        return Box(*(math.ceil((edge - ROUNDING_TOLERANCE_PX) * factor - 0.5) for edge in self.edges))

    def align_to_grid(self, step: int) -> Box:
        """Return the smallest box that contains this one and whose edges are multiples of `step` pixels."""
        return Box(
            self.left // step * step,
            self.top // step * step,
            -(-self.right // step) * step,
            -(-self.bottom // step) * step,
        )

    def to_slices(self, outer: Box) -> tuple[slice, slice]:
        """Return the row and column slices of this box in an array that covers the box `outer`."""
        top = self.top - outer.top
        left = self.left - outer.left
        return slice(top, top + self.height), slice(left, left + self.width)

    def iter_grid_cells(self, width: int, height: int | None = None) -> Iterator[Box]:
        """Yield, row by row, the unclipped cells that overlap this box, of a grid anchored at (0, 0).

        Args:
            width: The width of a cell, in pixels.
            height: The height of a cell, in pixels. By default, cells are square.
        """
        if not self.area:
            return
        height = height or width
        for top in range(self.top // height * height, self.bottom, height):
            for left in range(self.left // width * width, self.right, width):
                yield Box(left, top, left + width, top + height)

    def iter_tiles(self, width: int, height: int | None = None) -> Iterator[Box]:
        """Yield the cells of `iter_grid_cells` clipped to this box, so that they cover each pixel once.

        Args:
            width: The maximum width of a tile, in pixels.
            height: The maximum height of a tile, in pixels. By default, it equals `width`.
        """
        return (cell & self for cell in self.iter_grid_cells(width, height))


@dataclass(frozen=True)
class SlidePlacement:
    """The metadata needed to convert other programs' coordinates to a slide's pixels.

    Attributes:
        width_px: The slide's width at full resolution.
        height_px: The slide's height at full resolution.
        um_per_px: The scale at full resolution, or None if it is unknown.
        origin_px: The x and y of the slide's top left corner on the scanner's canvas.
        offset_nm: The x and y of the image's center relative to the glass slide's center, if stated.
    """

    width_px: int
    height_px: int
    um_per_px: float | None
    origin_px: tuple[int, int] = (0, 0)
    offset_nm: tuple[float, float] | None = None

    @property
    def bounds(self) -> Box:
        """The whole slide, in full-resolution pixels."""
        return Box.from_size(self.width_px, self.height_px)


def copy_overlap(source: Array, source_box: Box, target: Array, target_box: Box) -> None:
    """Copy the intersection of two boxes from `source` to `target`. Each array covers its own box."""
    overlap = source_box & target_box
    target[overlap.to_slices(target_box)] = source[overlap.to_slices(source_box)]


def sample_nearest(array: Array, source_box: Box, box: Box, downsample: float, row_axis: int = -2) -> Array:
    """Resample `array` by nearest neighbor. Its edge pixels are repeated outside `source_box`.

    Args:
        array: The source pixels.
        source_box: The box that `array` covers, in source pixels.
        box: The box to return, in output pixels.
        downsample: Source pixels per output pixel.
        row_axis: The axis of `array` that indexes rows. The next axis indexes columns.
    """
    rows = compute_center_indices(box.top, box.bottom, downsample) - source_box.top
    columns = compute_center_indices(box.left, box.right, downsample) - source_box.left
    sampled_rows = array.take(rows, axis=row_axis, mode="clip")
    samples: Array = sampled_rows.take(columns, axis=row_axis + 1, mode="clip")
    return samples


def compute_center_indices(start: int, stop: int, downsample: float) -> Array:
    """Return the index of the source pixel under the center of each output pixel in `range(start, stop)`.

    An output pixel is `downsample` source pixels wide.
    """
    return np.floor((np.arange(start, stop) + 0.5) * downsample + ROUNDING_TOLERANCE_PX).astype(np.intp)
