"""The ops at a graph's edges."""

from __future__ import annotations

import numpy as np

from workbench.ir.op import Cost, Op, Types
from workbench.ir.tensor import Tensor
from workbench.ir.types import TensorType


class Terminal(Op, abstract=True):
    """An op that does no work."""

    widens = False

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        return Cost(0, 0)


class Parameter(Terminal):
    """An input of the graph."""

    family = "input"
    effectful = True  # two inputs of one type are not the same input
    keep_alive = True
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


class Constant(Terminal):
    """A fixed tensor."""

    family = "constant"
    tensor: Tensor

    def infer(self) -> TensorType:
        return self.tensor.type

    def evaluate(self) -> np.ndarray:
        return self.tensor.array


class Result(Terminal):
    """An output of the graph. Being a node, it counts as a use of its value like any other."""

    family = "output"
    effectful = True
    keep_alive = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x
