"""Running one node's launches alone, on made-up data, to compare candidates."""

from __future__ import annotations

import time

import numpy as np

from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.execute.binding import BoundPlan
from workbench.backends.opencl.plan.candidates import Choice
from workbench.backends.opencl.plan.kernel import Kernel, as_kernels, assembled
from workbench.backends.opencl.plan.selection import Selector
from workbench.ir import TensorType
from workbench.runtime.inputs import random_array


class Trial:
    """The node of `kernel` at the shapes of its plan. Constants keep their real values."""

    def __init__(self, kernel: Kernel, selector: Selector, device: Device, seed: int = 0) -> None:
        assert kernel.selection, "a copy has no candidates"
        self._node, self._selector = kernel.node, selector
        self.site, self._types = kernel.selection.site, kernel.selection.types
        self._pool = memory.Memory(device)
        generator = np.random.default_rng(seed)
        tensors = (*self.site.inputs, *self.site.epilogue.tensors, *self.site.outputs)
        self._externals = {
            tensor.storage: memory.upload(device, _random_content(tensor, generator))
            for tensor in tensors
            if tensor.storage.load is None
        }

    def bind(self, choice: Choice) -> BoundPlan:
        """Build a candidate's kernels. It is an InputError if the candidate declines."""
        selection, launches = self._selector.select(self.site, self._types, choice)
        kernels = as_kernels(assembled(launches), self._node, (), selection)
        return BoundPlan(kernels, list(self._externals), self._pool)

    def outputs(self, bound: BoundPlan) -> list[np.ndarray]:
        """What one run gives. What an earlier one left is wiped first."""
        for output in self.site.outputs:
            wiped = np.full(output.storage.nbytes, 0xFF, np.uint8)
            memory.write(self._pool.device, self._externals[output.storage], wiped)
        bound.run(self._externals)
        return [bound.read(output, self._externals) for output in self.site.outputs]

    def seconds(self, bound: BoundPlan) -> float:
        """How long one run takes, from the first launch to the end of the last."""
        began = time.perf_counter()
        bound.run(self._externals)
        return time.perf_counter() - began


def _random_content(tensor: TensorView, generator: np.random.Generator) -> np.ndarray:
    count = tensor.storage.nbytes // tensor.dtype.itemsize
    return random_array(TensorType(tensor.dtype, (count,)), generator)
