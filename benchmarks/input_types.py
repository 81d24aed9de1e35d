"""Measure the time of `analyze` on many types of input, against a lower bound.

The lower bound is the time to decode the tissue's tiles and run the network over the tissue, on two threads.
"""

import argparse
import hashlib
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from common import (
    EXAMPLE_MODEL,
    THREAD_COUNT,
    UM2_PER_MM2,
    create_temporary_directory,
    read_tissue_area_mm2,
    run_acinus,
    time_call,
)
from decoding import time_decoding, time_in_threads
from synthetic_inputs import INPUTS

import acinus
from acinus.inference.runtime import OnnxNetwork
from acinus.models.graphs import OnnxGraphBuilder
from acinus.models.reference import REFERENCE_FILE
from acinus.models.store import NETWORK_FILE, write_model_card
from acinus.recipes.schema import TissueClass

# This case analyzes the "dense" input with a model of `CLASS_COUNT` classes.
MANY_CLASSES_CASE = "classes"
CLASS_COUNT = 24
NETWORK_INPUT_SIDE_PX = 1024
NETWORK_INPUT_COUNT = 8
NETWORK_REPEAT_COUNT = 3


def write_many_class_model(model_directory: Path) -> Path:
    """Write the example model with a last layer that projects its logits onto `CLASS_COUNT` classes."""
    model = acinus.load_model(EXAMPLE_MODEL)
    input_class_count = len(model.card.classes)
    output_angles = np.arange(CLASS_COUNT)[:, None] * 2 * np.pi / CLASS_COUNT
    input_angles = np.arange(input_class_count) * 2 * np.pi / input_class_count
    weights = np.cos(output_angles - input_angles).astype(np.float32)[..., None, None]
    builder = OnnxGraphBuilder(onnx.load_from_string(model.onnx_bytes))
    output_name = builder.add_node("Conv", builder.model.graph.output[0].name, weights)
    onnx_bytes = builder.serialize_model(output_name)

    assert model.reference is not None
    model_directory.mkdir(exist_ok=True)
    (model_directory / NETWORK_FILE).write_bytes(onnx_bytes)
    (model_directory / REFERENCE_FILE).write_bytes(model.reference.to_bytes())
    classes = tuple(TissueClass(name=f"class {index}") for index in range(CLASS_COUNT))
    card_changes = {
        "classes": classes,
        "recipe": model.card.recipe.model_copy(update={"classes": classes}),
        "onnx_sha256": hashlib.sha256(onnx_bytes).hexdigest(),
    }
    write_model_card(model_directory, model.card.model_copy(update=card_changes))
    return model_directory


def measure_network_seconds_per_mm2() -> float:
    """Return the best time of the example model's network alone, on `THREAD_COUNT` threads."""
    model = acinus.load_model(EXAMPLE_MODEL)
    network = OnnxNetwork(model.onnx_bytes, model.name)
    images = [np.ones((3, NETWORK_INPUT_SIDE_PX, NETWORK_INPUT_SIDE_PX), np.float32)] * NETWORK_INPUT_COUNT
    elapsed_s = min(time_in_threads(network, images) for _ in range(NETWORK_REPEAT_COUNT))
    area_mm2 = NETWORK_INPUT_COUNT * (NETWORK_INPUT_SIDE_PX * model.card.um_per_px) ** 2 / UM2_PER_MM2
    return elapsed_s / area_mm2


def benchmark_case(case_name: str, directory: Path) -> None:
    """Print the time of the `analyze` command and function on one input, which is written if missing."""
    model: str | Path
    if case_name == MANY_CLASSES_CASE:
        synthetic_input = INPUTS["dense"]
        model = write_many_class_model(directory / "many-classes")
    else:
        synthetic_input = INPUTS[case_name]
        model = EXAMPLE_MODEL
    input_path = directory / synthetic_input.file_name
    if not input_path.exists():
        # A child's reported peak memory is at least its parent's, so another process writes the input.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(synthetic_input.write, input_path).result()

    study_directory = directory / f"{case_name}.study"
    mpp = synthetic_input.um_per_px
    options = ["--mpp", mpp, "--workers", THREAD_COUNT, "--again", "--quiet"]
    usage = run_acinus("analyze", input_path, "--model", model, "--out", study_directory, *options)
    call_s = time_call(
        acinus.analyze, input_path, model, study_directory, mpp=mpp, workers=THREAD_COUNT, again=True
    )
    area_mm2 = read_tissue_area_mm2(study_directory)
    decoding_s = time_decoding(input_path, study_directory)
    network_s = area_mm2 * measure_network_seconds_per_mm2()
    lower_bound_s = decoding_s + network_s
    print(
        f"{case_name}: {area_mm2:.0f} mm², command {usage}, Python {call_s:.1f} s, "
        f"lower bound {decoding_s:.2f} + {network_s:.2f} s, "
        f"ratios {usage.elapsed_s / lower_bound_s:.1f} and {call_s / lower_bound_s:.1f}",
        flush=True,
    )


def main() -> None:
    case_names = [*INPUTS, MANY_CLASSES_CASE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", choices=case_names, default=case_names)
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the inputs between runs")
    options = parser.parse_args()
    with create_temporary_directory() as temporary_directory:
        directory = options.keep or temporary_directory
        if len(options.inputs) == 1:
            benchmark_case(options.inputs[0], directory)
            return
        for case_name in options.inputs:
            # A child's reported peak memory is at least its parent's, so each case gets a new parent.
            subprocess.run([sys.executable, __file__, case_name, "--keep", directory], check=True)


if __name__ == "__main__":
    main()
