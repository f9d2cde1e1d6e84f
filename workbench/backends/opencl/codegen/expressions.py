"""One C expression for each elementwise op. It serves scalars and vectors alike.

In a template, `{0}`, `{1}`, ... are the operands, `{zero}`, `{one}` and `{bits}` are of their type,
`{type}` names that type, and an attribute's name gives its value. An op with a choice of forms has
a function that picks one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen import element_types
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.requantizing import Levels
from workbench.ir import DType, Op


class Term(NamedTuple):
    """A variable of the generated code, and its value if that is a constant."""

    text: str
    dtype: DType
    constant: np.ndarray | None = None


class ByLane(NamedTuple):
    """A template that works on scalars only. It may call `RAISE_FAULT()` if it has a `fault`."""

    template: str
    fault: str | None = None


def _wrapping(left: str, operator: str, right: str, dtype: DType) -> str:
    """A compiler may assume that signed integers never overflow, so they go through unsigned."""
    if dtype not in (DType.i32, DType.i64):
        return f"{left} {operator} {right}"
    left, right = (f"as_u{{type}}(({{type}})({field}))" for field in (left, right))
    return f"as_{{type}}({left} {operator} {right})"


def _arithmetic(operator: str) -> Callable[..., str]:
    return lambda op, a, b: _wrapping("{0}", operator, "{1}", a.dtype)


def _negative(op: Op, x: Term) -> str:
    return "-{0}" if x.dtype.is_float else _wrapping("{zero}", "-", "{0}", x.dtype)


def _abs(op: ops.Abs, x: Term) -> str:
    return "fabs({0})" if x.dtype.is_float else f"{{0}} < {{zero}} ? {_negative(op, x)} : {{0}}"


def _divide(op: ops.Divide, a: Term, b: Term) -> str | ByLane:
    if a.dtype.is_float:
        return "{0} / {1}" if a.dtype is DType.f64 else "divide_{type}({0}, {1})"
    if op.floor and a.dtype.kind == "signed":
        return _by_divisor(
            f"{{0}} / {{1}} - ({_is_inexact('{0} % {1}')} ? {{one}} : {{zero}})", "-{0}", b
        )
    return _by_divisor("{0} / {1}", "-{0}", b)


def _remainder(op: ops.Remainder, a: Term, b: Term) -> str | ByLane:
    rest = "fmod({0}, {1})" if a.dtype.is_float else "{0} % {1}"
    if op.floor:
        rest = f"{rest} + ({_is_inexact(rest)} ? {{1}} : {{zero}})"
    return rest if a.dtype.is_float else _by_divisor(rest, "0", b)


def _is_inexact(rest: str) -> str:
    """Whether rounding the quotient down differs from rounding it toward zero."""
    return f"({rest} != {{zero}} && ({{0}} < {{zero}}) != ({{1}} < {{zero}}))"


def _by_divisor(template: str, by_minus_one: str, divisor: Term) -> str | ByLane:
    """Guard an integer division: a processor traps on 0, and on the least integer over -1."""
    if divisor.constant is not None and int(divisor.constant) not in (0, -1):
        return template
    if divisor.dtype.kind == "signed":
        template = f"{{1}} == -1 ? {by_minus_one} : {template}"
    return ByLane(f"{{1}} == 0 ? (RAISE_FAULT(), 0) : {template}", "integer division by zero")


def _power(op: ops.Power, base: Term, exponent: Term) -> str | ByLane:
    if exponent.constant is not None and float(exponent.constant) in (1, 2, 3, 4):
        return " * ".join(["{0}"] * int(exponent.constant))
    if base.dtype.is_float:
        return "pow({0}, {1})"
    return ByLane(f"{base.dtype.kind}_power({{0}}, {{1}})")


def _extreme(comparison: str) -> Callable[..., str]:
    def choose(op: ops.Maximum | ops.Minimum, a: Term, b: Term) -> str:
        or_nan = " || {0} != {0}" if op.propagate_nan and a.dtype.is_float else ""
        return f"({{0}} {comparison} {{1}}{or_nan}) ? {{0}} : {{1}}"

    return choose


def _relu(op: ops.Relu, x: Term) -> str:
    return "{0} < {zero} ? {zero} : {0}" if op.propagate_nan else "{0} > {zero} ? {0} : {zero}"


def _gelu(op: ops.Gelu, x: Term) -> str:
    def number(value: float) -> str:
        return element_types.literal(value, x.dtype)

    if op.approximate:
        cubic = f"{{0}} + {number(0.044715)} * {{0}} * {{0}} * {{0}}"
        return f"0.5f * {{0}} * (1 + tanh({number(math.sqrt(2 / math.pi))} * ({cubic})))"
    return f"0.5f * {{0}} * (1 + erf({{0}} * {number(math.sqrt(0.5))}))"


def _clamp(op: ops.Clamp, x: Term, low: Term, high: Term) -> str:
    raised = f"(({{0}} < {{1}}{_or_is_nan(low, '{1}')}) ? {{1}} : {{0}})"
    return f"({raised} > {{2}}{_or_is_nan(high, '{2}')}) ? {{2}} : {raised}"


def _or_is_nan(bound: Term, field: str) -> str:
    """Left out for a plain number, as the test keeps compilers from using max and min."""
    is_number = bound.constant is not None and bound.constant == bound.constant
    return "" if is_number else f" || {field} != {field}"


def _within_unit(value: str) -> str:
    return f"(({value}) < {{zero}} ? {{zero}} : ({value}) > {{one}} ? {{one}} : ({value}))"


def _when_float(for_floats: str, otherwise: str) -> Callable[..., str]:
    return lambda op, x: for_floats if x.dtype.is_float else otherwise


def _when_f64(for_f64: str, otherwise: str) -> Callable[..., str]:
    return lambda op, x: for_f64 if x.dtype is DType.f64 else otherwise


# The functions of common/division.cl. OpenCL itself rounds correctly only in f64.
_CORRECTLY_ROUNDED = re.compile(r"\b(divide|sqrt)_float\d*\(")
_SHIFTS_ALL_OUT = "({1} < {zero} || {1} >= {bits})"  # C would wrap the count instead
_BUILT_IN = (
    *(ops.Exp, ops.Log, ops.Erf, ops.Sin, ops.Cos, ops.Tan, ops.Sinh, ops.Cosh, ops.Tanh),
    *(ops.Expm1, ops.Log1p, ops.Asin, ops.Acos, ops.Atan, ops.Asinh, ops.Acosh, ops.Atanh),
)

EXPRESSIONS: dict[type[Op], str | ByLane | Callable[..., str | ByLane]] = {
    **{op: f"{op.__name__.lower()}({{0}})" for op in _BUILT_IN},
    ops.Negative: _negative,
    ops.Abs: _abs,
    ops.Sign: "{0} > {zero} ? {one} : {0} < {zero} ? -{one} : {0}",
    ops.Floor: _when_float("floor({0})", "{0}"),
    ops.Ceiling: _when_float("ceil({0})", "{0}"),
    ops.Round: "rint({0})",
    ops.Reciprocal: _when_f64("1 / {0}", "divide_{type}({one}, {0})"),
    ops.Sqrt: _when_f64("sqrt({0})", "sqrt_{type}({0})"),
    ops.Add: _arithmetic("+"),
    ops.Subtract: _arithmetic("-"),
    ops.Multiply: _arithmetic("*"),
    ops.Divide: _divide,
    ops.Remainder: _remainder,
    ops.Power: _power,
    ops.Maximum: _extreme(">"),
    ops.Minimum: _extreme("<"),
    ops.Equal: "{0} == {1}",
    ops.NotEqual: "{0} != {1}",
    ops.Less: "{0} < {1}",
    ops.LessEqual: "{0} <= {1}",
    ops.Greater: "{0} > {1}",
    ops.GreaterEqual: "{0} >= {1}",
    ops.IsNaN: "{0} != {0}",
    ops.ShiftLeft: _SHIFTS_ALL_OUT + " ? {zero} : {0} << {1}",
    ops.ShiftRight: _SHIFTS_ALL_OUT + " ? ({0} < {zero} ? -{one} : {zero}) : {0} >> {1}",
    ops.And: "{0} & {1}",
    ops.Or: "{0} | {1}",
    ops.Xor: "{0} ^ {1}",
    ops.Not: lambda op, x: "{0} == {zero}" if x.dtype is DType.bool else "~{0}",
    ops.Select: "convert_{mask}({0}) != ({mask})(0) ? {1} : {2}",
    ops.Relu: _relu,
    ops.Sigmoid: "1 / (1 + exp(-{0}))",
    ops.Silu: "{0} * (1 / (1 + exp(-{0})))",
    ops.Gelu: _gelu,
    ops.Softplus: "fmax({0}, {zero}) + log1p(exp(-fabs({0})))",
    ops.LeakyRelu: "{0} < {zero} ? {0} * {alpha} : {0}",
    ops.PRelu: "{0} < {zero} ? {0} * {1} : {0}",
    ops.Elu: "{0} > {zero} ? {0} : {alpha} * expm1({0})",
    ops.HardSigmoid: _within_unit("{alpha} * {0} + {beta}"),
    ops.HardSwish: "{0} * " + _within_unit("{0} / 6 + 0.5f"),
    ops.Clamp: _clamp,
}


def is_elementwise(op: Op) -> bool:
    """Whether `expression` can write `op`."""
    return type(op) in EXPRESSIONS or type(op) is ops.Convert


def expression(
    op: Op,
    operands: Sequence[Term],
    dtype: DType,
    width: int,
    code: Code,
    overrides: Mapping[type[Op], str],
) -> str:
    """`op` on vectors of `width` lanes, giving `dtype`. What it needs is added to `code`."""
    if isinstance(op, ops.Convert):
        if element_types.is_narrow_float(dtype):
            code.include("common/narrow_floats.cl")
        return element_types.converted(operands[0].text, operands[0].dtype, dtype, width)
    if isinstance(op, Levels):
        return op.template(dtype).format(operands[0].text, **_fields(op, operands, width))
    form = overrides.get(type(op)) or EXPRESSIONS[type(op)]
    form = form(op, *operands) if callable(form) else form
    if isinstance(form, ByLane):
        code.include("common/integers.cl")
        code.fault = code.fault or form.fault
        scalar = element_types.computing_type(dtype)

        def lane(index: int) -> str:
            names = [element_types.lane(term.text, index, width) for term in operands]
            return f"({scalar})({form.template.format(*names, **_fields(op, operands, 1))})"

        return element_types.from_lanes(scalar, width, lane)
    text = form.format(*(term.text for term in operands), **_fields(op, operands, width))
    if _CORRECTLY_ROUNDED.search(text):
        code.include("common/division.cl")
    if dtype is DType.bool:
        return element_types.truth(text, width)
    return text


def _fields(op: Op, operands: Sequence[Term], width: int) -> dict[str, Any]:
    dtype = operands[-1].dtype
    vector = element_types.computing_type(dtype, width)
    numbers = {
        name: element_types.literal(value, dtype)
        for name, value in op.attributes.items()
        if isinstance(value, int | float)
    }
    mask = element_types.mask_type(dtype, width)
    counts = {"zero": 0, "one": 1, "bits": dtype.widened.bits}
    numbers |= {name: f"({vector})({n})" for name, n in counts.items()}
    return numbers | {"mask": mask, "type": vector}
