"""Measure the speed gain and the error of two approximations of `lung-example`'s inference.

They are 8-bit quantization, and skipping blocks that have one class in a first pass at half the resolution.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
from common import CARCINOMA_SLIDE_PATH, EXAMPLE_MODEL, create_temporary_directory, list_images, time_call
from onnxruntime import quantization

import acinus
from acinus.inference.preprocessing import preprocess_image
from acinus.inference.runtime import OnnxNetwork
from acinus.models import Model
from acinus.models.store import NETWORK_FILE
from acinus.tissue import detect_tissue

# The lung fields, the carcinoma slide and the model all have this pixel size.
UM_PER_PX = 1
INPUT_ALIGNMENT_PX = 16
OUTPUT_STRIDE_PX = 4

# The calibration method, and the fraction of the graph's nodes to quantize, counted from the input.
QUANTIZATION_CASES = (("MinMax", 1), ("Percentile", 1), ("Percentile", 0.12))
CALIBRATION_CROP_PX = 192
TIMING_INPUT_SHAPE = (3, 1024, 1024)
TIMING_REPEAT_COUNT = 5

COARSE_DOWNSAMPLE = 2
BLOCK_SIDE_PX = 128
# A pixel is stained if its standardized green value is below this.
MAX_STAINED_GREEN = 1.8
MIN_BLOCK_STAINED_FRACTION = 0.5


def load_network_input(path: Path, downsample: int = 1) -> np.ndarray:
    """Return a whole image, preprocessed for the network and cropped to `INPUT_ALIGNMENT_PX`."""
    um_per_px = UM_PER_PX * downsample
    with acinus.open_slide(path, UM_PER_PX) as slide:
        rgb = slide.read(slide.bounds(um_per_px), um_per_px)
        white_point = detect_tissue(slide).white_point
    height, width = (extent - extent % INPUT_ALIGNMENT_PX for extent in rgb.shape[:2])
    return preprocess_image(np.ascontiguousarray(rgb[:height, :width]), white_point)


class CalibrationReader(quantization.CalibrationDataReader):
    """Supplies ONNX Runtime's quantizer with a crop of each preprocessed image."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._crops = (image[None, :, :CALIBRATION_CROP_PX, :CALIBRATION_CROP_PX].copy() for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        """Return the next network input, or None after the last."""
        crop = next(self._crops, None)
        return None if crop is None else {"image": crop}


def quantize_network(
    model: Model, calibration_images: Sequence[np.ndarray], calibration_method: str, node_fraction: float
) -> OnnxNetwork:
    """Return the model's network with the first `node_fraction` of its nodes quantized to 8 bits."""
    node_names = [node.name for node in onnx.load_from_string(model.onnx_bytes).graph.node]
    with create_temporary_directory() as directory:
        quantized_path = directory / "quantized.onnx"
        quantization.quantize_static(
            model.folder / NETWORK_FILE,
            quantized_path,
            CalibrationReader(calibration_images),
            per_channel=True,
            # Without it, sums overflow on processors with only AVX2.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=node_names[: round(node_fraction * len(node_names))],
            calibrate_method=quantization.CalibrationMethod[calibration_method],
        )
        return OnnxNetwork(quantized_path.read_bytes(), quantized_path)


def time_network(network: OnnxNetwork) -> float:
    """Return the best time in seconds of a forward pass on a large input."""
    image = np.ones(TIMING_INPUT_SHAPE, np.float32)
    return min(time_call(network, image) for _ in range(TIMING_REPEAT_COUNT))


def benchmark_quantization(model: Model, images: Sequence[np.ndarray]) -> None:
    """Calibrate on every other image, and print the speedup and the change in predictions on the rest."""
    float_network = OnnxNetwork(model.onnx_bytes, model.name)
    class_count = len(model.card.classes)
    for calibration_method, node_fraction in QUANTIZATION_CASES:
        quantized_network = quantize_network(model, images[::2], calibration_method, node_fraction)
        speedup = time_network(float_network) / time_network(quantized_network)
        changed_masks = []
        fraction_changes = []
        for image in images[1::2]:
            float_classes = float_network(image).argmax(0).ravel()
            quantized_classes = quantized_network(image).argmax(0).ravel()
            changed_masks.append(float_classes != quantized_classes)
            float_counts = np.bincount(float_classes, minlength=class_count)
            quantized_counts = np.bincount(quantized_classes, minlength=class_count)
            fraction_changes.append(np.abs(float_counts - quantized_counts).max() / len(float_classes))
        print(
            f"int8, {calibration_method}, {node_fraction:.0%} of layers: {speedup:.2f} times as fast, "
            f"{np.concatenate(changed_masks).mean():.1%} of pixels change, "
            f"a class fraction by up to {max(fraction_changes):.1%}"
        )


def benchmark_coarse_pass(model: Model, description: str, image_paths: Sequence[Path]) -> None:
    """Print the fraction of stained blocks that a coarse pass would skip, and its error in those blocks."""
    network = OnnxNetwork(model.onnx_bytes, model.name)
    block_side = BLOCK_SIDE_PX // OUTPUT_STRIDE_PX
    block_count = 0
    skipped_block_errors = []
    for image_path in image_paths:
        image = load_network_input(image_path)
        fine_classes = network(image).argmax(0)
        coarse_classes = network(load_network_input(image_path, COARSE_DOWNSAMPLE)).argmax(0)
        coarse_classes = coarse_classes.repeat(COARSE_DOWNSAMPLE, 0).repeat(COARSE_DOWNSAMPLE, 1)
        green = cv2.resize(image[1], fine_classes.shape[::-1], interpolation=cv2.INTER_AREA)
        stained_mask = green < MAX_STAINED_GREEN
        grid_shape = np.minimum(coarse_classes.shape, fine_classes.shape) // block_side
        for row, column in np.ndindex(*grid_shape):
            top = row * block_side
            left = column * block_side
            block = np.s_[top : top + block_side, left : left + block_side]
            if stained_mask[block].mean() <= MIN_BLOCK_STAINED_FRACTION:
                continue
            block_count += 1
            if np.ptp(coarse_classes[block]) == 0:
                skipped_block_errors.append(np.mean(coarse_classes[block] != fine_classes[block]))
    print(
        f"coarse pass, {description}: {len(skipped_block_errors) / block_count:.0%} of blocks skipped, "
        f"{np.mean(skipped_block_errors):.0%} of their pixels change"
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    logging.disable(logging.WARNING)
    model = acinus.load_model(EXAMPLE_MODEL)
    field_paths = list_images("lung", "train")
    benchmark_quantization(model, [load_network_input(path) for path in field_paths])
    benchmark_coarse_pass(model, "lung fields", field_paths)
    benchmark_coarse_pass(model, "a slide of carcinoma", [CARCINOMA_SLIDE_PATH])


if __name__ == "__main__":
    main()
