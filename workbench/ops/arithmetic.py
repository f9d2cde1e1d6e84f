"""Elementwise arithmetic on two operands. Integers wrap."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Adjoints, Call, Dim, RunError, Value, dims
from workbench.ops.elementwise import Binary
from workbench.ops.unary import floor


class Add(Binary):
    """a + b."""

    commutative = True

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return dy, dy

    def on_dims(self, a: Dim, b: Dim) -> Dim:
        return a + b


class Subtract(Binary):
    """a - b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a - b

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return dy, -dy

    def on_dims(self, a: Dim, b: Dim) -> Dim:
        return a - b


class Multiply(Binary):
    """a * b."""

    commutative = True

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        a, b = call.inputs
        return dy * b, dy * a

    def on_dims(self, a: Dim, b: Dim) -> Dim:
        return a * b


class Divide(Binary):
    """a / b. Integers round toward zero, or down if `floor`; dividing one by zero is an error."""

    floor: bool = False

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype.kind == "f":
            return a / b
        _require_nonzero(a, b)
        return a // b if self.floor else (a - np.fmod(a, b)) // b

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        for_a = dy / call.inputs[1]
        return for_a, -for_a * call.output

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        if self.floor or _are_nonnegative(a, b):
            return dims.floor_divide(a, b)
        if dims.is_at_most(0, b):  # toward zero: the positive part down, the negative part up
            return dims.floor_divide(dims.maximum(a, 0), b) - dims.maximum(-a, 0) // b
        return dims.exact_quotient(a, b)


class Remainder(Binary):
    """What a / b leaves. It has the sign of b if `floor`, as in Python; else of a, as in C."""

    floor: bool = True

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype.kind != "f":
            _require_nonzero(a, b)
        return np.mod(a, b) if self.floor else np.fmod(a, b)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        a, b = call.inputs
        return dy, -dy * ops.round((a - call.output) / b)

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        return a - dims.floor_divide(a, b) * b if self.floor or _are_nonnegative(a, b) else None


class Power(Binary):
    """a to the power b. An integer to a negative power rounds toward zero."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype.kind != "i":
            return np.power(a, b)
        return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b % 2, b)))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        a, b = call.inputs
        # Both are zero, not NaN, for 0 ** 0.
        slope = b * a ** ops.select(ops.equal(b, 0), 1, b - 1)
        return dy * slope, dy * call.output * ops.log(ops.select(ops.equal(a, 0), 1, a))


class Maximum(Binary):
    """The greater operand. A NaN gives NaN; without `propagate_nan` it gives b, as in nGraph."""

    propagate_nan: bool = True

    @property
    def commutative(self) -> bool:
        return self.propagate_nan

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.maximum(a, b) if self.propagate_nan else np.where(a > b, a, b)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        a, b = call.inputs
        return ops.select(a > b, dy, 0), ops.select(a > b, 0, dy)

    def on_dims(self, a: Dim, b: Dim) -> Dim:
        return dims.maximum(a, b)


class Minimum(Binary):
    """The lesser operand. A NaN gives NaN; without `propagate_nan` it gives b, as in nGraph."""

    propagate_nan: bool = True

    @property
    def commutative(self) -> bool:
        return self.propagate_nan

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.minimum(a, b) if self.propagate_nan else np.where(a < b, a, b)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        a, b = call.inputs
        return ops.select(a < b, dy, 0), ops.select(a < b, 0, dy)

    def on_dims(self, a: Dim, b: Dim) -> Dim:
        return dims.minimum(a, b)


def _require_nonzero(dividend: np.ndarray, divisor: np.ndarray) -> None:
    if dividend.size and not divisor.all():
        raise RunError("integer division by zero")


def _are_nonnegative(*operands: Dim) -> bool:
    return all(dims.is_at_most(0, operand) for operand in operands)


add = Add()
subtract = Subtract()
multiply = Multiply()
divide = Divide()
remainder = Remainder()
power = Power()
maximum = Maximum()
minimum = Minimum()


def floor_divide(a: Any, b: Any) -> Value:
    """a / b rounded down, as Python's `//` is."""
    quotient = Divide(floor=True)(a, b)
    return floor(divide(*quotient.inputs)) if quotient.dtype.is_float else quotient
