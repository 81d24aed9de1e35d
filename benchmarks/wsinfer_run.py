"""Run WSInfer on the slide, network and patches that `patches.py` wrote. Requires WSInfer's environment."""

import argparse
import json
from pathlib import Path

import numpy as np
from wsinfer.modellib.models import LocalModelTorchScript
from wsinfer.modellib.run_inference import run_inference
from wsinfer.patchlib import save_hdf5, segment_and_patch_one_slide
from wsinfer_zoo.client import ModelConfiguration, TransformConfigurationItem

SLIDE_UM_PER_PX = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds job.json, model.pt and slides/")
    parser.add_argument("loader_count", type=int, help="WSInfer's num_workers")
    options = parser.parse_args()
    job = json.loads((options.directory / "job.json").read_bytes())
    side_px = job["side_px"]
    output_directory = options.directory / f"wsinfer-{options.loader_count}"
    (slide_path,) = (options.directory / "slides").glob("*.svs")

    # WSInfer's own tissue detection is timed, and its patches are then replaced with those of acinus.
    segment_and_patch_one_slide(slide_path, output_directory, side_px, SLIDE_UM_PER_PX)
    patch_path = output_directory / "patches" / f"{slide_path.stem}.h5"
    save_hdf5(patch_path, np.array(job["corners_px"]), side_px, SLIDE_UM_PER_PX)

    class_names = [str(index) for index in range(job["class_count"])]
    transforms = [TransformConfigurationItem("ToTensor", None)]
    config = ModelConfiguration("acinus", len(class_names), class_names, side_px, SLIDE_UM_PER_PX, transforms)
    model = LocalModelTorchScript(config, str(options.directory / "model.pt"))
    run_inference(slide_path.parent, output_directory, model, num_workers=options.loader_count)


if __name__ == "__main__":
    main()
