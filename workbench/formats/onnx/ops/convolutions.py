"""Convolutions, and the window attributes that pooling shares with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import fixed, present, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import Value, dims
from workbench.ops.nn.window import WindowAxis, WindowOp, per_axis
from workbench.ops.operands import dilated, padded_axes

_AUTO_PADS = {"SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}
_AUTO_PADS |= dict.fromkeys(("NOTSET", "VALID", ""), "")


def read_window(
    auto_pad: str = "NOTSET",
    pads: tuple[int, ...] = (),
    strides: tuple[int, ...] = (),
    dilations: tuple[int, ...] = (),
) -> dict[str, Any]:
    """The attributes of a `WindowOp`. Those at their defaults are left empty."""
    pads = pads if any(pads) and auto_pad in ("NOTSET", "") else ()
    return {
        "strides": strides if set(strides) != {1} else (),
        "dilations": dilations if set(dilations) != {1} else (),
        "pads_before": pads[: len(pads) // 2],
        "pads_after": pads[len(pads) // 2 :],
        "auto_pad": _AUTO_PADS[auto_pad],
    }


def write_window(op: WindowOp | ops.ConvolutionTranspose) -> dict[str, Any]:
    zeros = (0,) * len(op.pads_before or op.pads_after)
    auto_pad = op.auto_pad.upper() if isinstance(op, WindowOp) else ""
    pads = () if auto_pad else (*(op.pads_before or zeros), *(op.pads_after or zeros))
    dilations = op.dilations if set(op.dilations) != {1} else ()
    stated = {"strides": op.strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    return {name: value for name, value in stated.items() if value}


def with_explicit_pads(op: Any, window: Sequence[WindowAxis]) -> Any:
    """Runtimes do not take `auto_pad` together with dilations."""
    before, after = zip(*((axis.before, axis.after) for axis in window), strict=True)
    if op.auto_pad and max(op.dilations, default=1) > 1 and not dims.symbols_of(before + after):
        return replace(op, auto_pad="", pads_before=before, pads_after=after)
    return op


@reads("Conv")
def read_conv(
    x: Value,
    filters: Value,
    bias: Value | None = None,
    *,
    group: int,
    kernel_shape: tuple[int, ...] = (),
    **window: Any,
) -> Value:
    return ops.Convolution(groups=group, **read_window(**window))(x, filters, *present(bias))


@reads("ConvTranspose")
def read_conv_transpose(
    x: Value,
    filters: Value,
    bias: Value | None = None,
    *,
    group: int,
    kernel_shape: tuple[int, ...] = (),
    output_padding: tuple[int, ...] = (),
    output_shape: tuple[int, ...] = (),
    **window: Any,
) -> Value:
    fixed(filters.shape[2:])
    options = read_window(**window)
    auto_pad = options.pop("auto_pad")
    op = ops.ConvolutionTranspose(groups=group, output_padding=output_padding, **options)
    if output_shape or auto_pad:
        op = replace(op, pads_before=(), pads_after=())
        rank, full = x.rank - 2, op(x, filters).shape[2:]
        strides = per_axis(op.strides, rank, 1, "strides")
        wanted = output_shape[-rank:] or [n * s for n, s in zip(x.shape[2:], strides, strict=True)]
        excess = fixed([n - m for n, m in zip(full, wanted, strict=True)])
        excess = excess if output_shape else tuple(max(n, 0) for n in excess)
        before = tuple(max(n + (auto_pad != "same_upper"), 0) // 2 for n in excess)
        after = tuple(n - m for n, m in zip(excess, before, strict=True))
        op = replace(op, pads_before=before, pads_after=after)
    return op(x, filters, *present(bias))


@writes(ops.Convolution)
def write_convolution(
    out: Lowering, op: ops.Convolution, x: Value, filters: Value, bias: Value | None = None
) -> Written:
    if (
        max(op.data_dilations, default=1) > 1
        or min((*op.pads_before, *op.pads_after), default=0) < 0
    ):
        window = op.window(x.shape, filters.shape)
        for axis, step in enumerate(op.data_dilations, start=2):
            x = dilated(x, axis, step)
        x = padded_axes(x, {axis: (a.before, a.after) for axis, a in enumerate(window, start=2)})
        return ops.Convolution(op.strides, op.dilations, groups=op.groups)(
            x, filters, *present(bias)
        )
    if x.type.dims is not None and filters.type.dims is not None:
        op = with_explicit_pads(op, op.window(x.shape, filters.shape))
    return out.node(
        "Conv", x, filters, bias, group=op.groups, **_kernel(filters), **write_window(op)
    )


def _kernel(filters: Value) -> dict[str, Any]:
    """ONNX can infer it, but many readers of ONNX do not."""
    return {"kernel_shape": filters.shape[2:]} if filters.type.is_static else {}


@writes(ops.ConvolutionTranspose)
def write_convolution_transpose(
    out: Lowering, op: ops.ConvolutionTranspose, x: Value, filters: Value, bias: Value | None = None
) -> Written:
    strides = op.strides or (1,) * len(op.output_padding)
    overhangs = any(n >= stride for n, stride in zip(op.output_padding, strides, strict=False))
    if overhangs or min((*op.pads_before, *op.pads_after, *op.output_padding), default=0) < 0:
        return None
    options = {"group": op.groups, "output_padding": op.output_padding or None}
    return out.node(
        "ConvTranspose", x, filters, bias, **options, **_kernel(filters), **write_window(op)
    )
