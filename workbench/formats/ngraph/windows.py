"""Convolution and pooling, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench import ops
from workbench.formats.ngraph.mapping import (
    fixed,
    native,
    reads,
    refuse_unless,
    result_type,
    writes,
)
from workbench.formats.ngraph.records import Record
from workbench.ir import Dim, Value, require
from workbench.ops.nn.window import WindowAxis
from workbench.ops.operands import along_channels, padded_axes

_PAD_TYPES = ("", "same_lower", "same_upper", "")


def _padding(node: Record, x: Value, suffix: str = "") -> Any:
    """As a builder's `padding`. Files hold the resolved amounts wherever the extents are known."""
    automatic = node.choice("pad_type", _PAD_TYPES, 0)
    if automatic and not all(isinstance(extent, int) for extent in x.shape[2:]):
        return automatic
    sides = [node.integers(f"padding_{side}{suffix}", (), True) for side in ("below", "above")]
    require(len(sides[0]) == len(sides[1]), "its two lists of padding differ in length")
    return list(zip(*sides, strict=True))


def convolution_options(node: Record, x: Value, suffix: str = "") -> dict[str, Any]:
    old = node.integers(f"image_dilation_strides{suffix}", ())
    spread = node.integers(f"data_dilation_strides{suffix}", old)
    return {
        "strides": node.integers(f"window_movement_strides{suffix}"),
        "dilations": node.integers(f"window_dilation_strides{suffix}"),
        "padding": _padding(node, x, suffix),
        "data_dilations": () if set(spread) == {1} else spread,
    }


def _convolution_keys(
    op: ops.Convolution, x: Sequence[Dim], filters: Sequence[Dim], suffix: str = ""
) -> dict[str, Any]:
    window = op.window(x, filters)
    keys = {
        **_window_keys(window),
        "window_dilation_strides": [axis.dilation for axis in window],
        "data_dilation_strides": op.data_dilations or [1] * len(window),
    }
    return {key + suffix: value for key, value in keys.items()}


def _window_keys(window: Sequence[WindowAxis]) -> dict[str, Any]:
    return {
        "window_movement_strides": [axis.stride for axis in window],
        "padding_below": fixed(axis.before for axis in window),
        "padding_above": fixed(axis.after for axis in window),
    }


@reads("Convolution", "GroupConvolution")
def _read_convolution(node: Record, x: Value, filters: Value) -> Value:
    groups = node.integer("groups", 1)
    if filters.rank == x.rank + 1 > 2:  # version 0.26 also takes the groups as a leading axis
        groups, each, *rest = fixed(filters.shape)
        filters = ops.reshape(filters, groups * each, *rest)
    return ops.convolution(x, filters, groups=groups, **convolution_options(node, x))


@reads("ConvolutionBias")
def _read_convolution_bias(node: Record, x: Value, filters: Value, bias: Value) -> Value:
    return ops.convolution(x, filters, bias, **convolution_options(node, x))


@reads("ConvolutionBiasAdd")
def _read_convolution_add(node: Record, x: Value, filters: Value, bias: Value, y: Value) -> Value:
    return _read_convolution_bias(node, x, filters, bias) + y


@writes(ops.Convolution)
def _write_convolution(op: ops.Convolution, x: Value, filters: Value, *bias: Value) -> Value:
    output, keys = result_type(op, x, filters), _convolution_keys(op, x.shape, filters.shape)
    if bias and (op.groups > 1 or not output.is_static):
        return op(x, filters) + along_channels(bias[0], x.rank)
    if op.groups > 1:
        fixed(output.shape)  # nGraph cuts the data into the groups as it reads the file
        return native("GroupConvolution", [x, filters], output, groups=op.groups, **keys)
    return native("ConvolutionBias" if bias else "Convolution", [x, filters, *bias], output, **keys)


@reads("ConvolutionBackpropData")
def _read_backprop_data(node: Record, filters: Value, delta: Value) -> Value:
    options = convolution_options(node, delta, "_forward")
    shape = node.integers("data_batch_shape")
    return ops.convolution_backprop_data(filters, delta, shape, **options)


@writes(ops.ConvolutionBackpropData)
def _write_backprop_data(
    op: ops.ConvolutionBackpropData, filters: Value, delta: Value, shape: Value
) -> Value | None:
    if op.forward.groups > 1:
        return None
    data = result_type(op, filters, delta, shape)
    keys = _convolution_keys(op.forward, data.shape, filters.shape, "_forward")
    return native(op.label, [filters, delta], data, data_batch_shape=fixed(data.shape), **keys)


