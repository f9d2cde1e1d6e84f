"""Type inference and shape arithmetic as formulas, which each call evaluates and so checks again.

Symbolic inference accepts what it cannot disprove, such as adding `[m]` to `[n]`. So a plan keeps
each op's own inference as a guard. Nodes with the same op and operand shapes share one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.backends.opencl.codegen.formulas import Bindings, Formula, formula, guard
from workbench.backends.opencl.codegen.sizes import dynamic, shape_formula
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.ir import (
    Dim,
    DType,
    GraphError,
    Node,
    Op,
    Ref,
    RunError,
    Tensor,
    TensorType,
    Types,
    evaluate_node,
    infer_types,
)
from workbench.ir.dims import SymbolicDim
from workbench.ir.evaluation import evaluate_op

_LONGEST_STRUCTURAL_AXIS = 2  # an axis that broadcasts, or holds a pair, shapes a kernel's text


class ShapeTracer:
    """Gives the values of one plan their extents. A "type" here may be a formula for one."""

    def __init__(self, bindings: Bindings, all_sizes_vary: bool) -> None:
        self._bindings, self._all_sizes_vary = bindings, all_sizes_vary
        self._formula_by_dim: dict[Dim, Any] = {}

    def extents(self, shape: Any, declared: TensorType) -> tuple[int, ...]:
        """The sizes of the formula `shape`. Those that `declared` leaves open are dynamic."""
        actual = self._bindings[shape]
        has_rank = declared.dims is not None and len(declared.dims) == len(actual)
        sizes = []
        for axis, extent in enumerate(actual):
            dim = declared.shape[axis] if has_rank else None
            if self._all_sizes_vary and has_rank:
                is_dynamic = extent > _LONGEST_STRUCTURAL_AXIS
            else:
                is_dynamic = type(dim) is not int
            sizes.append(self._dynamic(extent, dim, shape, axis) if is_dynamic else extent)
        guard(formula(operator.eq, shape, shape_formula(sizes)), True)
        return tuple(sizes)

    def _dynamic(self, extent: int, dim: Dim | None, shape: Any, axis: int) -> int:
        """Extents that the graph calls equal get one formula, so comparing them needs no guard."""
        if dim in self._formula_by_dim and self._bindings[self._formula_by_dim[dim]] == extent:
            return dynamic(extent, self._formula_by_dim[dim])
        own = formula(operator.getitem, shape, axis)
        if isinstance(dim, SymbolicDim):
            self._formula_by_dim.setdefault(dim, own)
        return dynamic(extent, own)

    def inferred(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        """The types of the node's outputs, from those of its operands."""
        try:
            types = _output_types(node.op, inputs, len(node.types))
            is_static = all(self._bindings[type].is_static for type in types)
        except GraphError as error:
            raise RunError(self._complaint(node, inputs) or str(error)) from None
        if not is_static:
            given = [self._bindings[type] for type in inputs]
            raise RunError(f"The shape of {node} does not follow from inputs {given}.")
        return types

    def _complaint(self, node: Node, inputs: Sequence[Any]) -> str | None:
        """A shared formula knows no node, so inference runs again to name this one."""
        try:
            infer_types(node.op, [self._bindings[type] for type in inputs], node.name)
        except GraphError as error:
            return str(error)
        return None

    def evaluated(self, node: Node, operands: Sequence[TensorView]) -> list[Any]:
        """The arrays that a node of shape arithmetic gives, or formulas for them."""
        arrays = [
            formula(zeros, x.dtype, shape_formula(x.shape))
            if node.op.reads_shapes_only
            else _content(x)
            for x in operands
        ]
        if Formula not in map(type, arrays):
            return evaluate_node(node, arrays)
        arguments = (each if type(each) is Formula else Tensor(each) for each in arrays)
        outputs = formula(evaluate, node.op, tuple(t.dtype for t in node.types), *arguments)
        try:
            self._bindings[outputs]
        except RunError:
            evaluate_node(node, [self._bindings[each] for each in arrays])  # to name the node
            raise
        return [formula(operator.getitem, outputs, index) for index in range(len(node.types))]


def _output_types(op: Op, inputs: Sequence[Any], count: int) -> list[Any]:
    if not isinstance(op, FusedKernel):
        outputs = (
            formula(infer, op, *inputs) if Formula in map(type, inputs) else infer_types(op, inputs)
        )
        return [formula(operator.getitem, outputs, index) for index in range(count)]
    # No two fused kernels are equal, but the ops in them are, and those can share formulas.
    types = {Ref(node.id): type for node, type in zip(op.body.parameters, inputs, strict=True)}
    for node in op.work:
        [types[Ref(node.id)]] = _output_types(node.op, [types[ref] for ref in node.inputs], 1)
    return [types[node.inputs[0]] for node in op.body.results]


def infer(op: Op, *inputs: TensorType) -> Types:
    """The output types. What a kernel computes is never a shape, so its content is not needed."""
    return infer_types(op, inputs, contents=False)


def _content(view: TensorView) -> Any:
    """The formula for the elements of an operand, or the array itself if they are fixed."""
    load, content = view.storage.load, view.storage.content
    if load and content and view.is_dense and load().dtype == view.dtype.numpy:
        return formula(leading, content, shape_formula(view.shape))
    return view.value


def leading(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


def zeros(dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)


def evaluate(op: Op, dtypes: Sequence[DType], *operands: np.ndarray | Tensor) -> list[np.ndarray]:
    return evaluate_op(op, [x.array if isinstance(x, Tensor) else x for x in operands], dtypes)
