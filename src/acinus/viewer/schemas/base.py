"""Base classes and field types of the request and response models."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_COORDINATE_PX = 1e7

# A coordinate that a page sends, in full-resolution slide pixels.
Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE_PX, le=MAX_COORDINATE_PX)]
# Left, top, right and bottom.
Bounds = tuple[float, float, float, float]
# A polygon ring with interleaved coordinates: x0, y0, x1, y1 and so on.
FlatRing = list[float]


class RequestModel(BaseModel):
    """Base class of request bodies: immutable, with no unknown keys and no infinity or NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ResponseModel(BaseModel):
    """Base class of response bodies: immutable, with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ErrorResponse(ResponseModel):
    """The body of a response to a failed request."""

    error: str
