"""File behavior of Windows and macOS, as far as it can be simulated on any system."""

import sys
from collections import Counter
from pathlib import Path

import pytest

import acinus
from acinus.annotations.validation_fields import ValidationStore
from acinus.study import StudyWriter
from acinus.utils import filesystem
from acinus.utils.names import sanitize_directory_name
from acinus.utils.text_format import slugify
from tests.helpers import make_block_image, write_color_model, write_tiff


@pytest.fixture
def analyze_slide(tmp_path):
    """Return a function that analyzes one slide with non-ASCII paths, and returns its result."""
    model_directory = write_color_model(tmp_path / "model")
    slide_path = write_tiff(tmp_path / "胰 é.tif", make_block_image())

    def run_analysis():
        study = acinus.analyze(slide_path, model=model_directory, out=tmp_path / "étude", again=True)
        (result,) = study.results.values()
        return result

    return run_analysis


def simulate_sharing_violations(monkeypatch, failure_count):
    """Make each replacement or removal of a file raise PermissionError `failure_count` times first."""
    attempt_counts = Counter()

    def wrap_operation(operation):
        def run_operation(path, *args, **kwargs):
            attempt_counts[operation, path] += 1
            should_fail = attempt_counts[operation, path] % (failure_count + 1) != 0
            if should_fail and path.exists() and path.name != ".lock":
                raise PermissionError(13, "in use")
            return operation(path, *args, **kwargs)

        return run_operation

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, wrap_operation(getattr(Path, name)))


def test_result_is_replaced_after_sharing_violation(analyze_slide, monkeypatch):
    first_result = analyze_slide()
    monkeypatch.setattr(filesystem, "RETRY_TIMEOUT_S", 60)
    simulate_sharing_violations(monkeypatch, failure_count=1)
    assert analyze_slide().token != first_result.token


def test_remove_file_raises_after_retry_timeout(tmp_path, monkeypatch):
    (tmp_path / "a").touch()
    monkeypatch.setattr(filesystem, "RETRY_TIMEOUT_S", 0.02)
    simulate_sharing_violations(monkeypatch, failure_count=10**6)
    with pytest.raises(PermissionError):
        filesystem.remove_file(tmp_path / "a")


def test_result_excludes_appledouble_files(analyze_slide, tmp_path, monkeypatch):
    commit_result = StudyWriter.commit_result

    def commit_with_appledouble_file(writer, staging_directory, *args):
        (staging_directory / "._labels.ome.tif").touch()
        return commit_result(writer, staging_directory, *args)

    monkeypatch.setattr(StudyWriter, "commit_result", commit_with_appledouble_file)
    result = analyze_slide()
    assert "labels.ome.tif" in result.files
    assert "._labels.ome.tif" not in result.files
    assert not list(tmp_path.rglob("._*"))


@pytest.mark.skipif(sys.platform != "linux", reason="lists open files through /proc")
def test_commit_finds_only_lock_file_open(analyze_slide, tmp_path, monkeypatch):
    open_paths = []

    def record_open_files_and_commit(*args, **kwargs):
        open_paths.extend(link.readlink() for link in Path("/proc/self/fd").iterdir() if link.is_symlink())
        filesystem.commit_directory(*args, **kwargs)

    monkeypatch.setattr("acinus.study.writer.commit_directory", record_open_files_and_commit)
    analyze_slide()
    assert [path.name for path in open_paths if path.is_relative_to(tmp_path / "étude")] == [".lock"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("CON", "CON_"), ("nul.x", "nul_.x"), ("com1 .", "com1_"), ("a:b?", "a_b_"), ("control", "control")],
)
def test_sanitize_directory_name_escapes_windows_reserved_names(name, expected):
    assert sanitize_directory_name(name) == expected


def test_slugify_escapes_windows_reserved_name():
    assert slugify("Aux") == "aux_"


def test_rater_name_escapes_windows_reserved_name(tmp_path):
    store = ValidationStore(tmp_path)
    (tmp_path / store.resolve_rater_name("Con")).mkdir()
    assert store.resolve_rater_name("con") == store.resolve_rater_name("Con_") == "Con_"
