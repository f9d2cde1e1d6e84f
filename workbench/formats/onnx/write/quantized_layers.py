"""Integer layers that passes made, in the Quantize-Dequantize form that engines fuse.

Our backend likes an integer convolution with a scale after it. ONNX Runtime has only a slow kernel
for ConvInteger, but makes one fast op of a Conv between DequantizeLinear and QuantizeLinear.
"""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import Call, DType, Value, constant
from workbench.passes.precision.quantized import convolve_as_integers, multiply_as_integers

_RULES = (convolve_as_integers.name, multiply_as_integers.name)


def as_dequantized_layer(call: Call) -> Value | None:
    """The float layer for `call`, if that scales an integer layer and perhaps adds its bias."""
    scaled, bias = Value(call), None
    if isinstance(call.op, ops.Add) and call.inputs[1].is_constant:
        scaled, bias = call.inputs
    if not isinstance(scaled.op, ops.Multiply) or scaled.dtype is not DType.f32:
        return None
    real, scale = scaled.inputs
    if not isinstance(real.op, ops.Convert) or not scale.is_constant:
        return None
    (total,) = real.inputs
    if not _was_made_by_a_pass(total) or call.types[0].dims != total.type.dims:
        return None
    x, weights, x_zero, weight_zero = total.inputs
    is_convolution = isinstance(total.op, ops.IntegerConvolution)
    axis, weight_axis = (1, 0) if is_convolution else (total.rank - 1, weights.rank - 1)
    scales = _by_channel(scale, total, axis)
    if scales is None or x_zero.rank or not weight_zero.is_constant or not (scales > 0).all():
        return None
    step = _step(x)
    data = ops.dequantize(x, step, x_zero)
    filters = _dequantized(weights, scales / step.array, weight_zero.array, weight_axis)
    biases = None if bias is None else _by_channel(bias, total, axis)
    if not is_convolution:
        if biases is None or weights.rank != 2 or not weights.type.is_static:
            return data @ filters if bias is None else data @ filters + bias
        # Beside a bias of floats, ONNX Runtime would make a float Gemm of the two.
        steps = _bias(np.broadcast_to(biases, weights.type.static_shape[1:]), scales)
        return ops.Gemm()(data, filters, steps) if data.rank == 2 else data @ filters + steps
    layer = ops.Convolution(**total.op.attributes)
    if biases is None or not weights.type.is_static:
        return layer(data, filters) if bias is None else layer(data, filters) + bias
    return layer(
        data, filters, _bias(np.broadcast_to(biases, weights.type.static_shape[:1]), scales)
    )


def _was_made_by_a_pass(total: Value) -> bool:
    """A layer that the source or the user computes in integers is exact, and stays so."""
    origin = total.call.origin
    if not isinstance(total.op, ops.IntegerConvolution | ops.IntegerMatMul) or origin is None:
        return False
    if len(total.inputs) != 4 or any(not x.type.dims or x.rank < 2 for x in total.inputs[:2]):
        return False
    return origin.name in _RULES or any(parent.name in _RULES for parent in origin.parents[:1])


def _by_channel(numbers: Value, total: Value, axis: int) -> np.ndarray | None:
    """A constant as one number or as a vector, if it varies along no other axis than `axis`."""
    shape = (1,) * (total.rank - numbers.rank) + numbers.array.shape
    if numbers.array.size == 1:
        return numbers.array.reshape(())
    return numbers.array.reshape(-1) if shape[axis] == numbers.array.size else None


def _step(x: Value) -> Value:
    """The scale that x was quantized with. Any other would do, but engines look for a pair."""
    while isinstance(x.op, ops.MaxPool) or (x.op.moves_data and x.inputs):
        x = x.inputs[0]
    if isinstance(x.op, ops.Quantize) and (scale := x.inputs[1]).is_constant:
        is_usable = scale.dtype is DType.f32 and scale.rank == 0 and 1e-30 < scale.array < 1e30
        return scale if is_usable else constant(1.0)
    return constant(1.0)


def _dequantized(integers: Value, scales: np.ndarray, zeros: np.ndarray, axis: int) -> Value:
    scales, zeros = np.broadcast_arrays(scales, zeros)
    return ops.dequantize(integers, scales, zeros, axis=axis if scales.ndim else ())


def _bias(biases: np.ndarray, scales: np.ndarray) -> Value:
    """As whole steps of the products if that is what it was, since some engines fuse only then."""
    steps = np.rint(biases.astype(np.float64) / scales)
    if np.abs(steps).max(initial=0) >= 2**24 or not np.allclose(steps * scales, biases, 1e-6, 0):
        return constant(biases)
    return _dequantized(constant(steps, DType.i32), scales, np.zeros((), np.int32), 0)
