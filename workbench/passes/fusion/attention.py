"""Attention, with its scale and its mask."""

from __future__ import annotations

import math
from typing import NamedTuple

from workbench import ops
from workbench.ir import DType, GraphError, Shape, Value, constant
from workbench.ops.operands import permuted
from workbench.passes.facts import as_scaling, axes_of, is_normal_f32, same_shape, scalar
from workbench.passes.reshapes import VIEWS
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule
from workbench.rewrite.near_misses import second_consumer

_MOST_ADJUSTMENTS = 8  # scalings, masks and reshapes between the product and the softmax
_WIDEST_SCALE = 2.0**12  # or its inverse. Beyond that, it may be what keeps the product in range.
_MISSHAPEN = Declined("the scores are not one for each query and key")


class _Scores(NamedTuple):
    """scale * product + mask. The leading axes may be regrouped on the way, into `batch`.

    `fill` is the highest number that overwrites scores, if any does. With a `cap`, the first term
    is cap * tanh(scale * product / cap).
    """

    product: Value
    scale: float = 1.0
    mask: Value | None = None
    batch: Shape = ()
    is_regrouped: bool = False
    fill: float | None = None
    cap: float = 0.0


class Found(NamedTuple):
    """An attention, but for the `cap` on its scores. `batch` is set if its axes are regrouped."""

    op: ops.Attention
    operands: list[Value]
    cap: float
    batch: Shape | None


_WEIGHTS = Label("weights", ops.Softmax.of("scores", bind="softmax"))
_GUARDED = ops.Select.of(
    ops.IsNaN.of("weights", single_use=True), fixed("zero"), _WEIGHTS, single_use=True
)
_WIDE_SOFTMAX = ops.Softmax.of(ops.Convert.of("scores", single_use=True), bind="softmax")
_WIDENED = ops.Convert.of(Label("weights", _WIDE_SOFTMAX), single_use=True)
SOFTMAX_OF_SCORES = ops.MatMul.of(AnyOf(_GUARDED, _WEIGHTS, _WIDENED), "v", bind="op")


@rule(SOFTMAX_OF_SCORES)
def recognize_attention(
    root: Value,
    weights: Value,
    scores: Value,
    zero: Value | None,
    v: Value,
    softmax: ops.Softmax,
    op: ops.MatMul,
) -> Value | Declined | None:
    """softmax(scale * q @ k.T + mask) @ v is Attention."""
    found = read_attention(root, weights, scores, zero, v, softmax, op)
    if not isinstance(found, Found):
        return found
    if found.cap:
        return Declined("a tanh caps the scores")
    if found.operands[0].dtype is not root.dtype:
        return Declined("the queries and the keys are multiplied in a narrower type")
    if found.batch is None:
        return found.op(*found.operands)
    q, k, v, *masks = found.operands
    if q.shape[:-2] != k.shape[:-2] or v.shape[:-2] != scores.shape[:-2]:
        return _MISSHAPEN
    try:
        regrouped = [ops.reshape(x, (*found.batch, *x.shape[-2:])) for x in (q, k, v)]
        return ops.reshape(found.op(*regrouped, *masks), root.shape)
    except GraphError:  # no tensor at hand has one of the extents
        return _MISSHAPEN


def read_attention(
    root: Value,
    weights: Value,
    scores: Value,
    zero: Value | None,
    v: Value,
    softmax: ops.Softmax,
    op: ops.MatMul,
) -> Found | Declined | None:
    """What a match of `SOFTMAX_OF_SCORES` computes."""
    if weights.user_count > (1 if zero is None else 2):
        inside = (root.node.id, root.inputs[0].node.id)
        others = [user.node for user in weights.users if user.node.id not in inside]
        return Declined(second_consumer(weights, others[::-1]))
    if zero is not None and (scalar(zero) != 0 or not same_shape(root.inputs[0], weights)):
        return None
    if scores.dtype is not root.dtype or weights.dtype not in (root.dtype, root.dtype.widened):
        return None
    if op.transpose_a or axes_of(softmax.axes, scores.rank) != (scores.rank - 1,):
        return Declined("the softmax is not along the keys")
    if isinstance(found := _read_scores(scores, _MOST_ADJUSTMENTS), Declined):
        return found
    product = found.product
    assert isinstance(product.op, ops.MatMul)
    (q_scale, q), (k_scale, k) = map(_unscaled, product.inputs)
    scale = found.scale * q_scale * k_scale
    if min(q.rank, k.rank, v.rank) < 2 or not is_normal_f32(scale):
        return None
    if isinstance(v.op, ops.Dequantize) or all(isinstance(x.op, ops.Dequantize) for x in (q, k)):
        return Declined("its products are quantized, and can run on integers")
    q, k = _swapped(q, product.op.transpose_a), _swapped(k, not product.op.transpose_b)
    operands = [q, k, _swapped(v, op.transpose_b)]
    attend = ops.Attention(scale, zero is not None, mask_overwrites=found.fill is not None)
    masks = [] if found.mask is None else [found.mask]
    return Found(attend, operands + masks, found.cap, found.batch if found.is_regrouped else None)


