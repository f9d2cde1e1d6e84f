"""Running a user's function on graphs in a child process, where it may crash or hang.

The child is a fresh interpreter and no fork, which would inherit the locks of a driver's threads
without the threads. So the function travels by cloudpickle, and each graph as a .wbg file.
"""

from __future__ import annotations

import io
import itertools
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cloudpickle

from workbench.formats.loading import load_saved
from workbench.formats.wbg import write_wbg
from workbench.ir import Graph, InputError
from workbench.ir.evaluation import Arrays
from workbench.ir.table import with_bodies
from workbench.runtime.worker import Worker, WorkerFailure

Function = Callable[[Graph, Arrays], Any]
_SECONDS_TO_START = 300
_ADVICE = "Make that object inside the test, or pass isolate=False to run it in this process."


class Isolated:
    """Calls raise `WorkerFailure` if the child dies, and `WorkerTimeout` if it is too slow.

    The next call then starts another. `close` ends the child and all that it has started.
    """

    def __init__(self, function: Function, source: Graph) -> None:
        self._function, self._source = function, source
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        self._payload: bytes | None = None
        self._worker: Worker | None = None
        self._ending = ExitStack()

    def __call__(self, graph: Graph, inputs: Arrays, seconds: float) -> Any:
        worker = self._worker or self._start()
        path = self._stored(graph)
        try:
            worker.call_within(_SECONDS_TO_START, "load", path, inputs)
            return worker.call_within(seconds, "run")
        except BaseException:
            self.restart()
            raise
        finally:
            with suppress(OSError):  # on Windows, while the child has it mapped
                path.unlink()

    def restart(self) -> None:
        self._worker = None
        self._ending.close()

    def close(self) -> None:
        self.restart()
        self._folder.cleanup()

    def _stored(self, item: Graph) -> Path:
        write_wbg(item, path := Path(self._folder.name, f"{next(self._numbers)}.wbg"))
        return path

    def _start(self) -> Worker:
        self._payload = self._payload or self._pickled()
        # What a crash leaves in the child's temporary folder goes with ours.
        worker = Worker({"TMPDIR": self._folder.name}, _SECONDS_TO_START)
        self._ending.callback(worker.__exit__, WorkerFailure)  # at once: it may be hanging
        try:
            worker.create(_Host, sys.path, os.getpid())
            self._ending.callback(_end_group, worker.call("lead_group"))
            worker.call("take", self._payload)
        except WorkerFailure as error:
            raise InputError(
                f"The test cannot be loaded in another process: {error}. {_ADVICE}"
            ) from None
        self._worker = worker
        return worker

    def _pickled(self) -> bytes:
        """With the op classes that the user has defined, by which the child reads the graphs."""
        kinds = {type(node.op) for node in with_bodies(self._source.order)}
        own = [kind for kind in kinds if not kind.is_built_in()]
        file = io.BytesIO()
        try:
            pickler = _Pickler(file, self._stored)
            pickler.dump((own, self._function))
        except Exception as error:  # whatever an object's own `__reduce__` raises
            raise InputError(
                f"The test cannot be sent to another process: {error}. {_ADVICE}"
            ) from None
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    """A test often refers to the whole model, which pickle cannot take."""

    def __init__(self, file: io.BytesIO, store: Callable[[Graph], Path]) -> None:
        super().__init__(file)
        self._store = store

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Graph):
            return _load_graph, (self._store(item),)
        return super().reducer_override(item)


def _load_graph(path: Path) -> Graph:
    return load_saved(path).trace.graph


class _Host:
    """The child's side."""

    def __init__(self, path: list[str], parent: int) -> None:
        sys.path[:] = path
        self._parent = parent

    def lead_group(self) -> int | None:
        """So that what the test starts can be ended with it."""
        if not hasattr(os, "setsid"):
            return None
        os.setsid()
        threading.Thread(target=self._follow_parent, daemon=True).start()
        return os.getpid()

    def _follow_parent(self) -> None:
        while os.getppid() == self._parent:
            time.sleep(1)
        _end_group(os.getpid())

    def take(self, payload: bytes) -> None:
        self._classes, self._function = pickle.loads(payload)

    def load(self, path: Path, inputs: Arrays) -> None:
        self._arguments = _load_graph(path), inputs

    def run(self) -> Any:
        try:
            return self._function(*self._arguments)
        finally:
            sys.stdout.flush()  # this process ends by a signal


def _end_group(leader: int | None) -> None:
    if leader is not None:
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
