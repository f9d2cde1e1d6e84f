"""The attention ops of ONNX Runtime's own domain, as our fused op."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.attention import heads_apart, heads_together, repeated_heads
from workbench.formats.onnx.contrib_layers import plus, reads_contrib
from workbench.formats.onnx.contrib_quantization import read_matmul_integer_to_float
from workbench.formats.onnx.registry import Site, Unreadable, fixed, present
from workbench.ir import DType, Value, constant
from workbench.ops.arrangement import as_scalar, extent_of, positions


def _attended(q: Value, k: Value, v: Value, bias: Value | None, scale: float) -> Value:
    """A `scale` of 0 stands for the usual one."""
    [depth] = fixed(q.shape[3:])
    return heads_together(ops.Attention(scale or 1 / math.sqrt(depth))(q, k, v, *present(bias)))


def _visible_keys(mask: Value, k: Value) -> Value:
    """A mask has a flag for each key, or for each query and key, or else each row's length."""
    if mask.rank in (2, 3):
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.rank != 1 or (mask.type.is_static and k.type.is_static and mask.shape != k.shape[:1]):
        raise Unreadable
    return positions(k, 2, mask.dtype)[:, 0] < mask[:, None, None, None]


def _masked_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> Value:
    if mask is not None:
        lowest = max(mask_filter_value, -65504) if q.dtype is DType.f16 else mask_filter_value
        bias = plus(ops.select(_visible_keys(mask, k), 0.0, constant(lowest, q.dtype)), bias)
    if unidirectional:
        last = positions(q, 2) + (extent_of(k, 2) - extent_of(q, 2))
        is_future = positions(k, 2)[:, 0] > last
        bias = plus(ops.select(is_future, constant(-np.inf, q.dtype), 0.0), bias)
    return _attended(q, k, v, bias, scale)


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
    node: Site,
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
    node: Site,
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
    past_present_share_buffer: int = 0,
    node: Site,
    **options: Any,
) -> list[Value]:
    if do_rotary or past_present_share_buffer:
        raise Unreadable
    parts = ops.split(projected, qkv_hidden_sizes or 3, 2)
    q, k, v = (heads_apart(part, num_heads) for part in parts)
    if past is not None:
        k, v = ops.concat([past[0], k], 2), ops.concat([past[1], v], 2)
    result = _masked_attention(q, k, v, mask, score_bias, **options)
    return [result, ops.concat([k[None], v[None]])] if node.outputs > 1 else [result]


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
    node: Site,
    **options: Any,
) -> list[Value]:
    if k is None or v is None or shared_cache or node.outputs > 3:
        raise Unreadable
    width = q.shape[2]
    q = heads_apart(q if bias is None else q + bias[:width], num_heads)
    if k.rank == 3:  # else they come from a cache, with their biases and their heads apart
        if bias is not None:
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
        k, v = heads_apart(k, num_heads), heads_apart(v, num_heads)
    if past_k is not None and past_v is not None:
        k, v = ops.concat([past_k, k], 2), ops.concat([past_v, v], 2)
    return [_masked_attention(q, k, v, mask, score_bias, **options), k, v]


def _rotated(x: Value, places: Value, cosines: Value, sines: Value, interleaved: int) -> Value:
    """x is (batch, heads, length, depth), and `places` (batch, length). Tables may be narrow."""
    cos, sin = (ops.gather(table, places)[:, None] for table in (cosines, sines))
    [half] = fixed(cosines.shape[1:])
    if interleaved:
        a, b = x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2]
    else:
        a, b = x[..., :half], x[..., half : 2 * half]
    parts = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        pairs = ops.concat([part[..., None] for part in parts], -1)
        parts = [ops.reshape(pairs, *pairs.shape[:3], 2 * half)]
    return ops.concat(parts if x.shape[3] == 2 * half else [*parts, x[..., 2 * half :]], -1)


@reads_contrib("RotaryEmbedding")
def read_rotary_embedding(
    x: Value,
    places: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Value:
    if scale != 1 or is_packed_batching:
        raise Unreadable
    if rotary_embedding_dim:
        cosines, sines = (table[:, : rotary_embedding_dim // 2] for table in (cosines, sines))
    heads = x
    if x.rank == 3:
        width, half = fixed([x.shape[2], cosines.shape[1]])
        heads = heads_apart(x, num_heads if rotary_embedding_dim else width // (2 * half))
    if places.rank < 2:  # only the first one is given
        places = (positions(heads, 2)[:, 0] + places)[None]
    result = _rotated(heads, places, cosines, sines, interleaved)
    return heads_together(result) if x.rank == 3 else result


def _cached(past: Value, new: Value, slots: Value, start: Value) -> Value:
    """Each row's past up to its `start`, then the new entries, then zeros."""
    is_past, is_used = slots < start, slots < start + extent_of(new, 2)
    source = ops.select(is_past, slots, slots - start + extent_of(past, 2))
    rows = ops.select(is_used, source, 0)[:, None, :, None]
    rows = ops.broadcast_to(rows, (rows.shape[0], new.shape[1], rows.shape[2], 1), new)
    entries = ops.gather_nd(ops.concat([past, new], 2), rows, 2)
    return ops.select(is_used[:, None, :, None], entries, 0.0)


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
    *rare_inputs: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    softcap: float = 0,
    smooth_softmax: int = 0,
) -> list[Value]:
    if rare_inputs or softcap or smooth_softmax > 0:
        raise Unreadable
    if k is None or v is None:
        packed = heads_apart(q, num_heads + 2 * kv_num_heads)
        q, k, v = ops.split(packed, (num_heads, kv_num_heads, kv_num_heads), 1)
    else:
        q, k, v = heads_apart(q, num_heads), *(heads_apart(x, kv_num_heads) for x in (k, v))
    if past_k is None or past_v is None:
        past_k, past_v = k[:, :, :0], v[:, :, :0]
    # A first prompt may be padded at its end, and then it still starts at 0.
    ends = ops.reshape(last_places, ops.shape_tensor([q.shape[0], 1], q)).astype(DType.i64) + 1
    start = ops.maximum(ends - extent_of(q, 2), 0)
    places = start + positions(q, 2)[:, 0]
    if do_rotary and cosines is not None and sines is not None:
        q, k = (_rotated(x, places, cosines, sines, rotary_interleaved) for x in (q, k))
    # A cache that is long enough keeps its length.
    length = ops.maximum(as_scalar(total_length).astype(DType.i64), extent_of(past_k, 2))
    slots = ops.Iota(DType.i64)(length)
    k, v = _cached(past_k, k, slots, start), _cached(past_v, v, slots, start)
    ages = places[:, None, :, None] - slots
    is_seen = (ages >= 0) & (slots < ends[:, None, None])
    if local_window_size > 0:
        is_seen = is_seen & (ages < local_window_size)
    bias = ops.select(is_seen, 0.0, constant(-np.inf, q.dtype))
    keys, values = repeated_heads(k, num_heads), repeated_heads(v, num_heads)
    return [_attended(q, keys, values, bias, scale), k, v]
