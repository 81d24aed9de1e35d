"""The network of GLASS-AI (Lockhart et al. 2023): DeepLabv3+ on ResNet-18, for windows of 224 px."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from acinus.training.networks.base import TrainableNetwork, build_conv_batch_norm
from acinus.training.networks.encoders import load_feature_encoder
from acinus.training.networks.losses import compute_masked_cross_entropy, encode_one_hot
from acinus.training.samplers.crops import CropSettings

DEEPLAB_ENCODER = "resnet18.a1_in1k"
DEEPLAB_PATCH_PX = 224
ASPP_DILATIONS = (6, 12, 18)
DECODER_CHANNELS = 256
LOW_LEVEL_CHANNELS = 48


class DeepLabV3Plus(TrainableNetwork):
    """DeepLabv3+. Its most dilated kernels exceed a crop, so inference uses windows of the training size."""

    crop_settings = CropSettings(
        side_px=DEEPLAB_PATCH_PX, batch_size=4, augmentation="geometric", class_balance_exponent=1
    )
    stride_px = 1
    window_px = DEEPLAB_PATCH_PX
    head_learning_rate_factor = 1.5
    encoder_name = DEEPLAB_ENCODER

    def __init__(self, class_count: int) -> None:
        """Build the pretrained encoder, the atrous spatial pyramid (`pyramid`) and the decoder."""
        super().__init__()
        self.encoder, channel_counts = load_feature_encoder(DEEPLAB_ENCODER, (4, 16), dilated=True)
        shallow_channels, deep_channels = channel_counts
        self.pyramid = nn.ModuleList([build_conv_batch_norm(deep_channels, DECODER_CHANNELS)])
        for dilation in ASPP_DILATIONS:
            self.pyramid.append(build_conv_batch_norm(deep_channels, DECODER_CHANNELS, 3, dilation=dilation))
        self.context = build_conv_batch_norm(len(self.pyramid) * DECODER_CHANNELS, DECODER_CHANNELS)
        self.detail = build_conv_batch_norm(shallow_channels, LOW_LEVEL_CHANNELS)
        self.decoder = nn.Sequential(
            build_conv_batch_norm(DECODER_CHANNELS + LOW_LEVEL_CHANNELS, DECODER_CHANNELS, 3),
            nn.ReLU(inplace=True),
            build_conv_batch_norm(DECODER_CHANNELS, DECODER_CHANNELS, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(DECODER_CHANNELS, class_count, 1),
        )

    def forward(self, image: Tensor) -> Tensor:
        """Return logits at the input resolution."""
        shallow_features, deep_features = self.encoder(image)
        pyramid_features = torch.cat([branch(deep_features) for branch in self.pyramid], 1).relu_()
        context_features = _upsample_fourfold(self.context(pyramid_features).relu_())
        detail_features = self.detail(shallow_features).relu_()
        return _upsample_fourfold(self.decoder(torch.cat([context_features, detail_features], 1)))

    def compute_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy over labeled pixels."""
        logits = self(images).contiguous()
        return compute_masked_cross_entropy(logits.log_softmax(1), encode_one_hot(labels, logits.shape[1]))


def _upsample_fourfold(features: Tensor) -> Tensor:
    upsampled: Tensor = functional.interpolate(features, scale_factor=4.0, mode="bilinear")
    return upsampled
