"""The three ways to time an executable. Each gives seconds for each iteration."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from workbench.runtime import Executable


def time_calls(call: Callable[[], object], iterations: int, warmup: int) -> list[float]:
    for _ in range(warmup):
        call()
    samples = []
    for _ in range(iterations):
        began = time.perf_counter()
        call()
        samples.append(time.perf_counter() - began)
    return samples


def time_without_copies(
    executable: Executable, inputs: Sequence[np.ndarray], iterations: int, warmup: int
) -> list[float]:
    """The inputs are written once, and the outputs are left on the device."""
    tensors = _Tensors(executable, inputs)
    tensors.write()
    return time_calls(tensors.call, iterations, warmup)


def time_double_buffered(
    executable: Executable, inputs: Sequence[np.ndarray], iterations: int, warmup: int
) -> list[float]:
    """Two threads take turns to call, each copying while the other computes.

    Their iterations overlap, so the one sample is the mean. The threads read the clock
    themselves, which leaves out the cost of starting and joining them.
    """
    lanes = [_Tensors(executable, inputs) for _ in range(2)]
    turns = [threading.Semaphore(1), threading.Semaphore(0)]
    ready = threading.Barrier(len(lanes))

    def work(lane: int) -> tuple[float, float]:
        tensors, count = lanes[lane], len(range(lane, iterations, 2))
        ready.wait()
        began = time.perf_counter()
        try:
            for _ in range(count):
                tensors.write()
                turns[lane].acquire()
                tensors.call()
                turns[1 - lane].release()
                tensors.read()
        except BaseException:
            turns[1 - lane].release(iterations)  # so that the other thread can finish
            raise
        return began, time.perf_counter()

    for tensors in lanes * warmup:
        tensors.write()
        tensors.call()
        tensors.read()
    with ThreadPoolExecutor(len(lanes)) as threads:
        starts, ends = zip(*threads.map(work, range(len(lanes))), strict=True)
    return [(max(ends) - min(starts)) / iterations]


class _Tensors:
    """One set of device tensors for an executable's inputs and outputs."""

    def __init__(self, executable: Executable, arrays: Sequence[np.ndarray]) -> None:
        self._executable, self._arrays = executable, arrays
        tensor = executable.backend.tensor
        self._inputs = [tensor(array.dtype, array.shape) for array in arrays]
        self._outputs = [tensor(t.dtype, t.dims) for t in executable.trace.graph.output_types]

    def write(self) -> None:
        for tensor, array in zip(self._inputs, self._arrays, strict=True):
            tensor.write(array)

    def call(self) -> None:
        self._executable.call(self._outputs, self._inputs, validate=False)

    def read(self) -> None:
        for tensor in self._outputs:
            tensor.read()
