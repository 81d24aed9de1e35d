"""Routes for viewing and annotating a slide or a validation field."""

from typing import Annotated

from fastapi import APIRouter, Query

from acinus.viewer.canvas import CanvasProvider, apply_stroke, revert_change
from acinus.viewer.routes.parameters import TileIndex, TileLevel
from acinus.viewer.routes.responses import JpegResponse
from acinus.viewer.schemas.canvas import AnnotationChange, AnnotationList, CanvasMetadata, StrokeRequest
from acinus.viewer.tiles import compute_tile_box, render_slide_tile


def create_canvas_router(provider: CanvasProvider) -> APIRouter:
    """Return the routes under `canvas/{key}`."""
    router = APIRouter(prefix="/canvas/{key}")

    @router.get("")
    def get_canvas_metadata(key: str) -> CanvasMetadata:
        return provider.open_canvas(key).build_metadata()

    @router.get("/tiles/{level}/{column}/{row}", response_class=JpegResponse)
    def get_slide_tile(key: str, level: TileLevel, column: TileIndex, row: TileIndex) -> JpegResponse:
        canvas = provider.open_canvas(key)
        tile_box = compute_tile_box(canvas.image_box, level, column, row)
        return JpegResponse(render_slide_tile(canvas.slide, tile_box, level))

    @router.get("/outlines")
    def get_annotations(
        key: str, known_revision: Annotated[str | None, Query(alias="known")] = None
    ) -> AnnotationList:
        return provider.open_canvas(key).list_annotations(known_revision)

    @router.post("/stroke")
    def post_stroke(key: str, stroke: StrokeRequest) -> AnnotationChange:
        return apply_stroke(provider, key, stroke)

    @router.post("/revert/{change_id}")
    def post_revert(key: str, change_id: str) -> AnnotationChange:
        return revert_change(provider, key, change_id)

    return router
