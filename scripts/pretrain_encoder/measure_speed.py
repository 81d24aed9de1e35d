"""Print each student's single-thread CPU time in ONNX Runtime."""

import time
from collections.abc import Mapping

import numpy as np
import onnxruntime
import torch
from torch import nn

from scripts.pretrain_encoder.students import STUDENT_FACTORIES

IMAGE_SIZE_PX = 1024
REPEAT_COUNT = 30


def create_session(model: nn.Module, example_input: torch.Tensor) -> onnxruntime.InferenceSession:
    program = torch.onnx.export(model.eval(), (example_input,), input_names=["image"], verbose=False)
    assert program is not None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)


def measure_cpu_time_ms(models: Mapping[str, nn.Module]) -> dict[str, float]:
    """Return each model's median CPU time for one image. Runs are interleaved, so load affects all alike."""
    image = torch.randn(1, 3, IMAGE_SIZE_PX, IMAGE_SIZE_PX)
    sessions = {name: create_session(model, image) for name, model in models.items()}
    durations_s: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(REPEAT_COUNT):
        for name, session in sessions.items():
            start_time = time.thread_time()
            session.run(None, {"image": image.numpy()})
            durations_s[name].append(time.thread_time() - start_time)
    return {name: round(1000 * float(np.median(values)), 1) for name, values in durations_s.items()}


if __name__ == "__main__":
    print(measure_cpu_time_ms({name: create() for name, create in STUDENT_FACTORIES.items()}))
