"""What the peers' backends share: a graph reaches another engine as an ONNX file."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from workbench.backends.peers.executable import PeerExecutable
from workbench.backends.peers.sessions import Feed, PeerSession, import_peer
from workbench.ir import DeviceError, Graph, RunError, UnsupportedError, WorkbenchError, suggest
from workbench.rewrite import Trace
from workbench.runtime import Backend, Executable

if TYPE_CHECKING:
    from workbench.backends.peers.tracing.reports import EngineOp, EngineRun


class PeerBackend(Backend):
    is_peer = True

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

    def list_kernels(self, model: Path, graph: Graph) -> list[EngineOp]:
        """The ops that the engine makes of `model`, which was written from `graph`."""
        with _reported_as(UnsupportedError, f"{self.name} does not list its kernels"):
            return self._list_kernels(model, graph)

    def time_kernels(
        self, model: Path, ops: Sequence[EngineOp], feed: Feed, runs: int, warmup: int
    ) -> list[EngineRun]:
        """Runs under the engine's own profiler. `ops` is what `list_kernels` gave."""
        with _reported_as(RunError, f"{self.name} failed under its profiler"):
            return self._time_kernels(model, ops, feed, runs, warmup)

    @abstractmethod
    def _list_kernels(self, model: Path, graph: Graph) -> list[EngineOp]: ...

    @abstractmethod
    def _time_kernels(
        self, model: Path, ops: Sequence[EngineOp], feed: Feed, runs: int, warmup: int
    ) -> list[EngineRun]: ...

    def build(self, trace: Trace) -> Executable:
        from workbench.backends.peers.tracing.kernel_graph import without_kernel_groups

        return PeerExecutable(self, without_kernel_groups(trace))

    def _listed(self, device: str) -> str:
        """The engine's own name for `device`. "GPU" and "GPU.0" are the same one."""
        known = self.devices()
        for name in known:
            if name.lower().removesuffix(".0") == device.lower().removesuffix(".0"):
                return name
        raise DeviceError(f"{self.name} has no device {device!r} here. {suggest(device, known)}")


@contextmanager
def _reported_as(kind: type[WorkbenchError], what: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:  # the engines' own errors share no narrower base
        raise kind(f"{what}: {str(error).strip()}") from error
