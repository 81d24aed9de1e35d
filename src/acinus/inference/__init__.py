"""Tiled inference on slides with ONNX Runtime. Nothing here imports PyTorch."""

from acinus.inference.engine import DEFAULT_TILE_SIZE_PX, InferenceContext, InferenceEngine

__all__ = ["DEFAULT_TILE_SIZE_PX", "InferenceContext", "InferenceEngine"]
