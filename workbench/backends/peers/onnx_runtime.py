"""ONNX Runtime as a backend, at its best settings for latency."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.peers.adapter import PeerBackend
from workbench.backends.peers.raw_data import from_raw, to_raw
from workbench.backends.peers.sessions import Feed, PeerSession, import_peer
from workbench.ir import DeviceError, DType

_SUFFIX = "ExecutionProvider"
# What its Python interface does not exchange as arrays, by the names that its types have.
_RAW_TYPES = {
    "tensor(bfloat16)": DType.bf16,
    "tensor(float8e4m3fn)": DType.f8e4m3fn,
    "tensor(float8e4m3fnuz)": DType.f8e4m3fnuz,
    "tensor(float8e5m2)": DType.f8e5m2,
    "tensor(float8e5m2fnuz)": DType.f8e5m2fnuz,
    "tensor(float8e8m0)": DType.f8e8m0,
    "tensor(float4e2m1)": DType.f4e2m1,
    "tensor(int4)": DType.i4,
    "tensor(uint4)": DType.u4,
    "tensor(int2)": DType.i2,
    "tensor(uint2)": DType.u2,
}


class OnnxRuntimeBackend(PeerBackend):
    """`device` is an execution provider, such as "CPU" or "CUDAExecutionProvider"."""

    name = "onnxruntime"

    def __init__(self, device: str = "CPU") -> None:
        super().__init__(str(device).removesuffix(_SUFFIX))

    @classmethod
    def devices(cls) -> list[str]:
        providers = import_peer(cls.name).get_available_providers()
        return [provider.removesuffix(_SUFFIX) for provider in providers]

    @property
    def device_name(self) -> str:
        return f"ONNX Runtime on {self.device}"

    def _open(
        self, model: Path, shapes: Mapping[str, Sequence[int]], extents: Mapping[str, int]
    ) -> PeerSession:
        onnxruntime = import_peer(self.name)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.log_severity_level = 4  # its errors reach us as exceptions
        for symbol, extent in extents.items():
            options.add_free_dimension_override_by_name(symbol, extent)
        if self.device != "CPU":
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = onnxruntime.InferenceSession(
            model, options, providers=[self.device + _SUFFIX], enable_fallback=False
        )
        session.disable_fallback()
        if self.device != "CPU":
            self._require_in_use(session)
        edges = (*session.get_inputs(), *session.get_outputs())
        is_raw = any(edge.type in _RAW_TYPES for edge in edges)
        run = partial(_run_on_values, session) if is_raw else partial(session.run, None)
        return PeerSession(run, onnxruntime.__version__, self.device)

    def _require_in_use(self, session: Any) -> None:
        """It moves to the CPU without an error, and its results would pass for the device's."""
        provider = self.device + _SUFFIX
        if provider not in session.get_providers():
            raise DeviceError(
                f"ONNX Runtime could not start {provider}, and fell back to the CPU. The device, "
                "its driver or a library that it needs is missing; ONNX Runtime prints which."
            )
        # Releases before 1.24 do not tell where the nodes went.
        parts: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
        if parts and all(part.ep_name != provider for part in parts):
            raise DeviceError(
                f"{provider} takes no node of this model, so ONNX Runtime fell back to the CPU."
            )


def _run_on_values(session: Any, feed: Feed) -> list[np.ndarray]:
    types = {edge.name: edge.type for edge in session.get_inputs()}
    values = {name: _to_value(array, types.get(name, "")) for name, array in feed.items()}
    return list(map(_to_array, session.run_with_ort_values(None, values)))


def _to_value(array: np.ndarray, type: str) -> Any:
    from onnx import helper

    kind = import_peer("onnxruntime").OrtValue
    if type not in _RAW_TYPES:
        return kind.ortvalue_from_numpy(np.asarray(array, order="C"))
    value = kind.ortvalue_from_shape_and_type(
        array.shape, helper.np_dtype_to_tensor_dtype(array.dtype)
    )
    if data := to_raw(array):
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _to_array(value: Any) -> np.ndarray:
    if (dtype := _RAW_TYPES.get(value.data_type())) is None:
        return np.array(value.numpy())
    size = value.tensor_size_in_bytes()
    return from_raw(ctypes.string_at(value.data_ptr(), size) if size else b"", dtype, value.shape())
