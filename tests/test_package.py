"""The public names of `acinus`, and what importing them loads."""

import inspect
import os
import pickle
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import acinus

PUBLIC_FUNCTION_NAMES = [name for name in dir(acinus) if name[0].islower()]


def evaluate_in_subprocess(statement, expression):
    """Return the printed value of `expression` in a new interpreter that has run `statement`."""
    script = f"import os, sys\n{statement}\nprint({expression})"
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, env=environment)
    return process.stdout.splitlines()[-1].decode()


def test_help_imports_no_large_library():
    # The top-level help imports the module of every public function that has a command.
    statement = "from acinus.cli import main; main(['--help']); main(['train', '--help'])"
    assert (
        evaluate_in_subprocess(statement, "{'numpy', 'pydantic', 'filelock'} & set(sys.modules)") == "set()"
    )


def test_analyze_imports_no_training_or_table_library(tmp_path, block_slide):
    arguments = ["analyze", str(block_slide), "--model", "lung-example", "--out", str(tmp_path / "study")]
    statement = f"from acinus.cli import main; assert main({arguments!r}) == 0"
    libraries = {"torch", "timm", "onnx", "huggingface_hub", "pandas", "pyarrow"}
    assert evaluate_in_subprocess(statement, f"{libraries!r} & set(sys.modules)") == "set()"


def test_import_disables_dependency_telemetry():
    expression = "os.getenv('ORT_DISABLE_TELEMETRY'), os.getenv('HF_HUB_DISABLE_TELEMETRY')"
    assert evaluate_in_subprocess("import acinus", expression) == "1 1"


def test_progress_class_is_reachable_after_plain_import():
    assert evaluate_in_subprocess("import acinus", "acinus.progress.Progress is acinus.Progress") == "True"


def test_submodules_do_not_shadow_public_names():
    assert not {module.name for module in pkgutil.iter_modules(acinus.__path__)} & set(dir(acinus))
    assert all(getattr(acinus, name) for name in dir(acinus))


def test_exported_classes_are_the_returned_types(tmp_path, block_slide, color_model):
    assert isinstance(acinus.load_model(color_model), acinus.Model)
    assert isinstance(acinus.analyze(block_slide, color_model, tmp_path / "study"), acinus.Study)
    with acinus.open_slide(block_slide) as slide:
        assert isinstance(slide, acinus.Slide)


@pytest.mark.parametrize("name", PUBLIC_FUNCTION_NAMES)
def test_public_function_documents_every_parameter(name):
    function = getattr(acinus, name)
    documented_names = re.findall(r"^    (\w+):", inspect.getdoc(function), re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= set(documented_names)


def test_error_carries_parameter_and_value(tmp_path, block_slide, color_model):
    with pytest.raises(acinus.AcinusError, match="`tile_px` must be from 32") as caught:
        acinus.analyze(block_slide, color_model, tmp_path / "study", tile_px=5)
    # Dask pickles the exceptions of its workers.
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.parameter, error.value) == ("tile_px", 5)


def test_library_code_names_no_command_line_flag():
    package_directory = Path(acinus.__file__).parent
    paths = [
        path
        for path in package_directory.rglob("*.py")
        if "cli" not in path.relative_to(package_directory).parts
    ]
    flag_pattern = re.compile(r"(?<![\w-])--(?!help\b)[a-z]{2,}")
    assert [path.name for path in paths if flag_pattern.search(path.read_text(encoding="utf-8"))] == []
