"""Random sampling of validation fields: equally many from each group, and from its animals in turn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import cv2
import numpy as np
import shapely

from acinus.annotations.annotation_set import Annotation
from acinus.annotations.validation_fields import ValidationField, ValidationStore
from acinus.errors import AcinusError, SlideError
from acinus.geometry import Array, Box
from acinus.progress import Progress
from acinus.slides import SlideInput, open_slide
from acinus.tissue import detect_tissue
from acinus.utils.concurrency import resolve_worker_count
from acinus.utils.hashing import compute_file_fingerprint

MAX_ATTEMPTS_PER_FIELD = 200
MIN_FIELD_TISSUE_FRACTION = 0.5
MAX_FIELDS_PER_GROUP = 200
FIELD_SIZE_RANGE_UM = (50, 2000)


@dataclass(frozen=True)
class FieldSamplingSlide:
    """A slide that may receive fields, its experimental group, and its existing annotations."""

    slide_input: SlideInput
    group: str
    annotations: Sequence[Annotation]


def sample_validation_fields(
    store: ValidationStore,
    slides: Sequence[FieldSamplingSlide],
    fields_per_group: int,
    side_um: float,
    seed: int,
    progress: Progress,
    annotation_margin_um: float = 0,
) -> int:
    """Add square fields to `store` in a shuffled order, and return their number.

    Fields overlap neither each other nor excluded regions, and lie inside included regions if there are any.

    Args:
        store: The existing fields, and the destination of the new ones.
        slides: The slides to sample.
        fields_per_group: The number of new fields in each group.
        side_um: The side of a field.
        seed: The seed of the positions and the order.
        progress: Receives progress, and a warning for each unreadable slide.
        annotation_margin_um: The minimum distance between a field and a class annotation.
    """
    _validate_settings(fields_per_group, side_um, seed)
    existing_fields = store.read_fields()
    new_fields: list[ValidationField] = []
    rng = np.random.default_rng([seed, len(existing_fields)])
    sampler = _SlideFieldSampler(side_um, annotation_margin_um, seed, rng)
    missing_count_by_group = dict.fromkeys((slide.group for slide in slides), fields_per_group)
    available_slides = list(slides)
    # Fields that do not fit on one slide are reallocated to the other slides of its group.
    while count_by_slide_index := _allocate_fields(available_slides, missing_count_by_group, rng):
        exhausted_indices = set()
        for slide_index, requested_count in sorted(count_by_slide_index.items()):
            progress.update(
                "Choosing fields", len(new_fields) / fields_per_group / len(missing_count_by_group)
            )
            slide = available_slides[slide_index]
            try:
                slide_fields = sampler.sample_fields(slide, requested_count, [*existing_fields, *new_fields])
            except SlideError as error:
                progress.warn(f"{error}; it gets no fields")
                slide_fields = []
            if len(slide_fields) < requested_count:
                exhausted_indices.add(slide_index)
            missing_count_by_group[slide.group] -= len(slide_fields)
            new_fields += slide_fields
        available_slides = [
            slide for index, slide in enumerate(available_slides) if index not in exhausted_indices
        ]

    incomplete_groups = [
        f"{group or 'the slides'} ({fields_per_group - missing_count})"
        for group, missing_count in missing_count_by_group.items()
        if missing_count
    ]
    if incomplete_groups:
        raise AcinusError(
            f"there is no room for {fields_per_group} fields away from the outlines in "
            f"{', '.join(incomplete_groups)}; ask for fewer or smaller ones, or leave some slides of each "
            "group without strokes"
        )
    if not new_fields:
        raise AcinusError("no slide can have fields")
    store.add_fields([new_fields[index] for index in rng.permutation(len(new_fields))])
    progress.update("Choosing fields", 1)
    return len(new_fields)


def _validate_settings(fields_per_group: int, side_um: float, seed: int) -> None:
    # Only the viewer samples fields, so these messages use its terms.
    min_side_um, max_side_um = FIELD_SIZE_RANGE_UM
    if not 1 <= fields_per_group <= MAX_FIELDS_PER_GROUP:
        raise AcinusError(f"a group gets 1 to {MAX_FIELDS_PER_GROUP} fields, not {fields_per_group}")
    if not min_side_um <= side_um <= max_side_um:
        raise AcinusError(f"a field's side must be from {min_side_um} to {max_side_um} µm, not {side_um:g}")
    if seed < 0:
        raise AcinusError(f"the seed must be 0 or more, not {seed}")


def _allocate_fields(
    slides: Sequence[FieldSamplingSlide], count_by_group: Mapping[str, int], rng: np.random.Generator
) -> Counter[int]:
    """Return the field count of each slide index, round-robin over each group's animals and their slides."""
    indices_by_animal_by_group: dict[str, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in rng.permutation(len(slides)).tolist():
        animal_key = slides[index].slide_input.animal or index
        indices_by_animal_by_group[slides[index].group][animal_key].append(index)
    count_by_slide_index = Counter[int]()
    for group, indices_by_animal in indices_by_animal_by_group.items():
        slide_cycles = [cycle(indices) for indices in indices_by_animal.values()]
        for slide_cycle in islice(cycle(slide_cycles), count_by_group[group]):
            count_by_slide_index[next(slide_cycle)] += 1
    return count_by_slide_index


@dataclass(frozen=True)
class _SlideFieldSampler:
    """Rejection sampling of fields on one slide at a time."""

    side_um: float
    annotation_margin_um: float
    seed: int
    rng: np.random.Generator

    def sample_fields(
        self, candidate: FieldSamplingSlide, field_count: int, existing_fields: Sequence[ValidationField]
    ) -> list[ValidationField]:
        """Return up to `field_count` fields that overlap neither each other nor `existing_fields`."""
        path = candidate.slide_input.path
        with open_slide(path, candidate.slide_input.mpp) as slide:
            tissue = detect_tissue(slide, resolve_worker_count(None))
            bounds = slide.full_bounds
            mask_downsample = tissue.mask_um_per_px / slide.um_per_px
            side_px = round(self.side_um / slide.um_per_px)
        margin_px = round(self.annotation_margin_um * side_px / self.side_um)
        constraints = _AnnotationConstraints(candidate.annotations, bounds, margin_px)
        fingerprint = compute_file_fingerprint(path)
        occupied_boxes = [field.box for field in existing_fields if field.fingerprint == fingerprint]

        fields = []
        attempt_count = MAX_ATTEMPTS_PER_FIELD * field_count
        for box in self._iter_random_boxes(tissue.mask, mask_downsample, bounds, side_px, attempt_count):
            is_free = not any((occupied_box & box).area for occupied_box in occupied_boxes)
            if (
                is_free
                and _has_enough_tissue(tissue.mask, box.scale(1 / mask_downsample))
                and constraints.allows_box(box)
            ):
                fields.append(
                    ValidationField(
                        slide=path.name, fingerprint=fingerprint, edges_px=box.edges, seed=self.seed
                    )
                )
                occupied_boxes.append(box)
            if len(fields) == field_count:
                break
        return fields

    def _iter_random_boxes(
        self, tissue_mask: Array, mask_downsample: float, bounds: Box, side_px: int, box_count: int
    ) -> Iterator[Box]:
        """Yield squares centered on random tissue pixels, shifted to lie inside `bounds`."""
        tissue_indices = np.flatnonzero(tissue_mask)
        if not len(tissue_indices):
            return
        max_origin_px = np.maximum(np.array(bounds.shape) - side_px, 0)
        for flat_index in self.rng.choice(tissue_indices, box_count):
            row_and_column = np.array(divmod(flat_index, tissue_mask.shape[1]))
            center_px = (row_and_column + 0.5) * mask_downsample
            origin_px = np.clip(center_px - side_px / 2, 0, max_origin_px)
            top, left = origin_px.astype(int).tolist()
            yield Box.from_size(side_px, side_px).translate(left, top) & bounds


def _has_enough_tissue(tissue_mask: Array, mask_box: Box) -> bool:
    mask_bounds = Box.from_array(tissue_mask)
    mask_box &= mask_bounds
    return (
        cv2.countNonZero(tissue_mask[mask_box.to_slices(mask_bounds)])
        >= MIN_FIELD_TISSUE_FRACTION * mask_box.area
    )


class _AnnotationConstraints:
    """The positions that a slide's annotations allow for a field."""

    def __init__(self, annotations: Sequence[Annotation], bounds: Box, margin_px: int) -> None:
        included = [
            annotation.geometry
            for annotation in annotations
            if annotation.is_roi and not annotation.is_ignored
        ]
        self._allowed_region = shapely.union_all(included) if included else shapely.box(*bounds.edges)
        self._labeled_tree = shapely.STRtree(
            [annotation.geometry for annotation in annotations if annotation.class_key]
        )
        self._excluded_tree = shapely.STRtree(
            [annotation.geometry for annotation in annotations if annotation.is_ignored]
        )
        self._margin_px = margin_px

    def allows_box(self, box: Box) -> bool:
        """Return whether `box` is included, not excluded, and at least the margin away from labels."""
        square = shapely.box(*box.edges)
        square_with_margin = shapely.box(*box.expand(self._margin_px).edges)
        return bool(
            self._allowed_region.covers(square)
            and not len(self._excluded_tree.query(square, "intersects"))
            and not len(self._labeled_tree.query(square_with_margin, "intersects"))
        )
