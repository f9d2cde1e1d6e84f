"""The experimental ops that ONNX dropped at opset 10. Converters from Core ML and CNTK wrote them.

The onnx package has no schema for them, so each reader states its attributes' defaults.
"""

from __future__ import annotations

from workbench import ops
from workbench.formats.onnx.ops.movement import read_slice
from workbench.formats.onnx.registry import reads
from workbench.ir import Value, constant
from workbench.ops.operands import along_channels

reads("DynamicSlice")(read_slice)


@reads("Affine")
def read_affine(x: Value, *, alpha: float = 1, beta: float = 0) -> Value:
    return x * alpha + beta


@reads("Scale")
def read_scale(x: Value, *, scale: float = 1) -> Value:
    return x * scale


@reads("ImageScaler")
def read_image_scaler(x: Value, *, scale: float = 1, bias: tuple[float, ...] = ()) -> Value:
    return x * scale + along_channels(constant(bias, x.dtype), 4) if bias else x * scale


@reads("ScaledTanh")
def read_scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.tanh(x * beta) * alpha


@reads("ParametricSoftplus")
def read_parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.softplus(x * beta) * alpha


@reads("Crop")
def read_crop(x: Value, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Value:
    """`scale` is the height and width that are kept; without it, the far borders tell."""
    left, top, right, bottom = border
    if scale:
        return x[:, :, top : top + scale[0], left : left + scale[1]]
    return x[:, :, top : -bottom or None, left : -right or None]
