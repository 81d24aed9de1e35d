"""A canvas, which is a slide or a validation field, and the annotations on it."""

from typing import Annotated, Literal

from pydantic import Field

from acinus.viewer.schemas.base import Bounds, Coordinate, FlatRing, RequestModel, ResponseModel

MAX_STROKE_POINTS = 20_000
MAX_STROKE_HOLES = 1000

StrokePoints = Annotated[tuple[tuple[Coordinate, Coordinate], ...], Field(max_length=MAX_STROKE_POINTS)]


class CanvasMetadata(ResponseModel):
    """The response to `GET canvas/{key}`. With a `warning`, the slide is missing and its tiles are blank."""

    image_bounds_px: Bounds
    editable_bounds_px: Bounds
    um_per_px: float | None
    tile_size_px: int
    warning: str | None


class PolygonGeometry(ResponseModel):
    """The bounding box of a polygon, and its exterior and interior rings."""

    bounds_px: Bounds
    rings_px: list[FlatRing]


class AnnotationPolygon(PolygonGeometry):
    """An annotation. `label` is a normalized class name, "Exclude", "Include", or "" if it has no class."""

    key: str
    label: str


class AnnotationList(ResponseModel):
    """The response to `GET canvas/{key}/outlines`. `annotations` is None if the page has this revision."""

    revision: str
    annotations: list[AnnotationPolygon] | None


class AnnotationChange(ResponseModel):
    """The response to a stroke or to its reversal. `change_id` is None if nothing changed."""

    change_id: str | None
    previous_revision: str
    revision: str
    removed_keys: list[str]
    added_annotations: list[AnnotationPolygon]


class StrokeRequest(RequestModel):
    """The body of `POST canvas/{key}/stroke`.

    `label` is a class name, "Exclude" or "Include". `fill` labels the whole unlabeled area. The eraser
    removes Exclude and Include regions if `label` is one of those, and class annotations otherwise.
    """

    tool: Literal["brush", "polygon", "eraser", "fill"]
    label: str
    points_px: StrokePoints = ()
    holes_px: Annotated[tuple[StrokePoints, ...], Field(max_length=MAX_STROKE_HOLES)] = ()
    radius_px: Annotated[float, Field(ge=0.5, le=1e5)] = 1
