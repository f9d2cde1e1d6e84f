"""The executable of every backend that runs a graph in stages."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.ir import Graph
from workbench.ir.evaluation import Arrays, Datum
from workbench.rewrite import Trace
from workbench.runtime.executable import Executable, HostNode, Observer
from workbench.runtime.interpreter import require_runnable
from workbench.runtime.placement import Assigner, Assignment
from workbench.runtime.profile import BufferUse, Event
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import PlacedGraph, PlacementTargets

if TYPE_CHECKING:
    from workbench.runtime.backend import Backend


class PlacedExecutable(Executable):
    """An executable whose nodes run in several places. `assigner` may pin some of them."""

    def __init__(
        self,
        backend: Backend,
        trace: Trace,
        targets: PlacementTargets,
        assigner: Assigner | None = None,
    ) -> None:
        super().__init__(backend, trace)
        require_runnable(trace.graph)
        self._placed: PlacedGraph | None = PlacedGraph(trace.graph, targets, assigner)
        self._lock = threading.RLock()  # stages share buffers, so calls take turns

    @property
    def placed(self) -> PlacedGraph:
        self._require_live()
        assert self._placed
        return self._placed

    @property
    def placement(self) -> dict[int, str]:
        """The name of the place where each node of `trace.graph` runs, by node id."""
        return {id: assignment.place.name for id, assignment in self.placed.assignments.items()}

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        with self._lock:
            return _as_new_arrays(self.placed.run(inputs))

    def run_timed(self, inputs: Arrays) -> list[Event]:
        return self._recorded(inputs).events or []

    def run_observed(self, inputs: Arrays, observe: Observer) -> None:
        with self._lock:
            self.placed.run(inputs, Recorder(observe=observe))

    def buffer_plan(self, inputs: Arrays) -> Sequence[BufferUse]:
        return self._recorded(inputs).buffers

    def release(self) -> None:
        with self._lock:
            super().release()
            self._placed = None

    def _recorded(self, inputs: Arrays) -> Recorder:
        with self._lock:
            recorder = Recorder(events=[])
            outputs = self.placed.run(inputs, recorder)
            start = recorder.now()
            moved = sum(array.nbytes for array in _as_new_arrays(outputs))
            recorder.add(
                Event("outputs", "transfer", None, start, recorder.now() - start, 0, moved)
            )
            return recorder


def declined_nodes(graph: Graph, assignments: Mapping[int, Assignment]) -> Iterator[HostNode]:
    """The nodes that the preferred place declined, with its reason."""
    for id, (_, refusals) in assignments.items():
        if refusals:
            yield HostNode(graph.nodes[id], next(iter(refusals.values())))


def _as_new_arrays(outputs: Sequence[Datum]) -> list[np.ndarray]:
    """What comes from a device is new already, the first time. Any other array may be a view."""
    arrays, seen = [], set()
    for datum in outputs:
        is_new = not isinstance(datum, np.ndarray | np.generic) and id(datum) not in seen
        arrays.append(np.asarray(datum) if is_new else np.array(datum, order="C"))
        seen.add(id(datum))
    return arrays
