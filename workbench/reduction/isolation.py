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
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from workbench.formats.loading import load_saved
from workbench.formats.wbg import write_wbg
from workbench.ir import Graph, InputError
from workbench.ir.evaluation import Arrays
from workbench.ir.table import with_bodies
from workbench.runtime.backend import Backend, backend_class, backend_names, register_backend
from workbench.runtime.worker import Worker, WorkerFailure

Function = Callable[[Graph, Arrays], Any]
_SECONDS_TO_START = 300


class Isolated:
    """Calls raise `WorkerFailure` if the child dies, and `WorkerTimeout` if it is too slow.

    The next call then starts another. `close` ends the child and all that it has started.
    `home` is the module that the user's code is from.
    """

    def __init__(self, function: Function, source: Graph, home: ModuleType | None = None) -> None:
        self._function, self._source, self._home = function, source, home
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        self._payload = b""
        self._worker: Worker | None = None
        self._ending = ExitStack()

    def __call__(self, graph: Graph, inputs: Arrays, seconds: float) -> Any:
        worker = self._worker or self._start()
        path = self._stored(graph)
        try:
            try:
                worker.call("load", path, inputs)
            except WorkerFailure as error:  # which must not pass for a crash of the test
                raise _cannot_isolate("The graph cannot be loaded in", error) from None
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
            raise _cannot_isolate("The test cannot be loaded in", error) from None
        self._worker = worker
        return worker

    def _pickled(self) -> bytes:
        """The test with the user's own classes: ops, to read the graphs by, and backends.

        They share one pickle, or the child would define a class twice.
        """
        kinds = {type(node.op) for node in with_bodies(self._source.order)}
        needed = [*(kind for kind in kinds if not kind.is_built_in()), self._function]
        backends = list(map(_Registration, _own_backends(Backend.__subclasses__())))
        # Importing the test's module instead would miss what was set since, or be impossible.
        with suppress(Exception), _by_value(self._home):
            return self._dumps([*backends, *needed])
        try:  # A global that importing makes anew, such as a lock, is no obstacle this way.
            return self._dumps(needed)
        except Exception as error:  # whatever an object's own `__reduce__` raises
            raise _cannot_isolate("The test cannot be sent to", error) from None

    def _dumps(self, item: object) -> bytes:
        _Pickler(file := io.BytesIO(), self._stored).dump(item)
        return file.getvalue()


@contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    known = cloudpickle.list_registry_pickle_by_value()
    if module is None or module.__name__ in known or module.__name__.startswith("workbench."):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _cannot_isolate(what: str, cause: Exception) -> InputError:
    return InputError(
        f"{what} another process: {str(cause).rstrip('.')}. Make such an object inside the test, "
        "or pass isolate=False to run the test in this process."
    )


def _own_backends(kinds: list[type[Backend]]) -> Iterator[type[Backend]]:
    """Those that the user has registered, which a test may ask for by name."""
    for kind in kinds:
        yield from _own_backends(kind.__subclasses__())
        name = vars(kind).get("name", "").lower()
        is_own = not kind.__module__.startswith("workbench.")
        if is_own and name in backend_names() and backend_class(name) is kind:
            yield kind


@dataclass
class _Registration:
    kind: type[Backend]

    def __reduce__(self) -> Any:
        return register_backend, (self.kind,)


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
        *self._classes, self._function = pickle.loads(payload)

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
