"""Converts VISTA's three Keras files to one ONNX graph. The Python bytecode that they embed is never read."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx

from acinus.errors import ModelError, raise_if_internal
from acinus.geometry import Array
from acinus.models.graphs import OnnxGraphBuilder
from acinus.slides.backends.matlab import is_internal_hdf5_dataset

# The word that identifies each file, in the order of the recipe's outputs: acinar, ADM, dysplasia.
VISTA_NETWORK_NAMES = ("Normal", "ADM", "Ductal")
VISTA_UNET_CHANNELS = (8, 16, 32, 64, 128)

# A layer's kernel and bias, in the layout of Keras.
type LayerWeights = tuple[Array, Array]


def order_vista_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` in the order of `VISTA_NETWORK_NAMES`.

    The published file names contain several of those words. The first one identifies the network.
    """
    paths_by_name: dict[str, list[Path]] = {name.lower(): [] for name in VISTA_NETWORK_NAMES}
    for path in paths:
        match = re.search("|".join(paths_by_name), path.stem.lower())
        if match is None:
            raise ModelError(
                f"{path}: its name does not say which network it is: {', '.join(VISTA_NETWORK_NAMES)}"
            )
        paths_by_name[match[0]].append(path)
    for name in VISTA_NETWORK_NAMES:
        file_count = len(paths_by_name[name.lower()])
        if file_count != 1:
            raise ModelError(f"VISTA needs one file named MicePan-{name}-….h5, and {file_count} were given")
    return [matching_paths[0] for matching_paths in paths_by_name.values()]


def build_vista_network(paths: Sequence[Path]) -> onnx.ModelProto:
    """Return a graph that maps NCHW RGB from 0 to 1 to one probability channel for each of `paths`."""
    builder = OnnxGraphBuilder()
    image = builder.add_input("colour", np.float32, [1, 3, "rows", "columns"])
    outputs = [_add_unet(builder, image, iter(_read_weights(path))) for path in paths]
    builder.set_output(builder.add_node("Concat", *outputs, axis=1))
    return builder.model


def _add_unet(builder: OnnxGraphBuilder, image: str, layers: Iterator[LayerWeights]) -> str:
    """Add one U-Net with the weights of `layers`, and return the name of its output."""

    def add_convolution(operator: str, *inputs: str, **attributes: Any) -> str:
        # Convolving each input with its slice of the kernel avoids the time and memory of concatenating them.
        kernel, bias = next(layers)
        kernel_slices = np.split(kernel.transpose(3, 2, 0, 1), len(inputs), axis=1)
        total = builder.add_node(operator, inputs[0], kernel_slices[0], bias, **attributes)
        for features, kernel_slice in zip(inputs[1:], kernel_slices[1:], strict=True):
            term = builder.add_node(operator, features, kernel_slice, **attributes)
            total = builder.add_node("Add", total, term)
        return total

    def add_double_convolution(*inputs: str) -> str:
        hidden = builder.add_node("Relu", add_convolution("Conv", *inputs, pads=[1] * 4))
        return builder.add_node("Relu", add_convolution("Conv", hidden, pads=[1] * 4))

    skip_connections = [add_double_convolution(image)]
    for _ in VISTA_UNET_CHANNELS[1:]:
        pooled = builder.add_node("MaxPool", skip_connections[-1], kernel_shape=[2, 2], strides=[2, 2])
        skip_connections.append(add_double_convolution(pooled))
    features = skip_connections.pop()
    while skip_connections:
        upsampled = add_convolution("ConvTranspose", features, strides=[2, 2])
        features = add_double_convolution(upsampled, skip_connections.pop())
    return builder.add_node("Sigmoid", add_convolution("Conv", features))


def _iter_expected_shapes() -> Iterator[tuple[tuple[int, ...], tuple[int]]]:
    """Yield the shapes of each layer's kernel and bias, as Keras stores them."""
    for input_channels, output_channels in pairwise((3, *VISTA_UNET_CHANNELS)):
        yield (3, 3, input_channels, output_channels), (output_channels,)
        yield (3, 3, output_channels, output_channels), (output_channels,)
    for input_channels, output_channels in pairwise(reversed(VISTA_UNET_CHANNELS)):
        yield (2, 2, output_channels, input_channels), (output_channels,)
        yield (3, 3, input_channels, output_channels), (output_channels,)
        yield (3, 3, output_channels, output_channels), (output_channels,)
    yield (1, 1, VISTA_UNET_CHANNELS[0], 1), (1,)


def _read_weights(path: Path) -> list[LayerWeights]:
    try:
        with h5py.File(path, "r") as file:
            layers = _list_layer_datasets(file)
            shapes = [tuple(dataset.shape for dataset in layer) for layer in layers]
            if shapes != list(_iter_expected_shapes()):
                raise ModelError(f"{path}: its layers are not those of VISTA's U-Net")
            weights = [
                (np.asarray(kernel, np.float32), np.asarray(bias, np.float32)) for kernel, bias in layers
            ]
    except (OSError, KeyError, TypeError, ValueError, AttributeError) as cause:
        raise_if_internal(cause, path, is_untyped=True)
        raise ModelError(
            f"{path}: cannot be read as a Keras .h5 file ({type(cause).__name__}: {cause})"
        ) from cause
    if not all(np.isfinite(array).all() for layer in weights for array in layer):
        raise ModelError(f"{path}: some of its weights are not finite numbers")
    return weights


def _list_layer_datasets(file: h5py.File) -> list[list[h5py.Dataset]]:
    """Return the datasets of each layer that has weights, omitting any that are stored outside `file`."""
    root = file.get("model_weights", file)
    layers = []
    for layer_name in root.attrs["layer_names"]:
        group = root[layer_name]
        datasets = [
            group[name] for name in group.attrs["weight_names"] if is_internal_hdf5_dataset(group, name)
        ]
        if datasets:
            layers.append(datasets)
    return layers
