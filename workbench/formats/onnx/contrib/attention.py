"""The attention ops of ONNX Runtime's own domain, as our fused op."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.formats.onnx.contrib.layers import plus, reads_contrib
from workbench.formats.onnx.contrib.quantization import read_matmul_integer_to_float
from workbench.formats.onnx.contrib.rotary import rows_at
from workbench.formats.onnx.contrib.scores import (
    attended,
    causal_bias,
    padding_bias,
    scale_for,
    scores_of,
)
from workbench.formats.onnx.ops.attention import heads_apart
from workbench.formats.onnx.registry import NodeInfo, Unreadable
from workbench.ir import DType, GraphError, Value, constant
from workbench.ops.arrangement import as_scalar, extent_of, positions
from workbench.ops.nn.cached_attention import slots_of


def _masked_attention(
    q: Value,
    k: Value,
    v: Value,
    past: tuple[Value, Value] | None,
    mask: Value | None,
    bias: Value | None,
    with_scores: bool = False,
    *,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> list[Value]:
    """The result, the keys and the values with their past, and perhaps the scores."""
    if past is not None:
        k, v = ops.concat([past[0], k], 2), ops.concat([past[1], v], 2)
    hiding = None if mask is None else padding_bias(mask, k, mask_filter_value)
    if unidirectional:
        hiding = causal_bias(q, k, 0 if past is None else extent_of(past[0], 2), hiding)
    if hiding is not None:
        bias = plus(hiding, bias)
    scores = [ops.convert(scores_of(q, k, bias, scale), q.dtype)] if with_scores else []
    return [attended(q, k, v, bias, scale), k, v, *scores]


@reads_contrib("Attention")
def read_projected_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    node: NodeInfo,
    **options: Any,
) -> list[Value]:
    return _self_attention(plus(x @ weights, bias), mask, past, score_bias, node=node, **options)


@reads_contrib("QAttention")
def read_quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    node: NodeInfo,
    **options: Any,
) -> list[Value]:
    units = x_scale, weight_scale, x_zero, weight_zero
    projected = read_matmul_integer_to_float(x, weights, *units, bias)
    return _self_attention(projected, mask, past, None, node=node, **options)


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    node: NodeInfo,
    **options: Any,
) -> list[Value]:
    if do_rotary or past_present_share_buffer:
        raise Unreadable
    parts = ops.split(projected, qkv_hidden_sizes or 3, 2)
    q, k, v = (heads_apart(part, num_heads) for part in parts)
    cache = None if past is None else (past[0], past[1])
    result, k, v = _masked_attention(q, k, v, cache, mask, score_bias, **options)
    return [result, ops.concat([k[None], v[None]])] if node.outputs > 1 else [result]


def _unpacked_heads(packed: Value, part: int) -> Value:
    """One part of (batch, length, heads, parts, depth), as (batch, length, heads * depth)."""
    batch, length, heads, _, depth = packed.shape
    return ops.reshape(packed[:, :, :, part], batch, length, heads * depth)


@reads_contrib("MultiHeadAttention")
def read_multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    *shared_cache: Value | None,
    num_heads: int,
    node: NodeInfo,
    **options: Any,
) -> list[Value]:
    if shared_cache:
        raise Unreadable
    if k is None:
        q, k, v = (_unpacked_heads(q, part) for part in range(3))
    elif v is None:
        k, v = (_unpacked_heads(k, part) for part in range(2))
    width = q.shape[2]
    q = heads_apart(q if bias is None else q + bias[:width], num_heads)
    if k.rank == 3:  # else they come from a cache, with their biases and their heads apart
        if bias is not None:
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
        k, v = heads_apart(k, num_heads), heads_apart(v, num_heads)
    past = None if past_k is None or past_v is None else (past_k, past_v)
    return _masked_attention(q, k, v, past, mask, score_bias, node.outputs > 3, **options)


def _for_each_row(numbers: Value, q: Value) -> Value:
    return ops.reshape(numbers, ops.shape_tensor([q.shape[0]], q)).astype(DType.i64)


def _with_eviction(op: ops.CachedAttention, operands: dict[str, Any]) -> tuple[Value, ...]:
    """The op on a cache of fixed size, which drops its oldest entries whenever it is full.

    It keeps a window's worth each time. One that is shorter than the window first grows to it.
    """
    total, starts, ends = (operands[name] for name in ("total", "starts", "ends"))
    capacity = ops.maximum(extent_of(operands["past_k"], 2), ops.minimum(total, op.window))
    step = ops.maximum(capacity - op.window + 1, 1)
    gone, dropped = (ops.maximum(n - capacity + step - 1, 0) // step * step for n in (starts, ends))
    staged = {"total": capacity + extent_of(operands["q"], 2)}
    staged |= {"starts": starts - gone, "ends": ends - gone}
    result, *caches = op.on(operands | staged)
    slots = (dropped - gone)[:, None] + ops.Iota()(capacity)
    slots = ops.minimum(slots, staged["total"] - 1)
    return result, *(slots_of(cache, slots) for cache in caches)


@reads_contrib("GroupQueryAttention")
def read_group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    last_places: Value,
    total_length: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    rotary_places: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_gain: Value | None = None,
    k_gain: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    scale: float = 0,
    softcap: float = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
) -> list[Value]:
    if {k_quant_type.upper(), v_quant_type.upper()} != {"NONE"}:
        raise Unreadable
    if sliding_window_cache and (bias is not None or qk_output or local_window_size <= 0):
        raise Unreadable
    if k is None or v is None:
        packed = heads_apart(q, num_heads + 2 * kv_num_heads)
        q, k, v = ops.split(packed, (num_heads, kv_num_heads, kv_num_heads), 1)
    else:
        q, k, v = heads_apart(q, num_heads), *(heads_apart(x, kv_num_heads) for x in (k, v))
    if past_k is None or past_v is None:
        past_k, past_v = k[:, :, :0], v[:, :, :0]
    if sinks is None and smooth_softmax == 1:
        sinks = constant([0], q.dtype)

    total, ends = as_scalar(total_length).astype(DType.i64), _for_each_row(last_places, q) + 1
    if query_lengths is None:  # a first prompt may be padded at its end, and still starts at 0
        starts = ops.maximum(ends - extent_of(q, 2), 0)
    else:
        starts = ends - _for_each_row(query_lengths, q)
    operands = {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v, "total": total}
    operands |= {"starts": starts, "ends": ends}
    if do_rotary:
        if cosines is None or sines is None:
            raise GraphError("`do_rotary` needs the tables of cosines and sines")
        places = starts[:, None] + positions(q, 2)[:, 0]
        if rotary_places is not None:  # a first prompt counts on from the first of them
            is_prompt = ops.equal(total, extent_of(q, 2)) & (query_lengths is None)
            places = ops.select(is_prompt, rotary_places[:1, :1] + places, rotary_places)
        operands |= {"cosines": rows_at(cosines, places), "sines": rows_at(sines, places)}
    op = ops.CachedAttention(
        scale_for(q, scale),
        causal=bool(causal),
        window=max(local_window_size, 0),
        softcap=max(softcap, 0.0),
        interleaved=bool(rotary_interleaved),
        q_epsilon=q_norm_epsilon or qk_norm_epsilon,
        k_epsilon=k_norm_epsilon or qk_norm_epsilon,
    )
    others = {"q_gain": q_gain, "k_gain": k_gain, "mask": bias, "sinks": sinks}
    given = operands | others
    result, k, v = _with_eviction(op, given) if sliding_window_cache else op.on(given)
    results = [ops.reshape(result, *result.shape[:2], result.shape[2] * result.shape[3])]
    if qk_output:
        assert isinstance(result.op, ops.CachedAttention)
        shown = result.op.scores_and_weights(*result.inputs)[qk_output - 1]
        results.append(ops.gather(ops.convert(shown, q.dtype), ops.Iota()(total), 3))
    if local_window_size == 0:  # no key is in so small a window
        results = [ops.full_like(y, 0) for y in results]
    return [results[0], k, v, *results[1:]]
