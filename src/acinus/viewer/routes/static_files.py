"""Routes that serve a page and its scripts and styles."""

from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from acinus.viewer.routes.responses import create_error_response

STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
# Explicit, because on Windows the `mimetypes` module reads them from the registry.
MEDIA_TYPE_BY_SUFFIX = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".html": "text/html",
    ".txt": "text/plain",
}


def create_static_router(page_file: str) -> APIRouter:
    """Return the routes that serve STATIC_DIRECTORY, with `page_file` at the root."""
    router = APIRouter(default_response_class=FileResponse)
    path_by_name = {
        path.relative_to(STATIC_DIRECTORY).as_posix(): path for path in STATIC_DIRECTORY.rglob("*.*")
    }

    @router.get("/static/{name:path}")
    def get_static_file(name: str) -> Response:
        path = path_by_name.get(name)
        if path is None:
            return create_error_response("there is no such file", HTTPStatus.NOT_FOUND)
        return FileResponse(path, media_type=MEDIA_TYPE_BY_SUFFIX.get(path.suffix))

    @router.get("/")
    def get_page() -> Response:
        return get_static_file(page_file)

    return router
