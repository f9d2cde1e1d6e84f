"""Reducing a plan's formulas to integer arithmetic, by tracing them on one call.

Most of their time goes into each op's type inference. So that is run once on dynamic sizes, which
record the arithmetic and the comparisons that it makes. The result holds for each call on which all
comparisons come out the same. What cannot be traced stays a call, so nothing goes unchecked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends.opencl.codegen.formulas import (
    CALL,
    Bindings,
    Formula,
    formula,
    guard,
    in_evaluation_order,
    require_equal,
    require_same_text,
    tracing,
    tuple_of,
)
from workbench.backends.opencl.codegen.sizes import DynamicSize, dynamic, formula_of, value_of
from workbench.backends.opencl.codegen.tensors import integer_at
from workbench.backends.opencl.plan import shape_tracing
from workbench.ir import DType, Op, Tensor, TensorType, infer_types
from workbench.ops import Gather


def partially_evaluated(
    guards: Iterable[Formula], result: Any, bindings: Bindings
) -> tuple[list[Formula], Any]:
    """Cheaper guards and a cheaper `result`. Calls that pass those also pass `guards`.

    The call of `bindings` passes both.
    """
    evaluator = _Evaluator(bindings)
    for step in in_evaluation_order([*guards, result]):
        evaluator.trace(step)
    return list(evaluator.guards), _as_formula(evaluator.traced.get(result, result))


class _Untraceable(BaseException):
    """The code asked for a size's value. It is no Exception, so that no op catches it."""


@dataclass(frozen=True)
class _Array:
    """An array whose shape is traced, and its elements too unless they are never read."""

    type: TensorType
    source: Formula | None = None
    """For the whole array, if it is a vector of integers."""
    value: Any = None
    """That of `source`, in the call being traced."""


class _Evaluator:
    """A traced value is a structure with dynamic sizes in it, or else a formula for it."""

    def __init__(self, bindings: Bindings) -> None:
        self.traced: dict[Any, Any] = {each: each for each in CALL}
        self.guards: dict[Formula, None] = {}
        self._bindings = bindings

    def trace(self, step: Formula) -> None:
        if step in self.traced:
            return
        arguments = [self.traced[x] if type(x) is Formula else x for x in step.arguments]
        if not self._traced_through(step, arguments):
            call = _call(step.function, *map(_as_formula, arguments))
            if step.function in (require_equal, require_same_text):
                self.guards[call] = None
            value = self._bindings[step]
            self.traced[step] = dynamic(value, call) if type(value) is int else call
            self._bindings.assume(call, value)

    def _traced_through(self, step: Formula, arguments: Sequence[Any]) -> bool:
        function = _TRACEABLE.get(step.function)
        if function is None:
            return False
        recorded: dict[Formula, None] = {}

        def record(each: Formula) -> None:
            if each.function is require_same_text:  # for the message of an error that is not raised
                return
            if type(each.arguments[1]) is int:
                raise _Untraceable
            recorded[each] = None

        try:
            with tracing(record):
                value = function(*map(self._opened, arguments))
        except (_Untraceable, Exception):
            return False
        # An op may tell a dynamic size from an integer, by its `type`.
        if not _agrees(value, self._bindings[step]):
            return False
        self.traced[step] = value
        self.guards |= recorded
        return True

    def _opened(self, traced: Any) -> Any:
        """The value, with dynamic sizes in place of a formula for a type or a small array."""
        if not isinstance(traced, Formula):
            return traced
        value = self._bindings[traced]
        if isinstance(value, TensorType) and value.content is None:
            guard(formula(_outline, traced), _outline(value))
            shape = formula(getattr, traced, "dims")
            extents = (formula(operator.getitem, shape, axis) for axis in range(value.rank))
            return value.with_shape(map(dynamic, value.static_shape, extents))
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "iub"):
            raise _Untraceable
        type, source = TensorType.of_array(value), traced if value.ndim == 1 else None
        if type.integers:
            guard(formula(getattr, traced, "shape"), value.shape)
            items = (formula(integer_at, traced, place) for place in range(value.size))
            return _Array(type.with_content(map(dynamic, type.integers, items)), source, value)
        if source is None:
            raise _Untraceable
        guard(formula(operator.eq, formula(getattr, traced, "ndim"), 1), True)
        return _Array(type.with_shape([dynamic(len(value), formula(len, traced))]), source, value)


