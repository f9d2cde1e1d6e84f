"""How much there is of a graph: its nodes, and the memory that its values take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.ir import Constant, Graph, Ref, TensorType, Terminal
from workbench.runtime import BufferUse


class Amount(NamedTuple):
    """`unsized` of the values have no fixed shape, and are left out of `bytes`."""

    values: int
    bytes: int
    unsized: int


class Sizing(NamedTuple):
    """`pool` is the bytes that the temporaries need once they take turns in one pool."""

    nodes: int
    amounts: dict[str, Amount]
    pool: int
    element_types: list[str]
    ops: dict[str, int]


def size_up(graph: Graph, buffers: Sequence[BufferUse] = ()) -> Sizing:
    """`buffers` is a backend's memory plan. With none, the pool is that of a first-fit plan."""
    work = [node for node in graph.order if not isinstance(node.op, Terminal)]
    kinds = {
        "constants": [node.type for node in graph.order if isinstance(node.op, Constant)],
        "inputs": [node.type for node in graph.parameters],
        "outputs": list(graph.output_types),
        "temporaries": [graph.type_of(ref) for ref in _temporaries(graph)],
    }
    shapes = (", ".join(repr(type.plain()) for type in node.types) for node in work)
    ops = Counter(f"{node.op.label} -> {shape}" for node, shape in zip(work, shapes, strict=True))
    return Sizing(
        nodes=len(work),
        amounts={kind: _amount(types) for kind, types in kinds.items()},
        pool=pool_size(buffers or first_fit_plan(graph)),
        element_types=sorted({str(type.dtype) for node in graph.order for type in node.types}),
        ops=dict(ops.most_common()),
    )


def pool_size(buffers: Iterable[BufferUse]) -> int:
    return max((use.offset + use.size for use in buffers), default=0)


def first_fit_plan(graph: Graph) -> list[BufferUse]:
    """Each temporary at the lowest offset that is free. Times count the nodes that do work."""
    temporaries = set(_temporaries(graph))
    live: dict[Ref, BufferUse] = {}
    plan = []
    work = (entry for entry in graph.schedule if not isinstance(entry[0].op, Terminal))
    for step, (node, expired) in enumerate(work):
        for ref in node.outputs:
            if ref in temporaries and (size := _bytes(graph.type_of(ref))):
                live[ref] = BufferUse(node.id, _lowest_gap(live.values(), size), size, step, step)
        plan += [live.pop(ref)._replace(last=step) for ref in sorted(expired) if ref in live]
    return plan


def _lowest_gap(taken: Iterable[BufferUse], size: int) -> int:
    offset = 0
    for use in sorted(taken, key=lambda use: use.offset):
        if use.offset - offset >= size:
            break
        offset = use.offset + use.size
    return offset


def _temporaries(graph: Graph) -> list[Ref]:
    outputs = {node.inputs[0] for node in graph.results}
    work = (node for node in graph.order if not isinstance(node.op, Terminal))
    return [ref for node in work for ref in node.outputs if ref not in outputs]


def _bytes(type: TensorType) -> int | None:
    return nbytes if type.is_static and isinstance(nbytes := type.nbytes, int) else None


def _amount(types: Sequence[TensorType]) -> Amount:
    sizes = [_bytes(type) for type in types]
    return Amount(len(sizes), sum(filter(None, sizes)), sizes.count(None))
