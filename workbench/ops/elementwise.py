"""What all elementwise ops share: NumPy broadcasting, and tracking the content of shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from workbench.ir import Dim, DType, Op, TensorType, Types, require
from workbench.ir.types import broadcast_shapes, same_dtype

FLOATS: Sequence[str] = ("float",)
INTEGERS = ("signed", "unsigned")
NUMBERS = (*FLOATS, *INTEGERS)
BITS = (*INTEGERS, "bool")
ANY_KIND = (*NUMBERS, "bool")


def require_kind(dtype: DType, kinds: Sequence[str]) -> DType:
    accepted = dtype is DType.unknown or dtype.kind in kinds
    require(accepted, f"it works on {' or '.join(kinds)} elements, not {dtype}")
    return dtype


class Elementwise(Op, abstract=True):
    """Each output element depends on one element of each operand."""

    family = "arithmetic"
    uniform_operands = True
    kinds: ClassVar[Sequence[str]] = NUMBERS

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (require_kind(same_dtype(*inputs), self.kinds),)

    def broadcast_type(self, *inputs: TensorType) -> TensorType:
        (dtype,) = self.output_dtypes(*inputs)
        return TensorType(dtype, broadcast_shapes(*(x.shape for x in inputs)))

    def on_dims(self, *elements: Dim) -> Dim | None:
        """This op on single integers that may be symbolic; None if that cannot be expressed."""
        return None

    def infer_content(self, *contents: np.ndarray) -> Any:
        def element(*items: Dim | None) -> Dim | None:
            known = [item for item in items if item is not None]
            return self.on_dims(*known) if len(known) == len(items) else None

        return np.frompyfunc(element, len(contents), 1)(*contents) if contents else None

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return outputs[0].size


class Unary(Elementwise, abstract=True):
    def infer(self, x: TensorType) -> TensorType:
        return self.broadcast_type(x)


class FloatUnary(Unary, abstract=True):
    kinds = FLOATS


class Binary(Elementwise, abstract=True):
    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return self.broadcast_type(a, b)
