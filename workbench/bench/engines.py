"""One model in one engine. Each lives in a worker process, whose memory is thus its own."""

from __future__ import annotations

import re
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from workbench.backends.peers import PEERS, import_peer
from workbench.bench import loops
from workbench.bench.inputs import Feed, choose_inputs, extents_of
from workbench.bench.results import CounterTotals, Start
from workbench.bench.settings import Settings
from workbench.bench.sizing import Sizing, size_up
from workbench.formats.loading import load_graph
from workbench.ir import DType, Graph, InputError, suggest, with_input_shapes
from workbench.numerics import quantized_types
from workbench.profiling import breakdown
from workbench.runtime import create_backend

_MOST_PROFILED_RUNS = 20
_QUIET_SECONDS = 0.02
_LONGEST_WAIT_FOR_QUIET = 1.0


class Problem(NamedTuple):
    """What every engine is given. `extents` holds the values of the model's symbols."""

    feed: Feed
    extents: dict[str, int]
    output_names: tuple[str, ...]
    notes: list[str]
    quantized: frozenset[DType] = frozenset()


class FirstResult(NamedTuple):
    version: str
    device: str
    outputs: list[np.ndarray]
    start: Start
    idle_memory: int


class Engine(ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._steps: dict[str, float] = {}

    @abstractmethod
    def first_result(self) -> FirstResult: ...

    @abstractmethod
    def _time(self, iterations: int) -> list[float]: ...

    def run_round(self, iterations: int) -> list[float]:
        """Returns only once the engine's threads have stopped spinning, to spare the next one."""
        samples = self._time(iterations)
        _wait_for_quiet()
        return samples

    def peak_memory(self) -> int:
        if sys.platform == "linux":  # where `ru_maxrss` starts from the parent's
            status = Path("/proc/self/status").read_text()
            return 1024 * int(re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)[0])
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._steps[name] = self._steps.get(name, 0.0) + time.perf_counter() - began

    def _start(self) -> Start:
        _wait_for_quiet()
        return Start(self._steps, self.peak_memory())


class OwnEngine(Engine):
    """The workbench. It also chooses the inputs, as it is the one that can read every format."""

    def __init__(self, path: Path, given: Feed | None, settings: Settings, is_alone: bool) -> None:
        super().__init__(settings)
        with self._step("load"):
            graph = load_graph(path)
        if is_alone:  # in a folder, a shape may be meant for another model
            _check_names(settings.shapes, graph)
        feed, notes = choose_inputs(graph, given, settings)
        shapes = {name: array.shape for name, array in feed.items()}
        extents, quantized = extents_of(graph, shapes), quantized_types(graph.order)
        self._problem = Problem(feed, extents, graph.output_names, notes, quantized)
        self._arrays = list(feed.values())
        with self._step("load"):
            is_bound = all(node.type.dims == shapes[node.name] for node in graph.parameters)
            self._graph = (
                graph if settings.dynamic or is_bound else with_input_shapes(graph, shapes)
            )

    def problem(self) -> Problem:
        return self._problem

    def first_result(self) -> FirstResult:
        from workbench import passes

        settings, before = self.settings, _resident_memory()
        with self._step("device"):
            backend = create_backend(
                settings.backend, device=settings.device, target=settings.target
            )
        idle_memory = max(_resident_memory() - before, 0) if breakdown.opencl_device(backend) else 0
        with self._step("compile"):
            optimizes = settings.optimize and not backend.is_peer
            source = passes.optimize(self._graph) if optimizes else self._graph
            self._executable = backend.compile(source)
        if settings.tune:
            self._tune()
        with self._step("first run"):
            outputs = self._executable(*self._arrays)
        device = f"{backend.name} on {self._executable.device_name}"
        return FirstResult("", device, outputs, self._start(), idle_memory)

    def _tune(self) -> None:
        if (tune := getattr(self._executable, "tune", None)) is None:
            raise InputError(
                f"The {self._executable.backend.name} backend has no tuner for --tune."
            )
        with self._step("tune"):
            tune(*self._arrays)

    def _time(self, iterations: int) -> list[float]:
        executable, arrays, warmup = self._executable, self._arrays, self.settings.warmup
        if self.settings.mode == "no-copy":
            return loops.time_without_copies(executable, arrays, iterations, warmup)
        if self.settings.mode == "double-buffer":
            return loops.time_double_buffered(executable, arrays, iterations, warmup)
        return loops.time_calls(lambda: executable(*arrays), iterations, warmup)

    def counters(self) -> CounterTotals:
        runs = min(self.settings.iterations, _MOST_PROFILED_RUNS)
        profile = self._executable.profile(*self._arrays, iterations=runs)
        return CounterTotals(
            latency=profile.latency,
            parts=breakdown.time_parts(profile),
            flops=sum(counter.flops for counter in profile.counters),
            kernels=sum(counter.calls for counter in profile.counters if counter.kind == "kernel"),
            host_nodes=[repr(entry) for entry in self._executable.host_nodes],
            by_op=breakdown.group(profile.counters, breakdown.op_of),
            by_shape=breakdown.group(profile.counters, breakdown.op_and_shapes_of),
        )

    def loaded_sizing(self) -> Sizing:
        return size_up(self._graph)

    def compiled_sizing(self) -> Sizing:
        return size_up(self._executable.trace.graph, self._executable.buffer_plan(self._arrays))

    def peaks(self) -> dict[str, float] | None:
        peaks = breakdown.peaks_of(self._executable)
        return peaks._asdict() if peaks else None

    def export(self, path: Path) -> None:
        from workbench.formats.onnx import write_onnx

        write_onnx(self._graph, path, None)


class PeerEngine(Engine):
    def __init__(self, name: str, path: Path, problem: Problem, settings: Settings) -> None:
        super().__init__(settings)
        self._name, self._path, self._problem = name, path, problem
        # Our modules are in this process too, and must not count against the peer.
        inputs = sum(array.nbytes for array in problem.feed.values())
        self._harness_memory = max(_resident_memory() - inputs - _bare_memory(), 0)

    def first_result(self) -> FirstResult:
        feed, extents = self._problem.feed, self._problem.extents
        shapes = {name: array.shape for name, array in feed.items()}
        package, _, device = self._name.partition(":")
        with self._step("import"):
            import_peer(package, is_alone=True)
            backend = PEERS[package](device or "CPU")
        with self._step("compile"):
            fixed = () if self.settings.dynamic else (shapes, extents)
            self._session = backend.open_session(self._path, *fixed)
        with self._step("first run"):
            outputs = self._session.run(feed)
        version, device = self._session.version, self._session.device
        return FirstResult(version, device, outputs, self._start(), self._harness_memory)

    def _time(self, iterations: int) -> list[float]:
        run, feed = self._session.run, self._problem.feed
        return loops.time_calls(lambda: run(feed), iterations, self.settings.warmup)


def _check_names(shapes: Mapping[str, object], graph: Graph) -> None:
    for name in shapes:
        if name not in graph.input_names:
            hint = suggest(name, graph.input_names)
            raise InputError(f"--shape names {name!r}, which is no input. {hint}")


def _resident_memory() -> int:
    return psutil.Process().memory_info().rss


def _bare_memory() -> int:
    """What Python and NumPy take in a new process."""
    script = "import numpy, psutil; print(psutil.Process().memory_info().rss)"
    return int(
        subprocess.check_output([sys.executable, "-P", "-c", script], stdin=subprocess.DEVNULL)
    )


def _wait_for_quiet() -> None:
    deadline = time.perf_counter() + _LONGEST_WAIT_FOR_QUIET
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - used < _QUIET_SECONDS / 10:
            return
