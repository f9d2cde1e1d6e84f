"""The ops that only the backend's passes make. Their class names are part of the .wbg format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.epilogue import ElementwiseStep, Epilogue, as_operand
from workbench.backends.opencl.codegen.expressions import is_elementwise
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.ir import (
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
