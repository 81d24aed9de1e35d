"""The section on individual slides: a gallery of their overlays, and the warnings from their analysis."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import override

from PIL import Image

from acinus.cohort.name_lists import format_name_list
from acinus.rendering.overlay import choose_scale_bar_um
from acinus.reporting.context import ReportContext
from acinus.reporting.sections.base import ReportSection
from acinus.study import SlideResult
from acinus.study.file_names import OVERLAY_FILE
from acinus.utils.concurrency import parallel_map, resolve_worker_count

MAX_GALLERY_BYTES = 12_000_000
THUMBNAIL_WIDTH_PX_BY_MAX_SLIDE_COUNT = {24: 1200, 72: 800, float("inf"): 520}
THUMBNAIL_JPEG_QUALITY = 55
UM_PER_MM = 1000


@dataclass(frozen=True)
class OverlayThumbnail:
    """The overlay of `result`, reduced for embedding in the page."""

    result: SlideResult
    jpeg: bytes

    @property
    def scale_bar_mm(self) -> float:
        """The length of the scale bar that is drawn in the overlay."""
        slide = self.result.record.slide
        return choose_scale_bar_um(slide.width_px * slide.um_per_px) / UM_PER_MM


@dataclass(frozen=True)
class OverlaysSection(ReportSection):
    """The gallery. `slide_results` has one result for each slide, however many sections that has."""

    template_name = "overlays.html"

    context: ReportContext
    slide_results: list[SlideResult]

    @cached_property
    def thumbnails(self) -> list[OverlayThumbnail]:
        """The thumbnails that fit in MAX_GALLERY_BYTES, taken from each group in turn, in cohort order."""
        results_by_group = defaultdict(list)
        for result in self.slide_results:
            results_by_group[self.context.cohort.get_group_index(result)].append(result)
        groups = [results_by_group[index] for index in sorted(results_by_group)]
        interleaved_results = [result for batch in zip_longest(*groups) for result in batch if result]
        candidates = [result for result in interleaved_results if has_overlay(result)]
        create_at_width = partial(create_thumbnail, width_px=_choose_width_px(len(self.slide_results)))
        thumbnail_by_slide = {}
        total_bytes = 0
        for thumbnail in parallel_map(create_at_width, candidates, resolve_worker_count(None)):
            total_bytes += len(thumbnail.jpeg)
            if total_bytes > MAX_GALLERY_BYTES:
                break
            thumbnail_by_slide[thumbnail.result.slide] = thumbnail
        slides = [result.slide for result in self.slide_results]
        return [thumbnail_by_slide[slide] for slide in slides if slide in thumbnail_by_slide]

    @override
    def get_navigation_labels(self) -> list[str]:
        return ["Overlays"]

    @override
    def iter_notices(self) -> Iterator[str]:
        """Yield each stored warning once, with its slides. `ModelsSection` reports the models' caveats."""
        results = [*self.context.primary_and_nuclei_results, *self.context.marker_results]
        slides_by_warning = defaultdict(set)
        for result in results:
            for warning in result.record.warnings:
                if warning not in self.context.model_caveats:
                    slides_by_warning[warning].add(result.slide)
        all_slides = {result.slide for result in results}
        for warning, slides in slides_by_warning.items():
            subject = "Every slide" if slides == all_slides else format_name_list(slides)
            yield f"{subject}: {warning}"


def create_sections(context: ReportContext) -> list[OverlaysSection]:
    """Return the section, which every report has."""
    result_by_slide = {result.slide: result for result in context.cohort.results}
    return [OverlaysSection(context, list(result_by_slide.values()))]


def has_overlay(result: SlideResult) -> bool:
    """Return whether the overlay file of `result` exists."""
    return (result.folder / OVERLAY_FILE).is_file()


def create_thumbnail(result: SlideResult, width_px: int) -> OverlayThumbnail:
    """Reduce the overlay of `result` to at most `width_px` wide and twice that high."""
    buffer = io.BytesIO()
    with Image.open(result.folder / OVERLAY_FILE) as image:
        image.thumbnail((width_px, 2 * width_px), reducing_gap=1)
        image.save(buffer, "JPEG", quality=THUMBNAIL_JPEG_QUALITY)
    return OverlayThumbnail(result, buffer.getvalue())


def _choose_width_px(slide_count: int) -> int:
    limits = THUMBNAIL_WIDTH_PX_BY_MAX_SLIDE_COUNT.items()
    return next(width_px for max_count, width_px in limits if slide_count <= max_count)
