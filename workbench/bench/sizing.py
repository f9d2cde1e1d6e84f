"""How much there is of a graph: its nodes, and the memory that its values take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from workbench.ir import Constant, Graph, TensorType, Terminal
from workbench.profiling.memory import first_fit_plan, fixed_bytes, pool_size, temporaries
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
        "temporaries": [graph.type_of(ref) for ref in temporaries(graph)],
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


def _amount(types: Sequence[TensorType]) -> Amount:
    sizes = [fixed_bytes(type) for type in types]
    return Amount(len(sizes), sum(filter(None, sizes)), sizes.count(None))
