"""Datasets for patch models: one directory of images for each class, or slides with annotations or masks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from acinus.annotations.annotation_set import AnnotationClass
from acinus.annotations.formats.registry import is_annotation_file
from acinus.datasets.segmentation import (
    AnnotatedDataset,
    AnnotatedSlide,
    load_annotated_dataset,
    reserve_validation_fields,
)
from acinus.errors import AnnotationError, SheetError
from acinus.progress import Progress
from acinus.slides import SlideInput, has_slide_suffix, list_slides
from acinus.slides.discovery import is_slide_directory, list_slide_files
from acinus.study.file_names import STUDY_INDEX_FILE
from acinus.tables.reader import find_sheet, is_sheet_path
from acinus.utils.names import normalize_name

TRAIN_SPLIT = "train"
VALIDATION_SPLIT = "validation"
TEST_SPLIT = "test"
SPLIT_BY_ALIAS = {
    "train": TRAIN_SPLIT,
    "training": TRAIN_SPLIT,
    "val": VALIDATION_SPLIT,
    "valid": VALIDATION_SPLIT,
    "validation": VALIDATION_SPLIT,
    "test": TEST_SPLIT,
    "testing": TEST_SPLIT,
}
MAX_PATCH_FILE_COUNT = 1_000_000


@dataclass(frozen=True)
class PatchSource:
    """An image or slide from which patches are extracted.

    Attributes:
        slide_input: Its path, scale and patient.
        label: The class name of the whole image, or the slide's annotations.
        name: Its path relative to the dataset.
        split: The split whose directory contains it, if any.
    """

    slide_input: SlideInput
    label: str | AnnotatedSlide
    name: str
    split: str | None = None


@dataclass(frozen=True)
class PatchDataset:
    """The patch sources under `directory`, their classes, and their sample sheet if there is one."""

    sources: Sequence[PatchSource]
    classes: Sequence[AnnotationClass]
    directory: Path
    sample_sheet_path: Path | None

    @property
    def input_paths(self) -> list[Path]:
        """Every file that the dataset depends on: its sheets, annotations and images."""
        sheet_paths = [
            self.sample_sheet_path,
            find_sheet(self.directory, "splits"),
            find_sheet(self.directory, "classes"),
        ]
        annotation_paths = [
            source.label.annotation_file.path
            for source in self.sources
            if isinstance(source.label, AnnotatedSlide)
        ]
        image_paths = [source.slide_input.path for source in self.sources]
        return [*filter(None, sheet_paths), *annotation_paths, *image_paths]

    @property
    def has_image_level_labels(self) -> bool:
        """Whether each source is an image of a single class."""
        return isinstance(self.sources[0].label, str)


def load_patch_directory(directory: Path, mpp: float | None, progress: Progress) -> PatchDataset | None:
    """Load `directory` if it is unambiguously a patch dataset: several class directories, and no slides."""
    if not directory.is_dir() or list_slide_files(directory):
        return None
    subdirectories = _list_class_or_split_directories(directory)
    if len(subdirectories) < 2:
        return None
    return _load_class_directories(directory, subdirectories, mpp, progress)


def load_patch_dataset(data: Path | AnnotatedDataset, mpp: float | None, progress: Progress) -> PatchDataset:
    """Load a patch dataset.

    Args:
        data: A directory with one subdirectory for each class, or its sample sheet; a path that
            `load_annotated_dataset` accepts; or an annotated dataset.
        mpp: The images' µm per pixel, which overrides their metadata.
        progress: Receives notes and warnings on unused files.
    """
    if isinstance(data, Path):
        directory = data.parent if data == find_sheet(data.parent, "samples") else data
        subdirectories = _list_class_or_split_directories(directory)
        if subdirectories:
            return _load_class_directories(directory, subdirectories, mpp, progress)
        data = load_annotated_dataset(data, mpp, progress)
    dataset = reserve_validation_fields(data)
    sources = [
        PatchSource(slide.slide_input, slide, slide.slide_input.path.name)
        for slide in dataset.annotated_slides
    ]
    sheet_path: Path | None = dataset.source_path
    if not is_sheet_path(dataset.source_path):
        sheet_path = find_sheet(dataset.directory, "samples")
    return PatchDataset(sources, dataset.classes, dataset.directory, sheet_path)


def iter_files_recursively(root_directory: Path) -> Iterator[Path]:
    """Yield the files at any depth that are not hidden. Links are followed, except into a cycle."""
    visited_directories = set[Path]()
    for directory, subdirectory_names, file_names in os.walk(root_directory, followlinks=True):
        resolved_directory = Path(directory).resolve()
        if resolved_directory in visited_directories:
            subdirectory_names.clear()
            continue
        visited_directories.add(resolved_directory)
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not name.startswith("."))
        yield from (Path(directory, name) for name in sorted(file_names) if not name.startswith("."))


def _list_class_or_split_directories(directory: Path) -> list[Path]:
    """Return the subdirectories that contain images, or none if there are annotations or masks."""
    if (
        not directory.is_dir()
        or is_slide_directory(directory)
        or any(map(_is_label_path, directory.iterdir()))
    ):
        return []
    subdirectories = _list_image_directories(directory)
    for subdirectory in subdirectories:
        if any(map(_is_label_path, iter_files_recursively(subdirectory))):
            return []
    return [subdirectory for subdirectory in subdirectories if subdirectory.name.lower() != "images"]


def _is_label_path(path: Path) -> bool:
    """Return whether `path` is a mask, a class table, an annotation file or a directory of those files."""
    if has_slide_suffix(path):
        return path.parent.name.lower() in ("masks", "instances")
    if path.is_dir():
        return path.name.lower() == "annotations"
    return (is_sheet_path(path) and path.stem.lower() == "classes") or is_annotation_file(path)


def _list_image_directories(directory: Path) -> list[Path]:
    """Return the subdirectories that contain images at any depth, except hidden ones and studies."""
    subdirectories = []
    for path in sorted(directory.iterdir()):
        if not path.is_dir() or path.name.startswith(".") or (path / STUDY_INDEX_FILE).exists():
            continue
        if any(map(has_slide_suffix, iter_files_recursively(path))):
            subdirectories.append(path)
    return subdirectories


def _load_class_directories(
    root_directory: Path, subdirectories: Sequence[Path], mpp: float | None, progress: Progress
) -> PatchDataset:
    """Load images from [SPLIT/]CLASS/[PATIENT/]. `subdirectories` are all splits or all classes."""
    split_by_directory = {path: SPLIT_BY_ALIAS.get(normalize_name(path.name)) for path in subdirectories}
    split_directories = [path for path, split in split_by_directory.items() if split]
    other_directories = [path for path, split in split_by_directory.items() if not split]
    if split_directories and other_directories:
        raise AnnotationError(
            f"{root_directory}: has folders of splits, but {other_directories[0].name} is not train, "
            "validation or test"
        )

    sources: list[PatchSource] = []
    class_by_key: dict[str, AnnotationClass] = {}
    for subdirectory, split in split_by_directory.items():
        class_directories = _list_image_directories(subdirectory) if split else [subdirectory]
        for class_directory in class_directories:
            annotation_class = AnnotationClass(class_directory.name, None, class_directory)
            class_by_key.setdefault(normalize_name(class_directory.name), annotation_class)
            sources += _list_class_sources(root_directory, class_directory, split, mpp, progress)
            if len(sources) > MAX_PATCH_FILE_COUNT:
                raise AnnotationError(
                    f"{root_directory}: has over {MAX_PATCH_FILE_COUNT:,} images, which is the limit"
                )
    if not sources:
        raise AnnotationError(f"{root_directory}: has no folder of images for each class")

    for directory in (root_directory, *split_directories):
        unclassified_paths = list_slide_files(directory)
        if unclassified_paths:
            progress.warn(
                f"{directory}: images such as {unclassified_paths[0].name} are in no class's folder, "
                "and are not used"
            )
    sheet_path = find_sheet(root_directory, "samples")
    if sheet_path:
        sources = _apply_sample_sheet(sources, sheet_path, mpp)
    return PatchDataset(
        sources, [class_by_key[key] for key in sorted(class_by_key)], root_directory, sheet_path
    )


def _list_class_sources(
    root_directory: Path, class_directory: Path, split: str | None, mpp: float | None, progress: Progress
) -> list[PatchSource]:
    """Return the images of one class. The first directory below the class names the patient."""
    paths = list(iter_files_recursively(class_directory))
    other_paths = [path for path in paths if not has_slide_suffix(path)]
    if other_paths:
        progress.note(f"{class_directory}: files such as {other_paths[0].name} are not images")
    sources = []
    for path in filter(has_slide_suffix, paths):
        path_parts = path.relative_to(class_directory).parts
        patient = path_parts[0] if len(path_parts) > 1 else None
        relative_name = path.relative_to(root_directory).as_posix()
        sources.append(
            PatchSource(SlideInput(path, patient, mpp), class_directory.name, relative_name, split)
        )
    return sources


def _apply_sample_sheet(
    sources: Sequence[PatchSource], sheet_path: Path, mpp: float | None
) -> list[PatchSource]:
    """Return `sources` with the patients and scales that the sample sheet gives for some of them."""
    listed_input_by_path = {os.path.normpath(row.path): row for row in list_slides([sheet_path], mpp)}
    source_paths = [os.path.normpath(source.slide_input.path) for source in sources]
    unmatched_paths = listed_input_by_path.keys() - source_paths
    if unmatched_paths:
        raise SheetError(
            f"{sheet_path}: {min(unmatched_paths)} is not among the images; give each path from this folder"
        )
    updated_sources = []
    for source, path in zip(sources, source_paths, strict=True):
        listed_input = listed_input_by_path.get(path)
        if listed_input:
            patient = listed_input.animal or source.slide_input.animal
            source = replace(source, slide_input=replace(listed_input, animal=patient))
        updated_sources.append(source)
    return updated_sources
