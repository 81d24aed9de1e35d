"""Inference on demand: the live preview, and the explanation of a patch."""

from acinus.viewer.schemas.base import Bounds, RequestModel, ResponseModel


class PreviewRequest(RequestModel):
    """The body of `POST preview`. With no `model`, a classifier is fitted to the annotations."""

    slide_key: str
    viewport_bounds_px: tuple[int, int, int, int]
    model: str | None = None


class PreviewImage(ResponseModel):
    """A class map as a data URL. Unless it `is_complete`, the same request returns a larger one."""

    image_url: str
    bounds_um: Bounds
    is_complete: bool


class ExplanationRequest(RequestModel):
    """The body of `POST explain`."""

    slide_key: str
    analysis: str
    point_px: tuple[float, float]


class ClassProbability(ResponseModel):
    """The probability of one class, from 0 to 1."""

    name: str
    probability: float


class PatchExplanation(ResponseModel):
    """A patch beside its saliency map, as a data URL. `probabilities` are in descending order."""

    image_url: str
    bounds_px: Bounds
    caption: str
    probabilities: list[ClassProbability]
