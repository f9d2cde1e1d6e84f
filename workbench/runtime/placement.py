"""Deciding where each node runs, and cutting a graph into stages that each run in one place.

The hybrid backend places nodes on whole backends. The OpenCL backend places them on its device
and, where that declines, on the host. Both run the result through `runtime.stages`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from workbench.ir import (
    Constant,
    Graph,
    Module,
    Node,
    Op,
    Origin,
    Parameter,
    Ref,
    Result,
    StoredCall,
    TensorType,
    Terminal,
    UnsupportedError,
)
from workbench.ir.evaluation import Datum
from workbench.ops.control import ControlFlow, Loop
from workbench.rewrite import Pass

if TYPE_CHECKING:
    from workbench.runtime.stages import PlacedGraph, Runner


class Place(ABC):
    """Somewhere that nodes can run."""

    name: str

    @abstractmethod
    def declines(self, call: StoredCall) -> str | None:
        """Why a node cannot run here; None if it can."""

    @abstractmethod
    def prepare(self, stage: Graph, whole: Graph) -> Runner:
        """Make ready to run a part of `whole`, none of whose nodes this place declines."""

    def for_changing_sizes(self) -> Place:
        """This place, for a graph whose extents and constants hold only until the next call."""
        return self

    def receive(self, datum: Datum) -> Datum:
        """`datum` in the form that runners here take."""
        return np.asarray(datum)

    def run_loop(
        self, op: Loop, body: PlacedGraph, operands: Sequence[Datum]
    ) -> Sequence[Datum] | None:
        """The outputs of a whole loop, if it can run here without the host's help."""
        return None

    def declines_bodies(self, call: StoredCall) -> str | None:
        """Why a later place should run this control flow whole, and not this one its bodies."""
        return None

    def needed_first(self, graph: Graph) -> Collection[Ref]:
        """The values that a stage here cannot both compute and use: they decide its shapes."""
        return ()


class Transfer(Op):
    """Marks a value that is computed in one place and used in another."""

    family = "movement"
    moves_data = True
    widens = False
    source: str
    target: str

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x


class Assignment(NamedTuple):
    """Where a node runs, and why it does not run in each place that comes before."""

    place: Place
    refusals: Mapping[str, str]


Assigner = Callable[[Graph], dict[int, Assignment]]


def is_control_flow(op: Op) -> TypeGuard[ControlFlow]:
    """Whether `op` decides as it runs which bodies run. The host drives it; they are placed."""
    return isinstance(op, ControlFlow)


def assign(
    graph: Graph, places: Sequence[Place], pins: Mapping[int, Place] | None = None
) -> dict[int, Assignment]:
    """Put each node that does work where it is pinned, or else in the first place that takes it."""
    assignments = {}
    for node in graph.order:
        pinned = (pins or {}).get(node.id)
        call = graph.call(node.id)
        is_driven = is_control_flow(node.op) and not (pinned or places[0].declines_bodies(call))
        if isinstance(node.op, Terminal | Transfer) or is_driven:
            continue
        refusals: dict[str, str] = {}
        for place in [pinned] if pinned else places:
            reason = place.declines(call)
            if reason is None:
                assignments[node.id] = Assignment(place, refusals)
                break
            refusals[place.name] = reason
        else:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in refusals.items())
            where = "where it is pinned" if pinned else "on any backend"
            raise UnsupportedError(f"{node} cannot run {where} ({reasons}).")
    return assignments


class PlacementPass(Pass):
    """Shows the placement in the trace. Running needs no more than `assign`."""

    name = "place"
    description = "Puts each node where it can run, and marks the values that change place."
    enters_bodies = False

    def __init__(self, assigner: Assigner) -> None:
        self._assigner = assigner

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        assignments = self._assigner(graph)
        for node in graph.order:
            for ref in node.outputs if node.id in assignments else ():
                source = assignments[node.id].place
                readers: dict[Place, list[int]] = {}
                for user in graph.users(ref):
                    if user.id in assignments and assignments[user.id].place is not source:
                        readers.setdefault(assignments[user.id].place, []).append(user.id)
                for target, ids in readers.items():
                    refusals = {**assignments[node.id].refusals, **assignments[ids[0]].refusals}
                    _add_transfer(module, ref, ids, Transfer(source.name, target.name), refusals)


