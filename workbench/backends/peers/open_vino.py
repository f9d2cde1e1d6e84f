"""OpenVINO as a backend, at its best settings for latency."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.backends.peers.adapter import PeerBackend
from workbench.backends.peers.raw_data import from_raw, to_raw
from workbench.backends.peers.sessions import Feed, PeerSession, import_peer
from workbench.backends.peers.tracing.reports import EngineOp, EngineRun, Span
from workbench.ir import DType, Graph, InputError, RunError, suggest

_PRECISIONS = ("f32", "bf16", "f16", "default")
_PRECISION = "INFERENCE_PRECISION_HINT"
# It reports each kernel's mean over all runs so far, in whole microseconds. A run's own time is
# told from two such means, with an error that grows with their count, so the count starts anew.
_MOST_RUNS_IN_A_MEAN = 25
_UNDECIDED = ("undef", "unknown")  # with dynamic shapes, it chooses a primitive as it runs
_NO_KERNEL = ("Input", "Output", "Const", "Constant", "Parameter", "Result")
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


class _Compiled(NamedTuple):
    model: Any
    request: Any
    run: Callable[[Feed], list[np.ndarray]]


class OpenVinoBackend(PeerBackend):
    """`device` is one of OpenVINO's, such as "CPU", "GPU" or "GPU.1".

    At its "default" `precision` it computes in bf16 or f16 where the device can.
    """

    name = "openvino"

    def __init__(self, device: str = "CPU", precision: str = "f32") -> None:
        if precision not in _PRECISIONS:
            hint = suggest(str(precision), _PRECISIONS)
            raise InputError(f"OpenVINO has no precision {precision!r:.60}. {hint}")
        super().__init__(device)
        self.precision = precision

    @property
    def options(self) -> dict[str, Any]:
        return {"precision": self.precision}

    @classmethod
    def devices(cls) -> list[str]:
        return list(import_peer(cls.name).Core().available_devices)

    @property
    def device_name(self) -> str:
        return f"OpenVINO on {self.device}"

    def _open(
        self, model: Path, shapes: Mapping[str, Sequence[int]], extents: Mapping[str, int]
    ) -> PeerSession:
        compiled, _, run = self._compile(model, shapes)
        version = import_peer(self.name).get_version().partition("-")[0]
        precision = compiled.get_property(_PRECISION).get_type_name()
        return PeerSession(run, version, self.device, precision)

    def _list_kernels(self, model: Path, graph: Graph) -> list[EngineOp]:
        return _ops_of(self._compile(model, {}, counts=True).model)

    def _time_kernels(
        self, model: Path, ops: Sequence[EngineOp], feed: Feed, runs: int, warmup: int
    ) -> list[EngineRun]:
        timed: list[EngineRun] = []
        while len(timed) < runs:
            compiled, request, run = self._compile(model, {}, counts=True)
            # The names that it makes up differ each time that it compiles.
            own = _ops_of(compiled)
            if [op.op_type for op in own] != [op.op_type for op in ops]:
                raise RunError("OpenVINO made other kernels of the same model this time.")
            totals = np.zeros(len(own))
            for count in range(1, 1 + warmup + min(runs - len(timed), _MOST_RUNS_IN_A_MEAN)):
                began = time.perf_counter()
                run(feed)
                seconds = time.perf_counter() - began
                means = {x.node_name: x.real_time.total_seconds() for x in request.profiling_info}
                before, totals = totals, count * np.array([means.get(op.name, 0.0) for op in own])
                if count > warmup:
                    timed.append(_laid_out(np.maximum(totals - before, 0).tolist(), seconds))
        return timed

    def _compile(
        self, model: Path, shapes: Mapping[str, Sequence[int]], counts: bool = False
    ) -> _Compiled:
        openvino = import_peer(self.name)
        core = openvino.Core()
        network = core.read_model(model)
        # It drops the inputs that nothing reads.
        types = {name: _raw_type(port) for port in network.inputs for name in port.get_names()}
        if shapes:
            network.reshape({name: list(shape) for name, shape in shapes.items() if name in types})
        settings = {"PERFORMANCE_HINT": "LATENCY"} | ({"PERF_COUNT": "YES"} if counts else {})
        if self.precision != "default":
            settings[_PRECISION] = self.precision
        compiled = core.compile_model(network, self.device, settings)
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

        return _Compiled(compiled, request, run)


def _ops_of(compiled: Any) -> list[EngineOp]:
    """What works on constants alone is done once, while it compiles, and is no kernel."""
    ops: list[EngineOp] = []
    positions: dict[str, int] = {}
    varying: set[str] = set()
    nodes = compiled.get_runtime_model().get_ordered_ops()
    details = {n.name: {key: x.astype(str) for key, x in n.get_rt_info().items()} for n in nodes}
    if all(details[node.name].get("execOrder", "").isdecimal() for node in nodes):
        nodes.sort(key=lambda node: int(details[node.name]["execOrder"]))
    for node in nodes:
        facts, sources = details[node.name], [x.get_node().name for x in node.input_values()]
        kind, primitive = facts.get("layerType", ""), facts.get("primitiveType", "")
        if kind in ("Input", "Parameter") or varying.intersection(sources):
            varying.add(node.name)
        if node.name in varying and kind not in _NO_KERNEL:
            positions[node.name] = len(ops)
            ops.append(
                EngineOp(
                    node.friendly_name,
                    kind,
                    mentions=tuple(filter(None, facts.get("originalLayersNames", "").split(","))),
                    producers=tuple(positions[name] for name in sources if name in positions),
                    implementation="" if primitive.startswith(_UNDECIDED) else primitive,
                    lists_all_parts=True,
                )
            )
    return ops


def _laid_out(durations: Sequence[float], seconds: float) -> EngineRun:
    """It gives no start times, so the kernels are spaced evenly over the run, in their order."""
    gap = max(seconds - sum(durations), 0.0) / max(len(durations), 1)
    spans, now = [], 0.0
    for index, duration in enumerate(durations):
        spans.append(Span(index, now + gap, duration))
        now += gap + duration
    return EngineRun(spans, max(seconds, now))


def _raw_type(port: Any) -> DType | None:
    return _RAW_TYPES.get(port.get_element_type().get_type_name())


def _to_array(tensor: Any, raw_type: DType | None) -> np.ndarray:
    if raw_type is None:
        return np.array(tensor.data)
    return from_raw(tensor.data.tobytes(), raw_type, tuple(tensor.shape))
