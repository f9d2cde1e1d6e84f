"""The ops that only the backend's passes make. Their class names are part of the .wbg format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, TypeVar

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


class MixedMatMul(MixedProduct, ops.MatMul):  # type: ignore[misc]
    """A MatMul of bf16 operands, summed in f32."""

    plain = ops.MatMul


class MixedConvolution(MixedProduct, ops.Convolution):  # type: ignore[misc]
    """A Convolution of bf16 data and filters, summed in f32."""

    plain = ops.Convolution


class MixedAttention(MixedProduct, ops.Attention):  # type: ignore[misc]
    """Attention on bf16 queries, keys and values. The softmax and the sums are in f32."""

    plain = ops.Attention
    factors = 3


Operand = TypeVar("Operand")

GATES: dict[str, Op] = {
    "silu": ops.Silu(),
    "gelu": ops.Gelu(),
    "gelu_tanh": ops.Gelu(approximate=True),
    "relu": ops.Relu(),
    "sigmoid": ops.Sigmoid(),
}
NORMS: dict[str, type[ops.RMSNorm | ops.LayerNorm]] = {"rms": ops.RMSNorm, "layer": ops.LayerNorm}


class Projection(FusedOp):
    """x times a matrix of weights, as `dtype`, with an optional norm before it and gate after it.

    `extras` names the operands that follow x and the weights:

    - `scales` and `zeros`, if the weights have `bits`. These are `BlockQuantizedMatMul`'s.
      Otherwise the weights are floats, [K, N], or [N, K] if `transposed`.
    - `gain` and `shift`, for a `norm` of `NORMS` over x's last axis.
    - `bias`, which is added before a `gate` of `GATES`. That activates one half of the columns, the
      second if `gate_is_last`, and multiplies it by the other half.
    """

    family = "matrix"
    compute_bound = True
    widens = False
    dtype: DType
    extras: tuple[str, ...] = ()
    transposed: bool = False
    bits: int = 0
    block_size: int = 0
    accuracy_level: int = 0
    norm: str = ""
    epsilon: float = 0.0
    gate: str = ""
    gate_is_last: bool = False

    @property
    def product(self) -> ops.MatMul | ops.BlockQuantizedMatMul:
        if self.bits:
            return ops.BlockQuantizedMatMul(self.bits, self.block_size, self.accuracy_level)
        return ops.MatMul(transpose_b=self.transposed)

    @property
    def label(self) -> str:
        norm = [NORMS[self.norm].__name__] if self.norm else []
        return "+".join([*norm, self.product.label, *["Gate"] * bool(self.gate)])

    def named(self, operands: Sequence[Operand]) -> dict[str, Operand]:
        names = ("x", "weights", *self.extras)
        require(len(operands) == len(names), f"it takes {len(names)} operands")
        return dict(zip(names, operands, strict=True))

    def columns(self, weights: Sequence[Dim]) -> Dim:
        """The product's, given the shape of the weights."""
        return weights[0 if self.bits or self.transposed else 1]

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def infer(self, *inputs: TensorType) -> TensorType:
        x, weights, *_ = self.named(inputs).values()
        columns = self.columns(weights.shape)
        return TensorType(self.dtype, (*x.shape[:-1], columns // 2 if self.gate else columns))

    def decompose(self, *inputs: Value) -> Value:
        given = self.named(inputs)

        def these(*names: str) -> list[Value]:
            return [given[name] for name in names if name in given]

        x, weights = given["x"], given["weights"]
        if self.norm:
            x = NORMS[self.norm](epsilon=self.epsilon)(x, *these("gain", "shift"))
        weights = weights if self.bits else ops.convert(weights, self.dtype)
        y = self.product(ops.convert(x, self.dtype), weights, *these("scales", "zeros"))
        if not self.gate:
            return y
        y = sum(these("bias"), y)
        halves = ops.split(y, [y.shape[-1] // 2] * 2, y.rank - 1)
        activated, linear = reversed(halves) if self.gate_is_last else halves
        return GATES[self.gate](activated) * linear

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        x, weights, *_ = inputs
        return 2 * x.size * self.columns(weights.shape)
