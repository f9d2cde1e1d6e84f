"""What the attention ops of ONNX Runtime's own domain share: masks, scores and weights.

Queries, keys and values are (batch, heads, length, depth) here.
"""

from __future__ import annotations

import math

import numpy as np

from workbench import ops
from workbench.formats.onnx.contrib.layers import plus
from workbench.formats.onnx.ops.attention import heads_together
from workbench.formats.onnx.registry import Unreadable, fixed, present
from workbench.ir import DType, Value, constant
from workbench.ops.arrangement import extent_of, positions


def scale_for(q: Value, scale: float) -> float:
    """A `scale` of 0 stands for the usual one."""
    return scale or 1 / math.sqrt(*fixed(q.shape[3:]))


def attended(q: Value, k: Value, v: Value, bias: Value | None, scale: float) -> Value:
    """The plain form, as our fused op. The result has its heads together."""
    return heads_together(ops.Attention(scale_for(q, scale))(q, k, v, *present(bias)))


def scores_of(q: Value, k: Value, bias: Value | None, scale: float) -> Value:
    """What goes into the softmax, in f32 or wider."""
    scores = ops.MatMul(transpose_b=True)(ops.widened(q), ops.widened(k)) * scale_for(q, scale)
    return scores if bias is None else scores + ops.convert(bias, scores.dtype)


def padding_bias(mask: Value, k: Value, hidden: float) -> Value:
    """0 for the keys that `mask` shows, and `hidden` for the others."""
    lowest = max(hidden, -65504) if k.dtype is DType.f16 else hidden
    return ops.select(_visible_keys(mask, k), 0.0, constant(lowest, k.dtype))


def causal_bias(q: Value, k: Value, past_length: Value | int, padding: Value | None) -> Value:
    """`padding`, with the keys after each query hidden. Query 0 stands at `past_length`.

    As in ONNX Runtime, the last query sees all keys, even if there are more keys than queries.
    """
    queries = positions(q, 2)
    is_future = (positions(k, 2)[:, 0] > queries + past_length) & (queries + 1 < extent_of(q, 2))
    return plus(ops.select(is_future, constant(-np.inf, q.dtype), 0.0), padding)


def _visible_keys(mask: Value, k: Value) -> Value:
    """A mask has a flag for each key, or for each query and key, or else it is a vector.

    A vector begins with each row's length. If it is twice as long as the batch, each row's first
    key follows. What follows in one of 3 * batch + 2 only repeats the lengths.
    """
    if mask.rank in (2, 3):
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.rank != 1:
        raise Unreadable
    batch, rows, keys = extent_of(k, 0), positions(k, 0), positions(k, 2, mask.dtype)[:, 0]
    is_before_end = keys < ops.gather(mask, rows)
    if mask.shape == k.shape[:1]:
        return is_before_end
    has_starts = ops.equal(extent_of(mask, 0), batch * 2)  # perhaps only the run tells
    starts = ops.gather(mask, rows + ops.select(has_starts, batch, 0))
    return is_before_end & (keys >= ops.select(has_starts, starts, 0))
