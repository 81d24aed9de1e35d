"""Wraps an ONNX segmentation network so that its input and output follow the model format."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from acinus.errors import ModelError, RecipeError, raise_if_internal
from acinus.geometry import Array
from acinus.inference.preprocessing import INPUT_MEAN, INPUT_SD
from acinus.inference.runtime import OnnxNetwork
from acinus.models.graphs import OnnxGraphBuilder
from acinus.recipes import Recipe
from acinus.recipes.schema import ImportedNetworkSettings, build_class_index, get_class_names
from acinus.utils.names import normalize_name

MAX_ONNX_FILE_BYTES = 2**30
MIN_OPSET = 7
# From this operator set on, ReduceMax takes its axes as an input instead of an attribute.
MIN_OPSET_WITH_AXES_INPUT = 18
TEST_INPUT_PX = 128
# About the range of the model format's normalized input.
TEST_INPUT_RANGE = (-1.5, 2)
DEFAULT_HALO_PX = 96
BACKGROUND_CLASS_NAME = "background"


@dataclass(frozen=True)
class AdaptedNetwork:
    """A serialized network in the model format, and the `ModelCard` fields that describe it."""

    onnx_bytes: bytes
    card_fields: dict[str, Any]


def read_onnx_model(path: Path) -> onnx.ModelProto:
    """Read an ONNX file, including any weights that it stores in external files."""
    if path.stat().st_size > MAX_ONNX_FILE_BYTES:
        raise ModelError(f"{path}: larger than the limit of {MAX_ONNX_FILE_BYTES // 2**20} MiB for a network")
    try:
        return onnx.load(path, format="protobuf")
    except Exception as cause:
        raise_if_internal(cause, path)
        raise ModelError(
            f"{path}: cannot be read as an ONNX file ({type(cause).__name__}: {cause})"
        ) from cause


def adapt_onnx_model(model: onnx.ModelProto, recipe: Recipe, source: object) -> AdaptedNetwork:
    """Add the nodes that convert from the model format's input, and to its output.

    The network is run once on random input, to find its output's layout, stride and range.

    Args:
        model: The network. It is modified in place.
        recipe: A recipe with resolved classes, whose `network` describes `model`.
        source: The path or name that starts error messages.
    """
    settings = recipe.network
    assert settings is not None
    class_values = _get_output_class_values(recipe, settings)
    builder = OnnxGraphBuilder(model)
    if builder.opset_version < MIN_OPSET or not model.graph.output:
        raise ModelError(f"{source}: not an ONNX network of operator set {MIN_OPSET} or later")
    window_px = _adapt_input(builder, settings, source)

    side_px = window_px or settings.stride_px * math.ceil(TEST_INPUT_PX / settings.stride_px)
    output_name, test_output = _probe_output(builder, side_px, len(settings.outputs), source)
    output_height, output_width = test_output.shape[2:]
    output_stride_px, remainder = divmod(side_px, output_height)
    if remainder or output_height != output_width or (window_px and output_stride_px > 1):
        raise ModelError(
            f"{source}: gives scores of {test_output.shape[2:]} for an image of {side_px} px; "
            "they must cover it"
        )

    has_probabilities = bool(test_output.min() >= 0 and test_output.max() <= 1)
    if settings.rest:
        if not has_probabilities:
            output_name = builder.add_node("Sigmoid", output_name)
        output_name = _append_rest_channel(builder, output_name)
    output_name = builder.add_node("Gather", output_name, np.argsort(class_values), axis=1)

    halo_px = settings.halo_px
    if halo_px is None:
        halo_px = 0 if window_px else DEFAULT_HALO_PX
    card_fields = {
        "classes": [
            tissue_class for value, tissue_class in enumerate(recipe.classes, 1) if value in class_values
        ],
        "background_score": max(class_values) > len(recipe.classes),
        "scores": "probabilities" if has_probabilities or settings.rest else "logits",
        "window_px": window_px,
        "stride_px": 1 if window_px else settings.stride_px,
        "output_stride_px": output_stride_px,
        "halo_px": halo_px,
    }
    return AdaptedNetwork(builder.serialize_model(output_name), card_fields)


def _get_output_class_values(recipe: Recipe, settings: ImportedNetworkSettings) -> list[int]:
    """Return the map value of each of `settings.output_names`. Background sorts after every class."""
    value_by_name = {BACKGROUND_CLASS_NAME: len(recipe.classes) + 1} | build_class_index(recipe.classes)
    for name in settings.output_names:
        if normalize_name(name) not in value_by_name:
            class_names = ", ".join(get_class_names(recipe.classes))
            raise RecipeError(
                f"recipe {recipe.name}: network: unknown class {name!r}; the classes are {class_names}"
            )
    values = [value_by_name[normalize_name(name)] for name in settings.output_names]
    if len(set(values)) < len(values):
        raise RecipeError(f"recipe {recipe.name}: network: names a class twice")
    return values


def _adapt_input(builder: OnnxGraphBuilder, settings: ImportedNetworkSettings, source: object) -> int | None:
    """Prepend the nodes that compute the network's original input. Return its side in pixels, if fixed."""
    graph = builder.model.graph
    initializer_names = {initializer.name for initializer in graph.initializer}
    inputs = [graph_input for graph_input in graph.input if graph_input.name not in initializer_names]
    # A dynamic dimension has a value of 0 or less.
    shape = [dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim] if len(inputs) == 1 else []
    if len(shape) != 4 or shape[0] > 1 or 3 not in (shape[1], shape[3]):
        raise ModelError(f"{source}: must take one colour image at a time, and nothing else")
    is_channels_first = shape[1] == 3
    image_shape = shape[2:] if is_channels_first else shape[1:3]
    height, width = (max(0, extent) for extent in image_shape)
    if height != width:
        raise ModelError(
            f"{source}: takes images of {width} × {height} px; they must be square, or of any size"
        )
    input_name = inputs[0].name
    element_type = inputs[0].type.tensor_type.elem_type
    original_node_count = len(graph.node)
    graph.input.remove(inputs[0])

    image = builder.add_input("acinus/image", np.float32, [1, 3, height or "rows", width or "columns"])
    if settings.channels == "bgr":
        image = builder.add_node("Gather", image, np.array([2, 1, 0]), axis=1)
    gain = settings.input_max / np.array(settings.sd)
    offset = INPUT_MEAN * gain - np.divide(settings.mean, settings.sd)
    if np.issubdtype(helper.tensor_dtype_to_np_dtype(element_type), np.integer):
        # Cast truncates, so this makes it round.
        offset += 0.5
    image = builder.add_node("Mul", image, _to_channel_constant(INPUT_SD * gain))
    image = builder.add_node("Add", image, _to_channel_constant(offset))
    if not is_channels_first:
        image = builder.add_node("Transpose", image, perm=[0, 2, 3, 1])
    builder.add_node("Cast", image, output=input_name, to=element_type)

    # ONNX requires the nodes in topological order.
    sorted_nodes = [*graph.node[original_node_count:], *graph.node[:original_node_count]]
    del graph.node[:]
    graph.node.extend(sorted_nodes)
    return height or None


