"""Inputs that a call may leave out."""

from __future__ import annotations

import numpy as np

from workbench.ir import Adjoints, Call, Cost, Op, TensorType, Types, Value


class InputWithDefault(Op):
    """The input called `name`, whose operand is the value that it has unless a call feeds it.

    In ONNX this is an initializer that is listed as an input too. None in `shape` is an extent
    that the caller chooses. No pass sees the default through this op, until `fold_defaults`.
    """

    family = "movement"
    moves_data = True
    widens = False
    effectful = True  # its value is not its operand's for certain
    keep_alive = True  # it stays an input though nothing reads it
    data_dependent = True  # the caller may choose extents
    name: str
    shape: tuple[int | None, ...] | None = None

    def infer(self, default: TensorType) -> TensorType:
        return TensorType.of(default.dtype, self.shape)

    def evaluate(self, default: np.ndarray) -> np.ndarray:
        return default

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (dy,)

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        return Cost(0, 0)
