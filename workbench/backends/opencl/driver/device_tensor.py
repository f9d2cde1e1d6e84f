"""Data on the device: values between stages, and tensors that callers own."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.memory import Allocation
from workbench.backends.opencl.plan.donation import Reserve
from workbench.ir import DeviceError, DType, TensorType
from workbench.runtime import DeviceTensor

_MOST_IDLE_BYTES = 1 << 20  # that a tensor keeps beyond eight times its content


@dataclass(eq=False, slots=True)
class DeviceArray:
    """An array on a device. `numpy.asarray` gives its elements, without a copy if it can.

    It is dense, from the start of its allocation, unless it has a `reserve`.
    """

    device: Device
    dtype: DType
    shape: tuple[int, ...]
    allocation: Allocation
    reserve: Reserve | None = None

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
        if (allocation := memory.borrow(device, array)) is None:
            with device.reporting_failures():
                allocation = memory.upload(device, array)
        return DeviceArray(device, dtype, array.shape, allocation)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        stored = self.reserve.padded(self.shape) if self.reserve else self.shape
        data = memory.read(self.device, self.allocation, math.prod(stored) * self.dtype.itemsize)
        array = np.ndarray(stored, self.dtype.numpy, data)
        if self.reserve:
            array = array[tuple(map(slice, self.shape))]
        return np.array(array, dtype, copy=copy)

    def write(self, array: np.ndarray) -> None:
        """Copy in an array of this shape."""
        if self.reserve is None:
            memory.write(self.device, self.allocation, array)
        elif self.device.kind == "cpu":
            np.asarray(self)[...] = array  # leaves the pages of the reserve untouched
        elif array.size:
            padded = np.zeros(self.reserve.padded(self.shape), array.dtype)
            padded[tuple(map(slice, self.shape))] = array
            memory.write(self.device, self.allocation, padded)


class OpenCLTensor(DeviceTensor):
    """Stays on the device from call to call."""

    def __init__(
        self, declared: TensorType, device: Device, reserve: tuple[int, int] | None = None
    ) -> None:
        super().__init__(declared, reserve)
        self.device = device
        self._spare: DeviceArray | None = None
        self.data = self._new((0,) if self.shape is None else self.shape)
        self._write(np.broadcast_to(np.zeros((), self.dtype.numpy), self.data.shape))

    def destination(self, shape: tuple[int, ...], is_also_input: bool) -> DeviceArray:
        """Where a run may write the next content, densely. It takes effect with `adopt`."""
        self.require_holds(shape)
        free = self._spare if is_also_input or self.data.reserve else self.data
        return self._dense(shape, free)

    def adopt(self, data: DeviceArray) -> None:
        """Take `data` as the content. A tensor that is input and output alternates two buffers."""
        if data.allocation is not self.data.allocation:
            was_spare = self._spare is not None and data.allocation is self._spare.allocation
            is_alike = not self.data.reserve and data.nbytes <= 2 * self.data.nbytes
            self._spare = self.data if was_spare or is_alike else None
        self.data, self.shape = data, data.shape

    def make_room(self, shape: tuple[int, ...] | None = None) -> None:
        """Move `data` if it cannot grow to `shape` where it lies; by default, grow by one."""
        assert self.reserve
        axis, data = self.reserve[0], self.data
        extent = data.shape[axis] + 1 if shape is None else shape[axis]
        if not (data.reserve and extent < data.reserve.capacity):
            moved = self._reserved(data.shape, extent)
            moved.write(np.asarray(data))
            self.data, self._spare = moved, None

    def _new(self, shape: tuple[int, ...]) -> DeviceArray:
        if self.reserve and self.shape is not None:
            return self._reserved(shape, shape[self.reserve[0]])
        return DeviceArray.empty(self.device, self.dtype, shape)

    def _reserved(self, shape: tuple[int, ...], extent: int) -> DeviceArray:
        """New memory for `shape`, in which the reserved axis can grow to `extent` at least."""
        assert self.reserve
        axis, room = self.reserve
        # One more than it may use: a full tensor would be dense, and get a plan of its own.
        reserve = Reserve(axis, (room if extent <= room else extent * 3 // 2) + 1)
        whole = DeviceArray.empty(self.device, self.dtype, reserve.padded(shape))
        return replace(whole, shape=shape, reserve=reserve)

    def _dense(self, shape: tuple[int, ...], free: DeviceArray | None) -> DeviceArray:
        """An array in the memory of `free` if that suits, and else in new memory."""
        nbytes = math.prod(shape) * self.dtype.itemsize
        held = free.allocation.nbytes if free else 0
        if free and nbytes <= held <= 8 * nbytes + _MOST_IDLE_BYTES:
            return DeviceArray(self.device, self.dtype, shape, free.allocation)
        _require_fit(self.device, self.dtype, shape)
        # What has grown a little, such as an attention mask, will likely grow again.
        roomy = min(held * 3 // 2, self.device.max_buffer_bytes) if held < nbytes else 0
        count = max(nbytes, roomy) // self.dtype.itemsize
        return replace(DeviceArray.empty(self.device, self.dtype, (count,)), shape=shape)

    def _allocate(self, shape: tuple[int, ...]) -> None:
        data = self.data
        if self.reserve is None:
            self.data = self._dense(shape, data)
        elif data.reserve and data.reserve.holds(data.shape, shape):
            self.data = replace(data, shape=shape)
        else:
            self.data = self._reserved(shape, shape[self.reserve[0]])

    def _cut(self, axis: int, shape: tuple[int, ...]) -> None:
        if self.data.reserve and self.data.reserve.axis == axis:
            self.adopt(replace(self.data, shape=shape))
        else:
            super()._cut(axis, shape)

    def _write(self, array: np.ndarray) -> None:
        self.data.write(array)

    def _read(self) -> np.ndarray:
        return np.array(self.data, order="C")


def _require_fit(device: Device, dtype: DType, shape: tuple[int, ...]) -> None:
    if math.prod(shape) * dtype.itemsize > device.max_buffer_bytes:
        type = TensorType(dtype, shape)
        raise DeviceError(f"A tensor of {type} does not fit in the memory of {device}.")
