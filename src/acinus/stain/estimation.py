"""Fitting the stain parameters of a slide, globally or by region. `stain.settings` describes the vectors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from acinus.geometry import Array, Box
from acinus.slides import Slide
from acinus.stain.color_samples import MIN_STAINED_PIXEL_COUNT, StainSample, sample_stain_patches
from acinus.stain.deconvolution import fit_stain_matrix
from acinus.stain.reinhard import fit_reinhard
from acinus.stain.settings import (
    NORMALIZATION_METHODS,
    StainSettings,
    StainTarget,
    get_published_stain_target,
    stain_target_from_vector,
)
from acinus.tissue import TissueMask
from acinus.utils.concurrency import parallel_map

# A region is the 3 × 3 neighborhood of a grid cell.
CELLS_PER_REGION_SIDE = 3
PATCHES_PER_CELL = 8
# A region with less than this fraction of the stained pixels of a full one uses the slide's parameters.
MIN_REGION_TISSUE_FRACTION = 0.02


@dataclass(frozen=True)
class SlideStainFit:
    """The stain parameters of a slide.

    Attributes:
        slide_parameters: The parameter vector of the whole slide.
        region_parameters: That of the region around each cell of a grid, with shape (rows, columns, length).
            A fit by slide has a single cell.
        cell_size_px: The side of a cell, at the pixel size of the fit.
    """

    slide_parameters: Array
    region_parameters: Array
    cell_size_px: int

    def interpolate_parameters(self, box: Box) -> Array:
        """Return the parameters at the center of `box`, interpolated bilinearly between cell centers."""
        parameters = self.region_parameters
        # Each iteration interpolates along the first remaining axis.
        for center_px in ((box.top + box.bottom) / 2, (box.left + box.right) / 2):
            last_index = len(parameters) - 1
            position = min(max(center_px / self.cell_size_px - 0.5, 0), last_index)
            lower = parameters[int(position)]
            upper = parameters[min(int(position) + 1, last_index)]
            parameters = lower + (position % 1) * (upper - lower)
        return parameters


def fit_stain_sample(sample: StainSample, settings: StainSettings) -> Array | None:
    """Return the parameter vector of `settings.method`, or None if `sample` has too few stained pixels."""
    if len(sample.stained_pixels) < MIN_STAINED_PIXEL_COUNT:
        return None
    if settings.method == "reinhard":
        return fit_reinhard(sample, settings.stretch)
    return fit_stain_matrix(sample.stained_pixels, settings.method)


def fit_slide_stain(
    slide: Slide, tissue: TissueMask, um_per_px: float, settings: StainSettings, workers: int = 1
) -> SlideStainFit | None:
    """Fit a slide's stain parameters.

    Args:
        slide: The open slide.
        tissue: Its tissue mask and white point.
        um_per_px: The pixel size at which the slide will be normalized.
        settings: The method, and whether to fit by slide or by region.
        workers: The number of threads.

    Returns:
        The fit, or None if the method is "none" or the slide has too few stained pixels.
    """
    if settings.method == "none":
        return None
    bounds = slide.bounds(um_per_px)
    if settings.fit_by == "region":
        cell_size_px = round(settings.region_um / um_per_px / CELLS_PER_REGION_SIDE)
    else:
        cell_size_px = max(bounds.shape)
    patch_count = round(PATCHES_PER_CELL * tissue.area_um2 / (cell_size_px * um_per_px) ** 2)
    patches = sample_stain_patches(slide, tissue, um_per_px, settings, patch_count, workers)
    slide_parameters = fit_stain_sample(StainSample.from_samples([sample for _, sample in patches]), settings)
    if slide_parameters is None:
        return None
    row_count, column_count = bounds.scale(1 / cell_size_px).shape
    if max(row_count, column_count) < CELLS_PER_REGION_SIDE:
        return SlideStainFit(slide_parameters, slide_parameters[None, None], cell_size_px)

    sample_by_cell = _pool_samples_by_cell(patches, cell_size_px)
    max_cell_pixel_count = max(len(sample.stained_pixels) for sample in sample_by_cell.values())
    min_region_pixel_count = MIN_REGION_TISSUE_FRACTION * CELLS_PER_REGION_SIDE**2 * max_cell_pixel_count

    def fit_region(cell: tuple[int, int]) -> Array:
        row, column = cell
        neighbors = product(range(row - 1, row + 2), range(column - 1, column + 2))
        sample = StainSample.from_samples(
            [sample_by_cell[neighbor] for neighbor in neighbors if neighbor in sample_by_cell]
        )
        if len(sample.stained_pixels) < min_region_pixel_count:
            return slide_parameters
        parameters = fit_stain_sample(sample, settings)
        return slide_parameters if parameters is None else parameters

    region_fits = list(parallel_map(fit_region, product(range(row_count), range(column_count)), workers))
    return SlideStainFit(
        slide_parameters, np.reshape(region_fits, (row_count, column_count, -1)), cell_size_px
    )


def fit_stain_with_all_methods(
    slide: Slide, tissue: TissueMask, um_per_px: float, settings: StainSettings, workers: int = 1
) -> dict[str, Array | None]:
    """Return the whole slide's parameter vector by each method. See `fit_slide_stain` for the arguments."""
    patches = sample_stain_patches(slide, tissue, um_per_px, settings, 0, workers)
    pooled_sample = StainSample.from_samples([sample for _, sample in patches])
    return {
        method: fit_stain_sample(pooled_sample, settings.model_copy(update={"method": method}))
        for method in NORMALIZATION_METHODS
    }


def compute_median_stain_target(method: str, parameter_vectors: Sequence[Array | None]) -> StainTarget:
    """Return the median of slides' parameter vectors as a target, or the published one if all are None."""
    vectors = [vector for vector in parameter_vectors if vector is not None]
    if not vectors:
        return get_published_stain_target(method)
    return stain_target_from_vector(method, np.median(vectors, axis=0).round(5))


def _pool_samples_by_cell(
    patches: Sequence[tuple[Box, StainSample]], cell_size_px: int
) -> dict[tuple[int, int], StainSample]:
    """Pool the samples of the patches that start in each grid cell, keyed by its row and column."""
    samples_by_cell: dict[tuple[int, int], list[StainSample]] = defaultdict(list)
    for box, sample in patches:
        samples_by_cell[box.top // cell_size_px, box.left // cell_size_px].append(sample)
    return {cell: StainSample.from_samples(samples) for cell, samples in samples_by_cell.items()}
