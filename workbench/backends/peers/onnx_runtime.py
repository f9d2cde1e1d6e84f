"""ONNX Runtime as a backend, at its best settings for latency."""

from __future__ import annotations

import ctypes
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.backends.peers.adapter import PeerBackend
from workbench.backends.peers.onnx_runtime_profile import PROVIDER_SUFFIX, Recording, read_recording
from workbench.backends.peers.raw_data import from_raw, to_raw
from workbench.backends.peers.sessions import Feed, PeerSession, import_peer
from workbench.backends.peers.tracing.reports import EngineOp, EngineRun
from workbench.ir import DeviceError, DType, Graph, RunError
from workbench.runtime.inputs import random_inputs

_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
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
        super().__init__(str(device).removesuffix(PROVIDER_SUFFIX))

    @classmethod
    def devices(cls) -> list[str]:
        providers = import_peer(cls.name).get_available_providers()
        return [provider.removesuffix(PROVIDER_SUFFIX) for provider in providers]

    @property
    def device_name(self) -> str:
        return f"ONNX Runtime on {self.device}"

    def _open(
        self, model: Path, shapes: Mapping[str, Sequence[int]], extents: Mapping[str, int]
    ) -> PeerSession:
        options = self._options()
        for symbol, extent in extents.items():
            options.add_free_dimension_override_by_name(symbol, extent)
        run = _runner(self._session(model, options))
        return PeerSession(run, import_peer(self.name).__version__, self.device)

    def _list_kernels(self, model: Path, graph: Graph) -> list[EngineOp]:
        import onnx

        with tempfile.TemporaryDirectory(dir=model.parent, ignore_cleanup_errors=True) as folder:
            options = self._options()
            options.optimized_model_filepath = optimized = str(Path(folder, "optimized.onnx"))
            options.add_session_config_entry(_WEIGHTS_FILE, "weights")
            try:
                self._session(model, options)
            except Exception as error:
                if "compiled nodes" not in str(error):
                    raise
                # A provider that compiles, as TensorRT does, shows its kernels only in a profile.
                feed = dict(zip(graph.input_names, random_inputs(graph), strict=True))
                return self._record(model, feed, 1).ops
            return _ops_of(onnx.load(optimized, load_external_data=False).graph.node)

    def _time_kernels(
        self, model: Path, ops: Sequence[EngineOp], feed: Feed, runs: int, warmup: int
    ) -> list[EngineRun]:
        recording = self._record(model, feed, warmup + runs)
        if len(recording.runs) != warmup + runs:
            raise RunError(
                f"ONNX Runtime's profiler ran out of room after {len(recording.runs)} runs. "
                "Ask for fewer iterations."
            )
        positions = _positions(recording.ops, ops)
        return [
            run._replace(spans=[span._replace(op=positions[span.op]) for span in run.spans])
            for run in recording.runs[warmup:]
        ]

    def _record(self, model: Path, feed: Feed, runs: int) -> Recording:
        """A session can be profiled only once, and only from its start."""
        with tempfile.TemporaryDirectory(dir=model.parent, ignore_cleanup_errors=True) as folder:
            options = self._options()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "run"))
            session = self._session(model, options)
            try:
                run = _runner(session)
                for _ in range(runs):
                    run(feed)
            finally:
                written = session.end_profiling()
            return read_recording(Path(written))

    def _options(self) -> Any:
        onnxruntime = import_peer(self.name)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.log_severity_level = 4  # its errors reach us as exceptions
        if self.device != "CPU":
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return options

    def _session(self, model: Path, options: Any) -> Any:
        session = import_peer(self.name).InferenceSession(
            model, options, providers=[self.device + PROVIDER_SUFFIX], enable_fallback=False
        )
        session.disable_fallback()
        if self.device != "CPU":
            self._require_in_use(session)
        return session

    def _require_in_use(self, session: Any) -> None:
        """It moves to the CPU without an error, and its results would pass for the device's."""
        provider = self.device + PROVIDER_SUFFIX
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


def _ops_of(nodes: Sequence[Any]) -> list[EngineOp]:
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    return [
        EngineOp(
            node.name or next(filter(None, node.output), node.op_type),
            node.op_type,
            mentions=(node.name,) if node.name else (),
            outputs=tuple(filter(None, node.output)),
            producers=tuple(makers[name] for name in node.input if name in makers),
        )
        for node in nodes
    ]


def _positions(profiled: Sequence[EngineOp], listed: Sequence[EngineOp]) -> list[int]:
    """Where each profiled op is in the list. Nameless ones pair up in the order of execution."""
    named = {op.name: index for index, op in enumerate(listed) if op.mentions}
    seen = {op.name for op in profiled}
    others: dict[str, list[int]] = defaultdict(list)
    for index, op in reversed(list(enumerate(listed))):
        if not op.mentions or op.name not in seen:
            others[op.op_type].append(index)
    positions = []
    for op in profiled:
        if op.name not in named and not others[op.op_type]:
            raise RunError(f"ONNX Runtime ran {op.name!r}, which is not in its optimised graph.")
        positions.append(named[op.name] if op.name in named else others[op.op_type].pop())
    return positions


def _runner(session: Any) -> Callable[[Feed], list[np.ndarray]]:
    edges = (*session.get_inputs(), *session.get_outputs())
    is_raw = any(edge.type in _RAW_TYPES for edge in edges)
    return partial(_run_on_values, session) if is_raw else partial(session.run, None)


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
