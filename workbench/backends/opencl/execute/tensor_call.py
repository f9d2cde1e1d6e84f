"""A call on the caller's own tensors: which memory each output gets, and which are donated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import DeviceArray, OpenCLTensor
from workbench.backends.opencl.execute.runner import Target
from workbench.backends.opencl.plan.donation import Extension
from workbench.ir.evaluation import Datum
from workbench.runtime import DeviceTensor, HostTensor
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import PlacedGraph


class TensorCall:
    """A graph with its tensors. One that is also an input changes only once a run has succeeded."""

    def __init__(
        self,
        placed: PlacedGraph,
        device: Device,
        extensions: Mapping[int, Extension],
        outputs: Sequence[DeviceTensor],
        inputs: Sequence[DeviceTensor],
    ) -> None:
        self._placed, self._device = placed, device
        self._outputs, self._inputs = list(outputs), list(inputs)
        self._reads = Counter(inputs)
        self._offered: dict[int, DeviceArray] = {}
        # A tensor that is given for several outputs gets the last.
        self._written = {tensor: position for position, tensor in enumerate(outputs)}
        self._targets = {
            n: Target(partial(self._memory, n), self._donor(tensor, extensions.get(n)))
            for tensor, n in self._written.items()
        }

    def run(self) -> None:
        results = self.rehearse()
        adopted: dict[OpenCLTensor, DeviceArray] = {}
        copies: dict[DeviceTensor, np.ndarray] = {}
        for tensor, position in self._written.items():
            result = results[position]
            if not (isinstance(result, DeviceArray) and self._is_in_place(position, result)):
                # It may be an input tensor, so it is copied before any of those is overwritten.
                copies[tensor] = np.array(result)
            elif isinstance(tensor, OpenCLTensor):
                adopted[tensor] = result
            else:
                np.asarray(result)  # a GPU's driver may hold the data until it is read
            tensor.require_holds(result.shape)
        for tensor, array in copies.items():
            tensor.write(array)
        for tensor, result in adopted.items():
            tensor.adopt(result)

    def rehearse(self, recorder: Recorder | None = None) -> list[Datum]:
        """Run, but let no tensor take its result."""
        return self._placed.run(list(map(_datum, self._inputs)), recorder, self._targets)

    def _donor(self, tensor: DeviceTensor, extension: Extension | None) -> OpenCLTensor | None:
        if not (extension and tensor.reserve and tensor is self._inputs[extension.input]):
            return None
        if extension.overwrites and self._reads[tensor] > 1:
            return None
        return tensor if isinstance(tensor, OpenCLTensor) and self._is_here(tensor) else None

    def _is_here(self, tensor: OpenCLTensor) -> bool:
        return tensor.device.handle == self._device.handle

    def _is_in_place(self, position: int, result: DeviceArray) -> bool:
        tensor = self._outputs[position]
        is_own = isinstance(tensor, OpenCLTensor) and result.allocation is tensor.data.allocation
        return is_own or result is self._offered.get(position)

    def _memory(self, position: int, shape: tuple[int, ...]) -> DeviceArray | None:
        if array := self._destination(self._outputs[position], shape):
            self._offered[position] = array
        return array

    def _destination(self, tensor: DeviceTensor, shape: tuple[int, ...]) -> DeviceArray | None:
        """The memory of a caller's tensor, if kernels can write it directly."""
        if isinstance(tensor, OpenCLTensor) and self._is_here(tensor):
            return tensor.destination(shape, is_also_input=tensor in self._reads)
        if not isinstance(tensor, HostTensor):
            return None
        read = (x.array for x in self._reads if isinstance(x, HostTensor))
        if tensor in self._reads or any(np.may_share_memory(tensor.array, x) for x in read):
            return None
        tensor.resize(shape)
        allocation = memory.borrow(self._device, tensor.array)
        return DeviceArray(self._device, tensor.dtype, shape, allocation) if allocation else None


def _datum(tensor: DeviceTensor) -> DeviceArray | np.ndarray:
    if isinstance(tensor, OpenCLTensor):
        return tensor.data
    return tensor.array if isinstance(tensor, HostTensor) else tensor.read()
