"""Measure the time and memory of `analyze` against TIAToolbox.

Both use the same weights, scale and tissue mask, and two threads.
"""

import argparse
import statistics
import sys
from pathlib import Path

import tifffile
import zarr
from common import (
    BENCHMARK_DIRECTORY,
    EXAMPLE_MODEL,
    THREAD_COUNT,
    ProcessUsage,
    create_temporary_directory,
    run_acinus,
    run_process,
    write_mosaic,
)

import acinus

REPEAT_COUNT = 3
# Class map values from this one up mark pixels that have no predicted class.
MIN_RESERVED_LABEL = 250


def measure_acinus(slide_path: Path, study_directory: Path) -> ProcessUsage:
    """Return the median time and the largest peak memory of `REPEAT_COUNT` analyses."""
    options = [
        "--model",
        EXAMPLE_MODEL,
        "--out",
        study_directory,
        "--workers",
        THREAD_COUNT,
        "--again",
        "--quiet",
    ]
    usages = [run_acinus("analyze", slide_path, *options) for _ in range(REPEAT_COUNT)]
    elapsed_s = statistics.median(usage.elapsed_s for usage in usages)
    return ProcessUsage(elapsed_s, max(usage.peak_mb for usage in usages))


def compute_map_agreement(class_map_path: Path, tiatoolbox_directory: Path) -> float:
    """Return the fraction of the pixels classified by acinus to which TIAToolbox gives the same class."""
    labels = tifffile.imread(class_map_path)
    height, width = labels.shape
    store_path = next(tiatoolbox_directory.glob("*.zarr"))
    class_indices = zarr.open_group(store_path, mode="r")["predictions"][:height, :width]
    has_class = (labels > 0) & (labels < MIN_RESERVED_LABEL)
    return (labels[has_class] == class_indices[has_class] + 1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of an environment with tiatoolbox 2.1.3")
    parser.add_argument("--side-px", type=int, default=32768)
    options = parser.parse_args()
    card = acinus.load_model(EXAMPLE_MODEL).card
    with create_temporary_directory() as directory:
        slide_path = write_mosaic(directory, options.side_px)
        # A child's reported peak memory is at least its parent's, so this process must not import PyTorch.
        run_process(sys.executable, BENCHMARK_DIRECTORY / "tiatoolbox_prepare.py", slide_path, directory)
        study_directory = directory / "study"
        acinus_usage = measure_acinus(slide_path, study_directory)
        script_path = BENCHMARK_DIRECTORY / "tiatoolbox_run.py"
        baseline_usage = run_process(
            options.python, script_path, slide_path, directory, card.um_per_px, card.halo_px
        )
        print(f"acinus: {acinus_usage}. TIAToolbox: {baseline_usage}")
        speedup = baseline_usage.elapsed_s / acinus_usage.elapsed_s
        memory_ratio = acinus_usage.peak_mb / baseline_usage.peak_mb
        print(f"{speedup:.1f} times the speed, in {memory_ratio:.2f} of the memory")
        class_map_path = study_directory / slide_path.stem / EXAMPLE_MODEL / "labels.ome.tif"
        print(f"the maps agree on {compute_map_agreement(class_map_path, directory / 'tiatoolbox'):.1%}")


if __name__ == "__main__":
    main()
