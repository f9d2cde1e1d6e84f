"""Random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import DType, Op, TensorType, Value
from workbench.ops.elementwise import FLOATS, require_kind
from workbench.ops.shapes import as_shape, known_or_new


class Random(Op, abstract=True):
    """A tensor of the given shape. With a `seed` it is the same on every run; else it is new."""

    family = "random"
    effectful = True
    shape_operands = (0,)
    dtype: DType = DType.f32
    seed: int | None = None

    def infer(self, shape: TensorType) -> TensorType:
        return TensorType(require_kind(self.dtype, FLOATS), known_or_new(shape.entries))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def _generator(self) -> np.random.RandomState:
        # NumPy promises never to change this generator's stream, and ONNX's tests record it.
        return np.random.RandomState(None if self.seed is None else self.seed % 2**32)


class RandomUniform(Random):
    """Numbers spread evenly from 0 up to but without 1."""

    def evaluate(self, shape: np.ndarray) -> np.ndarray:
        below_one = 1 - float(self.dtype.finfo.epsneg)
        return np.minimum(self._generator().random_sample(shape.tolist()), below_one)


class RandomNormal(Random):
    """Normally distributed numbers with mean 0 and variance 1."""

    def evaluate(self, shape: np.ndarray) -> np.ndarray:
        return self._generator().standard_normal(shape.tolist())


def random_uniform(shape: Any, dtype: Any = "f32", seed: int | None = None) -> Value:
    """`shape` is a sequence of integers, or a value such as `shape_of(x)`."""
    return RandomUniform(dtype, seed)(as_shape(shape))


def random_normal(shape: Any, dtype: Any = "f32", seed: int | None = None) -> Value:
    """`shape` is a sequence of integers, or a value such as `shape_of(x)`."""
    return RandomNormal(dtype, seed)(as_shape(shape))
