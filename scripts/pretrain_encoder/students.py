"""The student encoders. Each maps standardized RGB to a list of feature maps at STRIDES.

None has global pooling, so features depend only on a bounded neighborhood and adjacent tiles agree.
"""

from collections.abc import Callable
from functools import partial

import timm
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn

STRIDES = (4, 8, 16)
MOBILENET_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
MOBILENET_STEM_CHANNELS = 16
# The model format's input is (transmittance - INPUT_MEAN) / INPUT_SD, where glass has transmittance 1.
INPUT_MEAN = 0.47
INPUT_SD = 0.24


def standardize_input(transmittance: Tensor) -> Tensor:
    return (transmittance - INPUT_MEAN) / INPUT_SD


def create_convolution(
    input_channels: int,
    output_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    groups: int = 1,
    has_activation: bool = True,
) -> nn.Sequential:
    """Return convolution, batch normalization and optional ReLU, which ONNX Runtime fuses into one node."""
    padding = (kernel_size - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding, groups=groups, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True) if has_activation else nn.Identity(),
    )


class InvertedResidual(nn.Module):
    """A depthwise 3×3 convolution and a two-layer perceptron, added to the input."""

    def __init__(self, channels: int, expansion: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            create_convolution(channels, channels, 3, groups=channels, has_activation=False),
            create_convolution(channels, channels * expansion),
            create_convolution(channels * expansion, channels, has_activation=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.layers(features)
        return features + residual


class ConvEncoder(nn.Module):
    """An encoder with no layer at stride 2, where a CPU is limited by memory traffic.

    Args:
        channels: The channel count at each of STRIDES. Multiples of 16 match ONNX Runtime's blocked layout.
        stem_kernel_size: The side of the first convolution, whose stride is 4.
        block_count: The number of inverted residual blocks at stride 16.
        expansion: The ratio of a block's hidden channels to its output channels.
    """

    def __init__(
        self, channels: tuple[int, int, int], stem_kernel_size: int, block_count: int, expansion: int
    ) -> None:
        super().__init__()
        fine_channels, middle_channels, coarse_channels = channels
        self.stages = nn.ModuleList(
            [
                create_convolution(3, fine_channels, stem_kernel_size, stride=4),
                nn.Sequential(
                    create_convolution(fine_channels, middle_channels, 3, stride=2),
                    create_convolution(middle_channels, middle_channels, 3),
                ),
                nn.Sequential(
                    create_convolution(middle_channels, coarse_channels, 3, stride=2, has_activation=False),
                    *(InvertedResidual(coarse_channels, expansion) for _ in range(block_count)),
                ),
            ]
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        feature_maps = []
        for stage in self.stages:
            features = stage(features)
            feature_maps.append(features)
        return feature_maps


def create_mobilenet(pretrained: bool = False) -> nn.Module:
    """Return timm's MobileNetV4, truncated at stride 16."""
    return timm.create_model(
        MOBILENET_NAME, pretrained=pretrained, features_only=True, feature_cls="getter", out_indices=(1, 2, 3)
    )


def create_narrow_mobilenet() -> nn.Module:
    """Return an untrained MobileNetV4 whose stem has MOBILENET_STEM_CHANNELS channels."""
    encoder = create_mobilenet()
    encoder.set_submodule("model.conv_stem", nn.Conv2d(3, MOBILENET_STEM_CHANNELS, 3, 2, 1, bias=False))
    encoder.set_submodule("model.bn1", BatchNormAct2d(MOBILENET_STEM_CHANNELS))
    encoder.set_submodule(
        "model.blocks.0.0.conv", nn.Conv2d(MOBILENET_STEM_CHANNELS, 32, 3, 2, 1, bias=False)
    )
    return encoder


STUDENT_FACTORIES: dict[str, Callable[[], nn.Module]] = {
    "mobilenet": create_narrow_mobilenet,
    "fast": partial(ConvEncoder, (16, 32, 96), stem_kernel_size=6, block_count=4, expansion=2),
    "wide": partial(ConvEncoder, (32, 48, 128), stem_kernel_size=6, block_count=5, expansion=2),
}
