"""An image of annotations on their slide, for checking that a file was read correctly."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from acinus.annotations.annotation_set import Annotation, AnnotationFile, AnnotationLabelReader
from acinus.errors import AcinusError
from acinus.geometry import Array, Box
from acinus.recipes.classes import DEFAULT_CLASS_PALETTE
from acinus.rendering import overlay
from acinus.slides import Slide, open_slide
from acinus.utils.concurrency import resolve_worker_count
from acinus.utils.filesystem import write_atomically
from acinus.utils.names import normalize_name

ANNOTATION_PREVIEW_SIDE_PX = 2000
MAX_PREVIEW_UPSAMPLE = 4
IMAGE_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
MAX_LEGEND_ENTRIES = 40
FLUORESCENCE_SATURATION_PERCENTILE = 99.8


def write_annotation_preview(
    path: Path, slide_path: Path, annotations: Sequence[Annotation], are_sections: bool
) -> None:
    """Write an overview of a slide with the contours of `annotations`.

    Args:
        path: A new PNG or JPEG file.
        slide_path: The slide.
        annotations: Annotations in the slide's full-resolution pixels.
        are_sections: If False, the annotations are also filled as for training, with a legend of classes.
    """
    validate_new_image_path(path, "draw")
    with open_slide(slide_path, 1) as slide:
        downsample = max(1 / MAX_PREVIEW_UPSAMPLE, max(slide.full_bounds.shape) / ANNOTATION_PREVIEW_SIDE_PX)
        image = _read_preview_image(slide, downsample)
        bounds = slide.bounds(downsample)
        title = slide_path.name if slide.is_rgb else f"{slide_path.name}, channel {slide.channels[0]}"
    legend = []
    if annotations and not are_sections:
        legend = _fill_annotations(image, AnnotationFile(path, annotations, {}), bounds, downsample)
    overlay.draw_annotation_contours(image, annotations, 1 / downsample)
    write_image_file(path, overlay.add_legend_footer(image, title, legend[:MAX_LEGEND_ENTRIES]))


def validate_new_image_path(path: Path, parameter: str) -> None:
    """Raise AcinusError, naming the public `parameter`, unless `path` is a new PNG or JPEG file."""
    if path.suffix.lower() not in IMAGE_FORMAT_BY_SUFFIX or path.exists():
        message = f"{path}: `{parameter}` needs a new file that ends in .png or .jpg"
        raise AcinusError(message, parameter=parameter, value=path)


def write_image_file(path: Path, image: Array) -> None:
    """Write an RGB image atomically, in the format that the suffix of `path` names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as staging_path:
        Image.fromarray(image).save(staging_path, IMAGE_FORMAT_BY_SUFFIX[path.suffix.lower()])


def _fill_annotations(
    image: Array, annotation_file: AnnotationFile, bounds: Box, downsample: float
) -> list[overlay.LegendEntry]:
    """Tint `image` in place by class, and return the legend. Colors repeat when the palette runs out."""
    name_by_key = {
        normalize_name(annotation.class_name or ""): annotation.class_name or "unclassified"
        for annotation in annotation_file.annotations
    }
    # Value 0 is unlabelled.
    palette = [overlay.BLACK_RGB, *(tuple(bytes.fromhex(color[1:])) for color in DEFAULT_CLASS_PALETTE)]
    value_by_key = {key: 1 + index % len(DEFAULT_CLASS_PALETTE) for index, key in enumerate(name_by_key)}
    labels = AnnotationLabelReader(annotation_file, value_by_key, None).read_region(bounds, downsample)
    if labels is not None:
        tints = np.array(palette, np.uint8)[labels]
        blended = cv2.addWeighted(image, 1 - overlay.OVERLAY_OPACITY, tints, overlay.OVERLAY_OPACITY, 0)
        cv2.copyTo(blended, labels, image)
    return [(palette[value_by_key[key]], name) for key, name in name_by_key.items()]


def _read_preview_image(slide: Slide, downsample: float) -> Array:
    """Return an RGB overview. A fluorescence slide is shown as its first channel, inverted."""
    if slide.is_rgb:
        return slide.read_overview(downsample, resolve_worker_count(None))
    intensities = slide.read_channel(slide.bounds(downsample), downsample, 0)
    saturation_level = np.percentile(intensities, FLUORESCENCE_SATURATION_PERCENTILE) or 1
    gray = 255 - cv2.convertScaleAbs(intensities, alpha=255 / saturation_level)
    return cv2.merge([gray] * 3)
