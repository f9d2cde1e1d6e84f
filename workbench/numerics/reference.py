"""Running a graph in f64, to tell what is rounding from what is not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench import ops
from workbench.ir import (
    Constant,
    DType,
    FusedOp,
    Graph,
    Node,
    WorkbenchError,
    evaluate_graph,
    evaluate_node,
    evaluate_op,
)
from workbench.ir.evaluation import Arrays
from workbench.numerics.tolerance import may_round_to_int8
from workbench.ops.logic import Comparison
from workbench.ops.reduction import ArgReduction
from workbench.ops.unary import Stepped

_DECIDING = Stepped | Comparison | ArgReduction | ops.Convert | ops.TopK | ops.Unique


def run_precisely(
    graph: Graph, inputs: Arrays, jitter: float = 0.0, seed: int = 0, in_int8: bool = False
) -> Arrays:
    """The outputs with all arithmetic in f64, rounded at the end to the graph's own types.

    Explicit conversions still round. With `jitter`, every float that a node may have rounded is
    moved at random by up to that much of itself, which shows how far rounding could take a result.
    An op that only decides, such as Floor or Less, reads inputs and constants as they are: no
    rounding can excuse a tie that is broken the wrong way there.
    With `in_int8`, each product whose accuracy level allows it rounds its input, as kernels do.
    """
    generator = np.random.default_rng(seed)
    given: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # (shaken, unmoved), by the first's id

    def run(graph: Graph, inputs: Sequence[np.ndarray]) -> Arrays:
        def run_node(node: Node, operands: Arrays) -> Arrays:
            types = graph.input_types(node)
            if isinstance(node.op, ops.ControlFlow) and node.op.bodies:
                return node.op.execute_on_host(run, *operands)
            if isinstance(node.op, FusedOp) and node.op.bodies:
                return run(node.op.expansion(types), operands)
            if in_int8 and isinstance(node.op, ops.BlockQuantizedMatMul):
                operands = [node.op.rounded(operands[0]), *operands[1:]]
            elif in_int8 and isinstance(node.op, FusedOp) and may_round_to_int8([node]):
                return run(node.op.expansion(types), operands)
            if isinstance(node.op, _DECIDING):
                operands = [given[id(x)][1] if id(x) in given else x for x in operands]
            try:
                outputs = evaluate_op(node.op, operands, [_wide(t.dtype) for t in node.types])
            except (WorkbenchError, TypeError):  # an op that is bound to its element type
                narrow = [_rounded(x, t.dtype) for x, t in zip(operands, types, strict=True)]
                outputs = evaluate_node(node, narrow)
            if isinstance(node.op, Stepped):
                return outputs
            return [shaken(y, is_given=isinstance(node.op, Constant)) for y in outputs]

        return evaluate_graph(graph, [x if id(x) in given else shaken(x) for x in inputs], run_node)

    def shaken(x: np.ndarray, is_given: bool = False) -> np.ndarray:
        x = _rounded(x, _wide(DType.of(x.dtype)))
        if not jitter or x.dtype != np.float64:
            return x
        moved = np.asarray(x * generator.uniform(1 - jitter, 1 + jitter, x.shape))
        if is_given:
            given[id(moved)] = moved, x
        return moved

    with np.errstate(all="ignore"):
        outputs = run(graph, [shaken(x, is_given=True) for x in inputs])
        return [_rounded(y, t.dtype) for y, t in zip(outputs, graph.output_types, strict=True)]


def _wide(dtype: DType) -> DType:
    return DType.f64 if dtype.is_float and dtype.bits >= 16 else dtype


def _rounded(x: np.ndarray, dtype: DType) -> np.ndarray:
    return np.asarray(x) if dtype is DType.unknown else np.asarray(x, dtype.numpy)
