"""The size of training patches, and their extraction into a memory-mapped temporary file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from acinus.datasets.patch_extraction import PatchExtractor, PatchLocation
from acinus.datasets.patches import PatchDataset
from acinus.errors import AnnotationError, SlideError
from acinus.geometry import Array
from acinus.progress import Progress
from acinus.recipes import Recipe, build_label_by_class
from acinus.recipes.options import apply_patch_options, override_recipe
from acinus.recipes.schema import MIN_PATCH_SIZE_PX
from acinus.slides import open_slide
from acinus.training.samplers.patches import PatchSamples

DEFAULT_PATCH_SIZE_UM = 100
DEFAULT_PATCH_SIZE_PX = 128
# Labeled images up to this size are each one patch.
MAX_NATIVE_PATCH_SIZE_UM = 300
IMAGE_SIZE_SAMPLE_COUNT = 200
# Approximate limits on what is extracted from slides. Training could not use more within hours.
MAX_TRAINING_PATCHES = 100_000
MAX_TRAINING_PATCH_BYTES = 2**31
# The number of patch origins along the side of one patch.
TRAINING_PATCH_OVERLAP = 4
PATCH_LABEL_COVERAGE_HINT = (
    "A patch must be half labelled, so fill regions and do not only stroke them, or lower `patch_um`"
)


@dataclass(frozen=True)
class PatchStore:
    """All patches of a dataset.

    Attributes:
        samples: The patches, whose pixels are memory-mapped.
        source_indices: The index in the dataset's `sources` of each patch.
        unreadable_count: The number of images that could not be used.
    """

    samples: PatchSamples
    source_indices: Array
    unreadable_count: int


def resolve_patch_size(recipe: Recipe, dataset: PatchDataset, model_um_per_px: float | None) -> Recipe:
    """Return `recipe` with the patch size in µm and in pixels, and the resolution that follows from them.

    By default a patch has the size of the labeled images if those are small, and no more pixels than they
    have. `model_um_per_px`, if given, sets the size in pixels instead.
    """
    assert recipe.patches
    image_um_per_px, image_side_um = _measure_median_image(dataset)
    default_side_um: float = DEFAULT_PATCH_SIZE_UM
    if dataset.has_image_level_labels and image_side_um <= MAX_NATIVE_PATCH_SIZE_UM:
        default_side_um = round(image_side_um, 3)
    side_um = recipe.patches.side_um or default_side_um
    default_side_px = int(np.clip(round(side_um / image_um_per_px), MIN_PATCH_SIZE_PX, DEFAULT_PATCH_SIZE_PX))
    side_px = recipe.patches.side_px or default_side_px
    if model_um_per_px is not None:
        side_px = round(side_um / override_recipe(recipe, um_per_px=model_um_per_px).um_per_px)
    recipe = apply_patch_options(recipe, side_um=side_um, side_px=side_px)
    return override_recipe(recipe, um_per_px=side_um / side_px)


def _measure_median_image(dataset: PatchDataset) -> tuple[float, float]:
    """Return the median µm per pixel and the median shorter side in µm, over a sample of the images."""
    resolutions_um_per_px = []
    sides_um = []
    for source in dataset.sources[:: 1 + len(dataset.sources) // IMAGE_SIZE_SAMPLE_COUNT]:
        try:
            slide = open_slide(source.slide_input.path, source.slide_input.mpp)
        except SlideError:
            continue
        with slide:
            resolutions_um_per_px.append(slide.um_per_px)
            sides_um.append(min(slide.full_bounds.shape) * slide.um_per_px)
    if not sides_um:
        raise SlideError(f"{dataset.directory}: its images cannot be read, such as {dataset.sources[0].name}")
    return float(np.median(resolutions_um_per_px)), float(np.median(sides_um))


def extract_training_patches(
    dataset: PatchDataset, recipe: Recipe, patient_keys: Sequence[str], file: IO[bytes], progress: Progress
) -> PatchStore:
    """Write the patches of `dataset` to `file`, and map them into memory.

    Args:
        dataset: The labeled images or annotated slides.
        recipe: The result of `resolve_patch_size`.
        patient_keys: The patient of each of the dataset's sources.
        file: An empty temporary file, which must stay open while the patches are used.
        progress: Receives progress updates and warnings.
    """
    assert recipe.patches and recipe.patches.side_px
    side_px = recipe.patches.side_px
    extractor = PatchExtractor(
        dataset.sources,
        build_label_by_class(recipe, dataset.classes),
        recipe.um_per_px,
        side_px,
        TRAINING_PATCH_OVERLAP,
        progress,
    )
    max_patch_count = min(MAX_TRAINING_PATCHES, MAX_TRAINING_PATCH_BYTES // (3 * side_px**2))
    locations: list[PatchLocation] = []
    for location, rgb in extractor.iter_patches(max(1, max_patch_count // len(dataset.sources))):
        locations.append(location)
        file.write(rgb.tobytes())
    if not locations:
        cause = extractor.errors[0] if dataset.has_image_level_labels else PATCH_LABEL_COVERAGE_HINT
        raise AnnotationError(
            f"{dataset.directory}: gives no patch of {recipe.patches.side_um:g} µm. {cause}"
        )
    file.flush()
    source_indices = np.array([location.source_index for location in locations])
    grid_cells = [
        (location.source_index, location.left // side_px, location.top // side_px) for location in locations
    ]
    samples = PatchSamples(
        pixels=np.memmap(file, np.uint8, "r", shape=(len(locations), side_px, side_px, 3)),
        row_indices=np.arange(len(locations)),
        labels=np.array([location.label for location in locations]),
        patients=np.array(patient_keys)[source_indices],
        location_ids=np.unique(grid_cells, axis=0, return_inverse=True)[1],
    )
    return PatchStore(samples, source_indices, len(extractor.errors))
