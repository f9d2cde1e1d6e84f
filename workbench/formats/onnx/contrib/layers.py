"""The fused layers that ONNX Runtime's optimisers write, in its own domain.

They have no schema in the onnx package, so each reader states its attributes' defaults.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from workbench import ops
from workbench.formats.onnx.ops.convolutions import read_conv
from workbench.formats.onnx.ops.normalization import layer_statistics
from workbench.formats.onnx.registry import Unreadable, present, reads
from workbench.ir import Value
from workbench.ops.arrangement import positions

reads_contrib = partial(reads, domain="com.microsoft", whole=True)

# The ONNX ops that may be fused as activations, each with its attributes in the order of
# FusedConv's `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu", "Celu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


def plus(x: Value, addend: Value | None) -> Value:
    return x if addend is None else x + addend


def _wide_sum(x: Value, *addends: Value | None) -> Value:
    """ONNX Runtime's fused layers add f16 numbers in f32, where their sum cannot overflow."""
    wide = ops.widened(x)
    return reduce(ops.add, (ops.convert(y, wide.dtype) for y in present(*addends)), wide)


def _activated(x: Value, activation: str, coefficients: Mapping[str, float]) -> Value:
    """The standard op's own reader supplies the coefficients that are left out."""
    if not activation:
        return x
    if activation not in _ACTIVATIONS:
        raise Unreadable
    own = tuple(item for item in coefficients.items() if item[0] in _ACTIVATIONS[activation])
    return ops.Composite(activation, opset=22, settings=own, given=(True,)).decompose(x)[0]


@reads_contrib("FusedConv")
def read_fused_conv(
    x: Value,
    filters: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    group: int = 1,
    **window: Any,
) -> Value:
    total = plus(read_conv(x, filters, bias, group=group, **window), addend)
    if activation == "Clip":
        return ops.clamp(total, *map(float, activation_params))
    names = _ACTIVATIONS.get(activation, ())
    return _activated(total, activation, dict(zip(names, activation_params, strict=False)))


@reads_contrib("FusedGemm")
def read_fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    product = ops.gemm(a, b, c, alpha, beta, bool(transA), bool(transB))
    stated = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(product, activation, {k: x for k, x in stated.items() if x is not None})


@reads_contrib("FusedMatMul", "TransposeMatMul")
def read_fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def batch_first(x: Value, has_rows_first: int) -> Value:
        return ops.transpose(x, *range(1, x.rank - 1), 0, -1) if has_rows_first else x

    op = ops.MatMul(bool(transA) and a.rank > 1, bool(transB) and b.rank > 1)
    a, b = batch_first(a, transBatchA), batch_first(b, transBatchB)
    if alpha == 1:
        return op(a, b)
    # Attention's scores may overflow f16 until they are scaled.
    return ops.convert(op(ops.widened(a), ops.widened(b)) * alpha, a.dtype)


@reads_contrib("Gelu", "BiasGelu")
def read_bias_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.convert(ops.gelu(x if bias is None else _wide_sum(x, bias)), x.dtype)


@reads_contrib("FastGelu")
def read_fast_gelu(x: Value, bias: Value | None = None) -> Value:
    total = x if bias is None else _wide_sum(x, bias)
    return ops.convert(ops.gelu(total, approximate=True), x.dtype)


@reads_contrib("QuickGelu")
def read_quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


def _layer_norm(x: Value, scale: Value, shift: Value | None, epsilon: float) -> Value:
    weights = (ops.convert(each, x.dtype) for each in present(scale, shift))
    return ops.LayerNorm(epsilon=epsilon)(x, *weights)


@reads_contrib("SkipLayerNormalization")
def read_skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _wide_sum(x, bias, skip)
    result = _layer_norm(total, scale, shift, epsilon)
    measured = layer_statistics(total, -1, epsilon, is_centred=True)
    return [ops.convert(result, x.dtype), *measured, ops.convert(total, x.dtype)]


@reads_contrib("SkipSimplifiedLayerNormalization")
def read_skip_rms_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _wide_sum(x, bias, skip)
    result = ops.rms_norm(total, ops.convert(scale, total.dtype), epsilon=epsilon)
    _, inverse = layer_statistics(total, -1, epsilon, is_centred=False)
    mean = ops.full_like(inverse, 0)  # none is subtracted
    return [ops.convert(result, x.dtype), mean, inverse, ops.convert(total, x.dtype)]


@reads_contrib("EmbedLayerNormalization")
def read_embed_layer_normalization(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    places = positions(tokens, 1) if places is None else places
    rows = [ops.gather(token_table, tokens), ops.gather(position_table, places)]
    if segments is not None and segment_table is not None:
        rows.append(ops.gather(segment_table, segments))
    total, dtype = _wide_sum(*rows), token_table.dtype
    lengths = ops.sum(tokens * 0 if mask is None else ops.convert(ops.equal(mask, 1), "i32"), 1)
    result = _layer_norm(total, scale, shift, epsilon)
    return [ops.convert(result, dtype), lengths, ops.convert(total, dtype)]
