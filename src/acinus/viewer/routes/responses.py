"""Response classes, and the conversion of exceptions to responses."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from acinus.errors import AcinusError, EditConflictError
from acinus.viewer.messages import describe_request_field, reword_message
from acinus.viewer.schemas.base import ErrorResponse


class AsciiJsonResponse(JSONResponse):
    """JSON with non-ASCII characters escaped, since an undecodable file name cannot be encoded as UTF-8."""

    def render(self, content: Any) -> bytes:
        """Return `content` as compact JSON."""
        return json.dumps(content, separators=(",", ":")).encode()


class JpegResponse(Response):
    """A JPEG image."""

    media_type = "image/jpeg"


class PngResponse(Response):
    """A PNG image."""

    media_type = "image/png"


def create_error_response(message: str, status: HTTPStatus) -> Response:
    """Return an `ErrorResponse` with `message`, reworded for the page."""
    return AsciiJsonResponse(ErrorResponse(error=reword_message(message)).model_dump(), status)


def add_error_handlers(app: FastAPI, format_error: Callable[[Exception], str]) -> None:
    """Make `app` answer expected exceptions with an `ErrorResponse`, whose text `format_error` returns."""

    @app.exception_handler(AcinusError)
    @app.exception_handler(OSError)
    def handle_expected_error(_request: Request, error: Exception) -> Response:
        status = HTTPStatus.CONFLICT if isinstance(error, EditConflictError) else HTTPStatus.BAD_REQUEST
        return create_error_response(format_error(error), status)

    @app.exception_handler(RequestValidationError)
    def handle_invalid_request(_request: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        field_label = describe_request_field(str(first_error["loc"][-1]))
        return create_error_response(f"{field_label}: {first_error['msg']}", HTTPStatus.UNPROCESSABLE_CONTENT)
