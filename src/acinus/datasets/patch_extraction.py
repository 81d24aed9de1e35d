"""Extraction of labeled patches of one physical size from images and slides of any scale."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import cv2
import numpy as np

from acinus.datasets.patches import PatchSource
from acinus.datasets.segmentation import AnnotatedSlide, LabelReader
from acinus.errors import ScaleError, SlideError
from acinus.geometry import Array, Box
from acinus.inference.patches import has_enough_tissue, read_with_reflect_padding, validate_patch_fits_slide
from acinus.progress import Progress
from acinus.slides import Slide, open_slide
from acinus.tissue import detect_tissue
from acinus.utils.names import normalize_name

# The fraction of a patch that must be labeled, and the fraction of those labels that must be of one class.
MIN_LABELED_FRACTION = 0.5
MIN_LABEL_PURITY = 0.8
LABEL_READ_BLOCK_PX = 2048
MAX_REPORTED_ERRORS = 20


@dataclass(frozen=True)
class PatchLocation:
    """A patch's source, its 0-based class index, and its top left corner in pixels at the model's scale."""

    source_index: int
    label: int
    left: int
    top: int


@dataclass
class PatchExtractor:
    """Reads the labeled patches of a dataset.

    Attributes:
        sources: The images or annotated slides.
        label_by_class: The 1-based label of each normalized class name, or 0 to skip the class.
        um_per_px: The model's scale.
        side_px: The patch size at that scale.
        overlap: The number of patch origins along one patch side; 1 means no overlap.
        progress: Receives progress and warnings.
        errors: The message of each image that could not be read.
    """

    sources: Sequence[PatchSource]
    label_by_class: Mapping[str, int]
    um_per_px: float
    side_px: int
    overlap: int
    progress: Progress
    errors: list[str] = field(default_factory=list)

    @property
    def _stride_px(self) -> int:
        return max(1, self.side_px // self.overlap)

    def iter_patches(self, max_count_per_source: int | None = None) -> Iterator[tuple[PatchLocation, Array]]:
        """Yield each patch's location and RGB pixels, or a class-balanced random sample of each source's.

        A single-class image that cannot be read is skipped, and added to `errors`.
        """
        scale_warnings = set()
        for source_index, source in enumerate(self.sources):
            self.progress.update("Reading patches", source_index / len(self.sources))
            if isinstance(source.label, AnnotatedSlide):
                with source.label.open_with_labels(self.label_by_class) as (slide, label_reader):
                    scale_warnings.update(slide.validate_scale(self.um_per_px)[:1])
                    locations = list(self._iter_annotated_locations(source_index, slide, label_reader))
                    yield from self._read_patches(slide, locations, max_count_per_source)
                continue
            label = self.label_by_class[normalize_name(source.label)]
            if not label:
                continue
            try:
                with open_slide(source.slide_input.path, source.slide_input.mpp) as slide:
                    scale_warnings.update(slide.validate_scale(self.um_per_px)[:1])
                    locations = self._list_image_locations(source_index, slide, label - 1)
                    yield from self._read_patches(slide, locations, max_count_per_source)
            except ScaleError:
                raise
            except SlideError as error:
                self.errors.append(str(error))
        self.progress.update("Reading patches", 1)
        self._report_warnings(scale_warnings)

    def _report_warnings(self, scale_warnings: set[str]) -> None:
        if scale_warnings:
            self.progress.warn(min(scale_warnings))
        for message in self.errors[:MAX_REPORTED_ERRORS]:
            self.progress.warn(f"not used: {message}")
        if len(self.errors) > MAX_REPORTED_ERRORS:
            self.progress.warn(f"{len(self.errors) - MAX_REPORTED_ERRORS:,} more images cannot be used")

    def _read_patches(
        self, slide: Slide, locations: list[PatchLocation], max_count: int | None
    ) -> Iterator[tuple[PatchLocation, Array]]:
        labels = np.array([location.label for location in locations])
        indices_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        max_count_per_class = None
        if max_count and indices_by_class:
            max_count_per_class = max(1, max_count // len(indices_by_class))
        rng = np.random.default_rng(0)
        selected_indices = []
        for class_indices in indices_by_class:
            selected_indices += rng.permutation(class_indices)[:max_count_per_class].tolist()
        for index in sorted(selected_indices):
            location = locations[index]
            box = Box.from_size(self.side_px, self.side_px).translate(location.left, location.top)
            yield location, read_with_reflect_padding(slide, box, self.um_per_px)

    def _list_image_locations(self, source_index: int, slide: Slide, label: int) -> list[PatchLocation]:
        """Return a centered grid of as many patches as fit, without those of background unless all are."""
        validate_patch_fits_slide(slide, self.side_px, self.um_per_px)
        origins_by_axis = []
        for extent_px in slide.bounds(self.um_per_px).shape:
            last_origin_px = max(0, extent_px - self.side_px)
            first_origin_px = last_origin_px % self._stride_px // 2
            origins_by_axis.append(range(first_origin_px, last_origin_px + 1, self._stride_px))
        locations = [PatchLocation(source_index, label, left, top) for top, left in product(*origins_by_axis)]
        if len(locations) == 1:
            return locations
        tissue = detect_tissue(slide)
        patch_box = Box.from_size(self.side_px, self.side_px)
        tissue_locations = [
            location
            for location in locations
            if has_enough_tissue(tissue, patch_box.translate(location.left, location.top), self.um_per_px)
        ]
        return tissue_locations or locations

    def _iter_annotated_locations(
        self, source_index: int, slide: Slide, label_reader: LabelReader
    ) -> Iterator[PatchLocation]:
        """Yield the patches that reach MIN_LABELED_FRACTION and MIN_LABEL_PURITY."""
        bounds = slide.bounds(self.um_per_px)
        side_px = self.side_px
        stride_px = self._stride_px
        origin_bounds = Box.from_size(bounds.width - side_px + 1, bounds.height - side_px + 1)
        for block in origin_bounds.iter_tiles(stride_px * max(1, LABEL_READ_BLOCK_PX // stride_px)):
            covered_box = Box(block.left, block.top, block.right + side_px - 1, block.bottom + side_px - 1)
            labels = label_reader.read_region(covered_box, self.um_per_px / slide.um_per_px)
            if labels is None or not labels.any():
                continue
            counts = self._count_labels_by_patch(labels, block)
            labeled_counts = counts.sum(axis=0)
            is_labeled = labeled_counts >= MIN_LABELED_FRACTION * side_px**2
            is_pure = counts.max(axis=0) >= MIN_LABEL_PURITY * labeled_counts
            for row, column in np.argwhere(is_labeled & is_pure).tolist():
                label = int(counts[:, row, column].argmax())
                yield PatchLocation(
                    source_index, label, block.left + column * stride_px, block.top + row * stride_px
                )

    def _count_labels_by_patch(self, labels: Array, origin_block: Box) -> Array:
        """Return pixel counts of shape (class, patch row, patch column), computed from integral images."""
        side_px = self.side_px
        stride_px = self._stride_px
        grid_shape = labels[: origin_block.height : stride_px, : origin_block.width : stride_px].shape
        counts = np.zeros((labels.max(), *grid_shape))
        class_pixel_counts = np.bincount(labels.ravel())[1:]
        for class_index in np.flatnonzero(class_pixel_counts):
            class_mask = labels == class_index + 1
            integral = cv2.integral(class_mask.view(np.uint8))
            row_sums = integral[side_px::stride_px] - integral[:-side_px:stride_px]
            counts[class_index] = row_sums[:, side_px::stride_px] - row_sums[:, :-side_px:stride_px]
        return counts
