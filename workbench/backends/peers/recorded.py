"""A profile that ONNX Runtime wrote elsewhere, put on its model. No engine is needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from workbench.backends.peers.onnx_runtime import OnnxRuntimeBackend
from workbench.backends.peers.onnx_runtime_profile import Recording, read_recording
from workbench.backends.peers.tracing.kernel_graph import KernelGraph, PeerKernel
from workbench.backends.peers.tracing.layers import Layer, Layers
from workbench.backends.peers.tracing.reports import EngineOp, EngineRun, Shape
from workbench.common.files import PathLike, as_path
from workbench.formats.loading import load_graph
from workbench.ir import FormatError, Graph, InputError, UnsupportedError, dims, with_input_shapes
from workbench.rewrite import Trace
from workbench.runtime import Backend, Executable, Profile, Timing

_LEAST_TRACED = 0.75  # of the kernels; the right model gives nearly all
_LEAST_NAMED = 0.1  # a few kernels at least keep a name from the model, once there are many
_MANY_KERNELS = 8


class RecordedBackend(Backend):
    """Stands for the machine that made a profile. Compiling uses ONNX Runtime on this one."""

    name = OnnxRuntimeBackend.name
    is_peer = True

    def __init__(self, providers: Sequence[str], file: str) -> None:
        self._device_name = f"ONNX Runtime on {' + '.join(dict.fromkeys(providers))}, from {file}"

    @property
    def device_name(self) -> str:
        return self._device_name

    def build(self, trace: Trace) -> Executable:
        return OnnxRuntimeBackend().build(trace)


class RecordedExecutable(Executable):
    """It has the kernels of the recorded runs, but cannot run."""

    def __init__(self, backend: RecordedBackend, traced: KernelGraph) -> None:
        super().__init__(backend, traced.trace)
        self._kernels = traced.kernels
        self.released = True  # so that a view compiles anew before it runs the model

    @property
    def kernels(self) -> list[PeerKernel]:
        return self._kernels

    def run(self, inputs: Sequence[np.ndarray]) -> NoReturn:
        self._require_live()

    run_timed = run

    def _require_live(self) -> NoReturn:
        raise UnsupportedError(
            "This executable belongs to a profile that was read from a file, and cannot run. "
            '`wb.compile(executable.graph, "onnxruntime")` runs the model here.'
        )


def load_profile(source: PathLike, model: Any, shapes: Mapping[str, Any] | None = None) -> Profile:
    """The first of several runs is left out, as it allocates and warms the caches."""
    path = as_path(source)
    recording = read_recording(path)
    graph = model if isinstance(model, Graph) else load_graph(model, shapes)
    graph = with_input_shapes(graph, shapes) if shapes and graph is model else graph
    if not recording.ops:
        raise FormatError(
            f"{path} holds no run. Call `session.run` before `session.end_profiling()`."
        )
    backend = RecordedBackend(recording.providers, path.name)
    traced = KernelGraph(Trace(graph), recording.ops, backend.name)
    kept = [_verbatim_layer(traced.layers, op) for op in recording.ops]
    if problem := _mismatch(recording, traced, kept):
        raise InputError(
            f"{path} is not a profile of the model {graph.name!r}: {problem}. "
            "Give the very file that the session was made from."
        )
    executable = RecordedExecutable(backend, traced)
    executable.compile_seconds = recording.setup_seconds
    finished = [run for run in recording.runs if run.spans]
    runs = finished[1:] or finished
    extents = [_extents(run, kept) for run in runs]
    if len(set(recording.providers)) == 1:
        runs = [run._replace(spans=[s._replace(device="") for s in run.spans]) for run in runs]
    events = list(map(traced.events, runs, extents))
    latency = Timing(tuple(run.seconds for run in runs))
    return Profile(executable, events, latency, latency, (), extents[-1])


def _verbatim_layer(layers: Layers, op: EngineOp) -> Layer | None:
    """The layer that the op is, if the engine kept both its name and its type."""
    layer = layers.named(op.name)
    return layer if layer and layer.op_type == op.op_type and len(layer.last.types) == 1 else None


def _mismatch(recording: Recording, traced: KernelGraph, kept: Sequence[Layer | None]) -> str:
    ops = recording.ops
    lost = [kernel for kernel in traced.kernels if kernel.node is None]
    if len(lost) > (1 - _LEAST_TRACED) * len(ops):
        return f"{len(lost)} of its {len(ops)} kernels have no node there, such as {lost[0].name!r}"
    named = sum(traced.layers.alluded_to(op.name) is not None for op in ops)
    has_names = any(source.name for layer in traced.layers for source in layer.last.source_nodes)
    if has_names and len(ops) >= _MANY_KERNELS and named < _LEAST_NAMED * len(ops):
        return f"its kernels have other names, such as {ops[0].name!r}"
    pairs = [(op, x) for op, x in zip(ops, kept, strict=True) if x and op.output_shapes]
    unlike = [(op, layer) for op, layer in pairs if not _may_be(layer, op.output_shapes[0])]
    if len(unlike) > (1 - _LEAST_TRACED) * len(pairs):
        op, layer = unlike[0]
        return f"{op.name!r} gave the shape {op.output_shapes[0]}, but is {layer.last.type} there"
    return ""


def _may_be(layer: Layer, shape: Shape) -> bool:
    """In any order of the axes, as the engine may have moved a transposition past it."""
    fixed = [dim for dim in layer.last.type.dims or () if isinstance(dim, int)]
    return all(fixed.count(dim) <= shape.count(dim) for dim in fixed)


def _extents(run: EngineRun, kept: Sequence[Layer | None]) -> Mapping[str, int]:
    """The symbolic dims, read from the shapes that the kernels gave."""
    extents: dict[str, int] = {}
    for span in run.spans:
        if (layer := kept[span.op]) and span.output_shapes:
            declared, actual = layer.last.type.dims or (), span.output_shapes[0]
            pairs = list(zip(declared, actual, strict=True)) if len(declared) == len(actual) else []
            if all(dim == extent for dim, extent in pairs if isinstance(dim, int)):
                for dim, extent in pairs:
                    if (symbol := dims.symbol_name(dim)) and not symbol.startswith("?"):
                        extents.setdefault(symbol, extent)
    return extents
