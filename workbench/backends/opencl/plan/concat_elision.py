"""Where the parts of an `ElidedConcat` lie: each is a slice of the whole, so none is copied."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.lowered_ops import ElidedConcat
from workbench.ir import Graph, Node


class Part(NamedTuple):
    """Where a node's only output lies in the output of the Concat `whole`."""

    whole: Node
    axis: int
    start: int


def find_parts(graph: Graph) -> dict[int, Part]:
    """By the id of the node that computes the part."""
    parts = {}
    for whole in graph.order:
        if isinstance(whole.op, ElidedConcat):
            axis = whole.op.axis % whole.type.rank
            counts: list[Any] = [type.shape[axis] for type in graph.input_types(whole)]
            for position in whole.op.in_place:
                parts[whole.inputs[position].node] = Part(whole, axis, sum(counts[:position]))
    return parts


def place_of(
    node: Node,
    alone: TensorView,
    parts: Mapping[int, Part],
    allocate: Callable[[Node, tuple[int, ...]], TensorView],
) -> TensorView:
    """Where the first output of `node` lies, given the view that it would have on its own.

    `allocate(whole, shape)` gives the memory of a whole, which is the same for all its parts.
    """
    chain, view = [], alone  # a whole may itself be a part of another
    while node.id in parts:
        whole, axis, start = parts[node.id]
        chain.append((axis, start, view.shape[axis]))
        shape: Any = (*view.shape[:axis], whole.type.shape[axis], *view.shape[axis + 1 :])
        node, view = whole, allocate(whole, shape)
    for axis, start, count in reversed(chain):
        inside = view.sliced(axis, start, count)
        assert inside, "wholes have no blocks"
        view = inside
    return view
