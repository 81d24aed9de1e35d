"""Run the network that `tiatoolbox_prepare.py` wrote over a slide. Requires TIAToolbox's environment."""

# TIAToolbox's environment may have a Python that evaluates annotations eagerly.
from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from tiatoolbox.models.engine.io_config import IOSegmentorConfig
from tiatoolbox.models.engine.semantic_segmentor import SemanticSegmentor
from tiatoolbox.models.models_abc import ModelABC

# TIAToolbox uses patches of one size, so they are as large as memory allows. This includes acinus's halo.
PATCH_SIDE_PX = 1024
BATCH_SIZE = 2
OUTPUT_STRIDE_PX = 4
THREAD_COUNT = 2


class TracedModel(ModelABC):
    """TIAToolbox's model interface for a TorchScript network."""

    def __init__(self, network_path: Path, halo_px: int) -> None:
        super().__init__()
        self.network = torch.jit.load(network_path)
        self.halo_px = halo_px

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the class probabilities at the input's resolution, without the halo."""
        logits = self.network(images)
        logits = torch.nn.functional.interpolate(logits, scale_factor=OUTPUT_STRIDE_PX, mode="bilinear")
        return logits[..., self.halo_px : -self.halo_px, self.halo_px : -self.halo_px].softmax(1)

    @staticmethod
    def infer_batch(model: TracedModel, batch_data: torch.Tensor, *, device: str) -> np.ndarray:
        """Return the channels-last probabilities of a channels-last batch."""
        with torch.inference_mode():
            return model(batch_data.float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()

    @staticmethod
    def postproc(image: np.ndarray) -> np.ndarray:
        """Return the index of each pixel's most probable class."""
        return image.argmax(axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide_path", type=Path)
    parser.add_argument("directory", type=Path, help="holds model.pt and mask.png, and receives the output")
    parser.add_argument("um_per_px", type=float, help="the model's pixel size")
    parser.add_argument("halo_px", type=int, help="the margin to discard from each patch's output")
    options = parser.parse_args()
    torch.set_num_threads(THREAD_COUNT)
    resolution = {"units": "mpp", "resolution": options.um_per_px}
    output_side_px = PATCH_SIDE_PX - 2 * options.halo_px
    config = IOSegmentorConfig(
        input_resolutions=[resolution],
        output_resolutions=[resolution],
        save_resolution=resolution,
        patch_input_shape=[PATCH_SIDE_PX, PATCH_SIDE_PX],
        patch_output_shape=[output_side_px, output_side_px],
        stride_shape=[output_side_px, output_side_px],
    )
    model = TracedModel(options.directory / "model.pt", options.halo_px)
    SemanticSegmentor(model, batch_size=BATCH_SIZE, verbose=False).run(
        [options.slide_path],
        masks=[options.directory / "mask.png"],
        ioconfig=config,
        save_dir=options.directory / "tiatoolbox",
        patch_mode=False,
        output_type="zarr",
        overwrite=True,
        return_probabilities=False,
    )


if __name__ == "__main__":
    main()
