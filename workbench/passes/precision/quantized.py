"""Keeping quantized graphs in integers: Dequantize moves down the graph, or meets a Quantize."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.ir import DType, Value, constant, dims
from workbench.ops.operands import along_channels
from workbench.passes.algebra import keeps_nan
from workbench.passes.facts import axes_of, uniform
from workbench.passes.folding import folded, would_be_copied
from workbench.passes.fusion.layers import PRODUCTS
from workbench.passes.reshapes import VIEWS
from workbench.rewrite import AnyOf, Declined, Label, RulePass, rule

_DEEPEST_SUM = 2**31 // 255**2  # products of two 8-bit differences that i32 is sure to hold
_NOT_8_BIT = Declined("the operands are not 8-bit integers with a fixed, positive scale")
_OTHER_GRID = Declined("the two differ in type, scale or zero point")


class _Grid(NamedTuple):
    """The real numbers that the integers of a whole tensor stand for."""

    dtype: DType
    scale: float
    zero: int


def _grid(y: Value) -> _Grid | None:
    """Of a Quantize or a Dequantize between f32 and 8-bit integers, with one scale and zero."""
    if not isinstance(y.op, ops.Quantize | ops.Dequantize) or y.op.block_size:
        return None
    x, scale, *zero = y.inputs
    real, whole = (x, y) if isinstance(y.op, ops.Quantize) else (y, x)
    step, offset = uniform(scale), uniform(zero[0]) if zero else 0
    if real.dtype is not DType.f32 or whole.dtype not in (DType.i8, DType.u8):
        return None
    if scale.type.size != 1 or step is None or offset is None or not 1e-30 < step < 1e30:
        return None
    return _Grid(whole.dtype, step, offset)


def _dequantized(name: str, **options: Any) -> Label:
    return Label(name, ops.Dequantize.of(..., **options))


def _rounds_to_nearest(op: ops.Quantize) -> bool:
    return op.rounding.startswith("half_") and op.saturate


def _as_reals(x: Value, grid: _Grid) -> Value:
    return ops.dequantize(x, grid.scale, grid.zero)


@rule(ops.Quantize.of(_dequantized("real"), ..., where=_rounds_to_nearest))
def cancel_requantize(root: Value, real: Value) -> Value | Declined:
    """Quantizing with the scale and zero point just dequantized with gives the integers back."""
    if _grid(root) is None or _grid(root) != _grid(real):
        return _OTHER_GRID
    return real.inputs[0]


@rule(ops.Quantize.of(ops.Relu.of("x", where=keeps_nan), ..., where=_rounds_to_nearest))
def saturate_for_relu(root: Value, x: Value) -> Value | Declined:
    """Zero is the lowest value that the integers hold, so saturation does the Relu's work."""
    grid = _grid(root)
    if grid is None or grid.zero != grid.dtype.limits[0]:
        return Declined("the integers can hold negative numbers")
    return root.op(x, *root.inputs[1:])


_MOVES = (*VIEWS, ops.Transpose, ops.Slice, ops.MaxPool)


@rule(AnyOf(*(op.of(_dequantized("real"), ...) for op in _MOVES)))
def move_as_integers(root: Value, real: Value) -> Value | Declined | None:
    """Moving elements, or picking the greatest, can be done on the integers."""
    grid, op = _grid(real), root.op
    if grid is None:
        return _NOT_8_BIT
    if isinstance(op, ops.MaxPool):
        sides = zip(op.pads_before + op.pads_after, op.kernel * 2, strict=False)
        if set(op.dilations) - {1} or any(amount >= kernel for amount, kernel in sides):
            return Declined("a window may hold padding alone")
    return _as_reals(op(real.inputs[0], *root.inputs[1:]), grid)


@rule(ops.Concat.of(_dequantized("real"), ...))
def concatenate_as_integers(root: Value, real: Value) -> Value | Declined:
    """Parts of one scale and zero point can be joined as integers."""
    grid = _grid(real)
    if grid is None or any(
        not isinstance(x.op, ops.Dequantize) or _grid(x) != grid for x in root.inputs
    ):
        return Declined("the parts differ in type, scale or zero point")
    return _as_reals(root.op(*(x.inputs[0] for x in root.inputs)), grid)


_AVERAGE = Label("average", ops.AvgPool.of(_dequantized("real"), bind="op", single_use=True))


@rule(ops.Quantize.of(_AVERAGE, ..., where=_rounds_to_nearest))
def average_as_integers(root: Value, real: Value, op: ops.AvgPool) -> Value | Declined:
    """Between equal scales, a mean is the rounded mean of the integers."""
    grid = _grid(real)
    if grid is None or grid != _grid(root):
        return _OTHER_GRID
    is_whole = not (any(op.pads_before + op.pads_after) or op.auto_pad or op.ceil_mode)
    if not is_whole or math.prod(op.kernel) % 2 == 0:
        return Declined("a window of an even size has ties, which float rounding decides")
    return ops.quantize(op(ops.convert(real.inputs[0], "f32")), 1, dtype=grid.dtype)


class _Weights(NamedTuple):
    """`scale` and `zero` are one number each, or a vector along the output channels."""

    integers: Value
    scale: Value
    zero: Value


