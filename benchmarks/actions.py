"""Measure the time of the commands, functions and viewer requests that follow `analyze`.

Each is timed on a small slide and on a large one.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import httpx
import shapely
import tifffile
from common import (
    DATA_DIRECTORY,
    EXAMPLE_MODEL,
    THREAD_COUNT,
    create_temporary_directory,
    run_acinus,
    time_call,
)
from synthetic_inputs import INPUTS

import acinus
from acinus.annotations.annotation_set import Annotation
from acinus.annotations.formats.geojson import write_geojson
from acinus.study.file_names import CLASS_MAP_FILE

INPUT_NAMES = ("small", "sparse")
CALL_REPEAT_COUNT = 2
REQUEST_TIMEOUT_S = 60
TUMOR_CENTER_PX = 3000
TUMOR_RADIUS_PX = 900
RECIPE_TOML = """
name = "three"
classes = [{ name = "tumor" }, { name = "stroma" }, { name = "normal" }]
"""
VIEWER_ROUTES = (
    "state",
    "canvas/{key}",
    "results/{key}",
    "richest/{key}",
    "lesions/{key}",
    "canvas/{key}/tiles/5/0/0",
    "results/{key}/classes/5/0/0",
    "results/{key}/confidence/5/0/0",
    "results/{key}/quality/5/0/0",
    "lesions/{key}/1",
    "report.html",
)


def print_times(description: str, command_s: float, call_s: float) -> None:
    """Print an action's time as a command and as a Python call."""
    print(f"  {description}: command {command_s:.1f} s, Python {call_s:.2f} s", flush=True)


def benchmark_function[**P](function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """Print the time of a public function, and of the command of the same name with the same arguments."""
    command_name = function.__name__
    flags: list[object] = []
    for name, value in kwargs.items():
        flags.append("--class" if name == "classes" else f"--{name}")
        if value is not True:
            flags.append(value)
    if command_name != "info":
        flags.append("--quiet")
    command_s = run_acinus(command_name, *args, *flags).elapsed_s
    call_s = min(time_call(function, *args, **kwargs) for _ in range(CALL_REPEAT_COUNT))
    print_times(f"{command_name} {list(kwargs)}", command_s, call_s)


def benchmark_measurement(class_map_path: Path, recipe_path: Path, directory: Path) -> None:
    """Print the time of `measure`. Its results are cached, so each call writes a new study in `directory`."""
    options = ["--recipe", recipe_path, "--out", directory / "measured", "--quiet"]
    usage = run_acinus("measure", class_map_path, *options)
    call_times_s = []
    for index in range(CALL_REPEAT_COUNT):
        call_times_s.append(
            time_call(acinus.measure, class_map_path, recipe_path, directory / f"measured-{index}")
        )
    print_times("measure", usage.elapsed_s, min(call_times_s))


def write_tumor_annotation(path: Path, offset_px: int = 0) -> None:
    """Write one circular tumor annotation, shifted to the right by `offset_px`."""
    circle = shapely.Point(TUMOR_CENTER_PX + offset_px, TUMOR_CENTER_PX).buffer(TUMOR_RADIUS_PX)
    write_geojson(path, [Annotation(circle, "tumor")])


def benchmark_correction(study_directory: Path, annotation_path: Path) -> None:
    """Print the time of `correct`. Its results are cached, so the annotation is shifted before each call."""
    usage = run_acinus("correct", study_directory, annotation_path, "--analysis", EXAMPLE_MODEL, "--quiet")
    call_times_s = []
    for offset_px in range(1, CALL_REPEAT_COUNT + 1):
        write_tumor_annotation(annotation_path, offset_px)
        call_times_s.append(
            time_call(acinus.correct, study_directory, annotation_path, analysis=EXAMPLE_MODEL)
        )
    print_times("correct", usage.elapsed_s, min(call_times_s))


def benchmark_commands(slide_path: Path, study_directory: Path, directory: Path) -> None:
    """Time each command that reads a slide or its study. Their other inputs are written to `directory`."""
    class_map_path = study_directory / slide_path.stem / EXAMPLE_MODEL / CLASS_MAP_FILE
    annotation_path = directory / f"{slide_path.stem}.geojson"
    write_tumor_annotation(annotation_path)
    recipe_path = directory / "three.toml"
    recipe_path.write_text(RECIPE_TOML, encoding="utf-8")
    decoding_s = time_call(tifffile.imread, class_map_path, maxworkers=THREAD_COUNT)
    print(f"  decoding the class map: {decoding_s:.2f} s")
    benchmark_function(acinus.info, slide_path)
    benchmark_function(acinus.info, slide_path, sections=True)
    benchmark_measurement(class_map_path, recipe_path, directory)
    benchmark_function(acinus.compare, study_directory, annotation_path, analysis=EXAMPLE_MODEL)
    benchmark_function(acinus.richest, study_directory, classes="tumor", analysis=EXAMPLE_MODEL)
    benchmark_function(acinus.report, study_directory, analysis=EXAMPLE_MODEL)
    benchmark_correction(study_directory, annotation_path)


def benchmark_viewer_requests(study_directory: Path) -> None:
    """Print the response time of each of `VIEWER_ROUTES`."""
    with (
        acinus.view(study_directory, browser=False) as viewer,
        httpx.Client(base_url=viewer.url, trust_env=False, timeout=REQUEST_TIMEOUT_S) as client,
    ):
        slide_key = client.get("state").json()["slides"][0]["key"]

        def request_route(route: str) -> None:
            query = {"analysis": EXAMPLE_MODEL, "value": "1"}
            client.get(route.format(key=slide_key), params=query).raise_for_status()

        for route in VIEWER_ROUTES:
            print(f"  viewer, {route}: {1000 * time_call(request_route, route):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the inputs between runs")
    options = parser.parse_args()
    for input_name in INPUT_NAMES:
        print(input_name)
        synthetic_input = INPUTS[input_name]
        with create_temporary_directory() as directory:
            slide_path = (options.keep or directory) / synthetic_input.file_name
            if not slide_path.exists():
                synthetic_input.write(slide_path)
            study_directory = directory / "study"
            acinus.analyze(slide_path, EXAMPLE_MODEL, study_directory, lesions=["tumor"])
            benchmark_commands(slide_path, study_directory, directory)
            benchmark_viewer_requests(study_directory)
    print("fields")
    benchmark_function(acinus.evaluate, EXAMPLE_MODEL, DATA_DIRECTORY / "lung/train", mpp=1)


if __name__ == "__main__":
    main()
