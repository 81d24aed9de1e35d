"""The teacher, DINOv2-small, and the regression targets derived from it. Run it to download the weights."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import timm
import torch
from safetensors.torch import load_file, save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

TEACHER_NAME = "vit_small_patch14_dinov2.lvd142m"
TEACHER_INPUT_SIZE_PX = 224
TEACHER_BLOCK_INDICES = (5, 11)
TEACHER_CHANNELS = 384 * len(TEACHER_BLOCK_INDICES)
# The side of the teacher's token grid, and of every target.
GRID_SIZE = 16
TARGET_CHANNELS = 128


def create_vision_transformer(pretrained: bool) -> VisionTransformer:
    model = timm.create_model(TEACHER_NAME, pretrained=pretrained, img_size=TEACHER_INPUT_SIZE_PX)
    return cast(VisionTransformer, model)


def crop_center(images: Tensor, size: int) -> Tensor:
    start = (images.shape[-1] - size) // 2
    return images[..., start : start + size, start : start + size]


class Teacher(nn.Module):
    """Gives frozen DINOv2 features at any stride, by magnifying the center of each image."""

    input_mean: Tensor
    input_sd: Tensor

    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        self.model = create_vision_transformer(pretrained=False).eval().requires_grad_(False)
        self.model.load_state_dict(load_file(weights_path))
        self.register_buffer("input_mean", torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.register_buffer("input_sd", torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1))

    def forward(self, transmittance: Tensor, stride: int) -> Tensor:
        """Return (batch, GRID_SIZE, GRID_SIZE, TEACHER_CHANNELS) features of the center at `stride`."""
        center = crop_center(transmittance, GRID_SIZE * stride)
        images = functional.interpolate(center, TEACHER_INPUT_SIZE_PX, mode="bilinear")
        images = ((images - self.input_mean) / self.input_sd).to(self.model.patch_embed.proj.weight.dtype)
        tokens = self.model.forward_intermediates(
            images, list(TEACHER_BLOCK_INDICES), norm=True, output_fmt="NLC", intermediates_only=True
        )
        return torch.cat(cast(list[Tensor], tokens), -1).view(-1, GRID_SIZE, GRID_SIZE, TEACHER_CHANNELS)


class TargetProjection(nn.Module):
    """Maps teacher features to TARGET_CHANNELS principal components whose mean variance is 1.

    Each grid position's mean is subtracted, since a convolutional student cannot know its position. Each
    component is divided by the square root of its standard deviation, so that minor ones are learned too.

    Args:
        feature_batches: Teacher features of the corpus at one stride.
    """

    position_mean: Tensor
    components: Tensor

    def __init__(self, feature_batches: Sequence[Tensor]) -> None:
        super().__init__()
        features = torch.cat(list(feature_batches)).float()
        position_mean = features.mean(0)
        variances, vectors = torch.linalg.eigh((features - position_mean).flatten(0, 2).T.cov().cpu())
        deviations = variances[-TARGET_CHANNELS:].flip(0).sqrt()
        components = vectors[:, -TARGET_CHANNELS:].flip(1) / (deviations * deviations.mean()).sqrt()
        self.register_buffer("position_mean", position_mean)
        self.register_buffer("components", components.to(features.device))

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.position_mean) @ self.components).permute(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description="Download the teacher and save it in half precision.")
    parser.add_argument("output_path", type=Path, help="the safetensors file to write")
    options = parser.parse_args()
    save_file(create_vision_transformer(pretrained=True).half().state_dict(), options.output_path)


if __name__ == "__main__":
    main()
