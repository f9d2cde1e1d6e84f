"""Running a placed graph: stage by stage, with the host driving control flow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from workbench.ir import Constant, Graph, GraphError, Node, Origin, Ref, RunError
from workbench.ir.evaluation import Datum
from workbench.ops.control import Loop
from workbench.runtime.placement import (
    Assigner,
    Place,
    assign,
    cut_into_stages,
    is_control_flow,
    without_transfers,
)
from workbench.runtime.profile import Event
from workbench.runtime.recorder import Recorder

_MOST_LATE_BODIES = 16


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


@dataclass(frozen=True)
class PlacementTargets:
    """Where a graph may run, best place first."""

    places: Sequence[Place]
    lowered: Callable[[Graph, Origin], Graph] = lambda body, owner: body
    """Runs the backend's passes on a body that an op builds only when it runs, and so has
    missed them."""


class _ControlRunner(Runner):
    def __init__(self, node: Node, placement: PlacementTargets) -> None:
        self._node, self._placement = node, placement
        self.bodies = {body: PlacedGraph(body, placement) for body in node.op.bodies.values()}

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Any]
    ) -> Sequence[Datum]:
        # Operands move once, not once an iteration.
        moved = [self._placement.places[0].receive(datum) for datum in inputs]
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
            outputs = self._placement.places[0].run_loop(op, self.bodies[op.body], operands)
            if outputs is not None:
                return outputs
        return op.execute(partial(self._run_body, recorder), *operands)

    def _run_body(
        self, recorder: Recorder | None, body: Graph, inputs: Sequence[Datum]
    ) -> list[Datum]:
        if body not in self.bodies:
            # A second body shows that more will come, each like the others but for its sizes.
            places = [p.for_changing_sizes() if self.bodies else p for p in self._placement.places]
            if len(self.bodies) >= _MOST_LATE_BODIES:
                del self.bodies[next(iter(self.bodies))]
            lowered = self._placement.lowered(body, self._node.origin)
            self.bodies[body] = PlacedGraph(lowered, replace(self._placement, places=places))
        return self.bodies[body].run(inputs, recorder)


class PlacedGraph:
    """A graph cut into stages, each prepared in its place."""

    def __init__(
        self, graph: Graph, placement: PlacementTargets, assigner: Assigner | None = None
    ) -> None:
        self.graph, self._transfers = without_transfers(graph)
        self.assignments = (
            assigner(self.graph) if assigner else assign(self.graph, placement.places)
        )
        self.stages = cut_into_stages(self.graph, self.assignments)
        self._runners = [
            stage.place.prepare(stage.closed(self.graph), graph)
            if stage.place
            else _ControlRunner(stage.nodes[0], placement)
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
            operands = [values[ref] for ref in stage.inputs]
            if (place := stage.place) and recorder:
                operands = [self._received(place, r, values[r], recorder) for r in stage.inputs]
            elif place:
                operands = list(map(place.receive, operands))
            offered = {n: wanted[r] for n, r in enumerate(stage.outputs) if r in wanted}
            values.update(zip(stage.outputs, runner.run(operands, recorder, offered), strict=True))
            for ref in expired:
                del values[ref]
        return [values[ref] for ref in self._results]

    def _received(self, place: Place, ref: Ref, datum: Datum, recorder: Recorder) -> Datum:
        start, target = recorder.now(), place.name
        received = place.receive(datum)
        transfer = self._transfers.get((ref, target))
        if transfer is not None or received is not datum:
            name = f"{self.graph.nodes[ref.node].name} to {target}"
            node = ref.node if transfer is None else transfer
            recorder.add(
                Event(name, "transfer", node, start, recorder.now() - start, 0, datum.nbytes)
            )
        return received
