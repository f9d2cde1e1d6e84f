"""The ops that only the backend's passes make. Their class names are part of the .wbg format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.epilogue import ElementwiseStep, Epilogue, as_operand
from workbench.backends.opencl.codegen.expressions import is_elementwise
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.ir import (
    Dim,
    DType,
    FusedOp,
    Graph,
    Layout,
    Node,
    Op,
    Ref,
    TensorType,
    Terminal,
    Types,
    Value,
    infer_types,
    inline,
    require,
)


class FusedKernel(FusedOp):
    """Elementwise ops in one kernel: alone, or as the epilogue of one heavier op, the `anchor`."""

    family = "fused"
    inlines_body = True
    widens = False
    body: Graph

    @property
    def label(self) -> str:
        anchor_first = sorted(self.work, key=lambda node: node is not self.anchor)
        labels = [node.op.label for node in anchor_first]
        return "+".join(labels if len(labels) <= 4 else [*labels[:3], f"{len(labels) - 3} more"])

    @property
    def bodies(self) -> dict[str, Graph]:
        return {"body": self.body}

    def decompose(self, *inputs: Value) -> Sequence[Value]:
        return inline(self.body, inputs)

    def infer(self, *inputs: TensorType) -> Types:
        if list(inputs) == [node.type for node in self.body.parameters]:
            return self.body.output_types
        require(len(inputs) == len(self._positions), f"it takes {len(self._positions)} operands")
        types = dict(zip(self._positions, inputs, strict=True))
        for node in self.work:
            [types[Ref(node.id)]] = infer_types(node.op, [types[ref] for ref in node.inputs])
        return [types[node.inputs[0]] for node in self.body.results]

    @cached_property
    def anchor(self) -> Node | None:
        """The node of the body that is not elementwise. It reads only parameters."""
        return next((node for node in self.work if not is_elementwise(node.op)), None)

    @cached_property
    def anchor_operands(self) -> tuple[int, ...]:
        """Which of this op's operands the anchor reads."""
        return tuple(self._positions[ref] for ref in self.anchor.inputs) if self.anchor else ()

    def epilogue(self, inputs: Sequence[TensorView]) -> Epilogue:
        """The elementwise part of the body, on these operands."""
        fused = [node for node in self.work if node is not self.anchor]
        read = dict.fromkeys(ref for node in fused for ref in node.inputs)
        outside = [ref for ref in read if ref in self._positions]
        operands = [as_operand(inputs[self._positions[ref]]) for ref in outside]
        passed = [self.anchor] if self.anchor else []
        refs = [*outside, *(Ref(node.id) for node in (*passed, *fused))]
        steps = (
            ElementwiseStep(node.op, tuple(map(refs.index, node.inputs)), node.type.dtype)
            for node in fused
        )
        return Epilogue((*operands, *(node.type.dtype for node in passed)), tuple(steps))

    @cached_property
    def work(self) -> list[Node]:
        """The nodes of the body that compute something, in order."""
        return [node for node in self.body.order if not isinstance(node.op, Terminal)]

    @cached_property
    def _positions(self) -> dict[Ref, int]:
        return {Ref(node.id): position for position, node in enumerate(self.body.parameters)}


def anchor_of(node: Node) -> tuple[Op, Sequence[int]]:
    """The op that decides a node's kernel, and the positions of its operands."""
    if isinstance(node.op, FusedKernel) and node.op.anchor:
        return node.op.anchor.op, node.op.anchor_operands
    return node.op, range(len(node.inputs))


class Reorder(Op):
    """The same tensor, stored in `layout`, or row-major if that is None."""

    family = "movement"
    moves_data = True
    widens = False
    layout: Layout | None = None

    def infer(self, x: TensorType) -> TensorType:
        return x.with_layout(self.layout)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x


class ElidedConcat(FusedOp):
    """A Concat whose operands at the positions `in_place` are written straight into its output."""

    family = "movement"
    moves_data = True
    widens = False
    axis: int
    in_place: tuple[int, ...]

    def decompose(self, first: Value, *others: Value) -> Value:
        return ops.Concat(self.axis)(first, *others)

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        return ops.Concat(self.axis).infer(first, *others)

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)


class MixedProduct(FusedOp, abstract=True):
    """The op `plain` in mixed precision: it multiplies bf16 operands, and sums in f32.

    The first `factors` operands are bf16. A bias or a mask, and the result, are f32.
    """

    plain: ClassVar[type[Op]]
    factors: ClassVar[int] = 2
    uniform_operands = False
    rounds_to = (DType.bf16,)  # Winograd's transforms, and the weights of attention
    gradient = Op.gradient

    def decompose(self, *inputs: Value) -> Value:
        return self.plain(**self.attributes)(*(ops.convert(x, DType.f32) for x in inputs))

    def infer(self, *inputs: TensorType) -> TensorType | Types:
        for position, operand in enumerate(inputs):
            wanted = DType.bf16 if position < self.factors else DType.f32
            require(operand.dtype is wanted, f"operand {position} must be {wanted}")
        return self.plain(**self.attributes).infer(*(x.with_dtype(DType.f32) for x in inputs))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (DType.f32,)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return self.plain(**self.attributes).flops(inputs, outputs)


class MixedMatMul(MixedProduct, ops.MatMul):
    """A MatMul of bf16 operands, summed in f32."""

    plain = ops.MatMul


class MixedConvolution(MixedProduct, ops.Convolution):
    """A Convolution of bf16 data and filters, summed in f32."""

    plain = ops.Convolution


class MixedAttention(MixedProduct, ops.Attention):
    """Attention on bf16 queries, keys and values. The softmax and the sums are in f32."""

    plain = ops.Attention
    factors = 3
