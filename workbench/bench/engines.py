"""One model in one engine. Each lives in a worker process, whose memory is thus its own."""

from __future__ import annotations

import re
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import psutil

from workbench.backends.peers import PEERS, import_peer
from workbench.bench import loops
from workbench.bench.problem import Problem
from workbench.bench.results import CounterTotals, Start
from workbench.bench.settings import AT_DEFAULT, GENAI, Settings
from workbench.bench.sizing import Sizing, size_up
from workbench.formats.loading import load_graph
from workbench.ir import InputError
from workbench.profiling import breakdown
from workbench.runtime import Backend, Profile, create_backend

if TYPE_CHECKING:  # what a decoder needs is imported while the clock runs, as it is for a user
    from workbench.bench.decoders import Generated, Stepper

_MOST_PROFILED_RUNS = 20
_QUIET_SECONDS = 0.02
_LONGEST_WAIT_FOR_QUIET = 1.0


class FirstResult(NamedTuple):
    version: str
    device: str
    precision: str
    outputs: list[np.ndarray]
    start: Start
    idle_memory: int


class Engine(ABC):
    def __init__(self, path: Path, problem: Problem, settings: Settings) -> None:
        self.path, self.problem, self.settings = path, problem, settings
        self._steps: dict[str, float] = {}
        self._stepper: Stepper | None = None

    @abstractmethod
    def first_result(self) -> FirstResult: ...

    @abstractmethod
    def _time(self, iterations: int) -> list[float]: ...

    def run_round(self, iterations: int) -> tuple[list[float], Generated | None]:
        """Returns only once the engine's threads have stopped spinning, to spare the next one."""
        if stepper := self._stepper:
            samples = stepper.time_prompts(self.problem.prompt, iterations, self.settings.warmup)
            generated = stepper.time_tokens(self.problem.prompt, self.settings.tokens)
        else:
            samples, generated = self._time(iterations), None
        _wait_for_quiet()
        return samples, generated

    @property
    def _max_length(self) -> int:
        return self.problem.prompt.shape[1] + self.settings.tokens + 1

    def _first_outputs(self, call: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """For a decoder, the logits after the prompt and after a token, which reads the cache."""
        with self._step("first run"):
            outputs = [self._stepper.start(self.problem.prompt)] if self._stepper else call()
        if self._stepper:
            outputs.append(self._stepper.step(outputs[0].argmax(1)[:, None]))
        return outputs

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
    """The workbench. With `plain_calls`, it runs a decoder's executable as a peer would."""

    def __init__(
        self, path: Path, problem: Problem, settings: Settings, plain_calls: bool = False
    ) -> None:
        super().__init__(path, problem, settings)
        self._arrays, self._plain_calls = list(problem.feed.values()), plain_calls
        with self._step("load"):
            self._graph = load_graph(path, problem.shapes_to_fix)

    def first_result(self) -> FirstResult:
        settings, before = self.settings, _resident_memory()
        with self._step("device"):
            backend = create_backend(settings.backend, **settings.backend_options)
        idle_memory = max(_resident_memory() - before, 0) if breakdown.opencl_device(backend) else 0
        with self._step("compile"):
            self._compile(backend)
        if settings.tune:
            self._tune()
        outputs = self._first_outputs(lambda: self._executable(*self._arrays))
        device = f"{backend.name} on {self._executable.device_name}"
        precision = getattr(backend, "precision", "f32")
        if precision == "bf16" and getattr(backend, "why_no_bf16", None):
            precision = "bf16 emulated"
        return FirstResult("", device, precision, outputs, self._start(), idle_memory)

    def _compile(self, backend: Backend) -> None:
        from workbench.passes.compiling import compile_graph

        signature, optimizes = (
            self.problem.signature,
            self.settings.optimize and not backend.is_peer,
        )
        if signature is None:
            self._executable = compile_graph(self._graph, backend, optimizes)
            return
        from workbench.bench.decoders import ArrayStepper, OwnStepper
        from workbench.decoding import Decoder

        if self._plain_calls:
            self._executable = compile_graph(self._graph, backend, optimizes)
            self._stepper = ArrayStepper(self._executable, signature)
        else:
            self._decoder = Decoder(self._graph, self._max_length, backend, optimize=optimizes)
            self._executable, self._stepper = self._decoder.executable, OwnStepper(self._decoder)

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

    def counters(self) -> list[CounterTotals]:
        """Of one call or, for a decoder, of the prompt and of a token."""
        runs = min(self.settings.iterations, _MOST_PROFILED_RUNS)
        if self._stepper:
            profile = self._decoder.profile(self.problem.prompt, runs)
            return [self._totals(profile.prompt), self._totals(profile.token)]
        return [self._totals(self._executable.profile(*self._arrays, iterations=runs))]

    def _totals(self, profile: Profile) -> CounterTotals:
        return CounterTotals(
            latency=profile.latency,
            parts=breakdown.time_parts(profile),
            flops=sum(counter.flops for counter in profile.counters),
            kernels=sum(counter.calls for counter in profile.counters if counter.kind == "kernel"),
            host_nodes=[repr(entry) for entry in self._executable.host_nodes],
            by_op=breakdown.group(profile.counters, breakdown.op_of),
            by_shape=breakdown.group(profile.counters, breakdown.op_and_shapes_of),
        )

    def compiled_sizing(self) -> Sizing:
        return size_up(self._executable.trace.graph, self._executable.buffer_plan(self._arrays))

    def peaks(self) -> dict[str, float] | None:
        peaks = breakdown.peaks_of(self._executable)
        return peaks._asdict() if peaks else None


class PeerEngine(Engine):
    """For onnxruntime-genai, `path` is the folder that `stage_for_genai` has filled."""

    def __init__(self, name: str, path: Path, problem: Problem, settings: Settings) -> None:
        super().__init__(path, problem, settings)
        self._name = name
        # Our modules are in this process too, and must not count against the peer.
        inputs = sum(array.nbytes for array in problem.feed.values())
        self._harness_memory = max(_resident_memory() - inputs - _bare_memory(), 0)

    def first_result(self) -> FirstResult:
        version, device, precision = self._open_genai() if self._name == GENAI else self._open()
        outputs = self._first_outputs(lambda: self._session.run(self.problem.feed))
        return FirstResult(version, device, precision, outputs, self._start(), self._harness_memory)

    def _open(self) -> tuple[str, str, str]:
        from workbench.bench.decoders import ArrayStepper

        problem, settings = self.problem, self.settings
        package, _, device = self._name.removesuffix(AT_DEFAULT).partition(":")
        precision = "default" if self._name.endswith(AT_DEFAULT) else settings.precision or "f32"
        # ONNX Runtime's CPU provider has no switch for it.
        options = {"precision": precision} if package == "openvino" else {}
        with self._step("import"):
            import_peer(package, is_alone=True)
            backend = PEERS[package](device or "CPU", **options)
        with self._step("compile"):
            fixed = (
                () if settings.dynamic or problem.signature else (problem.shapes, problem.extents)
            )
            self._session = session = backend.open_session(self.path, *fixed)
        if problem.signature:
            self._stepper = ArrayStepper(session.run, problem.signature)
        return session.version, session.device, session.precision

    def _open_genai(self) -> tuple[str, str, str]:
        from workbench.bench.decoders import GenaiStepper

        with self._step("import"):
            package = import_peer(GENAI.replace("-", "_"))
        with self._step("compile"):
            batch = len(self.problem.prompt)
            self._stepper = GenaiStepper(package, self.path, batch, self._max_length)
        return package.__version__, "CPU", "f32"

    def _time(self, iterations: int) -> list[float]:
        run, feed = self._session.run, self.problem.feed
        return loops.time_calls(lambda: run(feed), iterations, self.settings.warmup)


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
