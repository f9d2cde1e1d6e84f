"""The fused layers that ONNX Runtime's optimisers write, in its own domain.

They have no schema in the onnx package, so each reader states its attributes' defaults.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench import ops
from workbench.formats.onnx.convolutions import read_conv
from workbench.formats.onnx.normalization import layer_statistics
from workbench.formats.onnx.registry import Unreadable, reads
from workbench.ir import Value
from workbench.ops.arrangement import positions

reads_contrib = partial(reads, domain="com.microsoft", whole=True)

# With the number of coefficients that each takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "": (lambda x: x, 0),
    "Relu": (ops.relu, 0),
    "Tanh": (ops.tanh, 0),
    "Sigmoid": (ops.sigmoid, 0),
    "Softplus": (ops.softplus, 0),
    "HardSwish": (ops.hard_swish, 0),
    "LeakyRelu": (ops.leaky_relu, 1),
    "Elu": (ops.elu, 1),
    "HardSigmoid": (ops.hard_sigmoid, 2),
    "Clip": (ops.clamp, 2),
}


def plus(x: Value, addend: Value | None) -> Value:
    return x if addend is None else x + addend


def _activated(x: Value, activation: str, coefficients: Sequence[float | None]) -> Value:
    if activation not in _ACTIVATIONS:
        raise Unreadable
    function, count = _ACTIVATIONS[activation]
    return function(x, *(float(number) for number in coefficients[:count] if number is not None))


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
    return _activated(total, activation, activation_params)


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
) -> Value:
    product = ops.gemm(a, b, c, alpha, beta, bool(transA), bool(transB))
    return _activated(product, activation, (activation_alpha, activation_beta))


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
    product = op(batch_first(a, transBatchA), batch_first(b, transBatchB))
    return product if alpha == 1 else product * alpha


@reads_contrib("Gelu", "BiasGelu")
def read_bias_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(plus(x, bias))


@reads_contrib("FastGelu")
def read_fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(plus(x, bias), approximate=True)


@reads_contrib("QuickGelu")
def read_quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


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
    total = plus(x, bias) + skip
    result = ops.layer_norm(total, scale, shift, epsilon=epsilon)
    return [result, *layer_statistics(total, -1, epsilon, is_centred=True), total]


@reads_contrib("SkipSimplifiedLayerNormalization")
def read_skip_rms_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(x, bias) + skip
    result = ops.rms_norm(total, scale, epsilon=epsilon)
    return [result, *layer_statistics(total, -1, epsilon, is_centred=False), total]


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
    total = ops.gather(token_table, tokens) + ops.gather(position_table, places)
    if segments is not None and segment_table is not None:
        total = total + ops.gather(segment_table, segments)
    lengths = ops.sum(tokens * 0 if mask is None else ops.convert(ops.equal(mask, 1), "i32"), 1)
    return [ops.layer_norm(total, scale, shift, epsilon=epsilon), lengths, total]
