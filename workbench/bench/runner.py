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
from workbench.bench.decoders import genai_config_of, stage_for_genai
from workbench.bench.engines import FirstResult, OwnEngine, PeerEngine
from workbench.bench.inputs import Feed
from workbench.bench.problem import Problem, Reader
from workbench.bench.record import is_report
from workbench.bench.results import EngineResult, ModelResult, PairAgreement, Report, Start
from workbench.bench.settings import GENAI, OWN_ENGINE, PLAIN_CALLS, Settings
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

Recipe = tuple[Any, ...]
"""An engine's class and its arguments."""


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
            if name.lower().endswith(MODEL_ENDINGS) and not _is_no_model(name):
                yield Path(parent, name)


def _is_no_model(name: str) -> bool:
    return name.startswith(".") or name.endswith((".genai.json", "genai_config.json"))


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
        settings = self._settings
        self._progress("loading")
        with self._worker() as reader:
            reader.create(Reader, path, given, settings, self._is_alone)
            problem: Problem = reader.call("problem")
            result.inputs = {name: repr(TensorType.of_array(x)) for name, x in problem.feed.items()}
            result.notes += problem.notes
            result.sizing["loaded"] = reader.call("sizing")
            if not settings.iterations:
                return
            for_peers = path
            if settings.peers and detect_format(path) != "onnx":
                for_peers = _scratch_folder(stack) / "model.onnx"
                result.notes.append("The peers run our export of this model to ONNX.")
                reader.call("export", for_peers)
        recipes: dict[str, Recipe] = {OWN_ENGINE: (OwnEngine, path, problem, settings)}
        if settings.plain_calls and problem.signature:
            recipes[PLAIN_CALLS] = (*recipes[OWN_ENGINE], True)
        for peer in settings.peers:
            model = _for_genai(for_peers, problem, result, stack) if peer == GENAI else for_peers
            if model:
                recipes[peer] = (PeerEngine, peer, model, problem, settings)
        contest = _Contest(result, self._progress)
        workers = {name: stack.enter_context(self._worker()) for name in recipes}
        for name, recipe in recipes.items():
            contest.enter(name, workers[name], recipe)
        result.agreements = _agreements(contest.outputs, result, problem, settings.tolerance)
        contest.run(settings.round_sizes)
        self._inspect(workers[OWN_ENGINE], result)  # only now that the peak memory is read
        stack.close()
        if settings.startup:
            self._time_starts(recipes[OWN_ENGINE], result.engines[OWN_ENGINE])

    def _inspect(self, own: Worker, result: ModelResult) -> None:
        self._progress("reading the counters")
        result.counters, *of_token = own.call("counters")
        result.token_counters = next(iter(of_token), None)
        result.sizing["compiled"] = own.call("compiled_sizing")
        if self.report.peaks is None:
            self._progress("measuring the device's peaks")
            self.report.peaks = own.call("peaks")

    def _time_starts(self, recipe: Recipe, engine: EngineResult) -> None:
        """The first process fills a new cache folder for the second."""
        with tempfile.TemporaryDirectory(prefix="workbench-cache-") as folder:

            def start(caches: str) -> Start:
                self._progress(f"starting with {caches} caches")
                with self._worker(dict.fromkeys(_CACHE_VARIABLES, folder)) as worker:
                    worker.create(*recipe)
                    return worker.call("first_result").start

            engine.empty_cache_start, engine.warm_cache_start = start("empty"), start("warm")

    def _worker(self, environment: dict[str, str] | None = None) -> Worker:
        return Worker(environment, self._settings.timeout)


def _scratch_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _for_genai(path: Path, problem: Problem, result: ModelResult, stack: ExitStack) -> Path | None:
    if not problem.signature:
        result.notes.append(f"{GENAI} is left out, as it only decodes.")
    elif (config := genai_config_of(path)) is None:
        result.notes.append(f"{GENAI} is left out, as the model has no genai_config.json.")
    else:
        stage_for_genai(path, config, folder := _scratch_folder(stack))
        return folder
    return None


def _agreements(
    outputs: dict[str, list[np.ndarray]], result: ModelResult, problem: Problem, tolerance: float
) -> list[PairAgreement]:
    if problem.signature and len({y[0].argmax(1).tobytes() for y in outputs.values()}) > 1:
        result.notes.append("The first tokens differ, so only the prompt's logits are compared.")
        outputs = {name: arrays[:1] for name, arrays in outputs.items()}
    precisions = {name: engine.precision for name, engine in result.engines.items()}
    return compare_outputs(outputs, problem.output_names, tolerance, problem.narrow, precisions)


class _Contest:
    """The engines on one model. A peer that fails drops out, and the others go on."""

    def __init__(self, result: ModelResult, progress: Callable[[str], object]) -> None:
        self.outputs: dict[str, list[np.ndarray]] = {}
        self._engines, self._progress = result.engines, progress
        self._workers: dict[str, Worker] = {}

    def enter(self, name: str, worker: Worker, recipe: Recipe) -> None:
        self._progress(f"starting {name}")
        self._engines[name], self._workers[name] = EngineResult(), worker
        with self._turn_of(name) as engine:
            worker.create(*recipe)
            first: FirstResult = worker.call("first_result")
            engine.version, engine.device = first.version, first.device
            engine.precision = first.precision
            engine.start, engine.idle_memory = first.start, first.idle_memory
            self.outputs[name] = first.outputs

    def run(self, round_sizes: list[int]) -> None:
        for index, iterations in enumerate(round_sizes):
            self._progress(f"round {index + 1} of {len(round_sizes)}")
            entries = list(self._workers.items())
            first = index % len(entries)  # no engine always follows the same one
            for name, worker in entries[first:] + entries[:first]:
                with self._turn_of(name) as engine:
                    samples, generated = worker.call("run_round", iterations)
                    engine.samples += samples
                    if generated:
                        engine.token_samples += generated.samples
                        engine.tokens = generated.tokens.tolist()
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
