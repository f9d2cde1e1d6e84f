"""Folding what follows a convolution or a product into its weights and its bias."""

from __future__ import annotations

import dataclasses

import numpy as np

from workbench import ops
from workbench.ir import Value
from workbench.passes.facts import same_shape, uniform
from workbench.passes.folding import folded, would_be_copied
from workbench.passes.fusion.layers import Layer, as_layer, layer_pattern, per_channel
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule

_LAYER = layer_pattern("y")
_NO_LAYER = Declined("the layer's weights and bias are not all float constants")
_NOT_PER_CHANNEL = Declined("the constant varies along another axis than the channels")
_NOT_FINITE = Declined("the folded weights would not be finite")
_MILD = 2.0**24  # a factor within this, or its inverse, takes no real weight out of f32's range


def _adjusted(layer: Layer, factors: Value | None, terms: Value | None) -> Value | Declined:
    """The layer times `factors` plus `terms`, which are vectors of wide floats."""
    dtype = layer.weights.dtype
    weights, bias = layer.weights, None if layer.bias is None else ops.widened(layer.bias)
    if factors is not None:
        factors = folded(factors)
        if refusal := would_be_copied(weights) or _out_of_range(layer, factors):
            return refusal
        weights = folded(ops.convert(layer.scaled(ops.widened(weights), factors), dtype))
        bias = None if bias is None else bias * factors
    if terms is not None:
        bias = terms if bias is None else bias + terms
    bias = None if bias is None else folded(ops.convert(bias, dtype))
    if bias is not None and not np.isfinite(bias.array).all():
        return _NOT_FINITE
    return layer.build(weights, bias)


def _out_of_range(layer: Layer, factors: Value) -> Declined | None:
    """A refusal if the scaled weights would overflow their type, or lose digits by underflow."""
    dtype, sizes = layer.weights.dtype, np.abs(factors.array.astype(np.float64))
    if not np.isfinite(sizes).all():
        return _NOT_FINITE
    # So that large weights stay unread, and in their file, as they nearly always can.
    if dtype.bits >= 32 and ((sizes == 0) | ((sizes >= 1 / _MILD) & (sizes <= _MILD))).all():
        return None
    peaks, means = (each * sizes for each in layer.magnitudes(sizes.size))
    if not (peaks <= float(dtype.finfo.max)).all():
        return _NOT_FINITE
    # While the mean weight is a normal number, the small ones lose less than it does by rounding.
    is_faint = (means < float(dtype.finfo.smallest_normal)) & (means > 0)
    return Declined(f"the folded weights would underflow {dtype}") if is_faint.any() else None


def _rounds_on_purpose(layer: Layer, terms: Value) -> bool:
    """Adding 2^23 and taking it off again is a way to round, which their sum would not do."""
    if layer.bias is None:
        return False
    bias, added = (folded(x).array.astype(np.float64) for x in (layer.bias, terms))
    is_coarse = np.abs(bias) * float(layer.weights.dtype.finfo.eps) >= 2.0**-8
    return bool((is_coarse & (np.abs(bias + added) < np.abs(bias) / 64)).any())


@rule(ops.BatchNorm.of(_LAYER, *map(fixed, ("scale", "shift", "mean", "variance")), bind="op"))
def fold_batch_norm(
    y: Value, scale: Value, shift: Value, mean: Value, variance: Value, op: ops.BatchNorm
) -> Value | Declined:
    """BatchNorm scales and shifts each channel, which the layer's weights and bias can do."""
    if (layer := as_layer(y)) is None:
        return _NO_LAYER
    if layer.axis != 1 or any(v.shape != y.shape[1:2] for v in (scale, shift, mean, variance)):
        return _NOT_PER_CHANNEL
    scale, shift, mean, variance = (
        ops.convert(v, y.dtype.widened) for v in (scale, shift, mean, variance)
    )
    factors = scale / ops.sqrt(variance + op.epsilon)
    return _adjusted(layer, factors, shift - mean * factors)


def _layer_and_vector(root: Value, y: Value, c: Value) -> tuple[Layer, Value] | Declined:
    if (layer := as_layer(y)) is None:
        return _NO_LAYER
    vector = per_channel(c, y, layer.axis) if same_shape(root, y) else None
    return _NOT_PER_CHANNEL if vector is None else (layer, ops.widened(vector))


@rule(AnyOf(*(op.of(_LAYER, fixed("c")) for op in (ops.Multiply, ops.Divide))))
def fold_scale(root: Value, y: Value, c: Value) -> Value | Declined:
    """A constant factor for each channel goes into the layer's weights."""
    if isinstance(found := _layer_and_vector(root, y, c), Declined):
        return found
    layer, vector = found
    return _adjusted(
        layer, ops.reciprocal(vector) if isinstance(root.op, ops.Divide) else vector, None
    )


@rule(AnyOf(*(op.of(_LAYER, fixed("c")) for op in (ops.Add, ops.Subtract))))
def fold_bias(root: Value, y: Value, c: Value) -> Value | Declined | None:
    """A constant term for each channel goes into the layer's bias."""
    if isinstance(y.op, ops.MatMul):  # this Add is its bias
        return None
    if isinstance(found := _layer_and_vector(root, y, c), Declined):
        return found
    layer, vector = found
    terms = -vector if isinstance(root.op, ops.Subtract) else vector
    if _rounds_on_purpose(layer, terms):
        return Declined("it takes off a bias so large that adding it rounded the result")
    return _adjusted(layer, None, terms)


@rule(ops.Add.of(Label("y", ops.Convolution.of("x", "filters", single_use=True)), "term"))
def attach_bias(root: Value, y: Value, x: Value, filters: Value, term: Value) -> Value | None:
    """A term for each channel is the convolution's bias, constant or not."""
    bias = per_channel(term, y, 1) if same_shape(root, y) and term != y else None
    return None if bias is None else y.op(x, filters, bias)


@rule(ops.Convolution.of(Label("padded", ops.Pad.of("x", fixed("pads"), ...)), ..., bind="op"))
def fold_pad(
    root: Value, padded: Value, x: Value, pads: Value, op: ops.Convolution
) -> Value | Declined:
    """A convolution pads with zeros by itself."""
    before, after = pads.array.reshape(2, -1).tolist()
    fill = uniform(padded.inputs[2]) if len(padded.inputs) > 2 else 0
    if padded.op != ops.Pad("constant") or fill != 0:
        return Declined("the padding is not zeros")
    if min(*before, *after, *op.pads_before, *op.pads_after) < 0:
        return Declined("a negative amount crops, which a convolution in ONNX cannot do")
    if any(before[:2] + after[:2]):
        return Declined("the batch or the channels are padded")
    if op.auto_pad or set(op.data_dilations) - {1}:
        return Declined("the convolution's own padding depends on its input")
    before, after = (
        np.add(added[2:], own or 0)
        for added, own in ((before, op.pads_before), (after, op.pads_after))
    )
    return dataclasses.replace(op, pads_before=before, pads_after=after)(x, *root.inputs[1:])


fold_into_weights = RulePass(
    "fold_into_weights",
    [fold_batch_norm, fold_scale, fold_bias, attach_bias, fold_pad],
    "Folds BatchNorm, scales, biases and padding into convolutions and products.",
)
