import errno
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

import acinus
from acinus.progress import Progress
from tests.batch.harness import read_result_ids, read_tables

# Each run is forked from a process that has done its imports, and is killed at a random time or write.
RANDOM_KILL_SCRIPT = """
import os, random, signal, sys
import acinus.analysis.segmentation
from acinus import analyze, open_study

slide_directory, model_directory, output_directory = sys.argv[1:]
original_replace = os.replace
random.seed(0)
kill_count = 0
study_index = 0
result_ids = {}

def replace_or_kill(*paths):
    global remaining_write_count
    remaining_write_count -= 1
    if remaining_write_count < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    original_replace(*paths)

while kill_count < 50:
    remaining_write_count = random.randrange(40)
    delay_s = random.uniform(0.002, 0.3)
    study_directory = f"{output_directory}/{study_index}"
    child_pid = os.fork()
    if child_pid == 0:
        if kill_count % 2:
            os.replace = replace_or_kill
        else:
            signal.setitimer(signal.ITIMER_REAL, delay_s)
        analyze(slide_directory, model_directory, study_directory, lesions=["purple"])
        os._exit(0)
    _, status = os.waitpid(child_pid, 0)
    assert os.WIFSIGNALED(status) or status == 0
    if os.path.exists(f"{study_directory}/study.json"):
        current_ids = {key: record.token for key, record in open_study(study_directory).results.items()}
        assert current_ids.items() >= result_ids.items()
        result_ids = current_ids
    if status:
        kill_count += 1
    else:
        study_index += 1
        result_ids = {}
"""

analyze_with_lesions = partial(acinus.analyze, lesions=["purple"])


@pytest.fixture
def expected_tables(tmp_path, slide_directory, color_model):
    return read_tables(analyze_with_lesions(slide_directory, color_model, tmp_path / "uninterrupted").folder)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_batch_keeps_finished_results_after_random_kills(
    tmp_path, slide_directory, color_model, expected_tables
):
    arguments = [slide_directory, color_model, tmp_path / "killed"]
    subprocess.run([sys.executable, "-c", RANDOM_KILL_SCRIPT, *arguments], check=True)
    for study_directory in (tmp_path / "killed").iterdir():
        analyze_with_lesions(slide_directory, color_model, study_directory)
        assert read_tables(study_directory) == expected_tables
        assert not list(study_directory.glob(".*partial"))


def test_batch_resumes_after_full_disk_and_missing_slide(
    tmp_path, slide_directory, color_model, expected_tables, monkeypatch
):
    study_directory = tmp_path / "study"
    slide_paths = sorted(slide_directory.iterdir())

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    class FailureInjector(Progress):
        def note(self, message):
            if message.startswith("s0"):
                shutil.move(slide_directory / "s7.tif", tmp_path)
            if message.startswith("s3"):
                monkeypatch.setattr(os, "fsync", raise_disk_full)

    with pytest.raises(acinus.AcinusError, match="No space left"):
        analyze_with_lesions(slide_paths, color_model, study_directory, workers=1, progress=FailureInjector())
    monkeypatch.undo()
    finished_ids = read_result_ids(study_directory)
    assert len(finished_ids) == 4
    with pytest.raises(acinus.SlidesFailedError, match=r"s7\.tif"):
        analyze_with_lesions(slide_paths, color_model, study_directory)
    shutil.move(tmp_path / "s7.tif", slide_directory)
    study = analyze_with_lesions(slide_directory, color_model, study_directory)
    assert read_result_ids(study_directory).items() > finished_ids.items()
    assert read_tables(study_directory) == expected_tables
    assert not study.index.failures
