import onnxruntime
import pytest

import acinus
from acinus.inference import runtime


@pytest.mark.parametrize("function_name", ["analyze", "nuclei", "markers"])
def test_unavailable_device_fails_before_study_is_created(tmp_path, block_slide, color_model, function_name):
    model = color_model if function_name == "analyze" else "nuclei-general"
    with pytest.raises(acinus.AcinusError, match="onnxruntime-gpu"):
        getattr(acinus, function_name)(block_slide, out=tmp_path / "study", model=model, device="cuda")
    assert not (tmp_path / "study").exists()


def test_network_requests_cuda_provider_unless_device_is_cpu(color_model, monkeypatch):
    requested_providers = []
    original_session = onnxruntime.InferenceSession

    def create_cpu_session(onnx_bytes, options, providers):
        requested_providers.append(providers)
        return original_session(onnx_bytes, options, [runtime.CPU_PROVIDER])

    available_providers = [runtime.CUDA_PROVIDER, runtime.CPU_PROVIDER]
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available_providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_cpu_session)
    onnx_bytes = acinus.load_model(color_model).onnx_bytes
    for device in ("auto", "cpu"):
        assert runtime.OnnxNetwork(onnx_bytes, "", device=device).device == "cpu"
    assert requested_providers == [
        [(runtime.CUDA_PROVIDER, runtime.CUDA_PROVIDER_OPTIONS), runtime.CPU_PROVIDER],
        [runtime.CPU_PROVIDER],
    ]
