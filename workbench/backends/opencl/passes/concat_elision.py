"""Concat elision: the kernel that computes a part writes it straight into the whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from workbench import ops
from workbench.backends.opencl.lowered_ops import ElidedConcat, anchor_of
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.plan.support import declines
from workbench.ir import Graph, Module, Node
from workbench.rewrite import Pass


class ElideConcats(Pass):
    name = "elide_concats"
    description = "Kernels write their results straight into the Concat that joins them."
    enters_bodies = False

    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        wholes = [node for node in graph.order if isinstance(node.op, ops.Concat)]
        on_host = find_shape_arithmetic(graph).nodes if wholes else frozenset()
        # A value that is part of several wholes lies in the last, and is copied to the others.
        homes = {
            whole.inputs[position]: (whole.id, position)
            for whole in wholes
            for position in self._writable_parts(graph, whole)
            if on_host.isdisjoint((whole.id, whole.inputs[position].node))
        }
        in_place: defaultdict[int, list[int]] = defaultdict(list)
        for id, position in sorted(homes.values()):
            in_place[id].append(position)
        for id, positions in in_place.items():
            whole = graph.nodes[id]
            op = ElidedConcat(whole.op.attributes["axis"], tuple(positions))
            with module.edit("elide_concat", self.description) as edit:
                edit.update(id, op=op, types=whole.types)

    def _writable_parts(self, graph: Graph, whole: Node) -> Iterator[int]:
        """The positions of the operands whose kernels can store into a slice of `whole`."""
        layout, types = whole.type.layout, graph.input_types(whole)
        # A second candidate is a user's own, which expects to do the copying.
        if len(self._selector.candidates(whole.op)) > 1 or (layout and layout.blocks):
            return
        axis = whole.op.attributes["axis"]
        has_fixed_starts = all(t.dims and isinstance(t.shape[axis], int) for t in types)
        if not has_fixed_starts or declines(self._selector, graph.call(whole.id)):
            return
        for position, ref in enumerate(whole.inputs):
            part = graph.nodes[ref.node]
            if (
                len(part.types) == 1
                and part.type.layout == layout
                and self._takes_strides(graph, part)
            ):
                yield position

    def _takes_strides(self, graph: Graph, node: Node) -> bool:
        candidates = self._selector.candidates(anchor_of(node)[0])
        if not (candidates and candidates[0].any_layout):
            return False
        return declines(self._selector, graph.call(node.id)) is None
