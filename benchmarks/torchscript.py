"""TorchScript export for WSInfer and TIAToolbox. Their environments need a PyTorch with `torch.jit.load`."""

from collections.abc import Callable
from pathlib import Path

import torch

# PyTorch 2.16 has no public `torch.jit.trace`, but WSInfer accepts no other model format.
from torch.jit._trace import trace

EXAMPLE_BATCH_SIZE = 2


def write_torchscript(path: Path, network: Callable[[torch.Tensor], torch.Tensor], side_px: int) -> None:
    """Trace `network` on a random batch of square RGB images, and save the result at `path`."""
    trace(network, torch.rand(EXAMPLE_BATCH_SIZE, 3, side_px, side_px)).save(str(path))
