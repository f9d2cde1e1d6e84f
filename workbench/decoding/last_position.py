"""A decoder's graph as a Decoder compiles it: with the logits of the last position alone."""

from __future__ import annotations

from dataclasses import replace

from workbench import ops
from workbench.decoding.signature import Signature
from workbench.ir import Graph, Module, Node, TensorType, Value, dims
from workbench.ir.copying import with_input_types
from workbench.ops.elementwise import Elementwise
from workbench.ops.foreign import Composite

_EVICTS = ("sliding_window_cache", 1)


def for_decoding(graph: Graph, signature: Signature) -> Graph:
    """Its nodes keep their ids. Outputs that are neither logits nor caches stay as they are."""
    graph = _without_eviction(_with_known_cache_extents(graph, signature))
    logits = graph.outputs[signature.logits]
    if len(logits.type.dims or ()) != 3 or logits.shape[1] == 1:
        return graph
    module = Module(graph)
    reader = module.call(graph.results[signature.logits].id)
    while (x := reader.inputs[0]).user_count == 1 and _works_by_position(x):
        reader = x.stored
    # A slice is a view, where a gather would be a kernel. The reshape says that it is not empty.
    last = x[:, -1:].reshape(x.shape[0], 1, x.shape[2])
    with module.edit("keep_last_position") as edit:
        edit.update(reader.node.id, inputs=(last, *reader.inputs[1:]))
    module.refine_types()
    return module.snapshot()


def _with_known_cache_extents(graph: Graph, signature: Signature) -> Graph:
    """A file may leave the depth of a head open, which kernels would then have to do too."""
    types: list[TensorType] = [node.type for node in graph.parameters]
    binding = {
        symbol: cache.shape[axis]
        for cache in signature.caches
        for axis, extent in enumerate(types[cache.input].shape)
        if axis not in (cache.axis, cache.batch_axis) and (symbol := dims.symbol_name(extent))
    }
    return with_input_types(graph, [t.substitute(binding) for t in types]) if binding else graph


def evicting_nodes(graph: Graph) -> list[Node]:
    """The attention layers whose caches hold only a window of the text."""
    return [x for x in graph.order if isinstance(x.op, Composite) and _EVICTS in x.op.settings]


def _without_eviction(graph: Graph) -> Graph:
    """A cache that drops what has left its window gives the same logits if it keeps it.

    It can then grow in place, like the others, and be cut back to any earlier length.
    """
    if not (nodes := evicting_nodes(graph)):
        return graph
    module = Module(graph)
    for node in nodes:
        assert isinstance(node.op, Composite)
        settings = tuple(each for each in node.op.settings if each != _EVICTS)
        with module.edit("keep_whole_cache") as edit:
            edit.update(node.id, op=replace(node.op, settings=settings))
    module.refine_types()
    return module.snapshot()


def _works_by_position(y: Value) -> bool:
    """Whether each position of `y` comes from that of its first operand, and from weights."""
    x, *others = y.inputs or [y]
    if x == y or x.type.dims is None or x.shape[:-1] != y.shape[:-1]:
        return False
    if not all(other.type.is_static for other in others):
        return False
    if isinstance(y.op, ops.MatMul):
        return not y.op.transpose_a and others[0].rank == 2
    if isinstance(y.op, ops.RMSNorm | ops.LayerNorm):
        return y.op.axis % x.rank == x.rank - 1 and all(other.rank < 2 for other in others)
    is_elementwise = isinstance(y.op, Elementwise)
    return isinstance(y.op, ops.BlockQuantizedMatMul) or (
        is_elementwise and all(other.type.size in (1, y.shape[-1]) for other in others)
    )
