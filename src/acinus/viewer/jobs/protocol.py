"""The messages between the server and a worker process: one JSON array on each line.

The server sends `[request type name, fields]`. The worker answers with any number of
`["update", step, fraction]` and `[message level, text]`, then `["result", value]` or `["error", text]`.
"""

import json
from typing import Any, get_args

from pydantic import BaseModel

from acinus.viewer.schemas.base import RequestModel
from acinus.viewer.schemas.jobs import JobRequest
from acinus.viewer.schemas.previews import ExplanationRequest, PreviewRequest


class WarmUpRequest(RequestModel):
    """Load the preview's feature extractor before the first preview needs it."""


WorkerRequest = JobRequest | PreviewRequest | ExplanationRequest | WarmUpRequest

REQUEST_TYPE_BY_NAME = {request_type.__name__: request_type for request_type in get_args(WorkerRequest)}


def encode_line(*parts: object) -> str:
    """Return `parts`, which may contain pydantic models, as a line of ASCII JSON."""
    return json.dumps(parts, default=BaseModel.model_dump) + "\n"


def encode_request(request: WorkerRequest) -> str:
    """Return the line that `decode_request` reads."""
    return encode_line(type(request).__name__, request)


def decode_request(line: str) -> Any:
    """Return the `WorkerRequest` in `line`."""
    type_name, fields = json.loads(line)
    return REQUEST_TYPE_BY_NAME[type_name].model_validate(fields)
