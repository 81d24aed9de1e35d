"""Measure the time and memory of the `analyze` process against decoding the same slide's tissue tiles.

Both use two threads.
"""

import argparse
import statistics
from pathlib import Path

from common import (
    EXAMPLE_MODEL,
    THREAD_COUNT,
    create_temporary_directory,
    read_tissue_area_mm2,
    run_acinus,
    write_mosaic,
)
from decoding import time_decoding

HELP_REPEAT_COUNT = 9


def benchmark_analysis(slide_path: Path, model: str | Path, study_directory: Path, repeat_count: int) -> None:
    """Analyze a slide `repeat_count` times, each in a new process, and print its time and peak memory."""
    options = ["--model", model, "--out", study_directory, "--workers", THREAD_COUNT, "--again", "--quiet"]
    usages = []
    decoding_times_s = []
    for _ in range(repeat_count):
        usages.append(run_acinus("analyze", slide_path, *options))
        decoding_times_s.append(time_decoding(slide_path, study_directory))
    analysis_s = statistics.median(usage.elapsed_s for usage in usages)
    decoding_s = statistics.median(decoding_times_s)
    area_mm2 = read_tissue_area_mm2(study_directory, slide_path.stem)
    print(
        f"{slide_path.name}: {area_mm2:.0f} mm², analyze {analysis_s:.1f} s, decoding {decoding_s:.2f} s, "
        f"ratio {analysis_s / decoding_s:.1f}, {analysis_s / area_mm2:.3f} s/mm², "
        f"peak {max(usage.peak_mb for usage in usages):.0f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "slides", nargs="*", default=["32768"], help="JPEG-tiled slides, or side lengths of mosaics in px"
    )
    parser.add_argument("--model", default=EXAMPLE_MODEL)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    help_s = statistics.median(run_acinus("--help").elapsed_s for _ in range(HELP_REPEAT_COUNT))
    print(f"--help: {help_s:.2f} s")
    for argument in options.slides:
        with create_temporary_directory() as directory:
            slide_path = write_mosaic(directory, int(argument)) if argument.isdigit() else Path(argument)
            benchmark_analysis(slide_path, options.model, directory / "study", options.repeats)


if __name__ == "__main__":
    main()
