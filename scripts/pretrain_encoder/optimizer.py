"""Muon for convolutions. `torch.optim.Muon` accepts only two-dimensional parameters."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
# The quintic iteration of Jordan et al. 2024, and the update size of Liu et al. 2025, which matches AdamW's.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEP_COUNT = 5
UPDATE_RMS = 0.2


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return a batch of matrices with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if result.is_cuda:
        result = result.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result.float()


class MuonWithAdamW:
    """Updates dense convolution weights with Muon and all other parameters with AdamW.

    Args:
        model: The module to optimize.
        learning_rate: A scalar on the model's device. Changing it in place also affects a CUDA graph.
    """

    def __init__(self, model: nn.Module, learning_rate: Tensor) -> None:
        self._learning_rate = learning_rate
        self._weights_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        other_parameters = []
        for parameter in model.parameters():
            # Depthwise convolutions have 1 input channel per group, and stems have 3.
            if parameter.ndim == 4 and parameter.shape[1] > 3:
                self._weights_by_shape[parameter.shape].append(parameter)
            else:
                other_parameters.append(parameter)
        self._momentum_by_shape = {
            shape: learning_rate.new_zeros(len(weights), shape[0], shape[1:].numel())
            for shape, weights in self._weights_by_shape.items()
        }
        self._adamw = torch.optim.AdamW(
            other_parameters, learning_rate, (0.9, 0.99), weight_decay=0.01, capturable=learning_rate.is_cuda
        )

    @torch.no_grad()
    def update_parameters(self) -> None:
        self._adamw.step()
        for shape, weights in self._weights_by_shape.items():
            gradients = torch.stack([weight.grad.flatten(1) for weight in weights if weight.grad is not None])
            momentum = self._momentum_by_shape[shape].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalize_matrices(gradients.lerp(momentum, MOMENTUM))
            updates = updates * (self._learning_rate * UPDATE_RMS * math.sqrt(max(updates.shape[1:])))
            decay = 1 - self._learning_rate * WEIGHT_DECAY
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(decay).sub_(update.reshape(shape))
