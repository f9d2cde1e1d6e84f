"""The data of a constant: a read-only array shared by reference, or a recipe for one."""

from __future__ import annotations

import math
import mmap
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from workbench.ir.types import TensorType

RECIPE_CACHE_BYTES = 128 * 2**20


class Tensor:
    """Takes over `array` without copying or reading it; it may be a view or memory-mapped.

    Tensors are equal when their types and bits are, so NaN equals NaN and 0.0 differs from -0.0.
    """

    def __init__(self, array: np.ndarray) -> None:
        self._array = _read_only(array)
        self.type = TensorType.of_array(self._array)

    @property
    def array(self) -> np.ndarray:
        return self._array

    @property
    def nbytes(self) -> int:
        return math.prod(self.type.static_shape) * self.type.dtype.itemsize

    def release(self) -> None:
        """Give back whatever memory can be read or computed again. The tensor stays usable."""
        owner: Any = self._array
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        mapped = getattr(owner, "obj", owner)
        is_file = isinstance(mapped, mmap.mmap) and memoryview(mapped).readonly
        if is_file and hasattr(mmap, "MADV_DONTNEED"):
            mapped.madvise(mmap.MADV_DONTNEED)

    @cached_property
    def _fingerprint(self) -> int:
        # A sample is enough to tell weights apart, and leaves a mapped file almost unread.
        sample = self.array.flat[:: max(1, self.array.size // 16)]
        return hash((self.type, sample.tobytes()))

    def __hash__(self) -> int:
        return self._fingerprint

    def __eq__(self, other: object) -> bool:
        if type(other) is not Tensor or self is other:
            return self is other
        if self.type != other.type or hash(self) != hash(other):
            return False
        bits = f"u{self.array.itemsize}"
        return bool(np.array_equal(self.array.view(bits), other.array.view(bits)))

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


class LazyTensor(Tensor):
    """Computed on demand, through a bounded cache, so that a trace does not pin every fold."""

    def __init__(self, type: TensorType, compute: Callable[[], np.ndarray]) -> None:
        self.type = type
        self._compute = compute

    @property
    def array(self) -> np.ndarray:
        key = weakref.ref(self)
        with _cache_lock:
            if key in _cache:
                _cache.move_to_end(key)
                return _cache[key]
        array = _read_only(self._compute())
        with _cache_lock:
            _cache[key] = array
            held = sum(cached.nbytes for cached in _cache.values())
            for oldest in list(_cache)[:-1]:
                if held > RECIPE_CACHE_BYTES or oldest() is None:
                    held -= _cache.pop(oldest).nbytes
        return array

    def release(self) -> None:
        with _cache_lock:
            _cache.pop(weakref.ref(self), None)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


_cache: OrderedDict[weakref.ref[LazyTensor], np.ndarray] = OrderedDict()
_cache_lock = threading.Lock()


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
