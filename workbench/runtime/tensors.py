"""Tensors that callers own and that live on a backend's device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from workbench.ir import DType, InputError, TensorType
from workbench.runtime.conversion import as_array_of


class DeviceTensor(ABC):
    """A tensor whose `declared` type is not static is dynamic: each write gives it a shape."""

    def __init__(self, declared: TensorType) -> None:
        self.declared = declared
        self.shape: tuple[int, ...] | None = declared.static_shape if declared.is_static else None

    @property
    def dtype(self) -> DType:
        return self.declared.dtype

    def write(self, data: Any) -> None:
        """Copy `data` in. It takes what a call takes for an input of this type."""
        array = as_array_of(self.dtype, data, "The input of `tensor.write`")
        self.resize(array.shape)
        self._write(array)

    def read(self) -> np.ndarray:
        """A copy of the data."""
        if self.shape is None:
            raise InputError(f"Nothing has been written to this tensor of {self.declared} yet.")
        return self._read()

    def resize(self, shape: tuple[int, ...]) -> None:
        """Make room for this shape. If it is new, the data is lost."""
        if shape != self.shape:
            if not self.declared.is_compatible(self.declared.with_shape(shape)):
                raise InputError(f"A tensor of {self.declared} cannot hold shape {list(shape)}.")
            self._allocate(shape)
            self.shape = shape

    @abstractmethod
    def _allocate(self, shape: tuple[int, ...]) -> None: ...

    @abstractmethod
    def _write(self, array: np.ndarray) -> None: ...

    @abstractmethod
    def _read(self) -> np.ndarray: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.declared})"


class HostTensor(DeviceTensor):
    """Lives in a NumPy array, which may be the caller's own `memory`."""

    def __init__(self, declared: TensorType, memory: np.ndarray | None = None) -> None:
        super().__init__(declared)
        self.array = np.zeros(self.shape or (), self.dtype.numpy) if memory is None else memory

    def _allocate(self, shape: tuple[int, ...]) -> None:
        self.array = np.zeros(shape, self.dtype.numpy)

    def _write(self, array: np.ndarray) -> None:
        self.array[...] = array

    def _read(self) -> np.ndarray:
        return self.array.copy()
