"""Attention. Its usual forms are read as our fused op; ONNX's function body covers the others."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.onnx.ops.linear import swapped
from workbench.formats.onnx.registry import NodeInfo, Unreadable, fixed, present, reads, writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import GraphError, Value, constant
from workbench.ops.arrangement import extent_of, positions
from workbench.ops.nn.cached_attention import repeated_heads, rotated
from workbench.ops.operands import padded_axes


def heads_apart(x: Value, heads: int) -> Value:
    return ops.transpose(ops.reshape(x, *x.shape[:2], heads, x.shape[2] // heads), 0, 2, 1, 3)


def heads_together(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return ops.reshape(ops.transpose(x, 0, 2, 1, 3), batch, length, heads * depth)


@reads("Attention", whole=True)
def read_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    qk_matmul_output_mode: int = 0,
    softcap: float = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: NodeInfo,
    **others: Any,
) -> list[Value]:
    is_flat = q.rank == 3
    if (
        lengths is not None
        or node.outputs > 3
        or others
        or min(left_window_size, right_window_size) < -1
    ):
        raise Unreadable
    if softcap < 0 or (softcap and (past_k is None or past_v is None)):
        raise Unreadable
    if is_flat:
        q, (k, v) = heads_apart(q, q_num_heads), (heads_apart(x, kv_num_heads) for x in (k, v))
    heads, depth = q.shape[1], q.shape[3]
    if not isinstance(heads, int) or not isinstance(depth, int) or q.dtype is not v.dtype:
        raise Unreadable
    new = k, v
    if past_k is not None and past_v is not None:
        k, v = ops.concat([past_k, k], 2), ops.concat([past_v, v], 2)
    bias, hidden = None, constant(-np.inf, q.dtype)
    if mask is not None:
        bias = ops.select(mask, 0.0, hidden) if mask.dtype.kind == "bool" else mask.astype(q.dtype)
        if node.opset >= 24:  # a mask may stop short of the last keys
            bias = padded_axes(
                bias, {bias.rank - 1: (0, k.shape[2] - bias.shape[-1])}, k, fill=-np.inf
            )
    ahead = 0 if is_causal else right_window_size
    if max(ahead, left_window_size) >= 0:
        own = positions(q, 2) if past_k is None else positions(q, 2) + extent_of(past_k, 2)
        keys = positions(k, 2)[:, 0]
        outside = [keys > (own + ahead if ahead else own)] if ahead >= 0 else []
        outside += [keys < own - left_window_size] if left_window_size >= 0 else []
        unseen = ops.select(reduce(operator.or_, outside), hidden, 0.0)
        bias = unseen if bias is None else bias + unseen
    scale = 1 / math.sqrt(depth) if scale is None else scale
    may_hide_all = mask is not None or left_window_size >= 0
    if softcap:
        extras = ("mask",) * (bias is not None)
        op = ops.CachedAttention(
            scale, softcap=softcap, zero_nan_weights=may_hide_all, extras=extras
        )
        result, k, v = op(q, *new, past_k, past_v, *present(bias))
        result = ops.transpose(result, 0, 2, 1, 3)
    else:
        keys, values = repeated_heads(k, heads), repeated_heads(v, heads)
        result = ops.Attention(scale, may_hide_all)(q, keys, values, *present(bias))
    return [heads_together(result) if is_flat else result, k, v]


@reads("RotaryEmbedding", whole=True)
def read_rotary_embedding(
    x: Value,
    cosines: Value,
    sines: Value,
    places: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    if x.rank == 3 and num_heads <= 0:
        raise GraphError("an input of three axes needs `num_heads`")
    heads = heads_apart(x, num_heads) if x.rank == 3 else x
    [width] = fixed([rotary_embedding_dim or heads.shape[3]])
    tables = (t if places is None else ops.gather(t, places) for t in (cosines, sines))
    cosines, sines = (table[:, :, None, : width // 2] for table in tables)
    if fixed(cosines.shape[3:]) != (width // 2,):
        raise GraphError(f"the tables need {width // 2} columns")
    result = rotated(heads, cosines, sines, bool(interleaved))
    return heads_together(result) if x.rank == 3 else result


@writes(ops.Attention)
def write_attention(
    out: Lowering, op: ops.Attention, q: Value, k: Value, v: Value, mask: Value | None = None
) -> Written:
    """The standard op, or else the products and the Softmax in the order that engines fuse."""
    if mask is not None and mask.dtype is not q.dtype:
        return None
    if out.has("Attention", q.dtype) and _is_standard(out, op, q, k, v, mask):
        return out.node("Attention", q, k, v, mask, scale=float(op.scale))
    if q.dtype.bits < 32 and 0 < op.scale < 1:  # or the product may overflow
        scores = (q * math.sqrt(op.scale)) @ (swapped(k) * math.sqrt(op.scale))
    else:
        scores = q @ swapped(k)
        scores = scores if op.scale == 1 else scores * op.scale
    weights = ops.softmax(scores if mask is None else _masked(op, scores, mask))
    return (ops.select(ops.is_nan(weights), 0, weights) if op.zero_nan_weights else weights) @ v


def _masked(op: ops.Attention, scores: Value, mask: Value) -> Value:
    if not op.mask_overwrites:
        return scores + mask
    if mask.is_constant:
        is_hidden = mask.array.astype(np.float64) <= op.SWAMPING
        fills = np.unique(mask.array[is_hidden])
        if len(fills) == 1 and not mask.array[~is_hidden].any():
            return ops.select(constant(~is_hidden), scores, constant(fills[0], mask.dtype))
    if isinstance(mask.op, ops.Select):
        condition, a, b = mask.inputs
        if _is_all(a, 0, 0) and _is_all(b, -np.inf, op.SWAMPING):
            return ops.select(condition, scores, b)
        if _is_all(b, 0, 0) and _is_all(a, -np.inf, op.SWAMPING):
            return ops.select(condition, a, scores)
    if mask.dtype.limits[0] > op.SWAMPING:
        return ops.select(ops.equal(mask, -np.inf), mask, scores + mask)
    return ops.select(mask > op.SWAMPING, scores + mask, mask)


def _is_all(x: Value, low: float, high: float) -> bool:
    """Whether x is one constant number in this range."""
    return x.is_constant and x.type.dims == () and low <= float(x.array) <= high


def _is_standard(
    out: Lowering, op: ops.Attention, q: Value, k: Value, v: Value, mask: Value | None
) -> bool:
    """ONNX's op broadcasts only a mask's leading axes, and gives zeros for a row that it hides."""
    shapes = [out.extents(x) or () for x in (q, k, v)]
    if any(len(shape) != 4 or shape[:2] != shapes[0][:2] for shape in shapes) or op.scale <= 0:
        return False
    if mask is None:
        return not op.zero_nan_weights
    scores, given = (*shapes[0][:3], shapes[1][2]), out.extents(mask) or ()
    fits = all(n in (1, m) for n, m in zip(given[::-1], scores[::-1], strict=False))
    if op.mask_overwrites or not fits or given[-2:] != scores[-2:] or len(given) > 4:
        return False
    return op.zero_nan_weights or (
        mask.is_constant and bool((mask.array > op.SWAMPING).any(-1).all())
    )
