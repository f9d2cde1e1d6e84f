"""Running one node's launches alone, on made-up data, to compare candidates."""

from __future__ import annotations

import time

import numpy as np

from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.execute.binding import BoundPlan, LoadedPlan
from workbench.backends.opencl.execute.kernel_objects import KernelObjects
from workbench.backends.opencl.plan.candidates import Choice
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import Plan
from workbench.backends.opencl.plan.selection import Selector
from workbench.ir import TensorType
from workbench.runtime.inputs import random_array


class Trial:
    """The node of `kernel` at the shapes of its call. Constants keep their real values."""

    def __init__(self, kernel: Kernel, selector: Selector, device: Device, seed: int = 0) -> None:
        assert kernel.selection, "a copy has no candidates"
        self._node, self._selector = kernel.node, selector
        self.site, self._types = kernel.selection.site, kernel.selection.types
        self._pool = memory.Memory(device)
        generator = np.random.default_rng(seed)
        tensors = (*self.site.inputs, *self.site.epilogue.tensors, *self.site.outputs)
        self._tensors = list({x.storage: x for x in tensors if x.storage.load is None}.values())
        self._buffers = {
            x.storage: memory.upload(device, _random_content(x, generator)) for x in self._tensors
        }
        self._externals = list(self._buffers.values())

    def bind(self, choice: Choice) -> BoundPlan:
        """Build a candidate's kernels. It is an InputError if the candidate declines."""
        _, kernels = self._selector.select(self._node, self.site, self._types, choice)
        bindings = Bindings()  # the site's sizes are those of one call already
        plan = Plan.of(kernels, self._tensors, (), bindings)
        plan.require_room(bindings, self._pool.device)
        return BoundPlan(LoadedPlan(plan, self._pool, KernelObjects()), bindings)

    def outputs(self, bound: BoundPlan) -> list[np.ndarray]:
        """What one run gives. What an earlier one left is wiped first."""
        device = self._pool.device
        pairs = [(output, self._buffers[output.storage]) for output in self.site.outputs]
        for _, buffer in pairs:
            memory.write(device, buffer, np.full(buffer.nbytes, 0xFF, np.uint8))
        bound.run(self._externals)
        return [y.read_from(memory.read(device, x, x.nbytes).copy()) for y, x in pairs]

    def seconds(self, bound: BoundPlan) -> float:
        """How long one run takes, from the first launch to the end of the last."""
        began = time.perf_counter()
        bound.run(self._externals)
        return time.perf_counter() - began


def _random_content(tensor: TensorView, generator: np.random.Generator) -> np.ndarray:
    count = int(tensor.storage.nbytes) // tensor.dtype.itemsize
    return random_array(TensorType(tensor.dtype, (count,)), generator)
