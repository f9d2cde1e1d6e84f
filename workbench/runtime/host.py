"""The place of last resort, where NumPy runs a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ir import Graph, Node, StoredCall, Terminal, evaluate_graph, evaluate_node
from workbench.ir.evaluation import Arrays, Datum
from workbench.runtime.interpreter import Interpreter, node_event
from workbench.runtime.placement import Place
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import Runner


class Host(Place):
    """NumPy, for what a device declines."""

    name = "host"

    def declines(self, call: StoredCall) -> str | None:
        return Interpreter().declines(call)

    def prepare(self, stage: Graph, whole: Graph) -> Runner:
        return _HostRunner(stage)


class _HostRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Any]
    ) -> Sequence[Datum]:
        arrays = list(map(np.asarray, inputs))
        if recorder is None:
            return evaluate_graph(self._graph, arrays)

        def recorded(node: Node, operands: Arrays) -> Arrays:
            start = recorder.now()
            outputs = evaluate_node(node, operands)
            if not isinstance(node.op, Terminal):
                with recorder.paused() as end:
                    event = node_event(node, "host", start, end - start, operands, outputs)
                    recorder.add(event._replace(device=Host.name))
                    for ref, output in zip(node.outputs, outputs, strict=True):
                        if recorder.observer:
                            recorder.observer(ref, output)
            return outputs

        return evaluate_graph(self._graph, arrays, recorded)