def _outline(type: TensorType) -> tuple[Any, ...]:
    return type.dtype, type.rank, type.content, type.layout


def _agrees(traced: Any, actual: Any) -> bool:
    if isinstance(traced, _Array):
        items = traced.type.content
        return _agrees(traced.type.dims, actual.shape) and (
            items is None or _agrees(items, actual.ravel().tolist())
        )
    if isinstance(traced, TensorType):
        fields = operator.attrgetter("dtype", "dims", "content", "layout")
        return _agrees(fields(traced), fields(actual))
    if isinstance(traced, tuple | list) and isinstance(actual, tuple | list):
        return len(traced) == len(actual) and all(map(_agrees, traced, actual))
    return bool(value_of(traced) == actual)


def _as_formula(traced: Any) -> Any:
    if type(traced) is DynamicSize:
        return traced.formula
    if type(traced) in (tuple, list):
        items = list(map(_as_formula, traced))
        return _call(tuple_of, *items) if Formula in map(type, items) else tuple(items)
    if isinstance(traced, TensorType):
        parts = map(_as_formula, (traced.dims, traced.content))
        return formula(TensorType, traced.dtype, *parts, traced.layout)
    if isinstance(traced, _Array) and traced.source:
        return traced.source
    if isinstance(traced, _Array):
        dtype, shape, content = traced.type.dtype, traced.type.dims, traced.type.content
        if content is None:
            return _call(shape_tracing.zeros, dtype, _as_formula(shape))
        return _call(_array, dtype.numpy, _as_formula(shape), _as_formula(content))
    return traced


def _call(function: Callable[..., Any], *arguments: Any) -> Formula:
    """As `formula`, but a formula even of constants, and those need not hash."""
    if Formula in map(type, arguments) and np.ndarray not in map(type, arguments):
        shared: Formula = formula(function, *arguments)
        return shared
    return Formula(function, arguments)


def _array(dtype: np.dtype[Any], shape: tuple[int, ...], items: tuple[int, ...]) -> np.ndarray:
    return np.array(items, dtype).reshape(shape)


def _evaluate(op: Op, dtypes: Sequence[DType], *operands: _Array | Tensor) -> list[_Array]:
    types = infer_types(op, [x.type for x in operands])
    if isinstance(op, Gather) and isinstance(table := operands[0], _Array) and table.source:
        places = operands[1].type.entries
        items = (
            dynamic(
                integer_at(table.value, value_of(place)),
                formula(integer_at, table.source, formula_of(place)),
            )
            for place in places
        )
        return [_Array(types[0].with_content(items))]
    if any(type.integers is None for type in types):
        raise _Untraceable
    return list(map(_Array, types))


def _type_of(array: _Array) -> TensorType:
    if array.type.integers is None:
        raise _Untraceable
    return array.type


def _leading(array: _Array, shape: tuple[int, ...]) -> _Array:
    if array.type.dims == shape:
        return array
    type = _type_of(array)
    leading = type.with_shape(shape)
    return _Array(leading.with_content(type.entries[: int(leading.size)]))  # type: ignore[arg-type]


_ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
)
_TRACEABLE: dict[Any, Callable[..., Any]] = {
    **{each: each for each in (*_ARITHMETIC, operator.getitem, getattr, tuple_of, require_equal)},
    TensorType: TensorType,
    TensorType.of_array: _type_of,
    np.shape: lambda array: array.type.dims,
    integer_at: lambda array, position: _type_of(array).entries[position],
    shape_tracing.infer: shape_tracing.infer,
    shape_tracing.evaluate: _evaluate,
    shape_tracing.leading: _leading,
    shape_tracing.zeros: lambda dtype, shape: _Array(TensorType(dtype, shape)),
}
