"""A graph that another engine runs, with that engine's kernels and counters."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from workbench.backends.peers.sessions import Feed
from workbench.ir import Graph
from workbench.rewrite import Trace
from workbench.runtime import Event, Executable, Profile, Timing
from workbench.runtime.inputs import bind_dims

if TYPE_CHECKING:
    from workbench.backends.peers.adapter import PeerBackend
    from workbench.backends.peers.tracing.kernel_graph import KernelGraph, PeerKernel
    from workbench.backends.peers.tracing.reports import EngineOp


class PeerExecutable(Executable):
    """`given` is the trace whose graph the engine got; `trace` goes on to the engine's kernels.

    Listing those takes a second session, so it waits until `trace` or `kernels` is asked for.
    """

    backend: PeerBackend

    def __init__(self, backend: PeerBackend, trace: Trace) -> None:
        from workbench.backends.peers.model_file import write_model

        self._traced: KernelGraph | None = None
        self._ops: Sequence[EngineOp] = ()
        super().__init__(backend, trace)
        # An engine may map weights from its file, and is loaded again to profile. It gets a copy
        # that lives as long as it does, since the user's file may be overwritten.
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        self._model = Path(self._folder.name, "model.onnx")
        self.runs_own_file = write_model(trace, self._model)
        self._session = backend.open_session(self._model)

    @property
    def trace(self) -> Trace:
        return self.given if self.released and not self._traced else self._kernel_graph().trace

    @trace.setter
    def trace(self, trace: Trace) -> None:
        self.given = trace

    @property
    def graph(self) -> Graph:
        return self.given.source

    @property
    def kernels(self) -> list[PeerKernel]:
        return self._kernel_graph().kernels

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(self._feed(inputs))

    def run_timed(self, inputs: Sequence[np.ndarray]) -> list[Event]:
        traced = self._kernel_graph()
        [run] = self.backend.time_kernels(self._model, self._ops, self._feed(inputs), 1, 1)
        return traced.events(run, self._extents(inputs))

    def measure(self, inputs: Sequence[np.ndarray], iterations: int, warmup: int) -> Profile:
        """The two kinds of run do not alternate, as each session's threads would spin on."""
        traced, extents = self._kernel_graph(), self._extents(inputs)
        plain = []
        for _ in range(warmup + iterations):
            began = time.perf_counter()
            self.run(inputs)
            plain.append(time.perf_counter() - began)
        feed = self._feed(inputs)
        runs = self.backend.time_kernels(self._model, self._ops, feed, iterations, warmup)
        latencies = Timing(tuple(run.seconds for run in runs)), Timing(tuple(plain[-iterations:]))
        return Profile(self, [traced.events(run, extents) for run in runs], *latencies, (), extents)

    def release(self) -> None:
        super().release()
        vars(self).pop("_session", None)
        self._folder.cleanup()

    def _kernel_graph(self) -> KernelGraph:
        from workbench.backends.peers.tracing.kernel_graph import KernelGraph

        if self._traced is None:
            self._require_live()
            self._ops = self.backend.list_kernels(self._model, self.given.graph)
            self._traced = KernelGraph(self.given, self._ops, self.backend.name)
        return self._traced

    def _feed(self, inputs: Sequence[np.ndarray]) -> Feed:
        return dict(zip(self.given.graph.input_names, inputs, strict=True))

    def _extents(self, inputs: Sequence[np.ndarray]) -> dict[str, int]:
        return bind_dims(self.given.graph, [array.shape for array in inputs])
