"""Ops that communicate between the processes of one job. By default there is one process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from workbench.ir import Adjoints, Call, Op, RunError, TensorType, Value, require
from workbench.ops.elementwise import NUMBERS, require_kind


class Communicator(Protocol):
    """The processes of a job. Both methods return a new array and leave their argument alone."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def all_reduce(self, x: np.ndarray) -> np.ndarray:
        """The sum of every rank's x."""

    def broadcast(self, x: np.ndarray, root: int) -> np.ndarray:
        """The x of the rank `root`."""


class SingleProcess:
    rank, size = 0, 1

    def all_reduce(self, x: np.ndarray) -> np.ndarray:
        return x.copy()

    def broadcast(self, x: np.ndarray, root: int) -> np.ndarray:
        return x.copy()


_communicator: Communicator = SingleProcess()


def current_communicator() -> Communicator:
    return _communicator


def set_communicator(communicator: Communicator) -> Communicator:
    """Have every collective in this process use `communicator`. Returns the one before it."""
    global _communicator
    previous, _communicator = _communicator, communicator
    return previous


class Collective(Op, abstract=True):
    """Every rank must reach it, in the same order: chain collectives with `after`."""

    family = "collective"
    effectful = True
    keep_alive = True


class AllReduce(Collective):
    """The sum of x over all ranks."""

    def infer(self, x: TensorType) -> TensorType:
        require_kind(x.dtype, NUMBERS)
        return x.plain()

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return _communicator.all_reduce(x)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (self(dy, after=[call]),)


class BroadcastDistributed(Collective):
    """The x of the rank `root`, on every rank."""

    root: int = 0

    def infer(self, x: TensorType) -> TensorType:
        require(self.root >= 0, f"there is no rank {self.root}")
        return x.plain()

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if self.root >= _communicator.size:
            raise RunError(f"there is no rank {self.root} among {_communicator.size}")
        return _communicator.broadcast(x, self.root)


def all_reduce(x: Value, after: Sequence[Any] = ()) -> Value:
    return AllReduce()(x, after=after)


def broadcast_distributed(x: Value, root: int = 0, after: Sequence[Any] = ()) -> Value:
    return BroadcastDistributed(root)(x, after=after)
