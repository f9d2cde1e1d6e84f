"""Ops that are defined by other ops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from workbench.common.errors import GraphError, UnknownRank
from workbench.ir.dims import Dim, SymbolicDim
from workbench.ir.evaluation import evaluate_graph
from workbench.ir.graph import Graph
from workbench.ir.op import Op, Types
from workbench.ir.table import postorder
from workbench.ir.terminals import Parameter
from workbench.ir.types import TensorType
from workbench.ir.value import Value


class FusedOp(Op, abstract=True):
    """Needs only `decompose`. Inference, evaluation and cost follow from it unless overridden."""

    def decompose(self, *inputs: Value) -> Value | Sequence[Value]:
        """The same outputs from simpler ops, given one Value for each operand."""
        raise NotImplementedError(f"{self.label} must define `decompose`")

    def decomposed(self, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outputs = self.decompose(*inputs)
        return (outputs,) if isinstance(outputs, Value) else tuple(outputs)

    def expansion(self, inputs: Types) -> Graph:
        """The decomposition as a graph of its own."""
        parameters = [Parameter(t)(name=f"input_{i}") for i, t in enumerate(inputs)]
        return Graph(parameters, self.decomposed(parameters), self.label)

    def infer(self, *inputs: TensorType) -> TensorType | Types:
        # A model's layers repeat each other. A size that a backend is tracing must not be hashed.
        sizes = (size for t in inputs for size in (*(t.dims or ()), *(t.content or ())))
        is_plain = all(type(size) in (int, SymbolicDim) or size is None for size in sizes)
        if is_plain and self.is_built_in() and not self.bodies:
            known = _cached_types(self, inputs)
            # An extent that only running can tell must get a new symbol each time.
            if all(y.symbols <= frozenset().union(*(x.symbols for x in inputs)) for y in known):
                return list(known)
        return self._decomposed_types(inputs)

    def _decomposed_types(self, inputs: Types) -> Types:
        outputs = self.decomposed([Parameter(t)() for t in inputs])
        if not self.effectful and not self.is_built_in():
            _require_repeatable(outputs)
        return [y.type for y in outputs]

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        types = tuple(map(TensorType.of_array, arrays))
        graph = self.expansion(types) if self.bodies else _cached_expansion(self, types)
        return evaluate_graph(graph, arrays)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        graph = self.expansion(inputs)
        try:
            return sum((n.op.flops(graph.input_types(n), n.types) for n in graph.order), start=0)
        except UnknownRank:
            return 0


def _require_repeatable(outputs: Sequence[Value]) -> None:
    """Otherwise the passes would fold a random op, or merge two of them, before it is lowered."""
    for value in postorder(outputs, lambda value: value.inputs):
        if value.op.effectful and not isinstance(value.op, Parameter):
            raise GraphError(f"it uses {value.op.label}, so its class must set `effectful = True`")


@lru_cache(maxsize=256)
def _cached_types(op: FusedOp, inputs: tuple[TensorType, ...]) -> Types:
    return op._decomposed_types(inputs)


@lru_cache(maxsize=256)
def _cached_expansion(op: FusedOp, inputs: tuple[TensorType, ...]) -> Graph:
    return op.expansion(inputs)
