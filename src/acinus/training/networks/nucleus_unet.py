"""The network of nuclei models: a small residual U-Net."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from acinus.training.networks.base import TrainableNetwork, build_conv_batch_norm
from acinus.training.networks.losses import compute_soft_dice_loss
from acinus.training.samplers.crops import CropSettings

# At strides 2, 4, 8 and 16.
STAGE_CHANNELS = (32, 48, 96, 192)
OUTPUT_CHANNELS = 3
PIXEL_SHUFFLE_FACTOR = 2
CROSS_ENTROPY_LOSS_WEIGHT = 2
OFFSET_LOSS_WEIGHT = 0.6
# Offsets are trained only at pixels that lie inside a nucleus to this fraction.
MIN_INTERIOR_FRACTION = 0.99
# A lower bound on the divisor of the offset loss, for batches with few nuclei.
MIN_INTERIOR_PIXELS = 100


class NucleiUNet(TrainableNetwork):
    """Predicts a foreground logit and the x and y offsets to the nucleus center, at half resolution."""

    crop_settings = CropSettings(side_px=96, batch_size=32, augmentation="full")
    stride_px = 16
    output_stride_px = 2
    learning_rate = 8e-3
    fine_tuning_learning_rate = 1.5e-3
    weight_decay = 0.03

    def __init__(self) -> None:
        """Build the encoder (`stem`, `downs`), the decoder (`narrowings`, `ups`) and the head."""
        super().__init__()
        self.stem = nn.Sequential(_build_strided_conv(3, STAGE_CHANNELS[0]), nn.ReLU(inplace=True))
        self.downs = nn.ModuleList(
            nn.Sequential(
                _build_strided_conv(in_channels, out_channels),
                nn.ReLU(inplace=True),
                _ResidualBlock(out_channels),
            )
            for in_channels, out_channels in pairwise(STAGE_CHANNELS)
        )
        self.narrowings = nn.ModuleList(
            build_conv_batch_norm(coarse_channels, fine_channels)
            for fine_channels, coarse_channels in pairwise(STAGE_CHANNELS[1:])
        )
        self.ups = nn.ModuleList(
            [
                _ResidualBlock(STAGE_CHANNELS[1]),
                nn.Sequential(build_conv_batch_norm(STAGE_CHANNELS[2], STAGE_CHANNELS[2], 3), nn.ReLU()),
            ]
        )
        self.head = nn.Conv2d(STAGE_CHANNELS[1], OUTPUT_CHANNELS * PIXEL_SHUFFLE_FACTOR**2, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        """Return a tensor of shape (batch, OUTPUT_CHANNELS, height / 2, width / 2)."""
        features = self.stem(image)
        skip_features = []
        for encoder_stage in self.downs:
            features = encoder_stage(features)
            skip_features.append(features)
        for level in reversed(range(len(self.ups))):
            upsampled = functional.interpolate(self.narrowings[level](features), scale_factor=2.0)
            features = self.ups[level](skip_features[level] + upsampled)
        return functional.pixel_shuffle(self.head(features), PIXEL_SHUFFLE_FACTOR)

    def compute_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy and soft Dice loss of the foreground, plus the error of the offsets.

        `labels` has the four channels of `NucleiCropSampler.sample_batch`.
        """
        has_fast_bfloat16 = images.is_cpu and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        with torch.autocast("cpu", enabled=has_fast_bfloat16):
            coarse_output = self(images)
        output = functional.interpolate(coarse_output.float().contiguous(), scale_factor=2.0, mode="bilinear")
        logits = output[:, 0]
        nuclear_fraction = labels[:, 0]
        target_offsets = labels[:, 1:3]
        labeled_mask = labels[:, 3]

        cross_entropy = functional.binary_cross_entropy_with_logits(logits, nuclear_fraction, labeled_mask)
        probabilities = logits.sigmoid() * labeled_mask
        dice_loss = compute_soft_dice_loss(
            (probabilities * nuclear_fraction).sum(), probabilities.sum() + nuclear_fraction.sum()
        )
        interior_mask = (nuclear_fraction > MIN_INTERIOR_FRACTION).float()
        offset_errors = functional.smooth_l1_loss(output[:, 1:], target_offsets, reduction="none", beta=0.1)
        weighted_offset_error = OFFSET_LOSS_WEIGHT * (offset_errors.sum(1) * interior_mask).sum()
        offset_loss = weighted_offset_error / interior_mask.sum().clamp(min=MIN_INTERIOR_PIXELS)
        return CROSS_ENTROPY_LOSS_WEIGHT * cross_entropy + dice_loss + offset_loss


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            build_conv_batch_norm(channels, channels, 3),
            nn.ReLU(inplace=True),
            build_conv_batch_norm(channels, channels, 3),
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.change(features))


def _build_strided_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return a convolution of stride 2, whose even kernel keeps the output centered on the input."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size=4, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))
