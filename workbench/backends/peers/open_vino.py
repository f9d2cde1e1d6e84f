"""OpenVINO as a backend, at its best settings for latency in float32."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.peers.adapter import PeerBackend
from workbench.backends.peers.raw_data import from_raw, to_raw
from workbench.backends.peers.sessions import Feed, PeerSession, import_peer
from workbench.ir import DType, InputError

# Left to itself, it computes in bf16 or f16 if it can.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
# What its Python interface shows as the bits of another type, by the names that its types have.
_RAW_TYPES = {
    "bf16": DType.bf16,
    "f8e4m3": DType.f8e4m3fn,
    "f8e5m2": DType.f8e5m2,
    "f8e8m0": DType.f8e8m0,
    "f4e2m1": DType.f4e2m1,
    "i4": DType.i4,
    "u4": DType.u4,
    "u2": DType.u2,
}


class OpenVinoBackend(PeerBackend):
    """`device` is one of OpenVINO's, such as "CPU", "GPU" or "GPU.1"."""

    name = "openvino"

    @classmethod
    def devices(cls) -> list[str]:
        return list(import_peer(cls.name).Core().available_devices)

    @property
    def device_name(self) -> str:
        return f"OpenVINO on {self.device}"

    def _open(
        self, model: Path, shapes: Mapping[str, Sequence[int]], extents: Mapping[str, int]
    ) -> PeerSession:
        openvino = import_peer(self.name)
        core = openvino.Core()
        network = core.read_model(model)
        # It drops the inputs that nothing reads.
        types = {name: _raw_type(port) for port in network.inputs for name in port.get_names()}
        if shapes:
            network.reshape({name: list(shape) for name, shape in shapes.items() if name in types})
        compiled = core.compile_model(network, self.device, _SETTINGS)
        request, output_types = compiled.create_infer_request(), [*map(_raw_type, compiled.outputs)]
        lock = threading.Lock()  # a request takes one call at a time

        def as_input(name: str, array: np.ndarray) -> Any:
            if (dtype := types[name]) is None:
                return array
            if array.dtype != dtype.numpy:
                raise InputError(f"Input {name!r} takes {dtype}, but got {array.dtype}.")
            tensor = openvino.Tensor(compiled.input(name).get_element_type(), array.shape)
            tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(to_raw(array), np.uint8)
            return tensor

        def run(feed: Feed) -> list[np.ndarray]:
            wanted = {name: as_input(name, array) for name, array in feed.items() if name in types}
            with lock:
                request.infer(wanted, share_inputs=True, share_outputs=True)
                return list(map(_to_array, request.output_tensors, output_types))

        return PeerSession(run, openvino.get_version().partition("-")[0], self.device)


def _raw_type(port: Any) -> DType | None:
    return _RAW_TYPES.get(port.get_element_type().get_type_name())


def _to_array(tensor: Any, raw_type: DType | None) -> np.ndarray:
    if raw_type is None:
        return np.array(tensor.data)
    return from_raw(tensor.data.tobytes(), raw_type, tuple(tensor.shape))
