"""Access control: only same-origin requests to a local host name, with this run's token, are served."""

import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is accepted, so that the server can be reached through an SSH tunnel.
LOCAL_HOST_PATTERN = re.compile(r"(?:127\.0\.0\.1|localhost)(?::\d+)?")
MAX_BODY_BYTES = 2**23
TOKEN_BYTES = 24
DEFAULT_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def generate_token() -> str:
    """Return a random secret that can be used as a URL path segment."""
    return secrets.token_urlsafe(TOKEN_BYTES)


class AccessGuard:
    """An ASGI app that forwards a request to the app whose token is the first segment of its path.

    The token is not a cookie, because browsers send cookies to every port of a host.
    """

    def __init__(self, app_by_token: Mapping[str, ASGIApp]) -> None:
        self._app_by_token = app_by_token
        self._token_by_ticket: dict[str, str] = {}

    def create_ticket(self, token: str) -> str:
        """Return a single-use substitute for `token`, since other users can read a browser's command line."""
        ticket = generate_token()
        self._token_by_ticket[ticket] = token
        return ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request, and add the default headers that its response lacks."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in DEFAULT_RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        first_segment = scope["path"].removeprefix("/").partition("/")[0]
        app = self._select_app(first_segment, scope)
        await app(dict(scope, root_path=f"/{first_segment}"), receive, send_with_headers)

    def _select_app(self, first_segment: str, scope: Scope) -> ASGIApp:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        expected_origin = f"http://{host}"
        is_same_origin = headers.get("origin", expected_origin) == expected_origin
        if not (LOCAL_HOST_PATTERN.fullmatch(host) and is_same_origin):
            message = "acinus answers only its own page, on this machine."
            return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            message = f"A request must state its length, of at most {MAX_BODY_BYTES:,} bytes."
            return PlainTextResponse(message, HTTPStatus.CONTENT_TOO_LARGE)
        if first_segment in self._token_by_ticket:
            return RedirectResponse(f"/{self._token_by_ticket.pop(first_segment)}/")
        for token, app in self._app_by_token.items():
            if secrets.compare_digest(first_segment.encode(errors="replace"), token.encode()):
                if scope["path"] == f"/{first_segment}":
                    return RedirectResponse(f"/{token}/")
                return app
        message = "Open the whole address that acinus printed. It changes each time it starts."
        return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
