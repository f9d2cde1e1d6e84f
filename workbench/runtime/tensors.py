"""Tensors that callers own and that live on a backend's device."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ir import DType, InputError, TensorType, dims
from workbench.ir.types import may_equal
from workbench.runtime.conversion import as_array_of

_serials = itertools.count()


class DeviceTensor(ABC):
    """A tensor whose `declared` type is not static is dynamic: each write gives it a shape.

    `reserve` is an axis, and the extent that it is expected to grow to. That axis is dynamic.
    """

    def __init__(self, declared: TensorType, reserve: tuple[int, int] | None = None) -> None:
        self.declared, self.reserve = declared, reserve
        self.serial = next(_serials)
        """Lets a call remember the tensor without keeping it alive."""
        self.shape: tuple[int, ...] | None = declared.static_shape if declared.is_static else None
        if reserve:
            extents = list(declared.shape)
            extents[reserve[0]] = dims.symbol("reserved")
            self.declared = declared.with_shape(extents)
        placed = enumerate(self.declared.dims or ())
        self._bound_axes = [(axis, dim) for axis, dim in placed if dims.symbol_name(dim) is None]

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
            self.require_holds(shape)
            self._allocate(shape)
            self.shape = shape

    def truncate(self, axis: int, extent: int) -> None:
        """Keep the first `extent` entries of a dynamic axis. Along a reserve, nothing is copied."""
        if self.shape is None:
            raise InputError(f"Nothing has been written to this tensor of {self.declared} yet.")
        axis = _axis_of(self.declared.with_shape(self.shape), axis)
        if not (isinstance(extent, int | np.integer) and 0 <= extent <= self.shape[axis]):
            raise InputError(f"Axis {axis} has {self.shape[axis]} entries; cannot keep {extent!r}.")
        if extent != self.shape[axis]:
            shape = (*self.shape[:axis], int(extent), *self.shape[axis + 1 :])
            self.require_holds(shape)
            self._cut(axis, shape)

    def require_holds(self, shape: tuple[int, ...]) -> None:
        """Raise unless its declared type allows this shape."""
        declared = self.declared
        if declared.dims is not None and not (
            len(shape) == len(declared.dims)
            and all(may_equal(dim, shape[axis]) for axis, dim in self._bound_axes)
        ):
            raise InputError(f"A tensor of {declared} cannot hold shape {list(shape)}.")

    def _cut(self, axis: int, shape: tuple[int, ...]) -> None:
        self.write(self._read()[tuple(map(slice, shape))])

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

    def __init__(
        self,
        declared: TensorType,
        memory: np.ndarray | None = None,
        reserve: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(declared, reserve)
        self.array = np.zeros(self.shape or (), self.dtype.numpy) if memory is None else memory

    def _allocate(self, shape: tuple[int, ...]) -> None:
        self.array = np.zeros(shape, self.dtype.numpy)

    def _write(self, array: np.ndarray) -> None:
        self.array[...] = array

    def _read(self) -> np.ndarray:
        return self.array.copy()


def serials_of(
    outputs: Sequence[DeviceTensor], inputs: Sequence[DeviceTensor]
) -> tuple[int, ...] | None:
    """What tells these tensors from those of another call. None if one is no tensor."""
    try:
        return len(outputs), *[each.serial for each in (*outputs, *inputs)]
    except AttributeError:
        return None


def checked_reserve(declared: TensorType, reserve: Mapping[int, int]) -> tuple[int, int]:
    """The axis and the extent of a caller's `reserve={axis: extent}`."""
    if not isinstance(reserve, Mapping) or len(reserve) != 1:
        raise InputError(f"`reserve` gives one axis an extent, as {{2: 512}}; got {reserve!r:.60}.")
    [(axis, extent)] = reserve.items()
    if declared.dims is None:
        raise InputError("A tensor with a `reserve` needs a shape.")
    if not isinstance(extent, int | np.integer) or extent < 0:
        raise InputError(f"A reserved extent is an integer from 0 up; got {extent!r:.60}.")
    return _axis_of(declared, axis), int(extent)


def _axis_of(type: TensorType, axis: int) -> int:
    if not (isinstance(axis, int | np.integer) and -type.rank <= axis < type.rank):
        raise InputError(f"A tensor of {type} has no axis {axis!r:.60}.")
    return int(axis) % type.rank
