"""Attention, with its scale and its mask."""

from __future__ import annotations

import math
from typing import NamedTuple

from workbench import ops
from workbench.ir import Value, constant
from workbench.passes.facts import as_scaling, axes_of, same_shape, scalar
from workbench.passes.reshapes import transposed
from workbench.rewrite import AnyOf, Declined, Label, RulePass, fixed, rule
from workbench.rewrite.near_misses import second_consumer

_MOST_ADJUSTMENTS = 5  # scalings and masks between the product and the softmax
_SWAMPING = -1e30  # a score added to this, or to less, leaves no trace


class _Scores(NamedTuple):
    """scale * product + mask."""

    product: Value
    scale: float = 1.0
    mask: Value | None = None


_WEIGHTS = Label("weights", ops.Softmax.of("scores", bind="softmax"))
_GUARDED = ops.Select.of(
    ops.IsNaN.of("weights", single_use=True), fixed("zero"), _WEIGHTS, single_use=True
)


@rule(ops.MatMul.of(AnyOf(_GUARDED, _WEIGHTS), "v", bind="op"))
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
    if weights.user_count > (1 if zero is None else 2):
        inside = (root.node.id, root.inputs[0].node.id)
        others = [user.node for user in weights.users if user.node.id not in inside]
        return Declined(second_consumer(weights, others[::-1]))
    if zero is not None and (scalar(zero) != 0 or not same_shape(root.inputs[0], weights)):
        return None
    if op.transpose_a or axes_of(softmax.axes, scores.rank) != (scores.rank - 1,):
        return Declined("the softmax is not along the keys")
    found = _read_scores(scores, _MOST_ADJUSTMENTS)
    if isinstance(found, Declined):
        return found
    product, scale, mask = found
    q, k = product.inputs
    if min(q.rank, k.rank, v.rank) < 2 or _is_enlarged(product, scores):
        return Declined("the scores are not one for each query and key")
    assert isinstance(product.op, ops.MatMul)
    (q_scale, q), (k_scale, k) = _unscaled(q), _unscaled(k)
    scale *= q_scale * k_scale
    if not math.isfinite(scale) or scale == 0:
        return None
    q, k = _swapped(q, product.op.transpose_a), _swapped(k, not product.op.transpose_b)
    operands = [q, k, _swapped(v, op.transpose_b), *([] if mask is None else [mask])]
    return ops.Attention(scale, zero_nan_weights=zero is not None)(*operands)


def _read_scores(x: Value, room: int) -> _Scores | Declined:
    if x.user_count > 1:
        return Declined(second_consumer(x, [user.node for user in x.users][::-1]))
    if isinstance(x.op, ops.MatMul):
        return _Scores(x)
    found: _Scores | Declined = Declined(f"the scores come from {x.node}, not from a product")
    if not room:
        return found
    if scaling := as_scaling(x):
        if isinstance(found := _read_scores(scaling[1], room - 1), _Scores):
            mask = None if found.mask is None else found.mask * scaling[0]
            return _Scores(found.product, found.scale * scaling[0], mask)
    elif isinstance(x.op, ops.Add) and len(set(x.inputs)) == 2:
        for inner, term in (x.inputs, x.inputs[::-1]):
            attempt = _read_scores(inner, room - 1)
            if isinstance(attempt, _Scores):
                return attempt._replace(mask=term if attempt.mask is None else attempt.mask + term)
            found = attempt if inner == x.inputs[0] else found
    elif isinstance(x.op, ops.Select):
        return _read_filled(x, room - 1)
    return found


def _read_filled(x: Value, room: int) -> _Scores | Declined:
    """Scores overwritten by a hugely negative number are as good as added to it."""
    condition, a, b = x.inputs
    inner, fill = (a, b) if scalar(b) is not None else (b, a)
    if scalar(fill) is None or not scalar(fill) <= _SWAMPING:
        return Declined(f"{x.node} masks with a number too near zero to add instead")
    found = _read_scores(inner, room)
    if isinstance(found, Declined):
        return found
    kept = constant(0, x.dtype) if found.mask is None else found.mask
    mask = ops.select(condition, *((kept, fill) if inner == a else (fill, kept)))
    return found._replace(mask=mask)


def _is_enlarged(product: Value, scores: Value) -> bool:
    pairs = zip(product.shape, scores.shape, strict=False)
    return product.rank != scores.rank or any(was == 1 and now != 1 for was, now in pairs)


def _unscaled(x: Value) -> tuple[float, Value]:
    scaling = as_scaling(x) if x.user_count == 1 else None
    return scaling if scaling and same_shape(x, scaling[1]) else (1.0, x)


def _swapped(x: Value, wanted: bool) -> Value:
    if not wanted:
        return x
    source, perm = (
        (x.inputs[0], x.op.perm) if isinstance(x.op, ops.Transpose) else (x, range(x.rank))
    )
    return transposed(source, [*perm[:-2], perm[-1], perm[-2]])


fuse_attention = RulePass(
    "fuse_attention", [recognize_attention], "Finds attention, with its scale and its mask."
)
