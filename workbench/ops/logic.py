"""Comparisons, logic, selection and conversion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import Adjoints, Call, Dim, DType, TensorType, Value, dims, require
from workbench.ir.types import same_dtype
from workbench.ops.elementwise import ANY_KIND, BITS, INTEGERS, Binary, Elementwise, Unary


class Comparison(Binary, abstract=True):
    family = "logic"
    kinds = ANY_KIND

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        same_dtype(*inputs)
        return (DType.bool,)


class Equal(Comparison):
    """a == b."""

    commutative = True

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a == b

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        return dims.are_equal(a, b)


class NotEqual(Comparison):
    """a != b."""

    commutative = True

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a != b

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        equal = dims.are_equal(a, b)
        return None if equal is None else not equal


class Less(Comparison):
    """a < b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a < b

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        return dims.is_at_most(a + 1, b)


class LessEqual(Comparison):
    """a <= b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a <= b

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        return dims.is_at_most(a, b)


class Greater(Comparison):
    """a > b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a > b

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        return dims.is_at_most(b + 1, a)


class GreaterEqual(Comparison):
    """a >= b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a >= b

    def on_dims(self, a: Dim, b: Dim) -> Dim | None:
        return dims.is_at_most(b, a)


class Bitwise(Binary, abstract=True):
    """Logical on booleans, bit by bit on integers."""

    family = "logic"
    kinds = BITS
    commutative = True


class And(Bitwise):
    """a & b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a & b


class Or(Bitwise):
    """a | b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a | b


class Xor(Bitwise):
    """a ^ b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a ^ b


class Not(Unary):
    """~x: logical on booleans, bit by bit on integers."""

    family = "logic"
    kinds = BITS

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return ~x


class Shift(Binary, abstract=True):
    """A shift by a negative amount, or by the width or more, moves every bit out."""

    family = "logic"
    kinds = INTEGERS


class ShiftLeft(Shift):
    """a << b."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a << b


class ShiftRight(Shift):
    """a >> b; a signed a keeps its sign."""

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a >> b


class IsNaN(Unary):
    """Whether x is not a number."""

    family = "logic"

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (DType.bool,)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.isnan(x)


class Select(Elementwise):
    """a where the condition holds, else b."""

    family = "logic"
    widens = False

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        require(condition.dtype in (DType.bool, DType.unknown), "the condition must be boolean")
        return self.broadcast_type(condition, a, b)

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (same_dtype(*inputs[1:]),)

    def evaluate(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition, a, b)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        condition = call.inputs[0]
        return None, select(condition, dy, 0), select(condition, 0, dy)

    def infer_content(self, *contents: np.ndarray) -> Any:
        def element(condition: Dim | None, a: Dim | None, b: Dim | None) -> Dim | None:
            return None if condition is None and a != b else a if condition else b

        return np.frompyfunc(element, 3, 1)(*contents)


class Convert(Unary):
    """A C cast: floats truncate, integers wrap, and anything but zero becomes true."""

    family = "convert"
    dtype: DType

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "f" and self.dtype.is_integer and self.dtype.bits < 32:
            x = x.astype(np.int64)  # so that values out of range wrap
        return x.astype(self.dtype.numpy)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (convert(dy, call.inputs[0].dtype),)

    def on_dims(self, x: Dim) -> Dim | None:
        return not_equal.on_dims(x, 0) if self.dtype is DType.bool else x


class BitCast(Unary):
    """The same bits, read as another type of the same width."""

    family = "convert"
    widens = False
    dtype: DType

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        require(inputs[0].dtype.bits in (0, self.dtype.bits), f"{self.dtype} has another width")
        return (self.dtype,)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.view(self.dtype.numpy)


equal = Equal()
not_equal = NotEqual()
less = Less()
less_equal = LessEqual()
greater = Greater()
greater_equal = GreaterEqual()
bitwise_and = And()
bitwise_or = Or()
bitwise_xor = Xor()
invert = Not()
shift_left = ShiftLeft()
shift_right = ShiftRight()
is_nan = IsNaN()


def select(condition: Any, a: Any, b: Any, **options: Any) -> Value:
    """a where the condition holds, else b."""
    require(
        type(condition) is not bool,
        "The condition of `select` is a plain True or False. `==` and `!=` ask whether two are the "
        "same value; `ops.equal` and `ops.not_equal` compare elements.",
    )
    return Select()(condition, a, b, **options)


def convert(x: Value, dtype: Any) -> Value:
    """`x` as another element type; `x` itself if it has that type."""
    return x if x.dtype is DType.of(dtype) else Convert(dtype)(x)


def bit_cast(x: Value, dtype: Any) -> Value:
    return BitCast(dtype)(x)


def widened(x: Value) -> Value:
    """`x` in the type that sums over it are taken in: f32 for the narrower floats."""
    return convert(x, x.dtype.widened)
