"""Nodes of an ONNX file that have no op class of their own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.ir import (
    Constant,
    DType,
    FusedOp,
    Graph,
    GraphError,
    MultiOutputOp,
    Op,
    Parameter,
    Tensor,
    TensorType,
    Types,
    UnsupportedError,
    Value,
)
from workbench.ir.evaluation import Datum
from workbench.ops.control import ControlFlow, RunBody


class NotKnownYet(UnsupportedError):
    """An op cannot be expanded before a shape is known, or the data of the input `blocker`."""

    def __init__(self, blocker: Value | None = None) -> None:
        super().__init__("The node cannot be expanded until the graph runs.")
        self.blocker = blocker


class Foreign(MultiOutputOp, abstract=True):
    """`settings` pairs the node's attribute names with values.

    `given` and `wanted` tell which of ONNX's optional inputs and outputs are there.
    """

    widens = False
    op_type: str
    domain: str = ""
    opset: int = 1
    settings: tuple[tuple[str, Any], ...] = ()
    given: tuple[bool, ...] = ()
    wanted: tuple[bool, ...] = (True,)

    @property
    def label(self) -> str:
        return self.op_type

    @property
    def stated_attributes(self) -> dict[str, Any]:
        return {"domain": self.domain} | dict(self.settings) if self.domain else dict(self.settings)

    def _expanded(self, inputs: Sequence[Value], may_defer: bool) -> Sequence[Value]:
        # ONNX's readers define these ops, and load only if such a node is expanded.
        from workbench.formats.onnx.read.nodes import expand

        return expand(self, inputs, may_defer)


class Composite(Foreign, FusedOp):
    """An ONNX op that other ops express. It stays one node in pictures and in saved files."""

    family = "fused"

    def decompose(self, *inputs: Value) -> Sequence[Value]:
        return self._expanded(inputs, may_defer=True)


class Declared(Foreign, abstract=True):
    """`types` is what is known of the outputs beforehand; None is an unknown extent."""

    types: tuple[tuple[DType, tuple[Any, ...] | None], ...] = ()

    def __post_init__(self) -> None:
        """The base would take `types` for one element type."""

    def infer(self, *inputs: TensorType) -> Types:
        return [TensorType.of(dtype, shape) for dtype, shape in self.types]


class Opaque(Declared):
    """An op that nothing here defines. It can be drawn, optimised around and saved, but not run.

    `captures` names the values that its subgraphs read; they are its last operands.
    `fault` says what is wrong with a node whose op is known, but does not fit its operands.
    """

    effectful = True  # for all we know
    captures: tuple[str, ...] = ()
    fault: str = ""


def fault_of(op: Op) -> str:
    """Empty unless the node is ill-typed."""
    return op.fault if isinstance(op, Opaque) else ""


class Deferred(Declared, ControlFlow):
    """An ONNX op whose form depends on what only running tells, such as axes that are an input.

    Each run expands it for the shapes and values at hand, and runs that as its body.
    """

    family = "fused"

    def resolved(self, inputs: Sequence[Value]) -> Sequence[Value] | None:
        """Ordinary ops that give the same outputs, if enough is known about `inputs` by now."""
        try:
            return self._expanded(inputs, may_defer=False)
        except (NotKnownYet, GraphError):  # it may stand in a branch that never runs
            return None

    def infer(self, *inputs: TensorType) -> Types:
        known = self.resolved([Parameter(t)() for t in inputs])
        return super().infer(*inputs) if known is None else [y.type for y in known]

    def execute(self, run: RunBody, *inputs: Datum) -> Sequence[Datum]:
        types = tuple(TensorType(DType.of(x.dtype), tuple(x.shape)) for x in inputs)
        fixed: list[Tensor | None] = [None] * len(inputs)
        while isinstance(body := _specialized(self, types, tuple(fixed)), int):
            fixed[body] = Tensor(np.array(inputs[body]))
        return run(body, inputs)


@lru_cache(maxsize=256)
def _specialized(
    op: Deferred, types: tuple[TensorType, ...], fixed: tuple[Tensor | None, ...]
) -> Graph | int:
    """The body for these operands, or the position of one more whose data it needs."""
    parameters = [Parameter(t)(name=f"input_{i}") for i, t in enumerate(types)]
    pairs = zip(parameters, fixed, strict=True)
    operands = [x if data is None else Constant(data)() for x, data in pairs]
    try:
        return Graph(parameters, op._expanded(operands, may_defer=False), op.label)
    except NotKnownYet as error:
        if error.blocker not in parameters:
            raise UnsupportedError(f"{op.label} is unsupported on these operands.") from None
        return parameters.index(error.blocker)