def _add_transfer(
    module: Module, ref: Ref, readers: Sequence[int], op: Transfer, refusals: Mapping[str, str]
) -> None:
    why = "".join(f" {name} declines: {reason}." for name, reason in refusals.items())
    with module.edit("transfer", f"A value goes from {op.source} to {op.target}.{why}") as edit:
        moved = edit.ref(op(module.value(ref)), module.nodes[ref.node].scope)
        for id in readers:
            inputs = tuple(moved if each == ref else each for each in module.nodes[id].inputs)
            edit.update(id, inputs=inputs, types=module.nodes[id].types)


@dataclass
class Stage:
    """Nodes that run together. A control-flow node is a stage alone, and has no place."""

    place: Place | None
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Ref] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)

    def closed(self, whole: Graph) -> Graph:
        """The stage as a graph of its own. Its nodes keep their ids, and constants come along."""
        nodes: dict[int, Node] = {}
        ids = iter(range(whole.next_id, whole.next_id + len(self.inputs) + len(self.outputs)))
        parameters = {}
        for ref in self.inputs:
            id, type = next(ids), whole.type_of(ref).with_layout(None)
            nodes[id] = _terminal(id, Parameter(type), (), type, whole.nodes[ref.node].name)
            parameters[ref] = Ref(id)
        members = {node.id for node in self.nodes}
        for node in self.nodes:
            inputs = tuple(parameters.get(ref, ref) for ref in node.inputs)
            after = tuple(id for id in node.after if id in members)
            nodes[node.id] = replace(node, inputs=inputs, after=after)
            for ref in node.inputs:
                if ref not in parameters and ref.node not in members:
                    nodes[ref.node] = replace(whole.nodes[ref.node], after=())
        for ref in self.outputs:
            id, type = next(ids), whole.type_of(ref).with_layout(None)
            nodes[id] = _terminal(id, Result(), (ref,), type, whole.nodes[ref.node].name)
        return Graph.from_nodes(nodes, whole.name, whole.metadata, whole.next_id)


def _terminal(id: int, op: Op, inputs: tuple[Ref, ...], type: TensorType, name: str) -> Node:
    name = f"{name}:{id}"  # nodes may share a name, but the inputs and outputs of a graph may not
    return Node(id, op, inputs, (type,), name, Origin(name))


def without_transfers(graph: Graph) -> tuple[Graph, dict[tuple[Ref, str], int]]:
    """The graph with its Transfer nodes cut out, and their ids by value and target place."""
    transfers = {Ref(n.id): n for n in graph.nodes.values() if isinstance(n.op, Transfer)}
    if not transfers:
        return graph, {}
    nodes = {}
    for node in graph.nodes.values():
        inputs = tuple(transfers[r].inputs[0] if r in transfers else r for r in node.inputs)
        if Ref(node.id) not in transfers:
            nodes[node.id] = replace(node, inputs=inputs)
    ids = {(node.inputs[0], node.op.attributes["target"]): node.id for node in transfers.values()}
    return Graph.from_nodes(nodes, graph.name, graph.metadata, graph.next_id), ids


def cut_into_stages(graph: Graph, assignments: Mapping[int, Assignment]) -> list[Stage]:
    """Each node joins the first stage of its place that comes late enough, so stages are few."""
    places = {assignment.place for assignment in assignments.values()}
    breaks = {ref for place in places for ref in place.needed_first(graph)}
    stages: list[Stage] = []
    number: dict[int, int] = {}
    for node in graph.order:
        if isinstance(node.op, Terminal):
            continue
        place = assignments[node.id].place if node.id in assignments else None
        waits = (number[ref.node] + (ref in breaks) for ref in node.edges if ref.node in number)
        later = range(max(waits, default=0), len(stages)) if place else ()
        number[node.id] = next((n for n in later if stages[n].place is place), len(stages))
        if number[node.id] == len(stages):
            stages.append(Stage(place))
        stages[number[node.id]].nodes.append(node)
    for position, stage in enumerate(stages):
        read = dict.fromkeys(ref for node in stage.nodes for ref in node.inputs)
        outside = (ref for ref in read if number.get(ref.node) != position)
        stage.inputs = [r for r in outside if not isinstance(graph.nodes[r.node].op, Constant)]
        stage.outputs = [
            ref
            for node in stage.nodes
            for ref in node.outputs
            if any(number.get(user.id) != position for user in graph.users(ref))
        ]
        if stage.place is None:
            stage.inputs, stage.outputs = list(stage.nodes[0].inputs), list(stage.nodes[0].outputs)
    return stages
