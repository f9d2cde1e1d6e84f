"""Strength reduction of quantizing in an epilogue. Every value stays the same, to the bit.

A Quantize decomposes into a division, a rounding, a sum, a clamp and a conversion, which together
take longer than the 8-bit products before them. Here they become a few cheap instructions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.element_types import literal
from workbench.ir import DType, Op

if TYPE_CHECKING:
    from workbench.backends.opencl.codegen.epilogue import ElementwiseStep

_ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds to an integer, left in the low bits
_DIVISORS = 2.0**-60, 2.0**60  # between these, no product below overflows or underflows


class Levels(Op, abstract=True):
    """clamp(round(x / divisor), low, high) + offset, as f32 or i32. NaN counts as level `nan`."""

    divisor: float
    low: int
    high: int
    nan: int
    offset: int

    def template(self, dtype: DType) -> str:
        """For `expression`. The compiler merges the repeated parts."""

        def number(value: float | np.floating) -> str:
            return f"({{type}}){literal(value, DType.f32)}"

        divisor = np.float32(self.divisor)
        low, high, nan = (number(level * divisor) for level in (self.low, self.high, self.nan))
        x = "{0}" if self.nan == self.low else f"({{0}} == {{0}} ? {{0}} : {nan})"
        x = f"({x} > {low} ? {x} : {low})"
        x = f"({x} < {high} ? {x} : {high})"
        if divisor != 1:
            # One step of refinement gives the correctly rounded quotient (Markstein).
            inverse = number(1 / divisor)
            guess = f"{x} * {inverse}"
            x = f"fma(fma({guess}, {number(-divisor)}, {x}), {inverse}, {guess})"
        shifted = f"({x} + {number(_ROUNDER)})"
        if dtype.is_float:
            return f"{shifted} - {number(_ROUNDER - self.offset)}"
        return f"as_{{mask}}{shifted} - {int(_ROUNDER.view(np.int32)) - self.offset}"


def with_levels(
    operands: Sequence[object], steps: Sequence[ElementwiseStep]
) -> list[ElementwiseStep]:
    """`steps`, with `Levels` in place of each quantizing. Those that it replaces stay, unused."""
    chain = _Chain(operands, list(steps))
    for position, step in enumerate(steps, len(operands)):
        if isinstance(step.op, ops.Convert) and step.dtype in (DType.u8, DType.i8):
            chain.quantize(step)
        elif step.dtype is DType.f32 and isinstance(step.op, ops.Convert | ops.Subtract):
            chain.dequantize(position, step)
    return chain.steps


class _Chain:
    """Values are known by their positions, as in `ElementwiseStep.operands`."""

    def __init__(self, operands: Sequence[object], steps: list[ElementwiseStep]) -> None:
        self._operands, self.steps = operands, steps

    def quantize(self, conversion: ElementwiseStep) -> None:
        [clamped] = conversion.operands
        clamp = self._step(clamped, ops.Clamp)
        if not clamp or clamp.dtype is not DType.f32 or self._readers(clamped) > 1:
            return
        x, *bounds = clamp.operands
        saturates = tuple(map(self._number, bounds)) == conversion.dtype.limits
        x, zero = self._without(x, ops.Add, 0)
        rounding = self._step(x, ops.Round)
        if not rounding or not saturates or zero not in range(-128, 256):
            return
        x, divisor = self._without(rounding.operands[0], ops.Divide, 1)
        if _DIVISORS[0] < divisor < _DIVISORS[1]:
            least, most = (int(limit - zero) for limit in conversion.dtype.limits)
            levels = Levels(divisor, least, most, -int(zero), int(zero))
            self._put(clamped, clamp._replace(op=levels, operands=(x,), dtype=DType.i32))

    def dequantize(self, position: int, step: ElementwiseStep) -> None:
        """What is quantized and at once made real again need not pass through integers."""
        if isinstance(step.op, ops.Convert):
            narrowing = self._step(step.operands[0], ops.Convert)
            is_byte = narrowing is not None and narrowing.dtype.bits == 8
            source, zero = narrowing.operands[0] if narrowing and is_byte else 0, 0.0
        else:
            source, zero = self._without(position, ops.Subtract, 0)
        found = self._step(source, Levels)
        is_whole = found and (found.dtype is DType.i32) == isinstance(step.op, ops.Convert)
        if found and is_whole and isinstance(found.op, Levels) and zero in range(-128, 256):
            levels = replace(found.op, offset=found.op.offset - int(zero))
            self._put(position, found._replace(op=levels, dtype=DType.f32))

    def _without(self, position: int, kind: type[Op], neutral: float) -> tuple[int, float]:
        """The value before a step of `kind` by a number, and that number."""
        step = self._step(position, kind)
        number = self._number(step.operands[1]) if step else None
        return (position, neutral) if not step or number is None else (step.operands[0], number)

    def _step(self, position: int, kind: type[Op]) -> ElementwiseStep | None:
        index = position - len(self._operands)
        return self.steps[index] if index >= 0 and type(self.steps[index].op) is kind else None

    def _number(self, position: int) -> float | None:
        operand = self._operands[position] if position < len(self._operands) else None
        return float(operand) if isinstance(operand, np.ndarray) else None

    def _readers(self, position: int) -> int:
        return sum(position in step.operands for step in self.steps)

    def _put(self, position: int, step: ElementwiseStep) -> None:
        self.steps[position - len(self._operands)] = step
