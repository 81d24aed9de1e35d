import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import acinus
from acinus.errors import AcinusError
from tests.helpers import (
    BLANK_SLIDE_RGB,
    PINK_RGB,
    PURPLE_RGB,
    make_block_image,
    read_result_layer,
    write_tiff,
)


def write_segmenter(
    path, colors, side_px=None, channels_last=False, dtype=np.float32, softmax=False, opset=13
):
    """Write a network that scores each pixel's proximity to each of `colors`, given in its input's units."""
    centroids = np.array(colors, np.float32)
    scale = np.abs(centroids).max()
    centroids /= scale
    initializers = [
        numpy_helper.from_array(centroids[..., None, None] / scale, "w"),
        numpy_helper.from_array(-0.5 * (centroids**2).sum(axis=1), "b"),
    ]
    nodes = []

    def append_node(operator, *constants, **attributes):
        index = len(nodes)
        nodes.append(helper.make_node(operator, [f"x{index}", *constants], [f"x{index + 1}"], **attributes))

    append_node("Cast", to=onnx.TensorProto.FLOAT)
    if channels_last:
        append_node("Transpose", perm=[0, 3, 1, 2])
    append_node("Conv", "w", "b")
    if softmax:
        append_node("Softmax", axis=1)
    if channels_last:
        append_node("Transpose", perm=[0, 2, 3, 1])

    image_shape = ["h", "w"] if side_px is None else [side_px, side_px]
    input_shape = ["n", *image_shape, 3] if channels_last else ["n", 3, *image_shape]
    graph = helper.make_graph(
        nodes,
        "segmenter",
        [helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), input_shape)],
        [helper.make_tensor_value_info(f"x{len(nodes)}", onnx.TensorProto.FLOAT, None)],
        initializers,
    )
    onnx.save(helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


def write_sidecar_recipe(network_path, network_toml, outputs='["purple", "pink"]'):
    recipe_toml = f"um_per_px = 1\n[network]\noutputs = {outputs}\n{network_toml}"
    network_path.with_suffix(".toml").write_text(recipe_toml)


@pytest.fixture
def block_slide(tmp_path):
    """A block image cropped to have no corners, which tissue detection would round."""
    return write_tiff(tmp_path / "blocks.tif", make_block_image()[96:496])


@pytest.mark.parametrize(
    ("network_toml", "preprocess_colors", "segmenter_options"),
    [
        ("", lambda rgb: rgb, {}),
        (
            "halo_px = 8",
            lambda rgb: rgb,
            {"side_px": 100, "channels_last": True, "dtype": np.uint8, "softmax": True},
        ),
        (
            'channels = "bgr"\ninput_max = 1\nmean = [0.1, 0.5, 0.9]\nsd = [0.2, 0.3, 0.4]',
            lambda rgb: (rgb[:, ::-1] / 255 - [0.1, 0.5, 0.9]) / [0.2, 0.3, 0.4],
            {"opset": 8},
        ),
    ],
)
def test_import_model_adapts_input_layout_and_scaling(
    tmp_path, block_slide, network_toml, preprocess_colors, segmenter_options
):
    # The two centroids are so close that only the correct scaling separates the classes.
    midpoint = np.add(PINK_RGB, PURPLE_RGB) / 2
    offset = np.subtract(PINK_RGB, PURPLE_RGB) / 40
    colors = preprocess_colors(np.array([midpoint - offset, midpoint + offset]))
    network_path = write_segmenter(tmp_path / "net.onnx", colors, **segmenter_options)
    write_sidecar_recipe(network_path, network_toml)
    model = acinus.import_model(network_path, tmp_path / "model")
    study = acinus.analyze(block_slide, model, tmp_path / "study", tile_px=300)
    assert {row["class"]: row["area_um2"] for row in study.areas()} == {"purple": 64000, "pink": 128000}


@pytest.fixture
def glass_ai_network_path(tmp_path):
    """A network with the shapes of GLASS-AI's, in which purple is grade 3 and pink is alveoli."""
    colors = [(0, 255, 0), (0, 255, 90), PURPLE_RGB, (0, 255, 180), PINK_RGB, (0, 255, 255), BLANK_SLIDE_RGB]
    return write_segmenter(tmp_path / "net.onnx", colors, side_px=224, softmax=True)


def test_import_model_accepts_glass_ai_network_with_bundled_recipe(tmp_path, glass_ai_network_path):
    assert (
        acinus.import_model(glass_ai_network_path, tmp_path / "model", recipe="glass-ai").card.window_px
        == 224
    )


def test_background_output_is_measured_as_white_space(tmp_path, glass_ai_network_path):
    rgb = make_block_image()[96:496]
    rgb[200:260, 200:260] = BLANK_SLIDE_RGB
    (tmp_path / "raw.toml").write_text('extends = "glass-ai"\num_per_px = 1\n[stain]\nmethod = "none"')
    model = acinus.import_model(glass_ai_network_path, tmp_path / "model", recipe=tmp_path / "raw.toml")
    study = acinus.analyze(write_tiff(tmp_path / "a.tif", rgb), model, tmp_path / "study")
    expected = 3 * (rgb == PURPLE_RGB).all(axis=2) + 5 * (rgb == PINK_RGB).all(axis=2)
    assert (read_result_layer(study.folder, "a") == expected).all()
    assert study.tissue()[0]["white_space_um2"] == 3600
    assert [(row["grade"], row["area_um2"]) for row in study.lesions()] == [(3, 64000)]


def test_import_model_assigns_rest_class_to_single_sigmoid_output(tmp_path, block_slide):
    network_path = write_segmenter(tmp_path / "net.onnx", [(255, 0, 0)], opset=18)
    write_sidecar_recipe(network_path, 'rest = "purple"\nmean = [40, 0, 0]', '["pink"]')
    study = acinus.analyze(
        block_slide, acinus.import_model(network_path, tmp_path / "model"), tmp_path / "study"
    )
    assert [row["area_um2"] for row in study.areas()] == [128000, 64000]


@pytest.mark.parametrize(
    ("recipe_toml", "expected_message"),
    [
        (None, "needs a description"),
        ("um_per_px = 1", r"no \[network\] table"),
        ('[network]\noutputs = ["a", "b"]', "um_per_px"),
        ('um_per_px = 1\n[network]\noutputs = ["a", "b", "c"]', "not 3 channels"),
        ('extends = "acinar"\n[network]\noutputs = ["acinar", "liver"]', "unknown class 'liver'"),
    ],
)
def test_import_model_rejects_invalid_recipe(tmp_path, recipe_toml, expected_message):
    network_path = write_segmenter(tmp_path / "net.onnx", [PINK_RGB, PURPLE_RGB])
    if recipe_toml:
        (tmp_path / "net.toml").write_text(recipe_toml)
    with pytest.raises(AcinusError, match=expected_message):
        acinus.import_model(network_path, tmp_path / "model")
