"""Features of the spatial distribution of chromatin: light and dark areas, clumps and the nuclear rim."""

from typing import NamedTuple

import numpy as np

from acinus.geometry import Array
from acinus.karyometry.instance_decoder import label_sparse_components
from acinus.karyometry.pixel_table import FEATURE_PADDING_PX, NuclearPixels, divide_or_default

# A pixel is light or dark if its optical density differs from its nucleus's mean by more than this fraction.
CHROMATIN_DEVIATION_FRACTION = 0.2
# The x and y offsets within a Manhattan distance of 2, nearest first: the pixel, up, left, right, down and
# so on. A pixel is in the rim if any of them is outside its nucleus.
NEIGHBOR_OFFSETS = np.array(
    sorted(
        ((x, y) for y in range(-2, 3) for x in range(-2, 3) if abs(x) + abs(y) <= 2),
        key=lambda offset: abs(offset[0]) + abs(offset[1]),
    )
)


class _NeighborMeasurements(NamedTuple):
    """Arrays with an element for each nuclear pixel.

    Attributes:
        is_rim: Whether a neighbor is outside the pixel's nucleus.
        gradients: The magnitude of the optical density gradient, per pixel.
        edge_differences: The summed optical density differences from the neighbors that are in no nucleus.
        background_counts: The number of those neighbors.
    """

    is_rim: Array
    gradients: Array
    edge_differences: Array
    background_counts: Array


def compute_chromatin_features(pixels: NuclearPixels) -> dict[str, Array]:
    """Return the chromatin features of docs/features.md, with an element for each nucleus."""
    density = pixels.optical_density
    um_per_px = pixels.um_per_px
    total_density = pixels.sum_by_nucleus(density)
    mean_density = total_density / pixels.pixel_counts
    relative_density = divide_or_default(density, pixels.broadcast_to_pixels(mean_density), 1)
    is_light = relative_density < 1 - CHROMATIN_DEVIATION_FRACTION
    is_dark = relative_density > 1 + CHROMATIN_DEVIATION_FRACTION
    dx, dy = _compute_centroid_offsets(pixels)
    relative_radii = np.sqrt(dx * dx + dy * dy)
    relative_radii /= pixels.broadcast_to_pixels(pixels.average_by_nucleus(relative_radii))
    features: dict[str, Array] = {}
    for name, mask in {"light": is_light, "medium": ~(is_light | is_dark), "dark": is_dark}.items():
        mask_counts = pixels.sum_by_nucleus(mask)
        radius_sums = pixels.sum_by_nucleus(relative_radii * mask)
        features[f"{name}_area_um2"] = mask_counts * um_per_px**2
        features[f"{name}_share"] = mask_counts / pixels.pixel_counts
        features[f"{name}_radius"] = divide_or_default(radius_sums, mask_counts, 1)

    dark_counts = pixels.sum_by_nucleus(is_dark)
    clump_counts, squared_clump_areas = _measure_clumps(pixels, is_dark)
    neighbors = _measure_neighbors(pixels)
    rim_counts = pixels.sum_by_nucleus(neighbors.is_rim)
    rim_density = pixels.sum_by_nucleus(density * neighbors.is_rim)
    mean_core_density = divide_or_default(total_density - rim_density, pixels.pixel_counts - rim_counts)
    mass_dx = pixels.average_by_nucleus(relative_density * dx)
    mass_dy = pixels.average_by_nucleus(relative_density * dy)
    mean_gradient = pixels.average_by_nucleus(neighbors.gradients)
    edge_difference_sums = pixels.sum_by_nucleus(neighbors.edge_differences)
    edge_pair_counts = pixels.sum_by_nucleus(neighbors.background_counts)
    return features | {
        "clump_count": clump_counts,
        "clump_area_um2": divide_or_default(dark_counts, clump_counts) * um_per_px**2,
        "clumpiness": divide_or_default(squared_clump_areas, dark_counts**2),
        "condensation": divide_or_default(pixels.sum_by_nucleus(density * is_dark), total_density),
        "margination": divide_or_default(rim_density / rim_counts, mean_core_density, 1),
        "od_radius": pixels.average_by_nucleus(relative_density * relative_radii),
        "mass_displacement_um": np.hypot(mass_dx, mass_dy) * um_per_px,
        "gradient_od_per_um": mean_gradient / um_per_px,
        "relative_gradient_per_um": divide_or_default(mean_gradient, mean_density) / um_per_px,
        "edge_contrast_od": divide_or_default(edge_difference_sums, edge_pair_counts),
    }


def _compute_centroid_offsets(pixels: NuclearPixels) -> tuple[Array, Array]:
    """Return the x and y of each pixel relative to its nucleus's centroid."""
    rows, columns = np.divmod(pixels.flat_indices, pixels.instances.labels.shape[1])
    dx = columns - pixels.broadcast_to_pixels(pixels.average_by_nucleus(columns))
    dy = rows - pixels.broadcast_to_pixels(pixels.average_by_nucleus(rows))
    return dx, dy


def _measure_clumps(pixels: NuclearPixels, is_dark: Array) -> tuple[Array, Array]:
    """Return each nucleus's number of 8-connected dark components, and the sum of their squared areas."""
    nucleus_count = len(pixels.pixel_counts)
    nucleus_indices = pixels.nucleus_indices[is_dark]
    # Each nucleus gets a separate range of indices, so that clumps of adjacent nuclei are not connected.
    nucleus_stride = (len(pixels.optical_density_image) + FEATURE_PADDING_PX) * pixels.row_pitch
    keys = nucleus_indices * nucleus_stride + pixels.padded_indices[is_dark]
    clumps = label_sparse_components(keys, pixels.row_pitch, connect_diagonals=True)
    clump_areas = np.bincount(clumps.run_components, clumps.run_lengths)
    nucleus_by_clump = np.zeros(len(clump_areas), int)
    nucleus_by_clump[clumps.run_components] = nucleus_indices[clumps.run_starts]
    clump_counts = np.bincount(nucleus_by_clump, minlength=nucleus_count).astype(float)
    return clump_counts, np.bincount(nucleus_by_clump, clump_areas**2, nucleus_count)


def _measure_neighbors(pixels: NuclearPixels) -> _NeighborMeasurements:
    # The padded tiles are not named, so that each is released as soon as it has been sampled.
    neighbor_labels = pixels.gather_neighbors(
        np.pad(pixels.instances.labels, FEATURE_PADDING_PX, constant_values=-1), NEIGHBOR_OFFSETS
    )
    neighbor_densities = pixels.gather_neighbors(
        np.pad(pixels.optical_density_image, FEATURE_PADDING_PX, "edge"), NEIGHBOR_OFFSETS
    )
    center, up, left, right, down = neighbor_densities[:5]
    gradients = np.sqrt((right - left) ** 2 + (down - up) ** 2) / 2
    is_background = neighbor_labels == 0
    edge_differences = np.einsum("op,op->p", center - neighbor_densities, is_background, dtype=float)
    is_rim = (neighbor_labels != neighbor_labels[0]).any(axis=0)
    return _NeighborMeasurements(
        is_rim, gradients, edge_differences, is_background.sum(axis=0, dtype=np.uint8)
    )
