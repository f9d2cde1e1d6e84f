"""What the peers' backends share: a graph reaches another engine as an ONNX file."""

from __future__ import annotations

import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from workbench.backends.peers.sessions import PeerSession
from workbench.ir import RunError, UnsupportedError, WorkbenchError
from workbench.rewrite import Trace
from workbench.runtime import Backend, Event, Executable


class PeerBackend(Backend):
    @abstractmethod
    def open_session(self, model: Path) -> PeerSession: ...

    def build(self, trace: Trace) -> Executable:
        return PeerExecutable(self, trace)


class PeerExecutable(Executable):
    """The engine is a black box, so its profile has one counter."""

    def __init__(self, backend: PeerBackend, trace: Trace) -> None:
        from workbench.formats.onnx import write_onnx

        super().__init__(backend, trace)
        # The folder lives as long as the session, which may map weights from it.
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        model = Path(self._folder.name, "model.onnx")
        write_onnx(trace.graph, model, None)
        with _reported_as(UnsupportedError, f"{backend.name} refuses the graph"):
            self._session = backend.open_session(model)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        feed = dict(zip(self.trace.graph.input_names, inputs, strict=True))
        with _reported_as(RunError, f"{self.backend.name} failed"):
            return self._session.run(feed)

    def run_timed(self, inputs: Sequence[np.ndarray]) -> list[Event]:
        began = time.perf_counter()
        self.run(inputs)
        return [Event(self.backend.name, "kernel", None, 0.0, time.perf_counter() - began)]

    def release(self) -> None:
        super().release()
        vars(self).pop("_session", None)
        self._folder.cleanup()


@contextmanager
def _reported_as(kind: type[WorkbenchError], what: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:  # the engines' own errors share no narrower base
        raise kind(f"{what}: {str(error).strip()}") from error
