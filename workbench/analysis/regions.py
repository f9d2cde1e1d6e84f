"""The part of a graph that one step rewrote, before and after, as two graphs of the same inputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence

from workbench.ir import (
    Constant,
    Graph,
    Module,
    Node,
    Parameter,
    Ref,
    Result,
    Step,
    TensorType,
    Value,
    postorder,
)
from workbench.ir.cutting import cut_values

_LONGEST_BRIDGE = 8  # nodes between what one side reads and what the other does

Nodes = Mapping[int, Node]


class Rewrite:
    """One step, seen from `module`, which stands just after it.

    `pairs` lists each value of the graph before with the one that must equal it afterwards.
    """

    def __init__(self, step: Step, module: Module) -> None:
        self.step = step
        self.after: Nodes = module.nodes
        self.before: Nodes = ChainMap({id: was for id, was, _ in step.changes if was}, module.nodes)
        self._moved = dict(step.replaced)
        self.added = {node.id for node in step.added}
        self.edited = {
            now.id: now for _, was, now in step.changes if was and now and self._differs(was, now)
        }
        self.pairs = [
            (old, self._successor(old))
            for old in self._moved
            if old.node in self.before
            and old.node not in self.added
            and self._successor(old).node in self.after
        ]
        # An edit in place may change a value, as long as the step also edits all that reads it.
        touched = {*self.added, *self.edited}
        for node in self.edited.values():
            for ref in node.outputs[: len(self.before[node.id].types)]:
                readers = module.users(ref)
                if isinstance(node.op, Result) or any(user.id not in touched for user in readers):
                    self.pairs.append((ref, ref))
        self.olds, self.news = ([pair[side] for pair in self.pairs] for side in (0, 1))

    @property
    def old_nodes(self) -> list[Node]:
        """The nodes whose work the step took over or changed, as they were."""
        ids = {*(node.id for node in self.step.removed), *(ref.node for ref in self.olds)}
        return [self.before[id] for id in {*ids, *self.edited}]

    def type_of(self, ref: Ref) -> TensorType:
        return self.before[ref.node].types[ref.output]

    def is_computed(self, ref: Ref) -> bool:
        """Whether the step made or changed the node that computes this value."""
        is_new = ref.node in self.added or ref.node in self.edited
        return is_new and not isinstance(self.after[ref.node].op, Constant)

    def _successor(self, ref: Ref) -> Ref:
        for _ in self._moved:  # a step may replace what it has just put in
            if ref not in self._moved:
                break
            ref = self._moved[ref]
        return ref

    def _differs(self, was: Node, now: Node) -> bool:
        if was.op is not now.op or len(was.inputs) != len(now.inputs):
            return True
        pairs = zip(was.inputs, now.inputs, strict=True)
        return any(old != new and self._successor(old) != new for old, new in pairs)

    def graphs(self) -> tuple[Graph, Graph, list[Ref]]:
        """The nodes that went, those that came, and the values that their parameters stand for."""
        olds, news = self.olds, self.news
        gone = {node.id for node in self.step.removed}
        replaced = {old.node for old in olds}
        old_part, new_part = {*gone, *replaced, *self.edited}, {*self.added, *self.edited}
        old_edge, new_edge = _edge(self.before, olds, old_part), _edge(self.after, news, new_part)
        # A node that has other users stays, though the rewrite looked through it.
        bridges = _between(self.before, {*old_edge} - {*new_edge}, {*new_edge} - {*old_edge})
        bridges |= _between(self.after, {*new_edge} - {*old_edge}, {*old_edge})
        shared = bridges | ((replaced - gone) - self.edited.keys())
        old_part, new_part = old_part | shared, new_part | shared
        edge = [
            *dict.fromkeys(_edge(self.before, olds, old_part) + _edge(self.after, news, new_part))
        ]
        both: Nodes = ChainMap(self.after, self.before)  # type: ignore[arg-type]
        return (
            _cut(self.before, both, edge, olds, old_part, f"before {self.step.rule}"),
            _cut(self.after, both, edge, news, new_part, f"after {self.step.rule}"),
            edge,
        )


def _is_inside(node: Node, part: Collection[int]) -> bool:
    repeatable = isinstance(node.op, Result) or (node.op.can_evaluate and not node.op.effectful)
    return isinstance(node.op, Constant) or (node.id in part and repeatable)


def _inside(nodes: Nodes, outputs: Sequence[Ref], part: Collection[int]) -> list[Node]:
    def needs(refs: Sequence[Ref]) -> list[int]:
        return [ref.node for ref in refs if _is_inside(nodes[ref.node], part)]

    return [nodes[id] for id in postorder(needs(outputs), lambda id: needs(nodes[id].inputs))]


def _edge(nodes: Nodes, outputs: Sequence[Ref], part: Collection[int]) -> list[Ref]:
    """The values from outside `part` that `outputs` are computed from."""
    read = (ref for node in _inside(nodes, outputs, part) for ref in node.inputs)
    return [ref for ref in (*read, *outputs) if not _is_inside(nodes[ref.node], part)]


def _between(nodes: Nodes, ends: Collection[Ref], starts: Collection[Ref]) -> set[int]:
    """The nodes on short paths from `starts` to `ends`, those that give `ends` included."""
    reaches: dict[tuple[int, int], bool] = {}

    def visit(id: int, room: int) -> bool:
        if (id, room) not in reaches:
            found = [
                ref in starts or (room > 0 and visit(ref.node, room - 1))
                for ref in nodes[id].inputs
            ]
            reaches[id, room] = any(found)
        return reaches[id, room]

    for end in ends if starts else ():
        visit(end.node, _LONGEST_BRIDGE)
    return {id for (id, _), found in reaches.items() if found}


def _cut(
    nodes: Nodes,
    holders: Nodes,
    edge: Sequence[Ref],
    outputs: Sequence[Ref],
    part: Collection[int],
    name: str,
) -> Graph:
    parameters = {
        ref: Parameter(holders[ref.node].types[ref.output].plain())(name=f"input_{number}")
        for number, ref in enumerate(edge)
    }

    def given(ref: Ref) -> Value | None:
        return None if _is_inside(nodes[ref.node], part) else parameters[ref]

    values = cut_values(nodes, outputs, given, keep_types=True)
    return Graph(list(parameters.values()), values, name)
