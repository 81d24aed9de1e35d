"""Synthetic slides, and models whose predictions are known exactly."""

import csv
import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import shapely
import tifffile
from onnx import TensorProto, helper, numpy_helper

from acinus.inference.preprocessing import standardize_transmittance
from acinus.models.card import PatchModelCard, PixelModelCard
from acinus.models.graphs import OnnxGraphBuilder
from acinus.models.store import write_model_card, write_network
from acinus.recipes import Recipe, TissueClass, load_recipe
from acinus.recipes.options import override_recipe

PUBLIC_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
requires_public_data = pytest.mark.skipif(
    not PUBLIC_DATA_DIRECTORY.is_dir(), reason="the public data in ../shared/data is absent"
)

BLANK_SLIDE_RGB = (240, 240, 240)
PINK_RGB = (225, 130, 190)
PURPLE_RGB = (110, 60, 160)
UM_PER_CM = 1e4
COMMON_CARD_FIELDS = {"acinus_version": "test", "created": "never", "synthetic": True, "um_per_px": 1}


def write_tiff(path, pixels, um_per_px=1.0, levels=(1,), **options):
    """Write a TIFF with a level for each downsample in `levels`. By default it is tiled and lossless."""
    options = {"tile": (128, 128), "compression": "zlib", "metadata": None} | options
    with tifffile.TiffWriter(path) as tiff:
        for factor in levels:
            height, width = (size // factor for size in pixels.shape[:2])
            cropped_pixels = pixels[: height * factor, : width * factor]
            level_pixels = cv2.resize(cropped_pixels, (width, height), interpolation=cv2.INTER_AREA)
            scale_tags = {}
            if um_per_px:
                scale_tags = {"resolution": (UM_PER_CM / um_per_px / factor,) * 2, "resolutionunit": 3}
            tiff.write(level_pixels, subfiletype=int(factor > 1), **scale_tags, **options)
    return path


def make_block_image(upsample_factor=1):
    """Return 800 × 600 px of background with a 320 × 400 pink block beside a 160 × 400 purple one."""
    rgb = np.full((600, 800, 3), BLANK_SLIDE_RGB, np.uint8)
    rgb[96:496, 160:480] = PINK_RGB
    rgb[96:496, 480:640] = PURPLE_RGB
    return rgb.repeat(upsample_factor, 0).repeat(upsample_factor, 1)


def make_random_texture(height, width, seed=0, grain_px=6):
    """Return an RGB image of random colors that vary smoothly over about `grain_px` pixels."""
    coarse_shape = (height // grain_px + 2, width // grain_px + 2, 3)
    coarse_rgb = np.random.default_rng(seed).integers(0, 256, coarse_shape)
    return cv2.resize(coarse_rgb.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)


def write_annotations(path, *named_geometries):
    """Write GeoJSON from pairs of a class name, or None, and a geometry."""
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(geometry),
            "properties": {"classification": {"name": class_name}} if class_name else {},
        }
        for class_name, geometry in named_geometries
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding="utf-8")
    return path


def read_result_layer(study_directory, slide, analysis="*", layer="labels"):
    """Read one image of the only result of `slide` whose analysis matches the glob pattern `analysis`."""
    (path,) = (Path(study_directory) / slide).glob(f"{analysis}/{layer}.ome.tif")
    return tifffile.imread(path)


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_color_model(directory, class_names=("pink", "purple"), **recipe_fields):
    """Write a model that predicts its first class where red is high, and its second elsewhere."""
    weights = np.array([[1, 0, 0], [0, 0, 0]], np.float32).reshape(2, 3, 1, 1)
    red_threshold = standardize_transmittance((PINK_RGB[0] + PURPLE_RGB[0]) / 2 / BLANK_SLIDE_RGB[0])
    bias = np.array([0, red_threshold], np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("AveragePool", ["image"], ["mean"], kernel_shape=[4, 4], strides=[4, 4]),
            helper.make_node("Conv", ["mean", "w", "b"], ["scores"]),
        ],
        "colour",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, "h", "w"])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 2, "y", "x"])],
        [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(bias, "b")],
    )
    directory.mkdir(parents=True, exist_ok=True)
    network_path = directory / "model.onnx"
    network = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(network, network_path)
    card = PixelModelCard(
        **COMMON_CARD_FIELDS,
        recipe=Recipe(name="colour", **recipe_fields),
        classes=tuple(TissueClass(name=name) for name in class_names),
        stride_px=16,
        output_stride_px=4,
        halo_px=16,
        onnx_sha256=hashlib.sha256(network_path.read_bytes()).hexdigest(),
    )
    write_model_card(directory, card)
    return directory


def write_palette_model(directory, recipe, colors, **recipe_overrides):
    """Write a model at 1 µm/px that gives each pixel the class whose color in `colors` is nearest."""
    loaded_recipe = override_recipe(load_recipe(recipe), um_per_px=1, **recipe_overrides)
    centroids = _standardize_colors(colors, BLANK_SLIDE_RGB)
    graph = OnnxGraphBuilder()
    image = graph.add_input("image", np.float32, [1, 3, "h", "w"])
    logits = graph.add_node("Conv", image, 20 * centroids[..., None, None], -10 * (centroids**2).sum(axis=1))
    card = PixelModelCard(
        **COMMON_CARD_FIELDS,
        recipe=loaded_recipe,
        classes=_select_classes(loaded_recipe, colors),
        stride_px=1,
        output_stride_px=1,
        halo_px=0,
        onnx_sha256="",
    )
    directory.mkdir(parents=True)
    write_network(directory, graph.serialize_model(logits), card)
    return directory


def write_patch_model(directory, colors=None, side_px=32, recipe="patches", **recipe_overrides):
    """Write a model at 1 µm/px that scores a patch by the distance of its mean color from each class's."""
    colors = colors or {"pink": PINK_RGB, "purple": PURPLE_RGB}
    centroids = _standardize_colors(colors, 255)
    graph = OnnxGraphBuilder()
    image = graph.add_input("image", np.float32, ["patches", 3, side_px, side_px])
    mean_colors = graph.add_node("Flatten", graph.add_node("GlobalAveragePool", image))
    logits = graph.add_node("Gemm", mean_colors, 2 * centroids.T, -(centroids**2).sum(axis=1))
    loaded_recipe = override_recipe(load_recipe(recipe), um_per_px=1, **recipe_overrides)
    card = PatchModelCard(
        **COMMON_CARD_FIELDS,
        kind="patch",
        recipe=loaded_recipe,
        classes=_select_classes(loaded_recipe, colors) or [{"name": name} for name in colors],
        stride_px=1,
        output_stride_px=1,
        halo_px=0,
        window_px=side_px,
        architecture={"name": "none", "arguments": {}, "input_px": side_px},
        onnx_sha256="",
    )
    directory.mkdir(parents=True)
    write_network(directory, graph.serialize_model(logits), card)
    return directory


def _standardize_colors(color_by_class, white_point):
    return standardize_transmittance(np.array(list(color_by_class.values())) / white_point).astype(np.float32)


def _select_classes(recipe, class_names):
    return [tissue_class for tissue_class in recipe.classes if tissue_class.name in class_names]
