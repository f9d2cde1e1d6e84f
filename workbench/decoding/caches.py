"""Finding a decoder's caches: the inputs that take one of its outputs in the next call."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from workbench.ir import Dim, DType, Graph, InputError, Node, Ref
from workbench.ir.types import may_equal

# What sets the name of a cache's input apart from that of its output.
_TENSES = re.compile(
    r"past_key_values|present_key_values|past|present|new|next|output|input|out|in"
)


class NoDecoder(InputError):
    def __init__(self, graph: Graph, reason: str) -> None:
        super().__init__(f"{graph.name!r} is no decoder: {reason}.")


class Cache(NamedTuple):
    """`shape` is that of an empty one for a batch of 1. With no `axis`, it never grows."""

    input: int
    output: int
    dtype: DType
    shape: tuple[int, ...]
    batch_axis: int | None
    axis: int | None

    def empty(self, batch: int) -> np.ndarray:
        shape = [batch if axis == self.batch_axis else n for axis, n in enumerate(self.shape)]
        return np.zeros(shape, self.dtype.numpy)


def find_caches(graph: Graph, batches: Collection[Dim]) -> tuple[Cache, ...]:
    """`batches` holds the extents that may stand for the batch."""
    inputs = [x for x in graph.parameters if _may_be_cache(x) and "mask" not in x.name.lower()]
    pairs = _pairs_by_name(inputs, graph.results) or _pairs_by_flow(graph, inputs)
    if not pairs:
        raise NoDecoder(
            graph, "it has no KV cache among its inputs and outputs; export it with one"
        )
    return tuple(_cache(graph, past, present, batches) for past, present in pairs.items())


def _may_be_cache(node: Node) -> bool:
    return node.type.dtype.is_float and len(node.type.dims or ()) >= 3


def _may_continue(past: Node, present: Node) -> bool:
    """It may grow along one axis, but not the last, which would make logits a candidate."""
    before, after = past.type.shape, present.type.dims or past.type.shape
    if past.type.dtype is not present.type.dtype or len(before) != len(after):
        return False
    fits = list(map(may_equal, before, after))
    return fits[-1] and fits.count(False) <= 1


def _pairs_by_name(inputs: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Node]:
    """All of them or none. Names come first, since an If hides the flow from each to each."""

    def stem(node: Node) -> str:
        return re.sub(r"[\W_]", "", _TENSES.sub("", node.name.lower()))

    by_stem = {stem(node): node for node in outputs}
    pairs = {x: y for x in inputs if (y := by_stem.get(stem(x))) and _may_continue(x, y)}
    return pairs if len(set(pairs.values())) == len(inputs) else {}


def _pairs_by_flow(graph: Graph, inputs: Sequence[Node]) -> dict[Node, Node]:
    """Each input takes the nearest free output. Those of one node pair up in operand order."""
    places = {node: place for place, node in enumerate(graph.parameters)}
    offers = []
    for present in graph.results:
        level, seen = [present.inputs[0]], set()
        for distance in range(len(graph.nodes)):
            nodes = [graph.nodes[ref.node] for ref in level]
            near = [x for x in nodes if x in inputs and _may_continue(x, present)]
            offers += [
                ((distance, present.inputs[0].output, n), x, present) for n, x in enumerate(near)
            ]
            seen.update(level)
            level = _operands(nodes, seen)
            if near or not level:
                break
    pairs: dict[Node, Node] = {}
    for _, past, present in sorted(offers, key=lambda offer: offer[0]):
        if past not in pairs and present not in pairs.values():
            pairs[past] = present
    return dict(sorted(pairs.items(), key=lambda pair: places[pair[0]]))


def _operands(nodes: Sequence[Node], seen: Collection[Ref]) -> list[Ref]:
    refs = (ref for node in nodes if not node.op.reads_shapes_only for ref in node.inputs)
    return list(dict.fromkeys(ref for ref in refs if ref not in seen))


def _cache(graph: Graph, past: Node, present: Node, batches: Collection[Dim]) -> Cache:
    before = past.type.shape
    after = present.type.dims or before
    # A file may name an extent that the model fixes, such as the depth of a head.
    known = [
        next((n for n in pair if isinstance(n, int)), None)
        for pair in zip(before, after, strict=True)
    ]
    free = [axis for axis, extent in enumerate(known) if extent is None]
    batch_axis = next((axis for axis in free if before[axis] in batches), None)
    if batch_axis is None and len(free) == 2:
        # Under a name of its own, it is the one that does not change. The length may come first.
        kept = (axis for axis in free if after[axis] in (before[axis], *batches))
        batch_axis = next(kept, free[0])
    growing = [axis for axis in free if axis != batch_axis]
    if len(growing) > 1:
        raise NoDecoder(
            graph,
            f"its cache {past.name!r} is {past.type}, and it does not tell which extent grows. "
            "Give `load` the others, as `shapes=`",
        )
    axis = growing[0] if growing else None
    if axis is None and not past.type.is_compatible(present.type):
        raise NoDecoder(
            graph, f"its cache {past.name!r} is fixed at {past.type}, so it cannot grow"
        )
    shape = tuple(0 if n == axis else 1 if size is None else size for n, size in enumerate(known))
    position, output = graph.parameters.index(past), graph.results.index(present)
    return Cache(position, output, past.type.dtype, shape, batch_axis, axis)
