"""The model format: a directory with a validated card and an ONNX network. Loading one runs no code."""

from acinus.models.card import ModelCard
from acinus.models.metrics import SegmentationMetrics
from acinus.models.store import Model, load_model

__all__ = ["Model", "ModelCard", "SegmentationMetrics", "load_model"]
