"""Running a placed graph: stage by stage, with the host driving control flow."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.ir import (
    Constant,
    Graph,
    GraphError,
    Node,
    Origin,
    Ref,
    RunError,
    StoredCall,
    Terminal,
    evaluate_graph,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.ops.control import Loop
from workbench.rewrite import Trace
from workbench.runtime.executable import Executable, HostNode, Observer
from workbench.runtime.interpreter import Interpreter, node_event, require_runnable
from workbench.runtime.placement import (
    Assigner,
    Assignment,
    Datum,
    Place,
    Stage,
    assign,
    cut_into_stages,
    is_control_flow,
    without_transfers,
)
from workbench.runtime.profile import BufferUse, Event

if TYPE_CHECKING:
    from workbench.runtime.backend import Backend

_MOST_LATE_BODIES = 16


@dataclass
class Recorder:
    """What one run is to report. Its clock stands still while reports are made."""

    events: list[Event] | None = None
    observe: Observer | None = None
    buffers: list[BufferUse] = field(default_factory=list)
    owner: Node | None = None
    """The outermost control-flow node that is running. Ids in its bodies mean nothing outside."""
    _origin: float = field(default_factory=time.perf_counter)

    def now(self) -> float:
        return time.perf_counter() - self._origin

    @contextmanager
    def paused(self) -> Iterator[float]:
        """Gives the time at which the clock stopped."""
        stopped = self.now()
        yield stopped
        self._origin += self.now() - stopped

    def advance(self, seconds: float) -> None:
        """Count time that was measured while the clock stood still."""
        self._origin -= seconds

    def add(self, event: Event) -> None:
        if self.events is not None:
            self.events.append(event._replace(node=self.owner.id) if self.owner else event)

    @property
    def observer(self) -> Observer | None:
        return None if self.owner else self.observe


class Runner(ABC):
    """A stage that is ready to run."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Any]
    ) -> Sequence[Datum]:
        """The outputs. `targets` offers the caller's memory for some, by position."""

    @property
    def runners(self) -> Iterator[Runner]:
        """This runner, or all that it drives."""
        yield self


class Host(Place):
    """NumPy, for what a device declines."""

    name = "host"

    def declines(self, call: StoredCall) -> str | None:
        return Interpreter().declines(call)

    def prepare(self, stage: Graph, whole: Graph) -> Runner:
        return _HostRunner(stage)


class _HostRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Any]
    ) -> Sequence[Datum]:
        if recorder is None:
            return evaluate_graph(self._graph, inputs)

        def recorded(node: Node, operands: Arrays) -> Arrays:
            start = recorder.now()
            outputs = evaluate_node(node, operands)
            if not isinstance(node.op, Terminal):
                with recorder.paused() as end:
                    event = node_event(node, "host", start, end - start, operands, outputs)
                    recorder.add(event._replace(device=Host.name))
                    for ref, output in zip(node.outputs, outputs, strict=True):
                        if recorder.observer:
                            recorder.observer(ref, output)
            return outputs

        return evaluate_graph(self._graph, inputs, recorded)


@dataclass(frozen=True)
class Venue:
    """Where a graph may run, best place first."""

    places: Sequence[Place]
    lowered: Callable[[Graph, Origin], Graph] = lambda body, owner: body
    """Does for a body that only a run brings forth what the passes did for the others."""


class _ControlRunner(Runner):
    def __init__(self, node: Node, venue: Venue) -> None:
        self._node, self._venue = node, venue
        self.bodies = {body: PlacedGraph(body, venue) for body in node.op.bodies.values()}

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Any]
    ) -> Sequence[Datum]:
        # Operands move once, not once an iteration.
        moved = [self._venue.places[0].receive(datum) for datum in inputs]
        outer = recorder.owner if recorder else None
        if recorder:
            recorder.owner = outer or self._node
        try:
            outputs = self._executed(moved, recorder)
        except (RunError, GraphError, ValueError) as error:
            raise RunError(f"{self._node} failed: {error}") from error
        if recorder:
            recorder.owner = outer
            for ref, output in zip(self._node.outputs, outputs, strict=True):
                if recorder.observer:
                    recorder.observer(ref, np.array(output))
        # An operand that was only handed on may be the caller's memory, so it is not new.
        originals = {id(there): datum for there, datum in zip(moved, inputs, strict=True)}
        return [originals.get(id(output), output) for output in outputs]

    @property
    def runners(self) -> Iterator[Runner]:
        for body in self.bodies.values():
            yield from body.runners

    def _executed(self, operands: Sequence[Datum], recorder: Recorder | None) -> Sequence[Datum]:
        op = self._node.op
        assert is_control_flow(op)
        if isinstance(op, Loop) and recorder is None:
            outputs = self._venue.places[0].run_loop(op, self.bodies[op.body], operands)
            if outputs is not None:
                return outputs
        return op.execute(partial(self._run_body, recorder), *operands)

    def _run_body(
        self, recorder: Recorder | None, body: Graph, inputs: Sequence[Datum]
    ) -> list[Datum]:
        if body not in self.bodies:
            if len(self.bodies) >= _MOST_LATE_BODIES:
                del self.bodies[next(iter(self.bodies))]
            lowered = self._venue.lowered(body, self._node.origin)
            self.bodies[body] = PlacedGraph(lowered, self._venue)
        return self.bodies[body].run(inputs, recorder)


