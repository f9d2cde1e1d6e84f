"""Reductions over axes. No axes means nothing is reduced; an empty axis gives the identity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    Dim,
    DType,
    Op,
    TensorType,
    Types,
    Value,
    constant,
    dims,
    require,
)
from workbench.ir.types import normalize_axes, normalize_axis
from workbench.ops.elementwise import ANY_KIND, INTEGERS, NUMBERS, require_kind
from workbench.ops.shapes import as_axes


def reduced_shape(x: TensorType, axes: Sequence[int], keep_dims: bool) -> list[Dim]:
    gone = normalize_axes(axes, x.rank)
    return [1 if a in gone else dim for a, dim in enumerate(x.shape) if keep_dims or a not in gone]


class Reduction(Op, abstract=True):
    family = "reduction"
    kinds: ClassVar[Sequence[str]] = NUMBERS
    axes: tuple[int, ...]
    keep_dims: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_kind(x.dtype, self.kinds)
        return x.with_shape(reduced_shape(x, self.axes, self.keep_dims))

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size

    def _fold_content(self, x: np.ndarray, combine: Callable[[Dim, Dim], Dim]) -> Any:
        if x.size == 0 or any(item is None for item in x.flat):
            return None
        for axis in self.axes:
            x = np.frompyfunc(combine, 2, 1).reduce(x, axis, keepdims=True)
        return x

    def _kept(self, y: Value) -> Value:
        """A value shaped like the output, with the reduced axes in their places."""
        return y if self.keep_dims else ops.unsqueeze(y, self.axes)

    def _to_extremes(self, call: Call, dy: Value) -> Value:
        """The gradient of a maximum or a minimum, which equal elements share."""
        (x,) = call.inputs
        chosen = ops.select(ops.equal(x, self._kept(call.output)), constant(1, x.dtype), 0)
        return chosen * (self._kept(dy) / Sum(self.axes, keep_dims=True)(chosen))


class Sum(Reduction):
    """The sum over `axes`."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        # NumPy adds pairwise only along a contiguous axis, so floats get headroom instead.
        return x.sum(
            self.axes, np.float64 if x.dtype.kind == "f" else None, keepdims=self.keep_dims
        )

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (ops.broadcast_to(self._kept(dy), x.shape, x),)

    def infer_content(self, x: np.ndarray) -> Any:
        return self._fold_content(x, lambda a, b: a + b)


class Mean(Reduction):
    """The mean over `axes`; for integers it rounds toward zero."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        count = np.prod([x.shape[axis] for axis in self.axes])
        return x.sum(self.axes, np.float64, keepdims=self.keep_dims) / count

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        count = dims.product(x.shape[axis] for axis in self.axes)
        share = ops.convert(
            1 / ops.shape_tensor([count], x, shape=()).astype(x.dtype.widened), x.dtype
        )
        return (ops.broadcast_to(self._kept(dy) * share, x.shape, x),)


class Product(Reduction):
    """The product over `axes`."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.prod(self.axes, keepdims=self.keep_dims)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (
            self._kept(dy) * product_of_others(x, Product(self.axes, True), Sum(self.axes, True)),
        )

    def infer_content(self, x: np.ndarray) -> Any:
        return self._fold_content(x, lambda a, b: a * b)


class Max(Reduction):
    """The greatest element over `axes`; for booleans, whether any is true."""

    kinds = ANY_KIND

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.max(self.axes, keepdims=self.keep_dims, initial=extremes(x)[0])

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (self._to_extremes(call, dy),)

    def infer_content(self, x: np.ndarray) -> Any:
        return self._fold_content(x, dims.maximum)


class Min(Reduction):
    """The least element over `axes`; for booleans, whether all are true."""

    kinds = ANY_KIND

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.min(self.axes, keepdims=self.keep_dims, initial=extremes(x)[1])

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (self._to_extremes(call, dy),)

    def infer_content(self, x: np.ndarray) -> Any:
        return self._fold_content(x, dims.minimum)


def product_of_others(
    x: Value, product: Callable[[Value], Value], total: Callable[[Value], Value]
) -> Value:
    """For each element, the product of the rest of its group, with no division by zero."""
    is_zero = ops.equal(x, 0)
    factors, zeros = ops.select(is_zero, 1, x), is_zero.astype("i32")
    return ops.select(total(zeros) > zeros, 0, product(factors) / factors)


def extremes(x: np.ndarray) -> tuple[Any, Any]:
    """The identities of a maximum and of a minimum over elements like those of `x`."""
    return (-np.inf, np.inf) if x.dtype.kind == "f" else DType.of(x.dtype).limits


class ArgReduction(Op, abstract=True):
    """Among equals the first wins, or the last if `last`. NaN beats every number."""

    family = "reduction"
    axis: int
    keep_dims: bool = False
    last: bool = False
    dtype: DType = DType.i64

    def infer(self, x: TensorType) -> TensorType:
        require(x.shape[normalize_axis(self.axis, x.rank)] != 0, f"axis {self.axis} is empty")
        shape = reduced_shape(x, [self.axis], self.keep_dims)
        return TensorType(require_kind(self.dtype, INTEGERS), tuple(shape))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size

    def _search(self, find: Callable[..., np.ndarray], x: np.ndarray) -> np.ndarray:
        if not self.last:
            return find(x, self.axis, keepdims=self.keep_dims)
        from_end = find(np.flip(x, self.axis), self.axis, keepdims=self.keep_dims)
        return x.shape[self.axis] - 1 - from_end


class ArgMax(ArgReduction):
    """The index of the greatest element along `axis`."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self._search(np.argmax, x)


class ArgMin(ArgReduction):
    """The index of the least element along `axis`."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self._search(np.argmin, x)


def _builder(op: type[Reduction]) -> Callable[..., Value]:
    def build(x: Value, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return op(tuple(range(x.rank)) if axis is None else as_axes(axis), keepdims)(x)

    build.__doc__ = f"{op.__doc__} With no `axis`, all axes are reduced."
    return build


sum = _builder(Sum)
mean = _builder(Mean)
product = _builder(Product)
max = _builder(Max)
min = _builder(Min)


def argmax(x: Value, axis: int = -1, keepdims: bool = False, dtype: Any = "i64") -> Value:
    return ArgMax(axis, keepdims, dtype=dtype)(x)


def argmin(x: Value, axis: int = -1, keepdims: bool = False, dtype: Any = "i64") -> Value:
    return ArgMin(axis, keepdims, dtype=dtype)(x)
