"""Other engines as backends, for comparing results and speed in one line."""

from __future__ import annotations

from pathlib import Path

from workbench.backends.peers.adapter import PeerBackend
from workbench.backends.peers.sessions import (
    PeerSession,
    import_peer,
    open_onnxruntime,
    open_openvino,
)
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

    def open_session(self, model: Path) -> PeerSession:
        return open_onnxruntime(model, device=self.device)


class OpenVinoBackend(PeerBackend):
    """`device` is one of OpenVINO's, such as "CPU" or "GPU"."""

    name = "openvino"

    def __init__(self, device: str = "CPU") -> None:
        self.device = _available(self, str(device))

    @classmethod
    def devices(cls) -> list[str]:
        return list(import_peer("openvino").Core().available_devices)

    @property
    def device_name(self) -> str:
        return f"OpenVINO on {self.device}"

    def open_session(self, model: Path) -> PeerSession:
        return open_openvino(model, device=self.device)


def _available(backend: PeerBackend, device: str) -> str:
    known = backend.devices()
    for name in known:
        if name.lower() == device.lower():
            return name
    raise DeviceError(f"{backend.name} has no device {device!r} here. {suggest(device, known)}")
