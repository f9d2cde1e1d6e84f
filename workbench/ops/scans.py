"""Running totals along one axis."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from workbench import ops
from workbench.ir import Adjoints, Call, Dim, Op, TensorType, Types, Value
from workbench.ir.types import normalize_axis
from workbench.ops.elementwise import NUMBERS, require_kind


class Cumulative(Op, abstract=True):
    """With `exclusive`, an element leaves itself out; with `reverse`, totals run from the end."""

    family = "reduction"
    combine: ClassVar[np.ufunc]
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorType) -> TensorType:
        normalize_axis(self.axis, x.rank)
        return TensorType(require_kind(x.dtype, NUMBERS), x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        step = -1 if self.reverse else 1
        # In f32, a long sum would lose its small terms.
        headroom = np.float64 if self.combine is np.add and x.dtype.kind == "f" else None
        totals = self.combine.accumulate(np.moveaxis(x, self.axis, 0)[::step], dtype=headroom)
        if self.exclusive:
            totals = np.roll(totals, 1, 0)
            totals[:1] = self.combine.identity
        return np.moveaxis(totals[::step], 0, self.axis)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size


class CumSum(Cumulative):
    """The sum of the elements up to each one along `axis`."""

    combine = np.add

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (CumSum(self.axis, self.exclusive, not self.reverse)(dy),)


class CumProduct(Cumulative):
    """The product of the elements up to each one along `axis`."""

    combine = np.multiply

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        later = CumSum(self.axis, self.exclusive, not self.reverse)
        # Dividing by x fails at a zero. Only the first zero matters: it has a product of its own.
        is_zero = ops.equal(x, 0)
        first = is_zero & (CumSum(self.axis, reverse=self.reverse)(is_zero.astype("i32")) < 2)
        at_zero = ops.select(first, later(dy * self(ops.select(first, 1, x))), 0)
        return (ops.select(is_zero, at_zero, later(dy * call.output) / ops.select(is_zero, 1, x)),)


def cumsum(x: Value, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    return CumSum(axis, exclusive, reverse)(x)


def cumprod(x: Value, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    return CumProduct(axis, exclusive, reverse)(x)
