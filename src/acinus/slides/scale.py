"""Validation of a slide's scale in µm per pixel. A scale is never guessed."""

import math
from pathlib import Path

from acinus.errors import ScaleError
from acinus.slides.backends.base import SlideBackend

MIN_UM_PER_PX = 0.05
MAX_UM_PER_PX = 50.0
# Printers and document scanners write up to 2400 dpi, which is 10.6 µm/px.
MAX_DPI_TAG_UM_PER_PX = 10.0
# The formats whose resolution may be a print setting.
DPI_TAG_FORMATS = ("tiff", "png", "jpeg", "bmp", "jpeg2000")
MAX_PIXEL_ASPECT_ERROR = 0.02


def is_plausible_scale(um_per_px: float) -> bool:
    """Return whether a slide can have the scale `um_per_px`. NaN is implausible."""
    return MIN_UM_PER_PX <= um_per_px <= MAX_UM_PER_PX


def validate_mpp(path: Path, mpp: float | None) -> None:
    """Raise `ScaleError` if the scale `mpp`, which the user gave for the slide at `path`, is implausible."""
    if mpp is not None and not is_plausible_scale(mpp):
        raise ScaleError(
            f"{path}: `mpp` {mpp:g} is implausible; "
            f"give µm per pixel, from {MIN_UM_PER_PX:g} to {MAX_UM_PER_PX:g}",
            parameter="mpp",
            value=mpp,
        )


def require_scale(path: Path, um_per_px: float | None, scale_problem: str) -> float:
    """Return `um_per_px`. If it is None, raise `ScaleError` with `scale_problem` as the reason."""
    if um_per_px is None:
        raise ScaleError(f"{path}: {scale_problem}; give its µm per pixel with `mpp`", parameter="mpp")
    return um_per_px


def get_backend_scale(backend: SlideBackend) -> tuple[float | None, str]:
    """Return the file's µm per pixel and "", or else None and the reason why it has no usable scale."""
    if backend.metadata_um_per_px is None:
        return None, "the file does not state its scale"
    width_um, height_um = backend.metadata_um_per_px
    is_print_resolution = backend.format in DPI_TAG_FORMATS and width_um > MAX_DPI_TAG_UM_PER_PX
    if is_print_resolution or not (is_plausible_scale(width_um) and is_plausible_scale(height_um)):
        return None, f"the file's scale of {width_um:.4g} µm/px is implausible"
    if abs(width_um / height_um - 1) > MAX_PIXEL_ASPECT_ERROR:
        return None, f"the file's pixels are not square ({width_um:.4g} by {height_um:.4g} µm)"
    if width_um == height_um:
        return width_um, ""
    return math.sqrt(width_um * height_um), ""