def _probe_output(
    builder: OnnxGraphBuilder, side_px: int, channel_count: int, source: object
) -> tuple[str, Array]:
    """Convert the first output to float32 NCHW. Return its new name, and its value for a random image."""
    test_input = np.random.default_rng(0).uniform(*TEST_INPUT_RANGE, (1, 3, side_px, side_px))
    output_name = builder.add_node("Cast", builder.model.graph.output[0].name, to=onnx.TensorProto.FLOAT)
    network = OnnxNetwork(builder.serialize_model(output_name), source)
    output = network.run_session(test_input.astype(np.float32))
    if output.ndim != 4 or channel_count not in output.shape[1::2] or not np.isfinite(output).all():
        raise ModelError(
            f"{source}: gives {output.shape} for an image of {side_px} px, "
            f"not {channel_count} channels of finite scores"
        )
    if output.shape[1] == channel_count:
        return output_name, output
    return builder.add_node("Transpose", output_name, perm=[0, 3, 1, 2]), output.transpose(0, 3, 1, 2)


def _append_rest_channel(builder: OnnxGraphBuilder, probabilities: str) -> str:
    """Append a channel with 1 minus the maximum of `probabilities`, and return the result's name."""
    if builder.opset_version >= MIN_OPSET_WITH_AXES_INPUT:
        maximum = builder.add_node("ReduceMax", probabilities, np.array([1]))
    else:
        maximum = builder.add_node("ReduceMax", probabilities, axes=[1])
    complement = builder.add_node("Sub", np.ones(1, np.float32), maximum)
    return builder.add_node("Concat", probabilities, complement, axis=1)


def _to_channel_constant(values: Array) -> Array:
    return values.astype(np.float32).reshape(1, 3, 1, 1)
