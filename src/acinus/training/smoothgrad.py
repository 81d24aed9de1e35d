"""SmoothGrad saliency maps (Smilkov et al. 2017) for patch models."""

import numpy as np
import safetensors.torch
import torch

from acinus.errors import ModelError, raise_if_internal
from acinus.geometry import Array
from acinus.inference.patches import preprocess_patch_batch
from acinus.inference.preprocessing import INPUT_SD
from acinus.models import Model
from acinus.models.store import WEIGHTS_FILE
from acinus.training.networks.classifier import PatchClassifier

SMOOTHGRAD_BATCH_PIXELS = 2**18


class SmoothGrad:
    """Averages the input gradient of a class's logit over noisy copies of a patch."""

    def __init__(self, model: Model, sample_count: int, noise_sd: float, seed: int) -> None:
        """Load the PyTorch weights of a patch model.

        Args:
            model: The patch model.
            sample_count: The number of noisy copies of each patch.
            noise_sd: The standard deviation of the noise, as a fraction of the range from black to white.
            seed: The seed of the noise, which is the same for every patch.

        Raises:
            ModelError: If the weights are missing or do not match the card.
        """
        assert model.card.architecture
        self._sample_count = sample_count
        self._standardized_noise_sd = noise_sd / INPUT_SD
        self._seed = seed
        weights_path = model.folder / WEIGHTS_FILE
        try:
            network = PatchClassifier.from_architecture(model.card.architecture, len(model.card.classes))
            network.load_state_dict(safetensors.torch.load_file(weights_path))
        except (OSError, RuntimeError, TypeError, safetensors.SafetensorError) as error:
            raise_if_internal(error, weights_path)
            raise ModelError(
                f"{weights_path}: is needed to explain, and cannot be loaded ({error})"
            ) from error
        self.network = network.eval().requires_grad_(False)

    def __call__(self, rgb: Array, class_index: int) -> Array:
        """Return the saliency of each pixel of an 8-bit RGB patch for a zero-based class.

        The saliency is the largest absolute mean gradient over the color channels, scaled from 0 to 1.
        """
        image = torch.from_numpy(preprocess_patch_batch(rgb[None]))
        generator = torch.Generator().manual_seed(self._seed)
        unit_noise = torch.randn(self._sample_count, *image.shape[1:], generator=generator)
        noisy_images = image + self._standardized_noise_sd * unit_noise
        gradient_sum = torch.zeros_like(image[0])
        for batch in noisy_images.split(max(1, SMOOTHGRAD_BATCH_PIXELS // len(rgb) ** 2)):
            inputs = batch.contiguous(memory_format=torch.channels_last).requires_grad_()
            (gradients,) = torch.autograd.grad(self.network(inputs)[:, class_index].sum(), inputs)
            gradient_sum += gradients.sum(0)
        saliency = gradient_sum.abs().amax(0).numpy()
        return np.asarray((saliency - saliency.min()) / (np.ptp(saliency) or 1))
