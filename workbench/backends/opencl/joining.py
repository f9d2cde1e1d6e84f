"""Concatenation with no copy: the kernel that makes a part writes it straight into the whole."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from workbench import ops
from workbench.backends.opencl.fused_kernel import anchor_of
from workbench.backends.opencl.selection import Selector
from workbench.backends.opencl.tensors import TensorView
from workbench.ir import Graph, Node


class Part(NamedTuple):
    """Where a node's only output lies in the output of the Concat `whole`."""

    whole: Node
    axis: int
    start: int


def find_parts(graph: Graph, selector: Selector) -> dict[int, Part]:
    """By node id. A part of several wholes lies in the last, and is copied to the others."""
    parts: dict[int, Part] = {}
    for whole in graph.order if selector.family.joins_in_place else ():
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


class Wholes:
    """The memory of one plan's concatenations, which is laid out when the first part is."""

    def __init__(self, parts: Mapping[int, Part]) -> None:
        self._parts = parts
        self._views: dict[int, TensorView] = {}

    def output(self, node: Node, alone: TensorView) -> TensorView:
        """Where the first output of `node` lies, given the view that it would have on its own."""
        chain = []  # up to a node that is laid out already, or is part of nothing
        while node.id not in self._views and node.id in self._parts:
            whole, axis, start = self._parts[node.id]
            chain.append((node, axis, start, alone))
            shape = (*alone.shape[:axis], whole.type.shape[axis], *alone.shape[axis + 1 :])
            node, alone = whole, TensorView.allocate(alone.dtype, shape, whole.type.layout)  # type: ignore[arg-type]
        view = self._views.setdefault(node.id, alone)
        for part, axis, start, own in reversed(chain):
            inside = view.sliced(axis, start, own.shape[axis])
            # Parts that do not fit together are for the Concat to report.
            view = self._views[part.id] = inside if inside and inside.shape == own.shape else own
        return view


def _writes_anyhow(node: Node, selector: Selector) -> bool:
    op, _ = anchor_of(node)
    candidates = selector.candidates(op)
    return bool(candidates) and candidates[0].any_layout
