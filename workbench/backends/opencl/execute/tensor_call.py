"""A call on the caller's own tensors: which memory each output gets, and which are donated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import DeviceArray, OpenCLTensor
from workbench.backends.opencl.execute.runner import Target
from workbench.backends.opencl.plan.donation import find_extensions
from workbench.ir import Graph
from workbench.ir.evaluation import Datum
from workbench.runtime import DeviceTensor, HostTensor
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import PlacedGraph


class TensorCall:
    """What a graph does with certain tensors. It does not hold them, so it can be kept for them.

    A tensor that is also an input changes only once a run has succeeded.
    """

    def __init__(
        self,
        graph: Graph,
        device: Device,
        outputs: Sequence[DeviceTensor],
        inputs: Sequence[DeviceTensor],
    ) -> None:
        self._device = device
        reads = Counter(inputs)
        # A tensor that is given for several outputs gets the last.
        written = {tensor: position for position, tensor in enumerate(outputs)}
        uses = Counter(node.inputs[0] for node in graph.results)
        self._donated = [
            position
            for position, (value, input, overwrites) in find_extensions(graph).items()
            if (tensor := outputs[position]) is inputs[input]
            and (written[tensor], uses[value]) == (position, 1)
            and tensor.reserve
            and _lives_on(device, tensor)
            and not (overwrites and reads[tensor] > 1)
        ]
        self._others = [n for n in written.values() if n not in self._donated]

    def run(
        self, placed: PlacedGraph, outputs: Sequence[Any], inputs: Sequence[DeviceTensor]
    ) -> None:
        offered: dict[int, DeviceArray] = {}
        results = self.rehearse(placed, outputs, inputs, None, offered)
        adopted = [n for n in self._donated if type(results[n]) is DeviceArray]
        copied = [n for n in self._donated if type(results[n]) is not DeviceArray]
        for position in self._others:
            tensor, result = outputs[position], results[position]
            if result is not offered.get(position):
                copied += [] if result is _held(tensor) else [position]
            elif isinstance(tensor, OpenCLTensor):
                adopted.append(position)
            else:
                np.asarray(result)  # a GPU's driver may hold the data until it is read
        # A result may be an input tensor, so all are read before any tensor changes.
        copies = {position: np.array(results[position]) for position in copied}
        for position, array in copies.items():
            outputs[position].require_holds(array.shape)
        for position, array in copies.items():
            outputs[position].write(array)
        for position in adopted:
            outputs[position].adopt(results[position])

    def rehearse(
        self,
        placed: PlacedGraph,
        outputs: Sequence[Any],
        inputs: Sequence[DeviceTensor],
        recorder: Recorder | None = None,
        offered: dict[int, DeviceArray] | None = None,
    ) -> list[Datum]:
        """Run, but let no tensor take its result. `offered` gets the tensors' memory in use."""

        def memory_for(position: int, shape: tuple[int, ...]) -> DeviceArray | None:
            array = _destination(self._device, outputs[position], shape, inputs)
            if array and offered is not None:
                offered[position] = array
            return array

        targets: dict[int, Target] = {n: partial(memory_for, n) for n in self._others}
        for position in self._donated:
            targets[position] = donor = outputs[position]
            donor.make_room()  # or a token that fills it would be planned for once in vain
        data = [x.data if type(x) is OpenCLTensor else _array_of(x) for x in inputs]
        return placed.run(data, recorder, targets)


def _lives_on(device: Device, tensor: DeviceTensor) -> bool:
    return isinstance(tensor, OpenCLTensor) and tensor.device.handle == device.handle


def _held(tensor: DeviceTensor) -> DeviceArray | None:
    return tensor.data if isinstance(tensor, OpenCLTensor) else None


def _array_of(tensor: DeviceTensor) -> np.ndarray:
    return tensor.array if isinstance(tensor, HostTensor) else tensor.read()


def _destination(
    device: Device, tensor: DeviceTensor, shape: tuple[int, ...], inputs: Sequence[DeviceTensor]
) -> DeviceArray | None:
    """The memory of a caller's tensor, if kernels can write it directly."""
    if isinstance(tensor, OpenCLTensor):
        return tensor.destination(shape, tensor in inputs) if _lives_on(device, tensor) else None
    if not isinstance(tensor, HostTensor):
        return None
    read = (x.array for x in inputs if isinstance(x, HostTensor))
    if tensor in inputs or any(np.may_share_memory(tensor.array, array) for array in read):
        return None
    tensor.resize(shape)
    allocation = memory.borrow(device, tensor.array)
    return DeviceArray(device, tensor.dtype, shape, allocation) if allocation else None
