"""The pixels of all nuclei in a tile as flat arrays, so that per-nucleus sums need no Python loop."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.karyometry.instance_decoder import NucleusInstances, split_pixel_batches
from acinus.stain.optical_density import compute_decimal_optical_density
from acinus.tissue import WhitePoint

# The largest neighbor offset that any feature uses. Padding a tile by it makes bounds checks unnecessary.
FEATURE_PADDING_PX = 2
MIN_DENOMINATOR = 1e-12


@dataclass(frozen=True)
class NuclearPixels:
    """The nuclear pixels of a tile, grouped by nucleus.

    Optical density is -log10 of the intensity relative to the slide's white point, and is never negative.

    Attributes:
        instances: The nuclei.
        um_per_px: The pixel size.
        optical_density_image: The optical density of the whole tile, averaged over red, green and blue.
        flat_indices: The flat index of each nuclear pixel in the tile.
        nucleus_offsets: The position of each nucleus's first pixel, followed by the total number of pixels.
        channel_optical_densities: An array of shape (3, pixels), for red, green and blue.
        optical_density: The value of `optical_density_image` at each nuclear pixel, as float64.
    """

    instances: NucleusInstances
    um_per_px: float
    optical_density_image: Array
    flat_indices: Array
    nucleus_offsets: Array
    channel_optical_densities: Array
    optical_density: Array

    @classmethod
    def from_tile(
        cls, nuclei: NucleusInstances, rgb: Array, white_point: WhitePoint, um_per_px: float
    ) -> Self:
        """Collect the pixels of `nuclei` from a uint8 RGB image of the same size as their label image."""
        rgb_density = compute_decimal_optical_density(rgb, white_point)
        density_image = cv2.transform(rgb_density, np.full((1, 3), 1 / 3))
        flat_indices, nucleus_offsets = _group_pixels_by_nucleus(nuclei)
        return cls(
            instances=nuclei,
            um_per_px=um_per_px,
            optical_density_image=density_image,
            flat_indices=flat_indices,
            nucleus_offsets=nucleus_offsets,
            channel_optical_densities=rgb_density.reshape(-1, 3).take(flat_indices, axis=0).T.copy(),
            optical_density=density_image.take(flat_indices).astype(float),
        )

    @cached_property
    def pixel_counts(self) -> Array:
        """The number of pixels in each nucleus."""
        return np.diff(self.nucleus_offsets)

    @cached_property
    def nucleus_indices(self) -> Array:
        """The 0-based index of each pixel's nucleus."""
        return self.broadcast_to_pixels(np.arange(len(self.pixel_counts)))

    @property
    def row_pitch(self) -> int:
        """The width of the tile with FEATURE_PADDING_PX on each side."""
        return int(self.optical_density_image.shape[1] + 2 * FEATURE_PADDING_PX)

    @cached_property
    def padded_indices(self) -> Array:
        """The flat index of each pixel in the padded tile."""
        rows = self.flat_indices // self.optical_density_image.shape[1]
        return np.asarray(self.flat_indices + FEATURE_PADDING_PX * (2 * rows + self.row_pitch + 1))

    def scatter_to_padded_image(self, values: Array) -> Array:
        """Return a flattened padded tile that has `values` at the nuclear pixels, and 0 elsewhere."""
        row_count = len(self.optical_density_image) + 2 * FEATURE_PADDING_PX
        image = np.zeros(row_count * self.row_pitch, values.dtype)
        image[self.padded_indices] = values
        return image

    def gather_neighbors(self, padded_image: Array, offsets: Array) -> Array:
        """Return the values of a padded tile at x and y `offsets` from each pixel, as (offsets, pixels)."""
        index_steps = offsets @ [[1], [self.row_pitch]]
        batches = split_pixel_batches(self.padded_indices)
        return np.hstack([padded_image.take(batch + index_steps) for batch in batches])

    def sum_by_nucleus(self, values: Array) -> Array:
        """Return the float64 sum of per-pixel `values` over each nucleus."""
        return np.add.reduceat(values, self.nucleus_offsets[:-1], dtype=float)

    def average_by_nucleus(self, values: Array) -> Array:
        """Return the mean of per-pixel `values` over each nucleus."""
        return np.asarray(self.sum_by_nucleus(values) / self.pixel_counts)

    def broadcast_to_pixels(self, values: Array) -> Array:
        """Repeat per-nucleus `values` for each pixel of the nucleus."""
        return np.repeat(values, self.pixel_counts)


def divide_or_default(numerator: Array, denominator: Array, default: float = 0) -> Array:
    """Divide elementwise, and return `default` where `denominator` does not exceed MIN_DENOMINATOR."""
    quotient = np.full(np.shape(numerator), float(default))
    np.divide(numerator, denominator, out=quotient, where=denominator > MIN_DENOMINATOR)
    return quotient


def _group_pixels_by_nucleus(nuclei: NucleusInstances) -> tuple[Array, Array]:
    """Return the `flat_indices` and `nucleus_offsets` of `NuclearPixels`."""
    flat_indices = np.flatnonzero(nuclei.labels > 0)
    instance_ids = nuclei.labels.take(flat_indices)
    image_size = nuclei.labels.size
    # IDs that are in the label image but not in `nuclei.instance_ids` sort last, and are dropped.
    index_by_id = np.full(instance_ids.max(initial=0) + 1, len(nuclei))
    index_by_id[nuclei.instance_ids] = np.arange(len(nuclei))
    keys = np.sort(index_by_id.take(instance_ids) * image_size + flat_indices)
    nucleus_offsets = np.searchsorted(keys, np.arange(len(nuclei) + 1) * image_size)
    return keys[: nucleus_offsets[-1]] % image_size, nucleus_offsets
