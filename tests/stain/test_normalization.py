import cv2
import numpy as np
import pytest
from sklearn.decomposition import DictionaryLearning
from torchstain.numpy.normalizers import NumpyMacenkoNormalizer, NumpyReinhardNormalizer

import acinus
from acinus.geometry import Box
from acinus.recipes import load_recipe
from acinus.stain import (
    NORMALIZATION_METHODS,
    StainNormalizer,
    StainSettings,
    compute_median_stain_target,
    fit_slide_stain,
)
from acinus.stain.color_samples import StainSample
from acinus.stain.deconvolution import BALANCED_OPTICAL_DENSITY_LUT, fit_stain_matrix
from acinus.stain.estimation import SlideStainFit, fit_stain_sample
from acinus.tissue import detect_tissue
from tests.helpers import BLANK_SLIDE_RGB, PUBLIC_DATA_DIRECTORY, requires_public_data, write_tiff

STAIN_MATRIX = np.array([[0.60, 0.75, 0.28], [0.12, 0.95, 0.29]])


def make_stained_image(side_px, strength=1.0, seed=0):
    """Return a noisy image of random mixtures of two stains, without background."""
    rng = np.random.default_rng(seed)
    concentrations = cv2.resize(rng.gamma(1.0, 0.5, (side_px // 4, side_px // 4, 2)), (side_px, side_px))
    noise = rng.normal(0, 0.02, (side_px, side_px, 3))
    optical_density = strength * (concentrations + 0.1) @ STAIN_MATRIX + noise
    return (240 * np.exp(-optical_density)).clip(0, 255).astype(np.uint8)


def add_background_margin(rgb, margin_px):
    return np.pad(rgb, [(margin_px, margin_px), (margin_px, margin_px), (0, 0)], constant_values=240)


@pytest.fixture(params=["synthetic", pytest.param("real", marks=requires_public_data)])
def image_pair(request):
    """A source and a target image with different stains."""
    if request.param == "synthetic":
        return make_stained_image(200, 0.7), make_stained_image(200, 1.2, seed=1)
    paths = [min((PUBLIC_DATA_DIRECTORY / name / "train/images").iterdir()) for name in ("lung", "glands")]
    return [cv2.imread(str(path))[:400, :400, ::-1].copy() for path in paths]


def fit_all_pixels(rgb, settings):
    pixels = rgb.reshape(-1, 3)
    return fit_stain_sample(StainSample.from_pixels(pixels, np.ones(len(pixels), bool)), settings)


def normalize_to_image(source, target, method):
    """Normalize without excluding background, which the reference libraries cannot do."""
    settings = StainSettings(method=method, balance=False, background_level=256)
    stain_target = compute_median_stain_target(method, [fit_all_pixels(target, settings)])
    settings = settings.model_copy(update={"target": stain_target})
    parameters = fit_all_pixels(source, settings)
    normalizer = StainNormalizer(
        settings, BLANK_SLIDE_RGB, SlideStainFit(parameters, parameters[None, None], 1)
    )
    return normalizer(source, Box.from_array(source)).astype(int)


def fit_slide_normalizer(path, settings):
    with acinus.open_slide(path) as slide:
        tissue = detect_tissue(slide)
        return StainNormalizer(settings, tissue.white_point, fit_slide_stain(slide, tissue, 1.0, settings, 2))


def test_macenko_matches_torchstain(image_pair):
    source, target = image_pair
    reference = NumpyMacenkoNormalizer()
    reference.fit(target, beta=0.1)
    expected = reference.normalize(source, beta=0.1, stains=False)[0]
    # torchstain truncates where acinus rounds.
    assert set(np.unique(normalize_to_image(source, target, "macenko") - expected)) <= {0, 1}


def test_reinhard_matches_torchstain(image_pair):
    source, target = image_pair
    reference = NumpyReinhardNormalizer()
    reference.fit(target)
    difference = np.abs(normalize_to_image(source, target, "reinhard") - reference.normalize(source))
    # acinus uses 8-bit CIELAB, as VISTA does, and one level of that is several levels of RGB.
    assert difference.mean() < 1.3
    assert np.percentile(difference, 99) <= 5


def test_vahadane_stain_matrix_matches_scikit_learn_dictionary(image_pair):
    pixels = image_pair[0].reshape(-1, 3)[::97]
    reference = DictionaryLearning(
        2,
        alpha=0.1,
        max_iter=300,
        tol=1e-10,
        fit_algorithm="cd",
        positive_code=True,
        positive_dict=True,
        dict_init=STAIN_MATRIX.copy(),
        code_init=np.zeros((len(pixels), 2)),
    )
    expected = reference.fit(BALANCED_OPTICAL_DENSITY_LUT[pixels]).components_
    assert fit_stain_matrix(pixels, "vahadane")[:6].reshape(2, 3) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("method", NORMALIZATION_METHODS)
def test_normalizer_neither_fits_nor_changes_background(tmp_path, method):
    parameter_vectors = []
    for margin_px in (128, 512):
        rgb = add_background_margin(make_stained_image(384), margin_px)
        normalizer = fit_slide_normalizer(write_tiff(tmp_path / "a.tif", rgb), StainSettings(method=method))
        assert np.abs(normalizer(rgb, Box.from_array(rgb))[:100].astype(int) - 240).max() <= 2
        parameter_vectors.append(normalizer.stain_fit.slide_parameters)
    assert parameter_vectors[0] == pytest.approx(parameter_vectors[1], rel=0.01)


@pytest.mark.parametrize("fit_by", ["slide", "region"])
@pytest.mark.parametrize("method", NORMALIZATION_METHODS)
@pytest.mark.parametrize(
    "color", [BLANK_SLIDE_RGB, (236, 226, 234), (228, 208, 224), (200, 120, 180), (70, 40, 110)]
)
def test_normalizer_limits_noise_gain_on_uniform_tissue(tmp_path, method, fit_by, color):
    rgb = np.full((600, 600, 3), BLANK_SLIDE_RGB, np.uint8)
    rgb[100:500, 100:500] = np.clip(color + np.random.default_rng(0).integers(-1, 2, (400, 400, 3)), 0, 255)
    settings = StainSettings(method=method, fit_by=fit_by, region_um=300)
    with np.errstate(all="raise"):
        normalizer = fit_slide_normalizer(write_tiff(tmp_path / "a.tif", rgb), settings)
        normalized = normalizer(rgb, Box.from_array(rgb))
    assert normalized[:90].min() > 230
    assert normalized[280:320, 280:320].std(axis=(0, 1)).max() < 12


@pytest.mark.parametrize("method", NORMALIZATION_METHODS)
def test_region_fit_removes_stain_gradient_independently_of_tiling(tmp_path, method):
    strengths = np.linspace(0.6, 1.4, 8)
    rgb = np.hstack([make_stained_image(512, strength, seed) for seed, strength in enumerate(strengths)])
    rgb = np.pad(rgb, [(0, 100), (0, 0), (0, 0)], constant_values=240)
    path = write_tiff(tmp_path / "a.tif", rgb)
    bounds = Box.from_array(rgb)
    tile = Box(333, 71, 1900, 500)
    gradient_by_fit = {}
    for fit_by in ("slide", "region"):
        normalizer = fit_slide_normalizer(path, StainSettings(method=method, fit_by=fit_by, region_um=900))
        normalized = normalizer(rgb, bounds)
        gradient_by_fit[fit_by] = normalized[:512, :512].mean() - normalized[:512, -512:].mean()
        assert (normalizer(rgb[tile.to_slices(bounds)], tile) == normalized[tile.to_slices(bounds)]).all()
    assert abs(gradient_by_fit["region"]) < 0.25 * gradient_by_fit["slide"]


# VISTA's published normalizer depends on the rest of the slide, which is why it is not a default.
@pytest.mark.parametrize(
    ("recipe", "is_independent"),
    [("tissue", True), ("mouse-pancreas", True), ("acinar", True), ("mouse-lung", True), ("vista", False)],
)
def test_default_recipes_normalize_field_independently_of_other_tissue(tmp_path, recipe, is_independent):
    fields = []
    for dark_width_px in (640, 128):
        rgb = add_background_margin(make_stained_image(768, 0.6), 128)
        rgb[256:896, 128 : 128 + dark_width_px] = make_stained_image(640, 1.5)[:, :dark_width_px]
        normalizer = fit_slide_normalizer(write_tiff(tmp_path / "a.tif", rgb), load_recipe(recipe).stain)
        fields.append(normalizer(rgb[128:256, 128:256], Box(128, 128, 256, 256)) / normalizer.white_point)
    assert (np.abs(fields[0] - fields[1]).mean() < 0.005) == is_independent
