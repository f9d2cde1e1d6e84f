"""Cutting a selection out as a model of its own, with the inputs that it had in the whole."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from workbench.ir import (
    Constant,
    Graph,
    InputError,
    Node,
    Ref,
    TensorType,
    Terminal,
    evaluate_graph,
)
from workbench.ir.tools import cut_subgraph
from workbench.runtime.inputs import as_input
from workbench.runtime.interpreter import require_runnable
from workbench.ui.builder.draft import Draft


class Cut:
    """The chosen nodes, those on any path between them, and their constants."""

    def __init__(self, draft: Draft, chosen: Iterable[Node]) -> None:
        ends = list(chosen)
        above = draft.above(ends)
        between = above & draft.below(ends)
        inside = [n for n in draft.order if n in between and not isinstance(n.op, Terminal)]
        if not inside:
            raise InputError("Select some ops to cut out; Shift and a click adds to the selection.")
        whole = self._whole = draft.part(above)
        ids = {node.id for node in inside}
        entering = (ref for node in inside for ref in node.inputs if ref.node not in ids)
        self._inputs = [
            ref
            for ref in dict.fromkeys(entering)
            if not isinstance(whole.nodes[ref.node].op, Constant)
        ]

        def leaves(node: Node, ref: Ref) -> bool:
            return not draft.is_used(node) or any(user.id not in ids for user in draft.users(ref))

        outputs = [whole.value(ref) for node in inside for ref in node.outputs if leaves(node, ref)]
        self.graph = cut_subgraph(whole, outputs, list(map(whole.value, self._inputs)))

    def recorded_inputs(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What reaches the cut when the whole runs on `arrays`; nothing, if some are missing."""
        before = cut_subgraph(self._whole, list(map(self._whole.value, self._inputs)))
        if not fitting_inputs(before, arrays).keys() >= set(before.input_names):
            return {}
        require_runnable(before)
        values = evaluate_graph(before, [as_input(n, arrays[n.name]) for n in before.parameters])
        return dict(zip(self.graph.input_names, values, strict=False))


def fitting_inputs(graph: Graph, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those of `arrays` that still suit the graph's input of their name."""
    named = (node for node in graph.parameters if node.name in arrays)
    return {
        node.name: arrays[node.name]
        for node in named
        if node.type.is_compatible(TensorType.of_array(arrays[node.name]))
    }
