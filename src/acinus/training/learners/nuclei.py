"""The learner of nuclei models."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from acinus.geometry import Array
from acinus.inference.runtime import OnnxNetwork
from acinus.models import Model
from acinus.models.card import NucleiModelCard
from acinus.progress import Progress
from acinus.recipes import Recipe
from acinus.training import onnx_export
from acinus.training.budget import TrainingBudget
from acinus.training.card_builder import build_common_card_fields
from acinus.training.initial_weights import load_initial_weights
from acinus.training.learners.base import UNSAVED_MODEL_NAME, ExportedModel
from acinus.training.networks.nucleus_unet import NucleiUNet
from acinus.training.optimization import run_training_loop, seed_torch_rng, select_torch_device
from acinus.training.samplers.nuclei import NucleiCropSampler, NucleiTrainingImage

# Together with the margin that tiles have for whole nuclei, this covers the network's receptive field.
NUCLEI_HALO_PX = 88


class NucleiLearner:
    """Optimizes a `NucleiUNet` in one or more stages."""

    def __init__(self, device: str, seed: int, base_model: Model | None) -> None:
        """Build the network, with the weights of `base_model` or else random ones."""
        self.device = select_torch_device(device)
        self.step_count = 0
        self.training_seconds = 0.0
        self._rng = np.random.default_rng(seed)
        self._is_untrained = base_model is None
        with seed_torch_rng(seed):
            self._network = NucleiUNet()
        if base_model is not None:
            load_initial_weights(self._network, base_model, base_model.card.recipe)

    def create_card(self, recipe: Recipe) -> NucleiModelCard:
        """Return a card with the network's strides and halo."""
        return NucleiModelCard(
            **build_common_card_fields(recipe),
            kind="nuclei",
            stride_px=self._network.stride_px,
            output_stride_px=self._network.output_stride_px,
            halo_px=NUCLEI_HALO_PX,
        )

    def fit(
        self,
        images: Sequence[NucleiTrainingImage],
        budget: TrainingBudget,
        stage_name: str,
        progress: Progress,
    ) -> None:
        """Run one training stage. A trained network gets a lower learning rate and stronger augmentation."""
        start_time = time.monotonic()
        network = self._network
        sampler = NucleiCropSampler(
            images, network.crop_settings.side_px, self._rng, use_strong_augmentation=not self._is_untrained
        )
        self.step_count += run_training_loop(
            network,
            sampler.sample_batch,
            budget,
            network.learning_rate if self._is_untrained else network.fine_tuning_learning_rate,
            self.device,
            partial(progress.update, stage_name),
            use_muon=self._is_untrained,
        )
        self._is_untrained = False
        self.training_seconds += time.monotonic() - start_time
        example_batch, _ = sampler.sample_batch(1)
        self._example_input = example_batch[0].transpose(2, 0, 1).copy()

    def predict(self, image: Array) -> Array:
        """Return the network's output for one standardized image."""
        return self._network.predict_image(image)

    def export_model(self) -> ExportedModel:
        """Export the network to ONNX, and compare the two on a training crop."""
        onnx = onnx_export.export_segmenter_to_onnx(self._network)
        onnx_output = OnnxNetwork(onnx, UNSAVED_MODEL_NAME)(self._example_input)
        max_difference = onnx_export.validate_exported_outputs(onnx_output, self.predict(self._example_input))
        return ExportedModel(onnx, self._network.serialize_weights(), NUCLEI_HALO_PX, max_difference)
