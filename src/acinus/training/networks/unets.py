"""The network of VISTA (Ternes et al. 2020): a small U-Net for each class but one, from random weights."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from acinus.training.networks.base import TrainableNetwork
from acinus.training.networks.losses import encode_one_hot
from acinus.training.samplers.crops import CropSettings

UNET_CHANNELS = (8, 16, 32, 64, 128)


class BinaryUNet(nn.Module):
    """A U-Net that predicts one logit for each pixel."""

    def __init__(self) -> None:
        """Build the encoder (`downs`), the transposed convolutions (`rises`) and the decoder (`ups`)."""
        super().__init__()
        encoder_channels = list(pairwise((3, *UNET_CHANNELS)))
        decoder_channels = list(pairwise(UNET_CHANNELS[::-1]))
        self.downs = nn.ModuleList(_build_double_conv(*channels) for channels in encoder_channels)
        self.rises = nn.ModuleList(
            nn.ConvTranspose2d(*channels, kernel_size=2, stride=2) for channels in decoder_channels
        )
        self.ups = nn.ModuleList(_build_double_conv(*channels) for channels in decoder_channels)
        self.classifier = nn.Conv2d(UNET_CHANNELS[0], 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Return logits of shape (batch, 1, height, width)."""
        skip_features: list[Tensor] = []
        for encoder_stage in self.downs:
            stage_input = functional.max_pool2d(skip_features[-1], 2) if skip_features else image
            skip_features.append(encoder_stage(stage_input))
        features = skip_features.pop()
        for upsample, decoder_stage in zip(self.rises, self.ups, strict=True):
            features = decoder_stage(torch.cat([upsample(features), skip_features.pop()], 1))
        logits: Tensor = self.classifier(features)
        return logits


class OneVsRestUNets(TrainableNetwork):
    """Predicts an independent probability for each class."""

    crop_settings = CropSettings(side_px=128, batch_size=8, augmentation="geometric")
    stride_px = 16
    output_type = "probabilities"

    def __init__(self, class_count: int, remainder_class_index: int) -> None:
        """Build a U-Net for each class except that at `remainder_class_index`."""
        super().__init__()
        self.unets = nn.ModuleList(BinaryUNet() for _ in range(class_count - 1))
        self._remainder_class_index = remainder_class_index

    def forward(self, image: Tensor) -> Tensor:
        """Return probabilities. That of the remainder class is 1 minus the largest of the others."""
        index = self._remainder_class_index
        probabilities = self._compute_logits(image).sigmoid()
        remainder_probability = 1 - probabilities.amax(1, keepdim=True)
        return torch.cat([probabilities[:, :index], remainder_probability, probabilities[:, index:]], 1)

    def compute_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the sum over the U-Nets of the mean binary cross-entropy at labeled pixels."""
        index = self._remainder_class_index
        one_hot = encode_one_hot(labels, len(self.unets) + 1)
        labeled_mask = one_hot.sum(1, keepdim=True)
        targets = torch.cat([one_hot[:, :index], one_hot[:, index + 1 :]], 1)
        loss_sum = functional.binary_cross_entropy_with_logits(
            self._compute_logits(images), targets, labeled_mask, reduction="sum"
        )
        return loss_sum / labeled_mask.sum().clamp(min=1)

    def _compute_logits(self, image: Tensor) -> Tensor:
        return torch.cat([unet(image) for unet in self.unets], 1)


def _build_double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    first_conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    second_conv = nn.Conv2d(out_channels, out_channels, 3, padding=1)
    # Without normalization layers, PyTorch's default initialization makes activations vanish at this depth.
    nn.init.kaiming_normal_(first_conv.weight)
    nn.init.kaiming_normal_(second_conv.weight)
    return nn.Sequential(first_conv, nn.ReLU(inplace=True), second_conv, nn.ReLU(inplace=True))
