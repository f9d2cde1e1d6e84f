"""What each pass bought, and what each node lost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.ir import Constant, Node, Step, Terminal
from workbench.ir.table import with_bodies
from workbench.rewrite import PassRecord, Trace


class Size(NamedTuple):
    """`nodes` leaves out parameters, constants and results."""

    nodes: int
    constant_bytes: int


class NodeError(NamedTuple):
    """`error` is the root mean square of the change, over that of the node's true output."""

    node: Node
    error: float
    step: Step

    def __repr__(self) -> str:
        return f"{self.node}: {self.error:.2g}"


def sizes(trace: Trace) -> list[tuple[PassRecord | None, Size]]:
    """The size of the source, with None for its pass, and then of the graph after each pass."""
    nodes, data = _size(trace.source.order)
    found: list[tuple[PassRecord | None, Size]] = [(None, Size(nodes, data))]
    for record in trace.passes:
        changes = [c for step in trace.steps[record.start : record.stop] for c in step.changes]
        gone = _size([change.before for change in changes if change.before])
        come = _size([change.after for change in changes if change.after])
        nodes += come.nodes - gone.nodes
        data += come.constant_bytes - gone.constant_bytes
        found.append((record, Size(nodes, data)))
    return found


def _size(nodes: Sequence[Node]) -> Size:
    return Size(sum(not isinstance(node.op, Terminal) for node in nodes), constant_bytes(nodes))


def constant_bytes(nodes: Iterable[Node]) -> int:
    """The size of the constants among these nodes and in their bodies."""
    return sum(n.op.tensor.nbytes for n in with_bodies(nodes) if isinstance(n.op, Constant))


def node_errors(trace: Trace) -> list[NodeError]:
    """The error that int8 or f16 brings to each node by itself, the worst first."""
    found = []
    for record in trace.passes:
        for step in trace.steps[record.start : record.stop] if record.changes_values else ():
            if step.rule == record.name and step.replaced and step.check:
                replaced = step.replaced[0][0].node
                node = next((was for id, was, _ in step.changes if id == replaced), None)
                found += [NodeError(node, step.check.error, step)] if node else []
    return sorted(found, key=lambda row: -row.error)
