"""Finding slides of any format and size, and reading regions of them at any scale."""

from acinus.slides.discovery import SlideInput, get_slide_stem, has_slide_suffix, list_slides
from acinus.slides.label_image import LabelImage
from acinus.slides.slide import Slide, open_slide

__all__ = [
    "LabelImage",
    "Slide",
    "SlideInput",
    "get_slide_stem",
    "has_slide_suffix",
    "list_slides",
    "open_slide",
]
