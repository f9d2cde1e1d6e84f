"""Activation functions. NaN passes through them, so that they hide no fault upstream."""

from __future__ import annotations

import math

import numpy as np

from workbench.ir import TensorType, Value, require
from workbench.ops.elementwise import FLOATS, NUMBERS, Binary, Elementwise, Unary
from workbench.ops.unary import erf


class Activation(Unary, abstract=True):
    family = "activation"
    kinds = FLOATS


class Relu(Activation):
    """max(x, 0). Without `propagate_nan`, NaN gives 0, as in nGraph."""

    kinds = NUMBERS
    propagate_nan: bool = True

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0) if self.propagate_nan else np.fmax(x, 0)


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x))


class Tanh(Activation):
    """The hyperbolic tangent."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)


class Silu(Activation):
    """x * sigmoid(x)."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x * sigmoid.evaluate(x)


class Gelu(Activation):
    """x times the normal distribution function of x, or its tanh form if `approximate`."""

    approximate: bool = False

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + erf.evaluate(x / math.sqrt(2)))


class Softplus(Activation):
    """log(1 + exp(x)), without overflow."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x, 0)


class LeakyRelu(Activation):
    """x, times alpha where it is negative."""

    alpha: float = 0.01

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, x * self.alpha, x)


class Elu(Activation):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    alpha: float = 1.0

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.where(x > 0, x, self.alpha * np.expm1(x))


class HardSigmoid(Activation):
    """alpha * x + beta, limited to [0, 1]."""

    alpha: float = 0.2
    beta: float = 0.5

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.clip(self.alpha * x + self.beta, 0, 1)


class HardSwish(Activation):
    """x times x / 6 + 1 / 2 limited to [0, 1]."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x / 6 + 0.5, 0, 1)


class PRelu(Binary):
    """x, times the slope where it is negative."""

    family = "activation"

    def evaluate(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return np.where(x < 0, x * slope, x)


class Clamp(Elementwise):
    """x limited to [low, high]. Where low is above high, the result is high."""

    family = "activation"

    def infer(self, x: TensorType, low: TensorType, high: TensorType) -> TensorType:
        return self.broadcast_type(x, low, high)

    def evaluate(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(x, low), high)


relu = Relu()
sigmoid = Sigmoid()
tanh = Tanh()
silu = Silu()
softplus = Softplus()
hard_swish = HardSwish()
prelu = PRelu()


def gelu(x: Value, approximate: bool = False) -> Value:
    return Gelu(approximate)(x)


def leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    return LeakyRelu(alpha)(x)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return Elu(alpha)(x)


def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return HardSigmoid(alpha, beta)(x)


def clamp(x: Value, low: float, high: float) -> Value:
    require(low <= high, f"clamp needs low <= high; got {low} and {high}")
    return Clamp()(x, low, high)
