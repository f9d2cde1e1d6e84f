"""The choices for "f16": each node is in f16 or stays in f32."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from workbench.ir import DType, Graph, Node, Ref, evaluate_graph, evaluate_node
from workbench.ir.evaluation import Arrays
from workbench.passes.precision.half import ConvertToF16, convertible
from workbench.quantization.choices import FLOAT, Choices, Levels, Option, Unit
from workbench.quantization.gradients import Probe
from workbench.quantization.progress import Stages
from workbench.quantization.samples import Samples
from workbench.rewrite import Pass

_SAFE = float(np.finfo(np.float16).max) / 2  # other samples may well give larger values


class HalfChoices(Choices):
    def __init__(self, graph: Graph, samples: Samples | None, stages: Stages) -> None:
        self._graph, nodes = graph, convertible(graph)
        errors = dict.fromkeys(nodes, 0.0)
        if samples is not None and nodes:
            large = self._large_values(samples, stages)
            self._add_rounding_errors(errors, samples, stages)
            errors |= {n: math.inf for n in nodes if large.intersection((*n.inputs, *n.outputs))}
        self.units = [self._unit(node, error) for node, error in errors.items()]

    def kept_units(self, named: Collection[int]) -> set[int]:
        def parts(node: Node) -> list[int]:
            return [
                node.id,
                *(x.node.id for x in self._graph.call(node.id).inputs if x.is_constant),
            ]

        nodes = (unit.nodes[0] for unit in self.units)
        return {place for place, node in enumerate(nodes) if any(id in named for id in parts(node))}

    def pass_for(self, levels: Levels, named: Collection[int]) -> Pass:
        return _KeepingIds(
            {u.nodes[0].id for u, wide in zip(self.units, levels, strict=True) if wide}
        )

    def _unit(self, node: Node, error: float) -> Unit:
        weights = {x for x in self._graph.call(node.id).inputs if x.is_constant}
        nbytes = sum(x.array.nbytes // x.user_count for x in weights if x.dtype is DType.f32)
        return Unit((node,), (Option("f16", error, nbytes // 2, 0), Option(FLOAT, 0.0, nbytes, 1)))

    def _large_values(self, samples: Samples, stages: Stages) -> set[Ref]:
        """Those that come near overflow on any sample that is not held out."""
        graph, held_out = self._graph, set(samples.held_out)
        large: set[Ref] = set()

        def watching(node: Node, operands: Arrays) -> Arrays:
            results = evaluate_node(node, operands)
            inputs = [(r, x) for r, x in zip(node.inputs, operands, strict=True) if r in fed]
            for ref, x in (
                (*inputs, *zip(node.outputs, results, strict=True)) if node.inputs else ()
            ):
                if x.dtype == np.float32 and np.abs(x).max(where=np.isfinite(x), initial=0) > _SAFE:
                    large.add(ref)
            return results

        fed = {x.ref for x in graph.inputs}
        for index in stages("Calibrating", range(len(samples))):
            run_node = evaluate_node if index in held_out else watching
            samples.expect(index, evaluate_graph(graph, samples.inputs(index), run_node))
        return large

    def _add_rounding_errors(
        self, errors: dict[Node, float], samples: Samples, stages: Stages
    ) -> None:
        calls = {node: self._graph.call(node.id) for node in errors}
        results = [y for call in calls.values() for y in call.outputs]
        probe = Probe(self._graph, results, [x for call in calls.values() for x in call.inputs])
        for values, gradients in probe.runs(samples, stages):
            for node, call in calls.items():
                narrow = _as_f16(evaluate_node(node, _as_f16([values[x] for x in call.inputs])))
                for y, actual in zip(call.outputs, narrow, strict=True):
                    with np.errstate(all="ignore"):
                        change = np.where(actual == values[y], 0, actual - values[y]) * gradients[y]
                        error = float(np.square(change, dtype=np.float64).sum())
                    errors[node] += math.inf if math.isnan(error) else error
        self.notes = probe.notes


class _KeepingIds(ConvertToF16):
    name = ConvertToF16.name

    def __init__(self, ids: set[int]) -> None:
        super().__init__()
        self._ids = ids

    def kept(self, graph: Graph) -> set[int]:
        return self._ids


def _as_f16(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    with np.errstate(over="ignore"):
        return [
            x.astype(np.float16).astype(x.dtype) if x.dtype == np.float32 else x for x in arrays
        ]
