"""Checkpoints, with which an interrupted training run resumes when the same command is repeated."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from acinus.models.store import CHECKPOINT_DIRECTORY
from acinus.progress import Progress
from acinus.utils.filesystem import get_file_revision, is_os_metadata_file, remove_file, write_atomically

if TYPE_CHECKING:
    import torch

CHECKPOINT_INTERVAL_S = 30
# An input file is identified by its revision and by this many trailing components of its path.
KEY_PATH_COMPONENT_COUNT = 4
NETWORK_PREFIX = "network/"
OPTIMIZER_PREFIX = "optimiser/"
PROGRESS_KEY = "progress"


def compute_checkpoint_key(settings: Mapping[str, object], input_paths: Iterable[Path]) -> str:
    """Return a hash of `settings`, which holds plain values, and of the revision of each input file."""
    inputs = [(path.parts[-KEY_PATH_COMPONENT_COUNT:], get_file_revision(path)) for path in input_paths]
    document = json.dumps({"settings": settings, "inputs": inputs}, sort_keys=True, default=str)
    return hashlib.sha256(document.encode()).hexdigest()


class CheckpointStore:
    """The checkpoints of one run: a file for each stage, numbered in the order in which the stages start."""

    def __init__(self, model_directory: Path, key: str, progress: Progress) -> None:
        """Open the checkpoints in `model_directory`. The first save deletes those of another `key`."""
        self._key = key
        self._directory = model_directory / CHECKPOINT_DIRECTORY
        self._progress = progress
        self._stage_number = 0
        self._last_save_time = time.monotonic()
        self._outdated_paths = [
            path
            for path in self._directory.glob("*")
            if not is_os_metadata_file(path) and not path.name.startswith(key)
        ]
        if self._outdated_paths:
            progress.warn(
                f"{model_directory}: has a checkpoint of other data or settings, which will be replaced"
            )

    @property
    def _stage_path(self) -> Path:
        return self._directory / f"{self._key}-{self._stage_number}.safetensors"

    def resume_next_stage(
        self, network: torch.nn.Module, optimizer: torch.optim.Optimizer
    ) -> tuple[int, float]:
        """Start the next stage, and restore `network` and `optimizer` if it has a checkpoint.

        Returns:
            The number of steps that the stage has run, and the fraction of its budget that is spent.
        """
        import safetensors.torch

        self._stage_number += 1
        if not self._stage_path.is_file():
            return 0, 0
        # `load_file` would keep the file mapped, and Windows would then refuse to replace it.
        tensors = safetensors.torch.load(self._stage_path.read_bytes())
        network.load_state_dict({name: tensors[NETWORK_PREFIX + name] for name in network.state_dict()})
        _restore_optimizer(optimizer, tensors)
        step_count, spent_fraction = tensors[PROGRESS_KEY].tolist()
        self._progress.note(
            f"Resuming stage {self._stage_number} of training, which was {spent_fraction:.0%} done"
        )
        return round(step_count), spent_fraction

    def save_if_due(
        self,
        network: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        step_count: int,
        spent_fraction: float,
    ) -> None:
        """Save the stage every CHECKPOINT_INTERVAL_S, and at its end if the run already has a checkpoint."""
        import safetensors.torch
        import torch

        if not self._is_save_due(spent_fraction):
            return
        tensors = {NETWORK_PREFIX + name: tensor for name, tensor in network.state_dict().items()}
        for parameter_index, state in optimizer.state_dict()["state"].items():
            for name, value in state.items():
                tensors[f"{OPTIMIZER_PREFIX}{parameter_index}/{name}"] = torch.as_tensor(value)
        tensors[PROGRESS_KEY] = torch.tensor([step_count, min(spent_fraction, 1)], dtype=torch.float64)
        cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        self._directory.mkdir(exist_ok=True)
        with write_atomically(self._stage_path) as staging_path:
            staging_path.write_bytes(safetensors.torch.save(cpu_tensors))
        self._last_save_time = time.monotonic()
        while self._outdated_paths:
            remove_file(self._outdated_paths.pop())

    def _is_save_due(self, spent_fraction: float) -> bool:
        if time.monotonic() >= self._last_save_time + CHECKPOINT_INTERVAL_S:
            return True
        return spent_fraction >= 1 and any(self._directory.glob(f"{self._key}-*"))


def _restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Mapping[str, torch.Tensor]) -> None:
    state_dict = optimizer.state_dict()
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for key, tensor in tensors.items():
        if not key.startswith(OPTIMIZER_PREFIX):
            continue
        index_text, name = key.removeprefix(OPTIMIZER_PREFIX).split("/")
        parameter_index = int(index_text)
        parameter = parameters[parameter_index]
        if tensor.shape == parameter.shape:
            # A fused optimizer needs its state in the same memory format as the parameter.
            tensor = parameter.detach().clone().copy_(tensor)
        state_dict["state"].setdefault(parameter_index, {})[name] = tensor
    optimizer.load_state_dict(state_dict)
