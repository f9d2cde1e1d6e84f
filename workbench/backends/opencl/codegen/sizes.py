"""Sizes that may change from call to call, and so must not be compiled into a kernel.

A kernel candidate sees every extent as a plain number. Those that came from a symbolic dimension
are `DynamicSize`, and so is whatever is computed from them. A varying size reaches the kernel as an
argument and a fixed one as a define. Losing the mark costs a rebuild, never a wrong value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _marking(operation: Callable[[int, int], int]) -> Any:
    def marked(self: int, other: int) -> int:
        result = operation(self, other)
        return result if result is NotImplemented else DynamicSize(result)

    return marked


class DynamicSize(int):
    """An integer that another call of the same executable may see with another value."""

    __slots__ = ()

    __add__ = _marking(int.__add__)
    __radd__ = _marking(int.__radd__)
    __sub__ = _marking(int.__sub__)
    __rsub__ = _marking(int.__rsub__)
    __mul__ = _marking(int.__mul__)
    __rmul__ = _marking(int.__rmul__)
    __floordiv__ = _marking(int.__floordiv__)
    __rfloordiv__ = _marking(int.__rfloordiv__)
    __mod__ = _marking(int.__mod__)
    __rmod__ = _marking(int.__rmod__)

    def __neg__(self) -> int:
        return DynamicSize(-int(self))


def varies(*sizes: object) -> bool:
    """Whether any of `sizes` may differ in another call."""
    return DynamicSize in map(type, sizes)


def derived(size: int, *sources: object) -> int:
    """`size`, marked as varying if any of the `sources` that it was computed from is."""
    return DynamicSize(size) if varies(*sources) else size


def always_equal(size: int, value: int) -> bool:
    """Whether `size` is `value` in every call."""
    return size == value and type(size) is not DynamicSize and type(value) is not DynamicSize


def always_divides(divisor: int, size: int) -> bool:
    """Whether `size` is a multiple of `divisor` in every call."""
    return divisor == 1 or (size % divisor == 0 and not varies(size, divisor))


def ceil_div(size: int, divisor: int) -> int:
    """How many pieces of `divisor` cover `size`."""
    return (size + divisor - 1) // divisor


def round_up(size: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `size`."""
    return ceil_div(size, multiple) * multiple
