import json

import pytest

from acinus import load_model
from acinus.errors import ModelError
from acinus.models.store import stage_model_directory
from tests.helpers import write_color_model


def edit_card(directory, **changes):
    card = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(card | changes))


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"format_version": 2}, "upgrade acinus"),
        ({"um_per_px": -1}, "um_per_px"),
        ({"classes": []}, "classes"),
        ({"onnx_sha256": "0"}, "damaged"),
    ],
)
def test_load_model_rejects_invalid_card(tmp_path, changes, expected_message):
    edit_card(write_color_model(tmp_path), **changes)
    with pytest.raises(ModelError, match=expected_message):
        load_model(tmp_path)


def test_fingerprint_depends_only_on_fields_that_affect_results(tmp_path):
    original_fingerprint = load_model(write_color_model(tmp_path)).fingerprint
    edit_card(tmp_path, description="Reworded")
    assert load_model(tmp_path).fingerprint == original_fingerprint
    edit_card(tmp_path, um_per_px=2)
    assert load_model(tmp_path).fingerprint != original_fingerprint


def test_stage_model_directory_requires_overwrite_for_existing_model(tmp_path):
    write_color_model(tmp_path)
    with pytest.raises(ModelError, match="`overwrite=True`") as error, stage_model_directory(tmp_path, False):
        pass
    assert error.value.parameter == "overwrite"


def test_stage_model_directory_keeps_existing_model_when_interrupted(tmp_path):
    write_color_model(tmp_path)
    with (
        pytest.raises(KeyboardInterrupt),
        stage_model_directory(tmp_path, overwrite=True) as staging_directory,
    ):
        write_color_model(staging_directory, class_names=("first", "second"))
        raise KeyboardInterrupt
    assert load_model(tmp_path).card.classes[0].name == "pink"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.onnx"]


def test_stage_model_directory_replaces_model_and_keeps_other_files(tmp_path):
    (write_color_model(tmp_path) / "notes.txt").write_text("unrelated")
    with stage_model_directory(tmp_path, overwrite=True) as staging_directory:
        write_color_model(staging_directory, class_names=("first", "second"))
    assert load_model(tmp_path).card.classes[0].name == "first"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.onnx", "notes.txt"]


def test_bundled_model_card_has_attribution_validation_and_caveats():
    card = load_model("lung-example").card
    assert "WSSS4LUAD" in card.description
    assert "CC BY 4.0" in card.license
    assert card.validation.held_out == "slides"
    assert card.caveats


def test_bundled_network_contains_no_source_paths():
    onnx_bytes = load_model("lung-example").onnx_bytes
    assert b".py" not in onnx_bytes
    assert b"site-packages" not in onnx_bytes
