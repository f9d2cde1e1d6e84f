"""The data of a constant: a read-only array shared by reference, or a recipe for one."""

from __future__ import annotations

import math
import mmap
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.common.lru import LruCache
from workbench.ir.types import TensorType

RECIPE_CACHE_BYTES = 128 * 2**20


class Tensor:
    """Takes over `array` without copying or reading it; it may be a view or memory-mapped.

    Tensors are equal when their types and bits are, so NaN equals NaN and 0.0 differs from -0.0.
    """

    recipe_depth = 0  # how many recipes call each other to compute it
    is_lazy = False
    """Whether `array` reads or computes the data, which a view of it would then keep in memory."""
    cache_key: Any = None
    """Set by a reader that has hashed the data, to spare the disk cache from doing so."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = _read_only(array)
        self.type = TensorType.of_array(self._array)

    @property
    def array(self) -> np.ndarray:
        return self._array

    @property
    def bits(self) -> np.ndarray:
        """The elements as unsigned integers of the same width."""
        return self.array.view(f"u{self.type.dtype.itemsize}")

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

    def sample(self) -> bytes:
        """A few evenly spaced elements: enough to tell most weights apart without reading them."""
        return self.bits.flat[:: self._sample_step].tobytes()

    @property
    def _sample_step(self) -> int:
        return max(1, math.prod(self.type.static_shape) // 16)

    @cached_property
    def _fingerprint(self) -> int:
        return hash((self.type, self.sample()))

    def __hash__(self) -> int:
        return self._fingerprint

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor) or isinstance(other, LazyTensor) or self is other:
            return self is other
        if self.type != other.type or hash(self) != hash(other):
            return False
        return bool(np.array_equal(self.bits, other.bits))

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


class BitsTensor(Tensor):
    """Holds its `bits`, and views them in its own type only if asked for the array.

    NumPy gets bf16 and the other narrow types from `ml_dtypes`, which is slow to import.
    """

    def __init__(self, type: TensorType, bits: np.ndarray) -> None:
        self.type, self._array = type, _read_only(bits)

    @property
    def array(self) -> np.ndarray:
        return self._array.view(self.type.dtype.numpy)

    @property
    def bits(self) -> np.ndarray:
        return self._array


class LazyTensor(Tensor):
    """Computed on demand, through a bounded cache, so that a trace does not pin every fold.

    Releasing it releases the `operands` that it is computed from.
    """

    is_lazy = True

    def __init__(
        self, type: TensorType, compute: Callable[[], np.ndarray], operands: Sequence[Tensor] = ()
    ) -> None:
        self.type = type
        self._compute, self._operands = compute, operands
        self.recipe_depth = 1 + max((each.recipe_depth for each in operands), default=0)

    @property
    def array(self) -> np.ndarray:
        return _recipes.get(self, lambda: _read_only(self._compute()), RECIPE_CACHE_BYTES)

    def release(self) -> None:
        _recipes.drop(self)
        for operand in {id(each): each for each in self._operands}.values():
            if operand.nbytes <= 2 * self.nbytes:  # A larger one likely has more slices to give.
                operand.release()

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


class ArrayCache:
    """The arrays that were used last, each for as long as its owner lives."""

    def __init__(self) -> None:
        self._arrays: LruCache[int, tuple[np.ndarray, weakref.ref[Any]]]
        self._arrays = LruCache(0, weigh=lambda entry: entry[0].nbytes)
        self._lock = threading.RLock()  # An owner may be collected while it is held.

    def get(self, owner: object, make: Callable[[], np.ndarray], most_bytes: int) -> np.ndarray:
        """The latest array stays even if it alone is larger than `most_bytes`."""
        key = id(owner)
        with self._lock:
            if entry := self._arrays.get(key):
                return entry[0]
        array = make()
        entry = array, weakref.ref(owner, lambda _: self._forget(key))
        with self._lock:
            self._arrays.capacity = most_bytes
            self._arrays.put(key, entry)
        return array

    def drop(self, owner: object) -> None:
        self._forget(id(owner))

    def drop_up_to(self, nbytes: int) -> None:
        """Drop each array of at most this size."""
        with self._lock:
            for key, (array, _) in self._arrays.newest_first():
                if array.nbytes <= nbytes:
                    self._forget(key)

    def _forget(self, key: int) -> None:
        with self._lock:
            self._arrays.discard(key)


_recipes = ArrayCache()


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
