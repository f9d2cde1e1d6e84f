"""What the peers' backends share: a graph reaches another engine as an ONNX file."""

from __future__ import annotations

import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from workbench.backends.peers.sessions import Feed, PeerSession, import_peer
from workbench.ir import DeviceError, RunError, UnsupportedError, WorkbenchError, suggest
from workbench.rewrite import Trace
from workbench.runtime import Backend, Event, Executable


class PeerBackend(Backend):
    def __init__(self, device: str = "CPU") -> None:
        import_peer(self.name)
        # Listing the devices loads their drivers, which the CPU does not need.
        self.device = "CPU" if str(device).upper() == "CPU" else self._listed(str(device))

    def open_session(
        self,
        model: Path,
        shapes: Mapping[str, Sequence[int]] | None = None,
        extents: Mapping[str, int] | None = None,
    ) -> PeerSession:
        """Load an ONNX file as it is. A refusal is an `UnsupportedError`; a failed run, `RunError`.

        `shapes` of the inputs and `extents` of their symbols say one thing in the two ways that
        engines take it. With them, the engine may specialise the model.
        """
        with _reported_as(UnsupportedError, f"{self.name} refuses the graph"):
            session = self._open(model, shapes or {}, extents or {})

        def run(feed: Feed) -> list[np.ndarray]:
            try:  # A context manager would add microseconds to the engine's timed calls.
                return session.run(feed)
            except Exception:
                with _reported_as(RunError, f"{self.name} failed"):
                    raise

        return session._replace(run=run)

    def run_file(self, model: Path, feed: Feed) -> list[np.ndarray]:
        """One run of an ONNX file, on inputs by name. The outputs are in the file's order."""
        return self.open_session(model).run(feed)

    @abstractmethod
    def _open(
        self, model: Path, shapes: Mapping[str, Sequence[int]], extents: Mapping[str, int]
    ) -> PeerSession: ...

    def build(self, trace: Trace) -> Executable:
        return PeerExecutable(self, trace)

    def _listed(self, device: str) -> str:
        """The engine's own name for `device`. "GPU" and "GPU.0" are the same one."""
        known = self.devices()
        for name in known:
            if name.lower().removesuffix(".0") == device.lower().removesuffix(".0"):
                return name
        raise DeviceError(f"{self.name} has no device {device!r} here. {suggest(device, known)}")


class PeerExecutable(Executable):
    """The engine is a black box, so its profile has one counter."""

    def __init__(self, backend: PeerBackend, trace: Trace) -> None:
        from workbench.formats.onnx import write_onnx

        super().__init__(backend, trace)
        # The folder lives as long as the session, which may map weights from it.
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        model = Path(self._folder.name, "model.onnx")
        write_onnx(trace.graph, model, None)
        self._session = backend.open_session(model)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(dict(zip(self.trace.graph.input_names, inputs, strict=True)))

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
