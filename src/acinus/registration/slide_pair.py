"""Registering one pair of slides into an output directory: the implementation of `register`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from acinus.annotations import read_annotations
from acinus.annotations.annotation_set import Annotation, validate_annotations_on_slide
from acinus.annotations.formats.geojson import write_geojson
from acinus.errors import AcinusError, RegistrationError
from acinus.geometry import Array
from acinus.progress import Progress
from acinus.registration.export import write_point_table, write_warped_image, write_warped_mask
from acinus.registration.landmarks import read_point_table
from acinus.registration.store import Registration
from acinus.registration.workflow import (
    align_with_landmark_files,
    build_registration_input_metadata,
    format_registration_failure,
    save_registration,
)
from acinus.slides import LabelImage, Slide, SlideInput, open_slide
from acinus.study.file_names import RESULT_FILE
from acinus.study.registration_records import (
    REGISTRATION_CHECK_IMAGE_FILE,
    REGISTRATION_RECORD_FILE,
    TRANSFORM_FILE,
    LesionAlignment,
    RegistrationRecord,
)
from acinus.tables.reader import SheetRow
from acinus.tables.writer import write_records_csv
from acinus.utils.filesystem import commit_directory, create_temporary_directory, make_staging_path
from acinus.utils.hashing import compute_file_fingerprint

REGISTRATION_CORE_FILES = (REGISTRATION_RECORD_FILE, TRANSFORM_FILE, REGISTRATION_CHECK_IMAGE_FILE)
LESION_ALIGNMENT_FILE = "lesions.csv"
TRANSFORMED_POINTS_FILE = "points.csv"
TRANSFORMED_ANNOTATIONS_FILE = "outlines.geojson"
WARPED_MASK_FILE = "mask.ome.tif"
WARPED_IMAGE_FILE = "moving.ome.tif"


@dataclass(frozen=True, kw_only=True)
class RegistrationRequest:
    """The inputs and outputs of one registration. `acinus.register` documents them.

    Attributes:
        to_moving: Whether the points and annotations are on the fixed slide instead of the moving slide.
    """

    fixed: SlideInput
    moving: SlideInput
    output_directory: Path
    landmark_paths: Sequence[Path]
    lesions_path: Path | None
    points_path: Path | None
    annotations_path: Path | None
    mask_path: Path | None
    write_image: bool
    to_moving: bool

    def __post_init__(self) -> None:
        has_coordinates = self.points_path or self.annotations_path
        if self.to_moving and (self.mask_path or self.write_image or not has_coordinates):
            raise AcinusError(
                "`back=True` applies only to `points` and `outlines`; "
                "to transform a mask or the image, swap the two slides",
                parameter="back",
                value=True,
            )

    @property
    def input_paths(self) -> list[Path]:
        """Every file that is read."""
        optional_paths = [self.lesions_path, self.points_path, self.annotations_path, self.mask_path]
        given_paths = [path for path in optional_paths if path is not None]
        return [self.fixed.path, self.moving.path, *given_paths, *self.landmark_paths]

    @property
    def output_file_names(self) -> list[str]:
        """The names of the optional outputs that are requested."""
        is_requested_by_name = {
            LESION_ALIGNMENT_FILE: self.lesions_path is not None,
            TRANSFORMED_POINTS_FILE: self.points_path is not None,
            TRANSFORMED_ANNOTATIONS_FILE: self.annotations_path is not None,
            WARPED_MASK_FILE: self.mask_path is not None,
            WARPED_IMAGE_FILE: self.write_image,
        }
        return [name for name, is_requested in is_requested_by_name.items() if is_requested]


@dataclass(frozen=True)
class _TransformInputs:
    """The data to transform, each None if it is not requested."""

    point_table: tuple[Array, list[SheetRow]] | None
    annotations: Sequence[Annotation] | None
    mask: LabelImage | None
    image: Slide | None


def register_slide_pair(request: RegistrationRequest, worker_count: int, progress: Progress) -> Registration:
    """Align the slides of `request`, and write the registration and the requested outputs.

    Raises:
        RegistrationError: If the output directory is unsuitable, or the slides do not match. A failed
            registration is saved first, unless it would replace a successful one.
    """
    directory = request.output_directory
    with ExitStack() as stack:
        fixed = stack.enter_context(open_slide(request.fixed.path, request.fixed.mpp))
        moving = stack.enter_context(open_slide(request.moving.path, request.moving.mpp))
        previous_record = None
        if (directory / REGISTRATION_RECORD_FILE).is_file():
            previous_record = RegistrationRecord.from_directory(directory)
        _validate_output_directory(request, previous_record)
        # Every input is read before the slow alignment, so that a mistake is reported at once.
        transform_inputs = _read_transform_inputs(request, fixed, moving, stack)
        lesions = _read_lesions(request.lesions_path, fixed) if request.lesions_path else {}
        staging_directory = stack.enter_context(create_temporary_directory(make_staging_path(directory)))

        alignment = align_with_landmark_files(
            [fixed, moving], lesions, request.landmark_paths, worker_count, progress
        )
        slide_records = [
            build_registration_input_metadata(alignment.fixed, request.fixed, directory),
            build_registration_input_metadata(alignment.moving, request.moving, directory),
        ]
        has_failed = alignment.status == "failed"
        if has_failed and previous_record and previous_record.verdict != "failed":
            raise RegistrationError(
                f"{request.moving.path}: does not match this time, so {directory} is left as it was"
            )
        file_names = set(previous_record.files) if previous_record else set()
        retained_names = sorted(file_names.difference(request.output_file_names))
        if not has_failed:
            file_names.update(request.output_file_names)
        record = save_registration(
            staging_directory, alignment, slide_records, lesions, progress, sorted(file_names)
        )
        if retained_names:
            progress.note(f"From an earlier run, and left as they are: {', '.join(retained_names)}")
        if not has_failed:
            staged = Registration(staging_directory, record)
            _write_outputs(staged, transform_inputs, request.to_moving, worker_count, progress)
        commit_directory(staging_directory, directory, REGISTRATION_RECORD_FILE)
    if has_failed:
        raise RegistrationError(f"{request.moving.path}: {format_registration_failure(directory)}")
    return Registration(directory, record)


def _validate_output_directory(
    request: RegistrationRequest, previous_record: RegistrationRecord | None
) -> None:
    """Raise unless every file to be replaced was written by an earlier registration of the same slides."""
    directory = request.output_directory

    def build_error(problem: str) -> RegistrationError:
        return RegistrationError(
            f"{directory}: {problem}; choose a new folder", parameter="out", value=directory
        )

    replaceable_names: list[str] = []
    if previous_record:
        previous_fingerprints = [previous_record.fixed.fingerprint, previous_record.moving.fingerprint]
        fingerprints = [compute_file_fingerprint(slide.path) for slide in (request.fixed, request.moving)]
        if fingerprints != previous_fingerprints:
            raise build_error("has a registration of other slides")
        replaceable_names = [*REGISTRATION_CORE_FILES, *previous_record.files]
    output_names = [*REGISTRATION_CORE_FILES, *request.output_file_names]
    output_paths = [directory.resolve() / name for name in output_names]
    has_other_files = any(path.exists() and path.name not in replaceable_names for path in output_paths)
    if directory.is_file() or has_other_files:
        raise build_error("has files that this would overwrite")
    if (directory / RESULT_FILE).exists():
        raise build_error("is part of a study")
    for input_path in request.input_paths:
        if input_path.resolve() in output_paths:
            raise RegistrationError(
                f"{input_path}: would be overwritten; move it, or choose another `out`",
                parameter="out",
                value=directory,
            )


def _read_transform_inputs(
    request: RegistrationRequest, fixed: Slide, moving: Slide, stack: ExitStack
) -> _TransformInputs:
    """Read the points and annotations, and open the mask on `stack`."""
    source = fixed if request.to_moving else moving
    return _TransformInputs(
        point_table=read_point_table(request.points_path, source.full_bounds)
        if request.points_path
        else None,
        annotations=(
            _read_slide_annotations(request.annotations_path, source) if request.annotations_path else None
        ),
        mask=stack.enter_context(LabelImage(request.mask_path)) if request.mask_path else None,
        image=moving if request.write_image else None,
    )


def _read_slide_annotations(path: Path, slide: Slide) -> Sequence[Annotation]:
    annotations = read_annotations(path, lambda: slide.placement).annotations
    validate_annotations_on_slide(path, annotations, slide.full_bounds)
    return annotations


def _read_lesions(path: Path, fixed: Slide) -> dict[int, shapely.Geometry]:
    """Return the geometry of each annotation that is not a region of interest, by a lesion ID from 1."""
    annotations = _read_slide_annotations(path, fixed)
    geometries = [annotation.geometry for annotation in annotations if not annotation.is_roi]
    return dict(enumerate(geometries, 1))


def _write_outputs(
    registration: Registration,
    inputs: _TransformInputs,
    to_moving: bool,
    worker_count: int,
    progress: Progress,
) -> None:
    """Write the lesion table and the transformed inputs to the registration's directory."""
    directory = registration.folder
    if registration.record.lesions:
        lesion_rows = map(dict, registration.record.lesions)
        write_records_csv(directory / LESION_ALIGNMENT_FILE, list(LesionAlignment.model_fields), lesion_rows)
    if inputs.point_table is not None:
        source_px, source_rows = inputs.point_table
        target_px = registration.to_moving(source_px) if to_moving else registration.to_fixed(source_px)
        write_point_table(directory / TRANSFORMED_POINTS_FILE, target_px, source_rows)
        is_unmatched: Array = np.isnan(target_px[:, 0])
        _warn_about_unmatched(int(is_unmatched.sum()), "points", progress)
    if inputs.annotations is not None:
        annotations = registration.transform_annotations(inputs.annotations, to_moving)
        write_geojson(directory / TRANSFORMED_ANNOTATIONS_FILE, annotations)
        _warn_about_unmatched(len(inputs.annotations) - len(annotations), "outlines", progress)
    if inputs.mask is not None:
        write_warped_mask(directory / WARPED_MASK_FILE, registration, inputs.mask, worker_count)
    if inputs.image is not None:
        write_warped_image(directory / WARPED_IMAGE_FILE, registration, inputs.image, worker_count)


def _warn_about_unmatched(count: int, noun: str, progress: Progress) -> None:
    if count:
        progress.warn(f"{count} of the {noun} are on tissue with no match, and were not transformed")
