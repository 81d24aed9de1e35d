import os
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import acinus
from acinus.errors import ModelError
from acinus.inference.preprocessing import preprocess_image
from acinus.inference.runtime import OnnxNetwork
from tests.helpers import read_result_layer, write_tiff
from tests.importers import vista_reference


@pytest.fixture(scope="module")
def rgb(synthetic_section):
    return synthetic_section.rgb[300:812, 300:1068].copy()


def build_random_network(keras, seed, threshold, sample_rgb):
    """Return a U-Net with random weights whose output reaches `threshold` on 30% of `sample_rgb`."""
    keras.utils.set_random_seed(seed)
    network = vista_reference.build_unet(keras)
    rng = np.random.default_rng(seed)
    weights = [
        array if array.ndim > 1 else rng.normal(0, 0.05, array.shape) for array in network.get_weights()
    ]
    network.set_weights(weights)
    quantile = np.quantile(vista_reference.predict_probabilities(network, sample_rgb), 0.7)
    weights[-1] += np.log(threshold / (1 - threshold) * (1 - quantile) / quantile)
    network.set_weights(weights)
    return network


@pytest.fixture(scope="module")
def vista(tmp_path_factory, rgb):
    """Three Keras networks, the directory that Keras saved them to, and the model imported from it."""
    directory = tmp_path_factory.mktemp("vista")
    os.environ.update(KERAS_BACKEND="torch", KERAS_HOME=str(directory))
    import keras

    sample_rgb = vista_reference.normalize_stain(rgb)[:256, :256]
    networks = []
    for seed, stem in enumerate(vista_reference.FILE_STEMS):
        network = build_random_network(keras, seed, vista_reference.THRESHOLDS[seed], sample_rgb)
        assert network.count_params() == 485_817
        network.save(directory / f"{stem}.h5")
        networks.append(network)
    model = acinus.import_model(directory, directory / "model")
    return SimpleNamespace(directory=directory, networks=networks, model=model)


def test_imported_network_matches_keras_probabilities(vista, rgb):
    crop = rgb[:96, :160].copy()
    expected = np.stack([vista_reference.predict_probabilities(network, crop) for network in vista.networks])
    probabilities = OnnxNetwork(vista.model.onnx_bytes, "test")(preprocess_image(crop, (255, 255, 255)))
    assert expected.std(axis=(1, 2)).min() > 1e-3
    assert np.abs(probabilities[:3] - expected).max() < 1e-5
    assert probabilities[3] == pytest.approx(1 - expected.max(axis=0), abs=1e-5)


def test_analyze_matches_reference_pipeline_and_repeats_caveats(vista, rgb, tmp_path):
    normalized = vista_reference.normalize_stain(rgb)
    probabilities = [vista_reference.predict_tiled(network, normalized) for network in vista.networks]
    expected = vista_reference.assign_classes(probabilities, rgb)
    assert np.bincount(expected.ravel())[1:].min() > 0.02 * expected.size
    study = acinus.analyze(
        write_tiff(tmp_path / "a.tif", rgb, 0.22), vista.model, tmp_path / "study", mpp=0.22
    )
    assert (read_result_layer(study.folder, "a") == expected).mean() > 0.98
    warnings = " ".join(study.results["a", "model"].warnings)
    assert all(phrase in warnings for phrase in ("normal duct", "carcinoma", "lymph nodes"))


def test_import_model_fits_stain_target_to_image(vista, rgb, tmp_path):
    target_path = write_tiff(tmp_path / "target.tif", vista_reference.normalize_stain(rgb), None)
    model = acinus.import_model(vista.directory, tmp_path / "model", stain_target=target_path)
    assert model.card.recipe.stain.target.mean[1:] == pytest.approx(vista_reference.TARGET_MEAN[1:], abs=2)
    assert model.fingerprint != vista.model.fingerprint


@pytest.mark.parametrize("defect", ["missing file", "truncated file", "wrong shape", "external link"])
def test_import_model_rejects_invalid_keras_files(vista, tmp_path, defect):
    paths = [shutil.copy(path, tmp_path) for path in sorted(vista.directory.glob("*.h5"))]
    if defect == "missing file":
        paths.pop(0)
    elif defect == "truncated file":
        os.truncate(paths[0], 100_000)
    else:
        with h5py.File(paths[0], "r+") as file:
            last_layer = file["model_weights"][file["model_weights"].attrs["layer_names"][-1]]
            name = last_layer.attrs["weight_names"][-1]
            del last_layer[name]
            last_layer[name] = np.zeros(2) if defect == "wrong shape" else h5py.ExternalLink(paths[1], "/")
    with pytest.raises(ModelError, match="MicePan-ADM"):
        acinus.import_model(paths, tmp_path / "model")
    assert not (tmp_path / "model").exists()
