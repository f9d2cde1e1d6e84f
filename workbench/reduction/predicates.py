"""Ready-made tests for `reduce`. Each is called as `test(graph, inputs)`, like the user's own."""

from __future__ import annotations

import numbers
import os
import re
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench import passes
from workbench.backends.peers import PeerBackend
from workbench.common.wording import printable
from workbench.comparison.judging import Judge
from workbench.comparison.peers import evaluate_with
from workbench.comparison.reproducer import Reproducer
from workbench.comparison.structure import Structure, downstream_of_random
from workbench.formats.arrays import write_npz
from workbench.ir import Graph, InputError, WorkbenchError, evaluate_graph, evaluate_node
from workbench.ir.evaluation import Arrays
from workbench.numerics import Verdict
from workbench.reduction.bodies import has_nan
from workbench.runtime import Backend, Executable, create_backend
from workbench.runtime.defaults import with_defaults_assumed
from workbench.runtime.inputs import given_inputs

_TELLING_WORDS = 16  # of an error message. Later ones tend to list the model's other nodes.
_PLACEHOLDER = re.compile(r"\{(model|inputs|folder|)\}")
_PYTHON_ERROR = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+([\w.]+)", re.M)


class Symptom(NamedTuple):
    """How a model failed. A smaller model counts only if it has the same `kind`."""

    kind: str
    description: str


class Predicate(ABC):
    """A test that tells one failure from another, so that reducing does not slip into a second."""

    def __call__(self, graph: Graph, inputs: Any) -> bool:
        return self.symptom(graph, given_inputs(graph, inputs)) is not None

    @abstractmethod
    def symptom(self, graph: Graph, inputs: Arrays) -> Symptom | None: ...

    @abstractmethod
    def why_it_passes(self, inputs: Arrays) -> str: ...


def disagrees(backend: str | Backend = "onnxruntime", tolerance: float | None = None) -> Predicate:
    """Fails if an output on `backend` is not the interpreter's, as `compare` judges outputs."""
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise InputError(f"`tolerance` is a number from 0 up; got {tolerance!r:.60}.")
    return _Disagrees(backend, tolerance)


def refuses(backend: str | Backend = "onnxruntime", match: str | None = None) -> Predicate:
    """Fails if `backend` gives an error on loading or running: the same, or one with `match`."""
    return _Refuses(backend, _pattern(match))


def gives_nan(backend: str | Backend = "interpreter") -> Predicate:
    """Fails if an output on `backend` has a NaN, though no input has one."""
    return _GivesNaN(backend)


def command_fails(command: Sequence[str | os.PathLike[str]], match: str | None = None) -> Predicate:
    """Fails if the command's exit status is not 0; with `match`, if it prints that pattern.

    In its words, `{model}` or `{}` is the ONNX file, `{inputs}` an .npz file, and `{folder}` both
    in ONNX's test layout. With none of them, the ONNX file is a last argument.
    """
    if isinstance(command, str) or not command:
        raise InputError(
            f"A command is a list of words, and no shell runs it; got {command!r:.80}."
        )
    words = [os.fspath(word) for word in command]
    if shutil.which(words[0]) is None:
        raise InputError(f"There is no program {words[0]!r} that can be run.")
    if not any(map(_PLACEHOLDER.search, words)):
        words.append("{model}")
    return Command(tuple(words), _pattern(match))


@dataclass(frozen=True)
class _Disagrees(Predicate):
    backend: str | Backend
    tolerance: float | None

    def symptom(self, graph: Graph, inputs: Arrays) -> Symptom | None:
        engine = create_backend(self.backend)
        with _compiled(graph, engine) as executable:
            actual = executable.run(inputs)
        evaluate = (
            evaluate_with(engine, graph) if isinstance(engine, PeerBackend) else evaluate_node
        )
        expected = evaluate_graph(graph, inputs, evaluate)
        judge, random = (
            Judge.of(Structure(graph), None, self.tolerance),
            downstream_of_random(graph),
        )
        for node, got, wanted in zip(graph.results, actual, expected, strict=True):
            found = judge.output(np.asarray(got), wanted)
            if found.verdict is Verdict.WRONG and node.id not in random:
                where = f"{engine.name} disagrees with the interpreter on {node.name!r}"
                return Symptom("disagrees", f"{where}: {found.summary}")
        return None

    def why_it_passes(self, inputs: Arrays) -> str:
        return f"{getattr(self.backend, 'name', self.backend)} agrees with the interpreter"


