"""Convert three real pancreas slides, train from their strokes, time `analyze` on each, and write a report.

The converted slides and the model are reused if they are in the output directory.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from common import BENCHMARK_DIRECTORY, DATA_DIRECTORY, run_acinus, run_process
from speed import benchmark_analysis

STROKE_DIRECTORY = DATA_DIRECTORY / "pancreas/strokes"
DEFAULT_STEP_COUNT = 300


@dataclass(frozen=True)
class AtlasSlide:
    """A slide in a repository under github.com/pathologyatlas."""

    name: str
    repository_name: str
    um_per_px: float


SLIDES = (
    AtlasSlide("normal", "intrapancreaticspleen", 0.5044),
    AtlasSlide("atrophy", "ampullary-adenocarcinoma", 0.316),
    AtlasSlide("large-duct", "pdac-large-duct", 0.3365),
)


def prepare_slide(slide: AtlasSlide, repository_template: str, slide_directory: Path) -> Path:
    """Convert `slide` unless that is done, copy its strokes beside it, and return its path."""
    slide_path = slide_directory / f"{slide.name}.tif"
    if not slide_path.exists():
        repository = Path(repository_template.replace("{}", slide.repository_name))
        if not repository.is_dir():
            raise SystemExit(
                f"{repository}: not a directory; clone "
                f"https://github.com/pathologyatlas/{slide.repository_name} there, or set --repositories"
            )
        usage = run_process(
            sys.executable, BENCHMARK_DIRECTORY / "atlas.py", repository, slide.um_per_px, slide_path
        )
        print(f"{slide_path.name}: converted in {usage.elapsed_s:.0f} s", flush=True)
    shutil.copyfile(STROKE_DIRECTORY / f"{slide.name}.geojson", slide_path.with_suffix(".geojson"))
    return slide_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument(
        "--repositories",
        default="{}",
        metavar="TEMPLATE",
        help="the path of each clone, with {} for the repository's name, such as clones/{} (default: {})",
    )
    parser.add_argument("--steps", type=int, default=DEFAULT_STEP_COUNT, help="for a new model")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each slide; the median is reported")
    options = parser.parse_args()
    slide_directory = options.output_directory / "slides"
    model_directory = options.output_directory / f"model-{options.steps}-steps"
    study_directory = options.output_directory / f"study-{options.steps}-steps"

    slide_directory.mkdir(parents=True, exist_ok=True)
    slide_paths = [prepare_slide(slide, options.repositories, slide_directory) for slide in SLIDES]
    if not (model_directory / "model.json").exists():
        usage = run_acinus("train", slide_directory, "--out", model_directory, "--steps", options.steps)
        print(f"train: {usage.elapsed_s:.0f} s, peak {usage.peak_mb:.0f} MB", flush=True)
    for slide_path in slide_paths:
        benchmark_analysis(slide_path, model_directory, study_directory, options.repeats)
    usage = run_acinus("report", study_directory)
    print(f"{study_directory / 'report.html'}: {usage.elapsed_s:.1f} s, peak {usage.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
