"""Data locations, timers and helpers that the benchmarks share.

A child process's reported peak memory is at least its parent's, so this module imports only the standard
library.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_DIRECTORY = BENCHMARK_DIRECTORY.parent
SHARED_DIRECTORY = REPOSITORY_DIRECTORY.parent / "shared"
DATA_DIRECTORY = SHARED_DIRECTORY / "data"
SKIN_SLIDE_PATH = DATA_DIRECTORY / "slides/CMU-1-Small-Region.svs"
CARCINOMA_SLIDE_PATH = DATA_DIRECTORY / "slides/tcga-cr-7395-01a-01-ts1.svs"
CARCINOMA_UM_PER_PX = 1.0
UM_PER_PX_BY_DATASET = {"lung": 1.0, "glands": 0.62}
IHC_UM_PER_PX = 0.25
MOSAIC_UM_PER_PX = 0.5
EXAMPLE_MODEL = "lung-example"
THREAD_COUNT = 2
UM2_PER_MM2 = 1e6
BYTES_PER_MB = 1e6
BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class ProcessUsage:
    """The wall-clock time and peak resident memory of a finished process."""

    elapsed_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.elapsed_s:.1f} s, {self.peak_mb:.0f} MB"


def run_process(*command: object) -> ProcessUsage:
    """Run `command`, discarding its standard output, and exit if it fails. Requires Linux or macOS."""
    arguments = [str(argument) for argument in command]
    start_time = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    elapsed_s = time.perf_counter() - start_time
    if wait_status:
        raise SystemExit(f"command exited with status {os.waitstatus_to_exitcode(wait_status)}: {arguments}")
    return ProcessUsage(elapsed_s, usage.ru_maxrss * BYTES_PER_MAXRSS_UNIT / BYTES_PER_MB)


def run_acinus(*arguments: object) -> ProcessUsage:
    """Run the `acinus` command with `arguments` in a new process."""
    return run_process(sys.executable, "-m", "acinus", *arguments)


def time_call[**P](function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> float:
    """Return the wall-clock seconds that `function(*args, **kwargs)` takes."""
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield the path of a new directory, and delete the directory afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def write_mosaic(directory: Path, side_px: int) -> Path:
    """Write a square synthetic slide at `MOSAIC_UM_PER_PX`, tiled from real fields, and return its path."""
    slide_path = directory / f"mosaic-{side_px}.svs"
    run_process(sys.executable, SHARED_DIRECTORY / "tools/mosaic_slide.py", slide_path, side_px)
    return slide_path


def list_images(dataset_name: str, split: str) -> list[Path]:
    """Return the sorted image paths of one split of a public dataset."""
    return sorted((DATA_DIRECTORY / dataset_name / split / "images").iterdir())


def get_mask_path(image_path: Path) -> Path:
    """Return the path of the label mask of an image in a public dataset."""
    return image_path.parent.parent / "masks" / f"{image_path.stem}.png"


def read_csv_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of a CSV file, keyed by column name."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@dataclass(frozen=True)
class GlandSample:
    """An image of the `glands` dataset, with its patient and diagnosis."""

    image_path: Path
    patient: str
    diagnosis: str


def read_gland_samples() -> list[GlandSample]:
    """Return the images of both splits of the `glands` dataset, which share most of their patients."""
    samples = []
    for split in ("train", "test"):
        split_directory = DATA_DIRECTORY / "glands" / split
        for row in read_csv_rows(split_directory / "samples.csv"):
            samples.append(GlandSample(split_directory / row["slide"], row["patient"], row["diagnosis"]))
    return samples


def read_tissue_area_mm2(study_directory: Path, slide_name: str | None = None) -> float:
    """Return the measured area of the slide `slide_name`, or by default of all slides."""
    rows = read_csv_rows(study_directory / "tissue.csv")
    area_um2 = sum(float(row["organ_area_um2"]) for row in rows if slide_name in (None, row["slide"]))
    return area_um2 / UM2_PER_MM2


def read_training_step_count(model_directory: Path) -> int:
    """Return the number of training steps that a model's card records."""
    return json.loads((model_directory / "model.json").read_bytes())["training"]["steps"]
