"""Activation functions. NaN passes through them, so that they hide no fault upstream."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Adjoints, Call, TensorType, Value, require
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

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        # From the output, so that a kernel that fused this op need not keep its input.
        return (ops.select(call.output > 0, dy, 0),)


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (dy * y * (1 - y),)


class Tanh(Activation):
    """The hyperbolic tangent."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (dy * (1 - y * y),)


class Silu(Activation):
    """x * sigmoid(x)."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x * sigmoid.evaluate(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        gate = sigmoid(x)
        return (dy * gate * (1 + x * (1 - gate)),)


class Gelu(Activation):
    """x times the normal distribution function of x, or its tanh form if `approximate`."""

    approximate: bool = False

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + erf.evaluate(x / math.sqrt(2)))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        if self.approximate:
            bend = tanh((x + 0.044715 * x * x * x) * math.sqrt(2 / math.pi))
            inner_slope = (1 + 3 * 0.044715 * x * x) * math.sqrt(2 / math.pi)
            return (dy * 0.5 * (1 + bend + x * (1 - bend * bend) * inner_slope),)
        density = ops.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        return (dy * (0.5 * (1 + ops.erf(x / math.sqrt(2))) + x * density),)


class Softplus(Activation):
    """log(1 + exp(x)), without overflow."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x, 0)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy * sigmoid(x),)


class LeakyRelu(Activation):
    """x, times alpha where it is negative."""

    alpha: float = 0.01

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, x * self.alpha, x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (ops.select(x < 0, dy * self.alpha, dy),)


class Elu(Activation):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    alpha: float = 1.0

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.where(x > 0, x, self.alpha * np.expm1(x))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,), y = call.inputs, call.output
        return (ops.select(x > 0, dy, dy * (y + self.alpha)),)


class HardSigmoid(Activation):
    """alpha * x + beta, limited to [0, 1]."""

    alpha: float = 0.2
    beta: float = 0.5

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.clip(self.alpha * x + self.beta, 0, 1)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (ops.select((y > 0) & (y < 1), dy * self.alpha, 0),)


class HardSwish(Activation):
    """x times x / 6 + 1 / 2 limited to [0, 1]."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x / 6 + 0.5, 0, 1)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (ops.select(x < 3, ops.select(x > -3, dy * (x / 3 + 0.5), 0), dy),)


class PRelu(Binary):
    """x, times the slope where it is negative."""

    family = "activation"

    def evaluate(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return np.where(x < 0, x * slope, x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x, slope = call.inputs
        return ops.select(x < 0, dy * slope, dy), ops.select(x < 0, dy * x, 0)


class Clamp(Elementwise):
    """x limited to [low, high]. Where low is above high, the result is high."""

    family = "activation"

    def infer(self, x: TensorType, low: TensorType, high: TensorType) -> TensorType:
        return self.broadcast_type(x, low, high)

    def evaluate(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(x, low), high)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x, low, high = call.inputs
        above = (x > high) | (low > high)
        rest = ops.select(above, 0, dy)
        return ops.select(x < low, 0, rest), ops.select(x < low, rest, 0), ops.select(above, dy, 0)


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


def clamp(x: Value, low: Any, high: Any) -> Value:
    """Each bound is a number, an array or a value."""
    if isinstance(low, Real) and isinstance(high, Real):
        require(low <= high, f"clamp needs low <= high; got {low} and {high}")
    return Clamp()(x, low, high)
