"""Running a benchmark: one process for each engine, timed in interleaved rounds."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from workbench.bench.agreement import compare_outputs
from workbench.bench.engines import FirstResult, OwnEngine, PeerEngine, Problem
from workbench.bench.inputs import Feed
from workbench.bench.record import is_report
from workbench.bench.results import EngineResult, ModelResult, Report, Start
from workbench.bench.settings import OWN_ENGINE, Settings
from workbench.formats.detection import detect_format
from workbench.ir import InputError, TensorType, WorkbenchError
from workbench.runtime.worker import Worker, WorkerFailure

MODEL_ENDINGS = (".onnx", ".json", ".cpio", ".wbg")
# Where we and the drivers keep built kernels.
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "WIN_PD_OVERRIDE_LOCAL_APPDATA",
    "POCL_CACHE_DIR",
    "NEO_CACHE_DIR",
    "CUDA_CACHE_PATH",
)


def find_models(paths: Iterable[Path]) -> dict[Path, str]:
    """Each file, and every model below each folder, with a short name for tables."""
    found: dict[Path, str] = {}
    for path in paths:
        if not path.is_dir():
            found[path] = path.name
            continue
        files = (file for file in _files_below(path) if not is_report(file))
        below = {file: str(file.relative_to(path)) for file in files}
        if not below:
            raise InputError(f"{path} holds no file that ends in {', '.join(MODEL_ENDINGS)}.")
        found |= below
    return found if len(set(found.values())) == len(found) else {p: str(p) for p in found}


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(MODEL_ENDINGS) and not name.startswith("."):
                yield Path(parent, name)


class Benchmark:
    """Adds to `report` one model at a time. `progress` is told of each stage as it begins."""

    def __init__(
        self, settings: Settings, is_alone: bool, progress: Callable[[str], object]
    ) -> None:
        self.report = Report(settings)
        self._settings, self._is_alone, self._progress = settings, is_alone, progress

    def add(self, path: Path, name: str, inputs: Callable[[], Feed | None]) -> ModelResult:
        """`inputs` reads the user's arrays, if there are any. A failure is recorded, not raised."""
        result = ModelResult(str(path), name)
        try:
            with ExitStack() as stack:
                self._measure(path, inputs(), result, stack)
        except WorkbenchError as error:
            result.error = str(error)
        self.report.models.append(result)
        return result

    def _measure(
        self, path: Path, given: Feed | None, result: ModelResult, stack: ExitStack
    ) -> None:
        settings, is_onnx = self._settings, detect_format(path) == "onnx"
        recipe = (OwnEngine, path, given, settings, self._is_alone)
        self._progress("loading")
        own = stack.enter_context(self._worker())
        own.create(*recipe)
        problem: Problem = own.call("problem")
        result.inputs = {name: repr(TensorType.of_array(x)) for name, x in problem.feed.items()}
        result.notes += problem.notes
        if settings.iterations:
            contest = _Contest(result, self._progress)
            contest.enter(OWN_ENGINE, own)
            if settings.peers and not is_onnx:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
                result.notes.append("The peers run our export of this model to ONNX.")
                self._export(recipe, path)
            for peer in settings.peers:
                worker = stack.enter_context(self._worker())
                worker.create(PeerEngine, peer, path, problem, settings)
                contest.enter(peer, worker)
            result.agreements = compare_outputs(
                contest.outputs, problem.output_names, settings.tolerance, problem.quantized
            )
            contest.run(settings.round_sizes)
        # Only now that the peak memory is read.
        result.sizing["loaded"] = own.call("loaded_sizing")
        if settings.iterations:
            self._inspect(own, result)
            stack.close()
            if settings.startup:
                self._time_starts(recipe, result.engines[OWN_ENGINE])

    def _inspect(self, own: Worker, result: ModelResult) -> None:
        self._progress("reading the counters")
        result.counters = own.call("counters")
        result.sizing["compiled"] = own.call("compiled_sizing")
        if self.report.peaks is None:
            self._progress("measuring the device's peaks")
            self.report.peaks = own.call("peaks")

    def _time_starts(self, recipe: tuple[Any, ...], engine: EngineResult) -> None:
        """The first process fills a new cache folder for the second."""
        with tempfile.TemporaryDirectory(prefix="workbench-cache-") as folder:

            def start(caches: str) -> Start:
                self._progress(f"starting with {caches} caches")
                with self._worker(dict.fromkeys(_CACHE_VARIABLES, folder)) as worker:
                    worker.create(*recipe)
                    return worker.call("first_result").start

            engine.empty_cache_start, engine.warm_cache_start = start("empty"), start("warm")

    def _export(self, recipe: tuple[Any, ...], path: Path) -> None:
        """In another process, so as not to count towards our peak memory."""
        with self._worker() as exporter:
            exporter.create(*recipe)
            exporter.call("export", path)

    def _worker(self, environment: dict[str, str] | None = None) -> Worker:
        return Worker(environment, self._settings.timeout)


class _Contest:
    """The engines on one model. A peer that fails drops out, and the others go on."""

    def __init__(self, result: ModelResult, progress: Callable[[str], object]) -> None:
        self.outputs: dict[str, list[np.ndarray]] = {}
        self._engines, self._progress = result.engines, progress
        self._workers: dict[str, Worker] = {}

    def enter(self, name: str, worker: Worker) -> None:
        self._progress(f"starting {name}")
        self._engines[name], self._workers[name] = EngineResult(), worker
        with self._turn_of(name) as engine:
            first: FirstResult = worker.call("first_result")
            engine.version, engine.device = first.version, first.device
            engine.start, engine.idle_memory = first.start, first.idle_memory
            self.outputs[name] = first.outputs

    def run(self, round_sizes: list[int]) -> None:
        for index, iterations in enumerate(round_sizes):
            self._progress(f"round {index + 1} of {len(round_sizes)}")
            entries = list(self._workers.items())
            first = index % len(entries)  # no engine always follows the same one
            for name, worker in entries[first:] + entries[:first]:
                with self._turn_of(name) as engine:
                    engine.samples += worker.call("run_round", iterations)
                    engine.peak_memory = worker.call("peak_memory")

    @contextmanager
    def _turn_of(self, name: str) -> Iterator[EngineResult]:
        try:
            yield self._engines[name]
        except WorkerFailure as failure:
            self._engines[name].error = str(failure)
            del self._workers[name]
            if name == OWN_ENGINE:
                raise
