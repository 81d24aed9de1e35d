"""Datasets for nuclei models: images in which each nucleus has its own instance ID or annotation."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from acinus.annotations.annotation_set import validate_annotations_on_slide
from acinus.annotations.formats.registry import read_annotations
from acinus.annotations.rasterization import rasterize_instances
from acinus.datasets.annotation_finder import AnnotationFinder
from acinus.errors import AnnotationError
from acinus.geometry import Array, Box
from acinus.progress import Progress
from acinus.slides import LabelImage, Slide, SlideInput, get_slide_stem, has_slide_suffix, list_slides
from acinus.utils.names import normalize_file_name

INSTANCES_DIRECTORY = "instances"
MAX_INSTANCE_IMAGE_PIXEL_COUNT = 8192**2
# A mask with one value in more connected components than this is a class mask, not an instance mask.
MAX_COMPONENTS_PER_INSTANCE = 4


@dataclass(frozen=True)
class InstanceAnnotatedImage:
    """An image, and the instance mask or annotation file that marks all of its nuclei."""

    slide_input: SlideInput
    annotation_path: Path

    def read_instance_labels(self, slide: Slide) -> Array:
        """Return the int32 instance ID of each full-resolution pixel of the opened image; 0 is background."""
        bounds = slide.full_bounds
        if bounds.area > MAX_INSTANCE_IMAGE_PIXEL_COUNT:
            raise AnnotationError(
                f"{slide.path}: has over {MAX_INSTANCE_IMAGE_PIXEL_COUNT:,} pixels; "
                "crop it to where every nucleus is marked"
            )
        if has_slide_suffix(self.annotation_path):
            return _read_instance_mask(self.annotation_path, bounds)
        annotation_file = read_annotations(self.annotation_path, self.slide_input.get_placement)
        annotations = [annotation for annotation in annotation_file.annotations if not annotation.is_roi]
        validate_annotations_on_slide(self.annotation_path, annotations, bounds)
        return rasterize_instances([annotation.geometry for annotation in annotations], bounds)


def _read_instance_mask(path: Path, image_bounds: Box) -> Array:
    with LabelImage(path) as mask_image:
        if mask_image.bounds != image_bounds:
            raise AnnotationError(
                f"{path}: the mask is {mask_image.bounds.width} × {mask_image.bounds.height} px "
                f"but its image is {image_bounds.width} × {image_bounds.height}"
            )
        instance_ids = mask_image.read_region(image_bounds).astype(np.int32)
    foreground_mask = instance_ids > 0
    if (instance_ids[foreground_mask] == instance_ids.max()).all():
        component_count, _ = cv2.connectedComponents(foreground_mask.view(np.uint8))
        if component_count > MAX_COMPONENTS_PER_INSTANCE:
            raise AnnotationError(f"{path}: all its nuclei have one number, and each needs its own")
    return instance_ids


def has_instance_masks(data_path: Path) -> bool:
    """Return whether the dataset of a directory or sample sheet has an `instances` directory."""
    return _get_instances_directory(data_path).is_dir()


def _get_instances_directory(data_path: Path) -> Path:
    directory = data_path if data_path.is_dir() else data_path.parent
    return directory / INSTANCES_DIRECTORY


def find_instance_annotated_images(
    data_path: Path, mpp: float | None, progress: Progress
) -> list[InstanceAnnotatedImage]:
    """Pair each image of a directory or sheet with its mask in `instances`, or its annotation file.

    Args:
        data_path: The directory or sample sheet.
        mpp: The images' µm per pixel, which overrides their metadata.
        progress: Receives a warning if some images have no labels.
    """
    if not data_path.exists():
        raise AnnotationError(f"{data_path}: no such file or folder")
    mask_paths = filter(has_slide_suffix, sorted(_get_instances_directory(data_path).glob("*")))
    mask_path_by_stem = {normalize_file_name(get_slide_stem(path)): path for path in mask_paths}
    finder = AnnotationFinder()
    slide_inputs = list_slides([data_path], mpp)
    images = []
    for slide_input in slide_inputs:
        mask_path = mask_path_by_stem.get(normalize_file_name(get_slide_stem(slide_input.path)))
        annotation_path = mask_path or finder.find_annotation_path(slide_input.path)
        if annotation_path:
            images.append(InstanceAnnotatedImage(slide_input, annotation_path))
    if not images:
        raise AnnotationError(
            f"{data_path}: no nuclei are marked; use images/ and instances/, or put outlines beside images"
        )
    if len({image.annotation_path for image in images}) < len(images):
        raise AnnotationError(f"{data_path}: two images have one stem, so their masks are ambiguous")
    unlabeled_count = len(slide_inputs) - len(images)
    if unlabeled_count:
        progress.warn(f"{unlabeled_count} of {len(slide_inputs)} images have no mask, and are not used")
    return images
