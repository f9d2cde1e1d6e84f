"""Running a placed graph: stage by stage, with the host driving control flow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.common.wording import plural
from workbench.ir import Constant, Graph, GraphError, InputError, Node, Origin, Ref, RunError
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


class _Wiring(NamedTuple):
    """How a stage is connected, by places in a run's list of values."""

    operands: list[int]
    results: list[tuple[int, int]]
    """The position of an output of the stage, and the one that it has among the graph's."""
    expired: list[int]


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
        # A run keeps its values in a list: the constants, the inputs, and each stage's outputs.
        results = [node.inputs[0] for node in self.graph.results]
        read = [*(ref for stage in self.stages for ref in stage.inputs), *results]
        constants = {
            ref: op.tensor.array
            for ref in read
            if isinstance(op := self.graph.nodes[ref.node].op, Constant)
        }
        made = (ref for stage in self.stages for ref in stage.outputs)
        refs = (*constants, *(Ref(node.id) for node in self.graph.parameters), *made)
        places = {ref: place for place, ref in enumerate(refs)}
        last_reader = {ref: stage for stage in self.stages for ref in stage.inputs}
        result_of = {ref: position for position, ref in enumerate(results)}
        self._constants, self._results = list(constants.values()), [places[r] for r in results]
        self._wiring = [
            _Wiring(
                [places[ref] for ref in stage.inputs],
                [(n, result_of[ref]) for n, ref in enumerate(stage.outputs) if ref in result_of],
                [places[r] for r in stage.inputs if last_reader[r] is stage and r not in result_of],
            )
            for stage in self.stages
        ]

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
        if len(inputs) != len(self.graph.parameters):
            has = plural(len(self.graph.parameters), "input")
            raise InputError(f"The graph has {has}, but got {len(inputs)}.")
        values: list[Any] = [*self._constants, *inputs]
        for stage, runner, wiring in zip(self.stages, self._runners, self._wiring, strict=True):
            operands = [values[place] for place in wiring.operands]
            if (place := stage.place) and recorder:
                pairs = zip(stage.inputs, operands, strict=True)
                operands = [self._received(place, *pair, recorder) for pair in pairs]
            elif place:
                operands = list(map(place.receive, operands))
            offered = {n: targets[y] for n, y in wiring.results if y in targets} if targets else {}
            values += runner.run(operands, recorder, offered)
            for expired in wiring.expired:
                values[expired] = None
        return [values[place] for place in self._results]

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
