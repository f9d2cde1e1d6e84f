"""Losses, each a mean over the batch. Narrow floats are summed in f32."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.ir import DType, InputError, Value
from workbench.ir.types import may_equal
from workbench.ops.arrangement import extent_of
from workbench.ops.operands import as_value, reshaped


def cross_entropy(logits: Value, labels: Value, ignore_index: int | None = -100) -> Value:
    """The classes lie on the last axis. `labels` holds their numbers, or their probabilities.

    A label of `ignore_index` marks padding, which does not count; if all do, the loss is 0.
    Any other number that is no class is an error when the graph runs.
    """
    labels, surprise = as_value(labels), -ops.log_softmax(ops.widened(logits))
    if labels.dtype.is_float:
        chances = ops.convert(_with_shape(labels, logits, "probabilities"), surprise.dtype)
        # A class that is masked out is infinitely surprising, and 0 * inf would be NaN.
        terms = ops.select(ops.equal(chances, 0) & (surprise > 1e38), 0, surprise) * chances
        return ops.convert(terms.sum(-1).mean(), logits.dtype)
    labels = ops.convert(_with_shape(labels, logits[..., 0], "labels"), DType.i64)
    counts = (
        ops.full_like(labels, 1) > 0
        if ignore_index is None
        else ops.not_equal(labels, ignore_index)
    )
    # Gather would count a negative label from the end, but refuses one beyond it.
    classes = ops.select(counts, ops.select(labels < 0, extent_of(logits, -1), labels), 0)
    picked = ops.gather_elements(surprise, classes[..., None], axis=-1)[..., 0]
    count = ops.convert(counts, surprise.dtype).sum()
    return ops.convert(ops.select(counts, picked, 0).sum() / ops.maximum(count, 1), logits.dtype)


def mean_squared_error(prediction: Value, target: Any) -> Value:
    """`target` has the shape of `prediction`, or broadcasts to it, as a number does."""
    wide = ops.widened(prediction)
    target = ops.convert(as_value(target, wide), wide.dtype)
    error = wide - _with_shape(target, prediction, "target", may_broadcast=True)
    return ops.convert((error * error).mean(), prediction.dtype)


def _with_shape(x: Value, like: Value, role: str, may_broadcast: bool = False) -> Value:
    """x, held to the shape of `like`: at once where the types tell, and else when the graph runs.

    Left to broadcasting, [n, 1] against [n] would compare every sample with every other.
    """
    if x.type.dims is None or like.type.dims is None:
        return x
    fits = x.rank <= like.rank if may_broadcast else x.rank == like.rank
    shape = []
    for own, wanted in zip(x.shape[::-1], like.shape[::-1], strict=False):
        shape.append(1 if may_broadcast and own == 1 else wanted)
        fits &= may_equal(own, shape[-1]) and not (wanted == 1 != own and x.rank < like.rank)
    if not fits:
        raise InputError(
            f"The {role} should have shape {list(like.shape)}, not {list(x.shape)}. "
            "If they differ by an axis of extent 1, squeeze or add it."
        )
    return reshaped(x, shape[::-1], like)