def _weights(real: Value, axis: int) -> _Weights | Declined:
    assert isinstance(real.op, ops.Dequantize)
    integers, scale, *rest = real.inputs
    zero = rest[0] if rest else constant(0, integers.dtype)
    is_fixed = scale.is_constant and zero.is_constant and scale.dtype is real.dtype is DType.f32
    if integers.dtype not in (DType.i8, DType.u8) or not is_fixed or real.op.block_size:
        return _NOT_8_BIT
    if scale.type.size != 1 and axes_of(real.op.axes, real.rank) != (axis,):
        return Declined("the weights' scale varies along another axis than the output channels")
    if not np.isfinite(scale.array).all():
        return _NOT_8_BIT
    scale, zero = (
        x if uniform(x) is None else constant(uniform(x), x.dtype) for x in (scale, zero)
    )
    return _Weights(integers, scale, zero)


def _rescaled(total: Value, scale: Value, bias: Value | None) -> Value | Declined:
    scale = folded(scale)
    if not np.isfinite(scale.array).all():
        return Declined("the product of the scales is beyond the range of f32")
    result = ops.convert(total, "f32") * scale
    if bias is None:
        return result
    is_fixed = all(x.is_constant for x in _leaves(bias))
    return result + (folded(bias) if is_fixed else bias)


def _leaves(bias: Value) -> list[Value]:
    """What a bias is made of, through a view and a Dequantize."""
    bias = bias.inputs[0] if isinstance(bias.op, ops.Unsqueeze) else bias
    return list(bias.inputs) if isinstance(bias.op, ops.Dequantize) else [bias]


def _overflows(depth: Any) -> Declined | None:
    if dims.is_at_most(depth, _DEEPEST_SUM):
        return None
    return Declined(f"a sum of {depth} products might overflow i32")


@rule(ops.Convolution.of(_dequantized("x"), _dequantized("filters"), ..., bind="op"))
def convolve_as_integers(
    root: Value, x: Value, filters: Value, op: ops.Convolution
) -> Value | Declined:
    """A convolution of dequantized tensors is an integer convolution, scaled afterwards."""
    grid, weights = _grid(x), _weights(filters, 0)
    if grid is None or isinstance(weights, Declined):
        return weights if isinstance(weights, Declined) else _NOT_8_BIT
    if set(op.data_dilations) - {1} or weights.zero.rank:
        return Declined("ONNX Runtime's integer convolution cannot express it")
    if refusal := _overflows(dims.product(filters.shape[1:])):
        return refusal
    window = {name: v for name, v in op.attributes.items() if name != "data_dilations"}
    total = ops.IntegerConvolution(**window)(
        x.inputs[0], weights.integers, constant(grid.zero, grid.dtype), weights.zero
    )
    scale = weights.scale * grid.scale
    bias = along_channels(root.inputs[2], root.rank) if root.inputs[2:] else None
    return _rescaled(total, along_channels(scale, root.rank) if scale.rank else scale, bias)


@rule(AnyOf(*(op.of(_dequantized("a"), _dequantized("b"), ..., bind="op") for op in PRODUCTS)))
def multiply_as_integers(
    root: Value, a: Value, b: Value, op: ops.MatMul | ops.Gemm
) -> Value | Declined | None:
    """A product of dequantized tensors is an integer product, scaled afterwards."""
    if op.transpose_a or min(a.rank, b.rank) < 2 or getattr(op, "beta", 1) != 1:
        return None
    grid, weights = _grid(a), _weights(b, b.rank - 1 - op.transpose_b)
    if grid is None or isinstance(weights, Declined):
        return weights if isinstance(weights, Declined) else _NOT_8_BIT
    integers = weights.integers
    if refusal := _overflows(a.shape[-1]) or (op.transpose_b and would_be_copied(integers)):
        return refusal
    if weights.zero.rank and b.rank > 2:
        return None
    if op.transpose_b:
        swapped = ops.transpose(integers, (*range(b.rank - 2), -1, -2))
        integers = folded(swapped) if integers.is_constant else swapped
    total = ops.integer_matmul(a.inputs[0], integers, constant(grid.zero, grid.dtype), weights.zero)
    scale = weights.scale * (grid.scale * getattr(op, "alpha", 1))
    return _rescaled(total, scale, root.inputs[2] if root.inputs[2:] else None)


@rule(ops.Add.of("x", _dequantized("bias")))
def dequantize_bias(x: Value, bias: Value) -> Value | None:
    """A bias of 32-bit integers is no smaller than its floats, which a kernel can add."""
    is_fixed = all(each.is_constant for each in bias.inputs)
    return x + folded(bias) if is_fixed and bias.inputs[0].dtype is DType.i32 else None


class QuantizedFusion(RulePass):
    """Among the default passes, it spares an ONNX file's own QDQ nodes, which engines fuse."""

    spares_files = True

    def for_all_nodes(self) -> QuantizedFusion:
        unsparing = copy.copy(self)
        unsparing.spares_files = False
        return unsparing


fuse_quantized = QuantizedFusion(
    "fuse_quantized",
    [
        cancel_requantize,
        saturate_for_relu,
        move_as_integers,
        concatenate_as_integers,
        average_as_integers,
        convolve_as_integers,
        multiply_as_integers,
        dequantize_bias,
    ],
    "Runs the work between Dequantize and Quantize on the integers.",
)