@reads("ConvolutionBackpropFilters")
def _read_backprop_filters(node: Record, x: Value, delta: Value) -> Value:
    shape, options = node.integers("filters_shape"), convolution_options(node, x, "_forward")
    return ops.convolution_backprop_filters(x, delta, shape, **options)


@reads("ConvolutionBiasBackpropFiltersBias")
def _read_backprop_filters_bias(node: Record, x: Value, delta: Value) -> list[Value]:
    return [_read_backprop_filters(node, x, delta), ops.convolution_backprop_bias(delta)]


@writes(ops.ConvolutionBackpropFilters)
def _write_backprop_filters(
    op: ops.ConvolutionBackpropFilters, x: Value, delta: Value
) -> Value | None:
    if op.forward.groups > 1:
        return None
    filters = result_type(op, x, delta)
    keys = _convolution_keys(op.forward, x.shape, filters.shape, "_forward")
    return native(op.label, [x, delta], filters, filters_shape=fixed(filters.shape), **keys)


def pool_options(node: Record, x: Value) -> dict[str, Any]:
    options = {
        "kernel": node.integers("window_shape"),
        "strides": node.integers("window_movement_strides"),
        "padding": _padding(node, x),
        "ceil_mode": node.flag("ceil_mode", False),
    }
    if "Avg" in node.text("op"):
        options["count_padding"] = node.flag("include_padding_in_avg_computation", False)
    return options


def _pool_keys(op: Any, x: Sequence[Dim]) -> dict[str, Any] | None:
    """None for a pool that nGraph's cannot state. An overhang is stated as more padding."""
    window = op.window(x)
    if op.ceil_mode:
        reach = [(a.positions - 1) * a.stride + a.span - a.extent - a.before for a in window]
        window = [a._replace(after=max(n, 0)) for a, n in zip(window, fixed(reach), strict=True)]
    keys = {"window_shape": op.kernel, **_window_keys(window)}
    if isinstance(op, ops.AvgPool):
        keys["include_padding_in_avg_computation"] = op.count_padding
    sides = (*keys["padding_below"], *keys["padding_above"])
    counts_overhang = op.ceil_mode and keys.get("include_padding_in_avg_computation")
    return None if counts_overhang or min(sides) < 0 or set(op.dilations) - {1} else keys


@reads("MaxPool", "QuantizedMaxPool")
def _read_max_pool(node: Record, x: Value) -> Value:
    return ops.max_pool(x, **pool_options(node, x))


@reads("AvgPool")
def _read_avg_pool(node: Record, x: Value) -> Value:
    return ops.avg_pool(x, **pool_options(node, x))


@writes(ops.MaxPool, ops.AvgPool)
def _write_pool(op: Any, x: Value) -> Value:
    output = result_type(op, x)
    if keys := _pool_keys(op, x.shape):
        return native(op.label, [x], output, **keys)
    refuse_unless(set(op.dilations) <= {1}, "nGraph's pools have no dilation")
    refuse_unless(getattr(op, "count_padding", False), "nGraph's pools have no negative padding")
    # Padding that counts goes into the data, which leaves the overhang, that does not.
    window = op.window(x.shape)
    data = padded_axes(x, {i: (axis.before, axis.after) for i, axis in enumerate(window, start=2)})
    inner = ops.AvgPool(op.strides, kernel=op.kernel, ceil_mode=op.ceil_mode)(data)
    return inner[tuple(map(slice, fixed(output.shape)))]


@reads("MaxPoolBackprop")
def _read_max_pool_backprop(node: Record, x: Value, delta: Value, y: Value | None = None) -> Value:
    return ops.max_pool_backprop(x, delta, **pool_options(node, x))


@reads("AvgPoolBackprop")
def _read_avg_pool_backprop(node: Record, delta: Value) -> Value:
    shape = node.integers("forward_arg_shape")
    return ops.avg_pool_backprop(delta, shape, **pool_options(node, delta))


@writes(ops.MaxPoolBackprop)
def _write_max_pool_backprop(op: ops.MaxPoolBackprop, x: Value, delta: Value) -> Value | None:
    keys = _pool_keys(op.forward, x.shape)
    return native(op.label, [x, delta], x.type, **keys) if keys else None


@writes(ops.AvgPoolBackprop)
def _write_avg_pool_backprop(op: ops.AvgPoolBackprop, delta: Value, shape: Value) -> Value | None:
    data = result_type(op, delta, shape)
    keys = _pool_keys(op.forward, data.shape)
    extents = fixed(data.shape)
    return native(op.label, [delta], data, forward_arg_shape=extents, **keys) if keys else None
