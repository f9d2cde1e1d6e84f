"""Losses, each a mean over the batch."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.ir import Value


def cross_entropy(logits: Value, labels: Value) -> Value:
    """The classes lie on the last axis. `labels` holds their numbers, or their probabilities."""
    surprise = -ops.log_softmax(logits)
    if labels.dtype.is_float:
        return (surprise * labels).sum(-1).mean()
    return ops.gather_elements(surprise, labels[..., None], axis=-1).mean()


def mean_squared_error(prediction: Value, target: Any) -> Value:
    error = prediction - target
    return (error * error).mean()
