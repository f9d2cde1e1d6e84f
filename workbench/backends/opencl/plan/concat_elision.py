"""Concatenation with no copy: the kernel that makes a part writes it straight into the whole."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from workbench import ops
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.lowered_ops import anchor_of
from workbench.backends.opencl.plan.selection import Selector
from workbench.ir import Graph, Node, Ref


class Part(NamedTuple):
    """Where a node's only output lies in the output of the Concat `whole`."""

    whole: Node
    axis: int
    start: int


def find_parts(graph: Graph, selector: Selector) -> dict[int, Part]:
    """By node id. A part of several wholes lies in the last, and is copied to the others."""
    parts: dict[int, Part] = {}
    for whole in graph.order if selector.family.elides_concats else ():
        layout = whole.type.layout if whole.types else None
        if not isinstance(whole.op, ops.Concat) or (layout and layout.blocks):
            continue
        types = graph.input_types(whole)
        if any(type.dims is None for type in types):
            continue
        axis = whole.op.axis % whole.type.rank
        counts = [count for type in types if isinstance(count := type.shape[axis], int)]
        for position, ref in enumerate(whole.inputs) if len(counts) == len(types) else ():
            part = graph.nodes[ref.node]
            if (
                len(part.types) == 1
                and part.type.layout == layout
                and _writes_anyhow(part, selector)
            ):
                parts[part.id] = Part(whole, axis, sum(counts[:position]))
    return parts


def place_of(
    node: Node,
    alone: TensorView,
    parts: Mapping[int, Part],
    allocate: Callable[[Ref, tuple[int, ...]], TensorView],
) -> TensorView:
    """Where the first output of `node` lies, given the view that it would have on its own.

    `allocate` gives the memory of a whole, and the same again while its shape is the same.
    """
    chain, view = [], alone  # up to the whole that is part of nothing
    while node.id in parts:
        whole, axis, start = parts[node.id]
        chain.append((axis, start, view.shape[axis]))
        shape: Any = (*view.shape[:axis], whole.type.shape[axis], *view.shape[axis + 1 :])
        node, view = whole, allocate(Ref(whole.id), shape)
    for axis, start, count in reversed(chain):
        inside = view.sliced(axis, start, count)
        assert inside, "wholes have no blocks"
        view = inside
    return view


def _writes_anyhow(node: Node, selector: Selector) -> bool:
    op, _ = anchor_of(node)
    candidates = selector.candidates(op)
    return bool(candidates) and candidates[0].any_layout
