"""Optimisers, written as graphs so that they compile into the training step."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from workbench import ops
from workbench.ir import InputError, Value


@dataclass(frozen=True)
class Optimizer(ABC):
    learning_rate: float

    @property
    def slots(self) -> tuple[str, ...]:
        """The tensors, at first zeros, that it keeps beside each weight."""
        return ()

    @abstractmethod
    def update(
        self, weight: Value, gradient: Value, slots: Sequence[Value], rate: Value, step: Value
    ) -> Sequence[Value]:
        """The next weight, then the next slots. `rate`, and `step` from 1 on, are scalars."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, with momentum if that is not zero. Weight decay adds to the gradient."""

    learning_rate: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def update(
        self, weight: Value, gradient: Value, slots: Sequence[Value], rate: Value, step: Value
    ) -> Sequence[Value]:
        if self.weight_decay:
            gradient = gradient + weight * self.weight_decay
        if not self.momentum:
            return [weight - gradient * rate]
        velocity = slots[0] * self.momentum + gradient
        return [weight - velocity * rate, velocity]


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam. Weight decay shrinks the weight directly, as in AdamW."""

    learning_rate: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1):
            raise InputError(f"Adam's betas lie in [0, 1); got {self.beta1} and {self.beta2}.")

    @property
    def slots(self) -> tuple[str, ...]:
        return ("mean", "square")

    def update(
        self, weight: Value, gradient: Value, slots: Sequence[Value], rate: Value, step: Value
    ) -> Sequence[Value]:
        mean = slots[0] * self.beta1 + gradient * (1 - self.beta1)
        square = slots[1] * self.beta2 + gradient * gradient * (1 - self.beta2)
        if self.weight_decay:
            weight = weight * (1 - rate * self.weight_decay)
        spread = ops.sqrt(square * _correction(self.beta2, step)) + self.epsilon
        return [weight - mean * (rate * _correction(self.beta1, step)) / spread, mean, square]


def _correction(beta: float, step: Value) -> Value | float:
    """1 / (1 - beta ** step), without the cancellation that f32 would suffer near 1."""
    return -1 / ops.expm1(step * math.log(beta)) if beta else 1.0