@dataclass(frozen=True)
class _Refuses(Predicate):
    backend: str | Backend
    match: re.Pattern[str] | None

    def symptom(self, graph: Graph, inputs: Arrays) -> Symptom | None:
        engine = create_backend(self.backend)  # a missing engine refuses nothing
        try:
            with _compiled(graph, engine) as executable:
                executable.run(inputs)
        except WorkbenchError as error:
            if self.match:
                return Symptom("matches", str(error)) if self.match.search(str(error)) else None
            return Symptom(_gist(str(error)), str(error))
        return None

    def why_it_passes(self, inputs: Arrays) -> str:
        return (
            f"{getattr(self.backend, 'name', self.backend)} gives no error"
            + " that matches" * bool(self.match)
        )


@dataclass(frozen=True)
class _GivesNaN(Predicate):
    backend: str | Backend

    def symptom(self, graph: Graph, inputs: Arrays) -> Symptom | None:
        if any(map(has_nan, inputs)):
            return None
        with _compiled(graph, engine := create_backend(self.backend)) as executable:
            outputs = zip(graph.output_names, executable.run(inputs), strict=True)
            name = next((name for name, y in outputs if has_nan(np.asarray(y))), None)
        return None if name is None else Symptom("NaN", f"{name!r} has NaN on {engine.name}")

    def why_it_passes(self, inputs: Arrays) -> str:
        return "an input has NaN already" if any(map(has_nan, inputs)) else "no output has NaN"


@dataclass(frozen=True)
class Command(Predicate):
    words: tuple[str, ...]
    match: re.Pattern[str] | None

    def symptom(self, graph: Graph, inputs: Arrays) -> Symptom | None:
        with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as root:
            folder = Reproducer(graph, None, inputs, []).save(root)
            write_npz(folder / "inputs.npz", dict(zip(graph.input_names, inputs, strict=True)))
            model = folder / "model.onnx"
            paths = {"": model, "model": model, "inputs": folder / "inputs.npz", "folder": folder}
            words = [_PLACEHOLDER.sub(lambda m: str(paths[m[1]]), word) for word in self.words]
            # A file, since a pipe stays open while anything that the command started is alive.
            with open(folder / "output.txt", "w+", errors="replace") as log:
                ran = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                log.seek(0)
                output = log.read()
        if self.match:
            found = self.match.search(output)
            return found and Symptom("matches", f"the command prints {found[0]!r}")
        if not (status := ran.returncode):
            return None
        how = f"dies: {signal.strsignal(-status)}" if status < 0 else f"exits with status {status}"
        last = printable(output.strip().rpartition("\n")[2])
        kind = " ".join([how, *_PYTHON_ERROR.findall(output)[-1:]])
        return Symptom(kind, f"the command {how}" + f" ({last})" * bool(last))

    def why_it_passes(self, inputs: Arrays) -> str:
        return "the command " + ("prints no match" if self.match else "exits with status 0")


@contextmanager
def _compiled(graph: Graph, engine: Backend) -> Iterator[Executable]:
    """As a user gets it. The interpreter and the peers take the graph without our passes."""
    as_it_is = engine.is_peer or engine.name == "interpreter"
    executable = engine.compile(
        graph if as_it_is else passes.optimize(with_defaults_assumed(graph))
    )
    try:
        yield executable
    finally:
        executable.release()


def _gist(message: str) -> str:
    """Without the paths, names and numbers, which differ from one try to the next."""
    plain = re.sub(r"'[^']*'|\"[^\"]*\"|\S*[/\\]\S*|\d+", " ", message)
    return " ".join(re.findall(r"\w+", plain)[:_TELLING_WORDS])


def _pattern(match: str | None) -> re.Pattern[str] | None:
    try:
        return None if match is None else re.compile(match, re.M)
    except (re.error, TypeError) as error:
        raise InputError(
            f"`match` is a regular expression; {match!r:.60} is not: {error}."
        ) from None