class PlacedGraph:
    """A graph cut into stages, each prepared in its place."""

    def __init__(self, graph: Graph, venue: Venue, assigner: Assigner | None = None) -> None:
        self.graph, self._transfers = without_transfers(graph)
        self.assignments = assigner(self.graph) if assigner else assign(self.graph, venue.places)
        self.stages = cut_into_stages(self.graph, self.assignments)
        self._runners = [
            stage.place.prepare(stage.closed(self.graph), graph)
            if stage.place
            else _ControlRunner(stage.nodes[0], venue)
            for stage in self.stages
        ]
        self._parameters = [Ref(node.id) for node in self.graph.parameters]
        self._results = [node.inputs[0] for node in self.graph.results]
        read = [*(ref for stage in self.stages for ref in stage.inputs), *self._results]
        self._constants = {
            ref: op.tensor.array
            for ref in read
            if isinstance(op := self.graph.nodes[ref.node].op, Constant)
        }
        last_reader = {ref: n for n, stage in enumerate(self.stages) for ref in stage.inputs}
        self._expired: list[list[Ref]] = [[] for _ in self.stages]
        for ref in last_reader.keys() - set(self._results):
            self._expired[last_reader[ref]].append(ref)

    @property
    def runners(self) -> Iterator[Runner]:
        """The runner of every stage that has a place, those in bodies too, in running order."""
        for runner in self._runners:
            yield from runner.runners

    @property
    def parts(self) -> Iterator[PlacedGraph]:
        """This graph and all the bodies in it."""
        yield self
        for runner in self._runners:
            for body in runner.bodies.values() if isinstance(runner, _ControlRunner) else ():
                yield from body.parts

    def run(
        self,
        inputs: Sequence[Datum],
        recorder: Recorder | None = None,
        targets: Mapping[int, Any] | None = None,
    ) -> list[Datum]:
        """The outputs, which may be inputs, constants or each other. `targets` is by position."""
        values = self._constants | dict(zip(self._parameters, inputs, strict=True))
        wanted = {self._results[position]: each for position, each in (targets or {}).items()}
        for stage, runner, expired in zip(self.stages, self._runners, self._expired, strict=True):
            operands = [self._received(stage, ref, values[ref], recorder) for ref in stage.inputs]
            offered = {n: wanted[ref] for n, ref in enumerate(stage.outputs) if ref in wanted}
            values.update(zip(stage.outputs, runner.run(operands, recorder, offered), strict=True))
            for ref in expired:
                del values[ref]
        return [values[ref] for ref in self._results]

    def _received(self, stage: Stage, ref: Ref, datum: Datum, recorder: Recorder | None) -> Datum:
        if stage.place is None:
            return datum
        if recorder is None:
            return stage.place.receive(datum)
        start, target = recorder.now(), stage.place.name
        received = stage.place.receive(datum)
        transfer = self._transfers.get((ref, target))
        if transfer is not None or received is not datum:
            name = f"{self.graph.nodes[ref.node].name} to {target}"
            node = ref.node if transfer is None else transfer
            recorder.add(
                Event(name, "transfer", node, start, recorder.now() - start, 0, datum.nbytes)
            )
        return received


class PlacedExecutable(Executable):
    """An executable whose nodes run in several places. `assigner` may pin some of them."""

    def __init__(
        self, backend: Backend, trace: Trace, venue: Venue, assigner: Assigner | None = None
    ) -> None:
        super().__init__(backend, trace)
        require_runnable(trace.graph)
        self._placed: PlacedGraph | None = PlacedGraph(trace.graph, venue, assigner)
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