def _read_scores(x: Value, room: int) -> _Scores | Declined:
    if x.user_count > 1:
        return Declined(second_consumer(x, [user.node for user in x.users][::-1]))
    if isinstance(x.op, ops.MatMul):
        return _Scores(x, batch=x.shape[:-2])
    if room and isinstance(x.op, ops.Add) and len(set(x.inputs)) == 2:
        first, second = x.inputs
        found = _read_added(x, first, second, room - 1)
        other = found if isinstance(found, _Scores) else _read_added(x, second, first, room - 1)
        return other if isinstance(other, _Scores) else found
    if room and isinstance(x.op, ops.Select):
        return _read_filled(x, room - 1)
    if room and isinstance(x.op, ops.Tanh):
        found = _read_scores(x.inputs[0], room - 1)
        if isinstance(found, _Scores) and not found.cap and found.mask is None:
            return found._replace(cap=1.0)
    if room and narrow_source(x) != x:
        found = _read_scores(x.inputs[0], room - 1)
        if isinstance(found, _Scores) and found.mask is None:
            return found
    if room and (scaling := as_scaling(x)) and same_shape(x, scaling[1]):
        if isinstance(found := _read_scores(scaling[1], room - 1), Declined):
            return found
        return _scaled(found, scaling[0])
    if room and isinstance(x.op, VIEWS) and x.shape[-2:] == x.inputs[0].shape[-2:]:
        found = _read_scores(x.inputs[0], room - 1)
        return found if isinstance(found, Declined) else found._replace(is_regrouped=True)
    return Declined(f"the scores come from {x.node}, not from a product")


def narrow_source(x: Value) -> Value:
    """The narrow floats that `x` was widened from, or else `x`."""
    is_widened = isinstance(x.op, ops.Convert) and x.inputs[0].dtype in (DType.f16, DType.bf16)
    return x.inputs[0] if is_widened and x.dtype is DType.f32 else x


def _scaled(found: _Scores, factor: float) -> _Scores | Declined:
    found = found._replace(scale=found.scale * factor, cap=found.cap * abs(factor))
    if found.mask is None:
        return found
    fill = None if found.fill is None else found.fill * factor
    if fill is not None and not fill <= ops.Attention.SWAMPING:
        return Declined("a scale after the mask brings it too near zero to overwrite the scores")
    return found._replace(mask=found.mask * factor, fill=fill)


def _read_masked(x: Value, inner: Value, room: int) -> _Scores | Declined:
    """The scores `inner`, if a mask can be put on them in the shape of `x`."""
    if isinstance(found := _read_scores(inner, room), Declined):
        return found
    pairs = zip(inner.shape, x.shape, strict=False)
    if inner.rank != x.rank or any(was == 1 and now != 1 for was, now in pairs):
        return _MISSHAPEN
    if found.is_regrouped and found.mask is not None and found.batch != x.shape[:-2]:
        return _MISSHAPEN
    return found._replace(batch=x.shape[:-2])


def _read_added(x: Value, inner: Value, term: Value, room: int) -> _Scores | Declined:
    if isinstance(found := _read_masked(x, inner, room), Declined):
        return found
    if found.mask is not None and found.fill is None and x.dtype is DType.f16:
        return Declined("two masks in f16 may overflow when they are added to each other")
    return found._replace(mask=term if found.mask is None else found.mask + term)


def _read_filled(x: Value, room: int) -> _Scores | Declined:
    """Attention can overwrite scores with a hugely negative number, whatever they were."""
    condition, a, b = x.inputs
    inner, fill = (a, b) if scalar(b) is not None else (b, a)
    if scalar(fill) is None or not scalar(fill) <= ops.Attention.SWAMPING:
        return Declined(f"{x.node} masks with a number too near zero to hide a score")
    if isinstance(found := _read_masked(x, inner, room), Declined):
        return found
    kept = constant(0, x.dtype) if found.mask is None else found.mask
    mask = ops.select(condition, *((kept, fill) if inner == a else (fill, kept)))
    return found._replace(mask=mask, fill=max(scalar(fill), found.fill or -math.inf))


def _unscaled(x: Value) -> tuple[float, Value]:
    scaling = as_scaling(x) if x.user_count == 1 else None
    is_mild = scaling is not None and 1 / _WIDEST_SCALE <= abs(scaling[0]) <= _WIDEST_SCALE
    return scaling if scaling and is_mild and same_shape(x, scaling[1]) else (1.0, x)


def _swapped(x: Value, wanted: bool) -> Value:
    """`x`, with its last two axes exchanged if `wanted`."""
    if not wanted:
        return x
    perm = list(range(x.rank))
    if isinstance(x.op, ops.Transpose):
        perm, x = list(x.op.perm), x.inputs[0]
    return permuted(x, [*perm[:-2], perm[-1], perm[-2]])


fuse_attention = RulePass(
    "fuse_attention", [recognize_attention], "Finds attention, with its scale and its mask."
)
