"""Elementwise functions of one operand."""

from __future__ import annotations

import math

import numpy as np

from workbench.ir import Adjoints, Call, Dim, Value, dims
from workbench.ops.elementwise import FLOATS, FloatUnary, Unary


class Negative(Unary):
    """-x."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.negative(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (-dy,)

    def on_dims(self, x: Dim) -> Dim:
        return -x


class Abs(Unary):
    """The magnitude of x."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.abs(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy * sign(x),)

    def on_dims(self, x: Dim) -> Dim:
        return dims.maximum(x, -x)


class Stepped(Unary, abstract=True):
    """Flat between its steps, so no gradient flows."""

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (None,)


class Sign(Stepped):
    """-1, 0 or 1, as x is negative, zero or positive. NaN stays NaN."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.sign(x)


class Floor(Stepped):
    """The greatest integer that is at most x."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.floor(x)


class Ceiling(Stepped):
    """The least integer that is at least x."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.ceil(x)


class Round(Stepped):
    """The nearest integer; a tie goes to the even one."""

    kinds = FLOATS

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.rint(x)


class Reciprocal(FloatUnary):
    """1 / x."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return 1 / x

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (-dy * y * y,)


class Sqrt(FloatUnary):
    """The square root."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (dy * 0.5 / y,)


class Exp(FloatUnary):
    """e to the power x."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.exp(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (dy * y,)


class Log(FloatUnary):
    """The natural logarithm."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / x,)


class Expm1(FloatUnary):
    """exp(x) - 1, accurate near zero."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.expm1(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (dy * (y + 1),)


class Log1p(FloatUnary):
    """log(1 + x), accurate near zero."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.log1p(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / (x + 1),)


class Sin(FloatUnary):
    """The sine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.sin(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy * cos(x),)


class Cos(FloatUnary):
    """The cosine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.cos(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (-dy * sin(x),)


class Tan(FloatUnary):
    """The tangent."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.tan(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        y = call.output
        return (dy * (1 + y * y),)


class Asin(FloatUnary):
    """The inverse sine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.arcsin(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / sqrt(1 - x * x),)


class Acos(FloatUnary):
    """The inverse cosine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.arccos(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (-dy / sqrt(1 - x * x),)


class Atan(FloatUnary):
    """The inverse tangent."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.arctan(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / (1 + x * x),)


class Sinh(FloatUnary):
    """The hyperbolic sine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.sinh(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy * cosh(x),)


class Cosh(FloatUnary):
    """The hyperbolic cosine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.cosh(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy * sinh(x),)


class Asinh(FloatUnary):
    """The inverse hyperbolic sine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / sqrt(x * x + 1),)


class Acosh(FloatUnary):
    """The inverse hyperbolic cosine."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.arccosh(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / sqrt(x * x - 1),)


class Atanh(FloatUnary):
    """The inverse hyperbolic tangent."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.arctanh(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy / (1 - x * x),)


class Erf(FloatUnary):
    """The Gauss error function."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        from scipy.special import erf  # slow to import

        return erf(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        (x,) = call.inputs
        return (dy * exp(-x * x) * (2 / math.sqrt(math.pi)),)


negative = Negative()
abs = Abs()
sign = Sign()
floor = Floor()
ceiling = Ceiling()
round = Round()
reciprocal = Reciprocal()
sqrt = Sqrt()
exp = Exp()
log = Log()
expm1 = Expm1()
log1p = Log1p()
sin = Sin()
cos = Cos()
tan = Tan()
asin = Asin()
acos = Acos()
atan = Atan()
sinh = Sinh()
cosh = Cosh()
asinh = Asinh()
acosh = Acosh()
atanh = Atanh()
erf = Erf()
