"""A modelled buffer plan, for backends that have none to show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from workbench.ir import Graph, Ref, TensorType, Terminal
from workbench.runtime import BufferUse


def pool_size(buffers: Iterable[BufferUse]) -> int:
    return max((use.offset + use.size for use in buffers), default=0)


def first_fit_plan(
    graph: Graph,
    steps: Sequence[int | None] | None = None,
    extents: Mapping[str, int] | None = None,
) -> list[BufferUse]:
    """Each temporary at the lowest offset that is free.

    Times are positions in `steps`, which has the node of each piece of work; by default, the
    nodes that do work, in order. A node that is not among them hands its operands on.
    """
    if steps is None:
        steps = [node.id for node in graph.order if not isinstance(node.op, Terminal)]
    finish = {id: step for step, id in enumerate(steps) if id is not None}
    start = {id: step for step, id in reversed(list(enumerate(steps))) if id is not None}
    last_read: dict[Ref, int] = {}
    for node in reversed(graph.order):
        handed_on = () if node.op.reads_shapes_only else map(last_read.get, node.outputs)
        step = finish.get(node.id, max(filter(None, handed_on), default=0))
        for ref in node.inputs:
            last_read[ref] = max(last_read.get(ref, 0), step)
    live: list[BufferUse] = []
    plan = []
    timed = (ref for ref in temporaries(graph) if ref.node in start)
    for ref in sorted(timed, key=lambda ref: start[ref.node]):
        if size := fixed_bytes(graph.type_of(ref).substitute(extents or {})):
            first, last = start[ref.node], max(finish[ref.node], last_read.get(ref, 0))
            live = [use for use in live if use.last >= first]
            live.append(BufferUse(ref.node, _lowest_gap(live, size), size, first, last))
            plan.append(live[-1])
    return sorted(plan, key=lambda use: (use.last, use.node))


def temporaries(graph: Graph) -> list[Ref]:
    outputs = {node.inputs[0] for node in graph.results}
    work = (node for node in graph.order if not isinstance(node.op, Terminal))
    return [ref for node in work for ref in node.outputs if ref not in outputs]


def fixed_bytes(type: TensorType) -> int | None:
    return nbytes if type.is_static and isinstance(nbytes := type.nbytes, int) else None


def _lowest_gap(taken: Iterable[BufferUse], size: int) -> int:
    offset = 0
    for use in sorted(taken, key=lambda use: use.offset):
        if use.offset - offset >= size:
            break
        offset = use.offset + use.size
    return offset
