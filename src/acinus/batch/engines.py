"""The inference engine that the slides of a batch share within one process."""

import threading
from typing import Any

from acinus.inference import InferenceEngine
from acinus.inference.patches import PatchInferenceEngine
from acinus.models import Model

# Holds only the most recently loaded engine, by model fingerprint and device.
_engine_cache: dict[tuple[str, str], Any] = {}
_engine_cache_lock = threading.Lock()


def load_engine[Engine: (InferenceEngine, PatchInferenceEngine)](
    engine_type: type[Engine], model: Model, device: str
) -> Engine:
    """Return the engine of `model` on `device`, and load it unless it was the last one loaded.

    An engine cannot be pickled, so a job holds its model, and each process loads the engine once.
    """
    cache_key = (model.fingerprint, device)
    with _engine_cache_lock:
        if cache_key not in _engine_cache:
            _engine_cache.clear()
            _engine_cache[cache_key] = engine_type.from_model(model, device)
        engine: Engine = _engine_cache[cache_key]
    return engine
