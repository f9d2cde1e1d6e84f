"""Other engines as backends, for comparing results and speed in one line."""

from __future__ import annotations

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from workbench.backends.peers.adapter import PeerBackend, Session, import_peer
from workbench.ir import DeviceError, suggest


class OnnxRuntimeBackend(PeerBackend):
    """`device` is an execution provider, such as "CPU" or "CUDAExecutionProvider"."""

    name = "onnxruntime"

    def __init__(self, device: str = "CPU") -> None:
        self.device = _available(self, str(device).removesuffix("ExecutionProvider"))

    @classmethod
    def devices(cls) -> list[str]:
        providers = import_peer("onnxruntime").get_available_providers()
        return [provider.removesuffix("ExecutionProvider") for provider in providers]

    @property
    def device_name(self) -> str:
        return f"ONNX Runtime on {self.device}"

    def open_session(self, model: Path) -> Session:
        engine = import_peer("onnxruntime")
        options = engine.SessionOptions()
        options.log_severity_level = 4  # errors are raised; there is no need to print them too
        providers = [f"{self.device}ExecutionProvider"]
        session = engine.InferenceSession(str(model), options, providers=providers)
        return lambda feed: session.run(None, feed)


class OpenVinoBackend(PeerBackend):
    """`device` is one of OpenVINO's, such as "CPU" or "GPU"."""

    name = "openvino"

    def __init__(self, device: str = "CPU") -> None:
        self.device = _available(self, str(device))

    @classmethod
    def devices(cls) -> list[str]:
        return list(import_openvino().Core().available_devices)

    @property
    def device_name(self) -> str:
        return f"OpenVINO on {self.device}"

    def open_session(self, model: Path) -> Session:
        # Left alone, it computes f32 models in bf16 or f16 where the hardware has them.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        compiled = import_openvino().Core().compile_model(str(model), self.device, settings)

        def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
            # It may drop an unused input, or give an input further names.
            ports = enumerate(compiled.inputs)
            given = {i: feed[name] for i, port in ports for name in port.get_names() & feed.keys()}
            results = compiled.create_infer_request().infer(given)
            return [results[index] for index in range(len(compiled.outputs))]

        return run


def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry, which would use the network."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)  # it falls back on a stub
    return import_peer("openvino")


def _available(backend: PeerBackend, device: str) -> str:
    known = backend.devices()
    for name in known:
        if name.lower() == device.lower():
            return name
    raise DeviceError(f"{backend.name} has no device {device!r} here. {suggest(device, known)}")
