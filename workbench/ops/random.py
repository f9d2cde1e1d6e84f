"""Random numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from workbench.ir import DType, Op, TensorType, Value
from workbench.ops.elementwise import FLOATS, require_kind
from workbench.ops.shapes import as_shape, known_or_new


class RandomStreams:
    """How far each seeded op of one executable has got in its stream of numbers.

    Outside `advancing`, as when a check evaluates a node, an op gives the start of its stream.
    """

    def __init__(self) -> None:
        # By identity, as two nodes with one seed each have a stream. Holding the op keeps its id.
        self._generators: dict[int, tuple[Random, np.random.RandomState]] = {}

    @contextmanager
    def advancing(self) -> Iterator[None]:
        """Within this block, each draw goes on where the op's last one stopped."""
        token = _streams.set(self)
        try:
            yield
        finally:
            _streams.reset(token)

    def generator(self, op: Random, seed: int) -> np.random.RandomState:
        if id(op) not in self._generators:
            # NumPy promises never to change this generator's stream, and ONNX's tests record it.
            self._generators[id(op)] = op, np.random.RandomState(seed % 2**32)
        return self._generators[id(op)][1]


_streams: ContextVar[RandomStreams | None] = ContextVar("random_streams", default=None)


class Random(Op, abstract=True):
    """A tensor of the given shape, which is new on each call.

    With a `seed`, every executable gives the same sequence of tensors, as in ONNX Runtime. With
    `repeats` too, every call gives the first of them, as nGraph's seeded mask does.
    """

    family = "random"
    effectful = True
    shape_operands = (0,)
    dtype: DType = DType.f32
    seed: int | None = None
    repeats: bool = False

    def infer(self, shape: TensorType) -> TensorType:
        return TensorType(require_kind(self.dtype, FLOATS), known_or_new(shape.entries))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def _generator(self) -> np.random.RandomState:
        if self.seed is None:
            return np.random.RandomState()
        streams = None if self.repeats else _streams.get()
        return (streams or RandomStreams()).generator(self, self.seed)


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
