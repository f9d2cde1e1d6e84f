"""The elementwise ops of backward graphs."""

from __future__ import annotations

from typing import Any

from workbench.ir import Call, FusedOp, Value
from workbench.ops.logic import select
from workbench.ops.nn.activation import sigmoid


class StopGradient(FusedOp):
    """x itself, but no gradient flows back through it."""

    family = "movement"
    moves_data = True
    widens = False

    def decompose(self, x: Value) -> Value:
        return x

    def gradient(self, call: Call, delta: Value) -> tuple[None]:
        return (None,)


stop_gradient = StopGradient()


def relu_backprop(x: Value, delta: Any) -> Value:
    """delta where x is positive, else 0."""
    return select(x > 0, delta, 0)


def sigmoid_backprop(x: Value, delta: Any) -> Value:
    """delta times the slope of the sigmoid at x."""
    y = sigmoid(x)
    return delta * y * (1 - y)
