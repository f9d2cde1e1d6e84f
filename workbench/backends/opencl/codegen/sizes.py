"""Sizes that may change from call to call, and so must not be compiled into a kernel.

A kernel candidate treats every extent as an integer. One that comes from a symbolic dimension is a
`DynamicSize`, and so is whatever is computed from it. A dynamic size reaches the kernel as an
argument, and a fixed one as a define.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from workbench.backends.opencl.codegen.formulas import formula, guard, tuple_of


def _arithmetic(operation: Callable[[Any, Any], Any], identity: int | None = None) -> Any:
    def method(self: DynamicSize, other: Any) -> Any:
        if type(other) is DynamicSize:
            value, operand = other.value, other.formula
        elif isinstance(other, int):
            if other == identity:
                return self
            value = operand = other
        else:
            return operation(int(self), other)
        return DynamicSize(operation(self.value, value), formula(operation, self.formula, operand))

    return method


def _reflected(operation: Callable[[Any, Any], Any], identity: int | None = None) -> Any:
    def method(self: DynamicSize, other: Any) -> Any:
        if not isinstance(other, int):
            return operation(other, int(self))
        if other == identity:
            return self
        return DynamicSize(operation(other, self.value), formula(operation, other, self.formula))

    return method


def _comparison(operation: Callable[[Any, Any], bool]) -> Any:
    def method(self: DynamicSize, other: Any) -> Any:
        if type(other) is DynamicSize:
            value, operand = other.value, other.formula
        elif type(other) is int:
            value = operand = other
        elif other is None:
            return NotImplemented
        else:
            return operation(int(self), other)
        outcome = operation(self.value, value)
        if self.formula is not operand:
            guard(formula(operation, self.formula, operand), outcome)
        return outcome

    return method


def _pinning(conversion: Callable[..., Any], is_for_text: bool = False) -> Any:
    def method(self: DynamicSize, *arguments: Any) -> Any:
        guard(self.formula, self.value, is_for_text)
        return conversion(self.value, *arguments)

    return method


class DynamicSize:
    """An integer that is `value` in the call being traced, and `formula` in any call.

    Integer arithmetic extends the formula, and a comparison with an integer guards its outcome.
    Any other use, such as `int(size)`, `range(size)` or `size / 2`, guards the value itself. That
    is always right, but each new value then needs a plan of its own.

    It is no subclass of `int`, because Python would then read its value without asking.
    """

    __slots__ = ("formula", "value")

    def __init__(self, value: int, formula: Any) -> None:
        self.value, self.formula = value, formula

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, which users' candidates may rely on."""
        return int

    __add__, __radd__ = _arithmetic(operator.add, 0), _reflected(operator.add, 0)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0), _reflected(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1), _reflected(operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, 1), _reflected(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod), _reflected(operator.mod)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift), _reflected(operator.rshift)
    __and__, __rand__ = _arithmetic(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor), _reflected(operator.xor)

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    __int__ = __index__ = __trunc__ = __floor__ = __ceil__ = __pos__ = _pinning(int)
    __float__, __round__, __hash__ = _pinning(float), _pinning(round), _pinning(hash)
    __repr__, __format__ = _pinning(repr, is_for_text=True), _pinning(format, is_for_text=True)
    __invert__ = _pinning(operator.invert)
    __truediv__, __rtruediv__ = _pinning(operator.truediv), _pinning(lambda n, other: other / n)
    __pow__, __rpow__ = _pinning(pow), _pinning(lambda n, other: other**n)
    __getattr__ = _pinning(getattr)  # `bit_length` and the like

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> int:
        return computed(operator.neg, self)

    def __abs__(self) -> int:
        return computed(abs, self)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(int(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return int, (int(self),)


def dynamic(value: int, of: Any = None) -> int:
    """A `DynamicSize`, typed as the integer that it stands in for. `of` is its formula.

    With no formula it has the same value in every call, and is only kept out of the kernel's text.
    """
    if type(value) is DynamicSize:
        return value
    size: Any = DynamicSize(value, value if of is None else of)
    return size


def value_of(size: Any) -> Any:
    """The value in the call being traced. Nothing is guarded, so decide nothing by it."""
    return size.value if type(size) is DynamicSize else size


def formula_of(size: Any) -> Any:
    """The formula of a dynamic size. A fixed one is its own."""
    return size.formula if type(size) is DynamicSize else size


def shape_formula(sizes: Iterable[int]) -> Any:
    """One formula for a tuple of sizes."""
    return formula(tuple_of, *map(formula_of, sizes))


def computed(function: Callable[..., int], *sizes: Any) -> int:
    """`function(*sizes)`, which each call computes anew if one of `sizes` is dynamic.

    Use it for a size that takes comparisons or a loop to find, as in `computed(max, rows, 1)`:
    those then need no guards. `function` gets plain integers, and must depend on nothing else.
    """
    value = function(*map(value_of, sizes))
    return dynamic(value, formula(function, *map(formula_of, sizes))) if varies(*sizes) else value


def varies(*sizes: object) -> bool:
    """Whether any of `sizes` may differ in another call."""
    return DynamicSize in map(type, sizes)


def always_equal(size: int, value: int) -> bool:
    """Whether `size` is `value` in every call."""
    if type(size) is DynamicSize and type(value) is DynamicSize:
        return bool(size.formula == value.formula)
    return not varies(size, value) and size == value


def always_divides(divisor: int, size: int) -> bool:
    """Whether `size` is a multiple of `divisor` in every call."""
    return always_equal(divisor, 1) or (not varies(size, divisor) and size % divisor == 0)


def ceil_div(size: int, divisor: int) -> int:
    """How many pieces of `divisor` cover `size`."""
    return (size + divisor - 1) // divisor


def round_up(size: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `size`."""
    return ceil_div(size, multiple) * multiple
