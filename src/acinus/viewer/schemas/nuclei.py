"""The nuclei of one slide, and their review."""

from typing import Annotated, Literal

from pydantic import Field

from acinus.viewer.schemas.base import Bounds, FlatRing, RequestModel, ResponseModel

MAX_REVIEW_DECISIONS = 10_000

# Rejected, not reviewed, or accepted.
ReviewDecision = Literal[-1, 0, 1]


class NucleusGroup(ResponseModel):
    """The whole nuclei of one lesion in one section. `lesion_id` is 0 outside lesions.

    `section` and `lesion_class` are "" if there is none. `bounds_px` encloses the centroids.
    """

    index: int
    section: str
    lesion_id: int
    lesion_class: str
    bounds_px: Bounds
    nucleus_count: int
    accepted_count: int
    rejected_count: int


class NucleiSummary(ResponseModel):
    """The response to `GET nuclei/{key}`."""

    result_id: str
    detected_count: int
    sampled_count: int
    groups: list[NucleusGroup]
    warnings: list[str]


class NucleusContour(ResponseModel):
    """One element of the response to `GET nuclei/{key}/outlines`, which is null if there are too many."""

    ring_px: FlatRing
    decision: ReviewDecision


class GalleryNucleus(ResponseModel):
    """A nucleus in the gallery. `crop_bounds_px` is in slide pixels, and the ring in thumbnail pixels."""

    id: int
    crop_bounds_px: Bounds
    thumbnail_ring_px: FlatRing
    decision: ReviewDecision
    matched_filters: list[str]


class GalleryPage(ResponseModel):
    """The response to `GET nuclei/{key}/gallery`. `filters` name the criteria for rejecting in bulk."""

    page_index: int
    page_count: int
    thumbnail_size_px: int
    filters: list[str]
    nuclei: list[GalleryNucleus]


class ReviewRequest(RequestModel):
    """The body of `POST nuclei/{key}/review`. The nucleus IDs are those of the result `result_id`."""

    analysis: str
    result_id: str
    decision_by_nucleus_id: Annotated[dict[int, ReviewDecision], Field(max_length=MAX_REVIEW_DECISIONS)]
