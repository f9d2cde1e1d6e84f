"""Data on the device: values between stages, and tensors that callers own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.memory import Allocation
from workbench.ir import DeviceError, DType, TensorType
from workbench.runtime import DeviceTensor


@dataclass(eq=False)
class DeviceArray:
    """A dense array on a device. `numpy.asarray` gives its elements, without a copy if it can."""

    device: Device
    dtype: DType
    shape: tuple[int, ...]
    allocation: Allocation

    @staticmethod
    def empty(device: Device, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
        _require_fit(device, dtype, shape)
        with device.reporting_failures():
            allocation = memory.allocate(device, math.prod(shape) * dtype.itemsize)
        return DeviceArray(device, dtype, shape, allocation)

    @staticmethod
    def of(device: Device, array: np.ndarray) -> DeviceArray:
        """For reading only: it may be the array's own memory."""
        dtype = DType.of(array.dtype)
        _require_fit(device, dtype, array.shape)
        with device.reporting_failures():
            allocation = memory.borrow(device, array) or memory.upload(device, array)
        return DeviceArray(device, dtype, array.shape, allocation)

    @property
    def nbytes(self) -> int:
        return self.allocation.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data = memory.read(self.device, self.allocation, self.nbytes)
        return np.array(data.view(self.dtype.numpy).reshape(self.shape), dtype, copy=copy)


class OpenCLTensor(DeviceTensor):
    """Stays on the device from call to call."""

    def __init__(self, declared: TensorType, device: Device) -> None:
        super().__init__(declared)
        self.device = device
        self.data = DeviceArray.empty(
            device, self.dtype, (0,) if self.shape is None else self.shape
        )
        self._spare: DeviceArray | None = None
        self._write(np.broadcast_to(np.zeros((), self.dtype.numpy), self.data.shape))

    def destination(self, shape: tuple[int, ...], is_also_input: bool) -> DeviceArray:
        """Where a run may write the next content. It takes effect with `adopt`."""
        self._require_room(shape)
        free = self._spare if is_also_input else self.data
        return (
            free
            if free and free.shape == shape
            else DeviceArray.empty(self.device, self.dtype, shape)
        )

    def adopt(self, data: DeviceArray) -> None:
        """Take `data` as the content. A tensor that is input and output alternates two buffers."""
        if data is not self.data:
            self._spare = self.data if data.shape == self.data.shape else None
            self.data, self.shape = data, data.shape

    def _require_room(self, shape: tuple[int, ...]) -> None:
        if not self.declared.is_compatible(self.declared.with_shape(shape)):
            self.resize(shape)  # raises, with the usual message

    def _allocate(self, shape: tuple[int, ...]) -> None:
        self.data, self._spare = DeviceArray.empty(self.device, self.dtype, shape), None

    def _write(self, array: np.ndarray) -> None:
        memory.write(self.device, self.data.allocation, array)

    def _read(self) -> np.ndarray:
        return np.array(self.data)


def _require_fit(device: Device, dtype: DType, shape: tuple[int, ...]) -> None:
    if math.prod(shape) * dtype.itemsize > device.max_buffer_bytes:
        type = TensorType(dtype, shape)
        raise DeviceError(f"A tensor of {type} does not fit in the memory of {device}.")
