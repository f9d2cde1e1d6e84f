"""Tensors as a plan sees them: strided views of blocks of device memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.backends.opencl.codegen.formulas import Formula, formula, guard
from workbench.backends.opencl.codegen.sizes import (
    always_divides,
    always_equal,
    ceil_div,
    dynamic,
    formula_of,
    value_of,
    varies,
)
from workbench.ir import DType, Layout, Tensor, UnsupportedError

_BITS = {1: DType.u8, 2: DType.u16, 4: DType.u32, 8: DType.u64}


@dataclass(eq=False)
class Storage:
    """A block of memory. It gets a buffer only when its plan is bound, and only if it is used."""

    nbytes: int
    load: Callable[[], np.ndarray] | None = None
    """Gives the content, if that is known when the plan is made."""
    constant_key: Hashable | None = None
    """Set if every plan has the same content, which is then uploaded once."""
    content: Formula | None = None
    """Set if the content follows from a call's shapes. `load` then gives the traced call's."""


class StridedAxis(NamedTuple):
    """Neighbouring axes, merged into one with a single stride.

    If it is blocked, each step of `stride` passes `block` adjacent elements.
    """

    size: int
    stride: int
    block: int = 1


@dataclass(frozen=True)
class TensorView:
    """Element `index` lies at `offset + sum(index * strides)`, counted in elements.

    If `block` is (axis, size), that axis adds `index // size * stride + index % size` instead.
    """

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    storage: Storage
    offset: int = 0
    block: tuple[int, int] | None = None

    @staticmethod
    def allocate(dtype: DType, shape: Iterable[int], layout: Layout | None = None) -> TensorView:
        """A tensor with a storage of its own; row-major unless `layout` says otherwise."""
        extents = tuple(shape)
        strides, block, count = _arrangement(extents, layout)
        return TensorView(dtype, extents, strides, Storage(count * dtype.itemsize), 0, block)

    @staticmethod
    def of_array(array: np.ndarray, shape: Iterable[int] | None = None) -> TensorView:
        """An array that is the same in every call. `shape` tells which extents are dynamic."""
        view = TensorView.allocate(DType.of(array.dtype), array.shape if shape is None else shape)
        view.storage.load = lambda: array
        return view

    @staticmethod
    def of_table(function: Callable[..., np.ndarray], *arguments: Any) -> TensorView:
        """The array `function(*arguments)`. As with `computed`, each call makes its own."""
        array = function(*map(value_of, arguments))
        if not varies(*arguments):
            return TensorView.of_array(array)
        content = formula(function, *map(formula_of, arguments))
        shape = formula(np.shape, content)
        extents = (
            dynamic(n, formula(operator.getitem, shape, a)) for a, n in enumerate(array.shape)
        )
        view = TensorView.of_array(array, extents)
        view.storage.content = content if type(content) is Formula else None
        return view

    @staticmethod
    def of_constant(tensor: Tensor) -> TensorView:
        view = TensorView.allocate(tensor.type.dtype, tensor.type.static_shape)
        view.storage.load, view.storage.constant_key = lambda: tensor.array, tensor
        return view

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether it is row-major, without gaps, from the start of its storage."""
        return self.is_contiguous and always_equal(self.offset, 0)

    @property
    def is_contiguous(self) -> bool:
        strided = self.strided_axes(range(self.rank))
        return not strided or (len(strided) == 1 and strided[0].stride == strided[0].block == 1)

    @property
    def is_constant(self) -> bool:
        return self.storage.constant_key is not None

    @property
    def value(self) -> np.ndarray | None:
        """The elements, if they are known when the plan is made."""
        if self.storage.load is None:
            return None
        memory = self.storage.load()
        if self.storage.content:
            guard(formula(np.ndarray.tobytes, self.storage.content), memory.tobytes())
        return self.read_from(memory)

    @property
    def axis_order(self) -> tuple[int, ...]:
        """The axes from the outermost in memory to the innermost."""
        return tuple(sorted(range(self.rank), key=lambda axis: -abs(self.strides[axis])))

    def integers(self) -> list[int]:
        """The elements of a shape operand. They are dynamic unless it is a constant."""
        load, content = self.storage.load, self.storage.content
        assert load, "a shape operand is known when the plan is made"
        if content and self.is_dense and load().dtype == self.dtype.numpy:
            placed = enumerate(map(int, load().flat[: self.size]))
            return [dynamic(item, formula(integer_at, content, at)) for at, item in placed]
        items = map(int, np.asarray(self.value).flat)
        return list(items if self.is_constant else map(dynamic, items))

    def lies_as(self, layout: Layout | None) -> bool:
        """Whether its elements are where a new tensor of this layout would have them."""
        if layout is None:
            return self.is_dense
        strides, block, _ = _arrangement(self.shape, layout)
        axes = zip(self.shape, self.strides, strides, strict=True)
        same = all(always_equal(size, 1) or mine == wanted for size, mine, wanted in axes)
        return same and block == self.block and always_equal(self.offset, 0)

    def strided_axes(self, axes: Iterable[int]) -> list[StridedAxis]:
        """How a flat index over `axes` steps through memory, outermost first."""
        strided: list[StridedAxis] = []
        for axis in axes:
            merged = StridedAxis(self.shape[axis], self.strides[axis], self._block_of(axis))
            if always_equal(merged.size, 1):
                continue
            if strided and _continues(strided[-1], merged):
                merged = merged._replace(size=strided.pop().size * merged.size)
            strided.append(merged)
        return strided

    def as_bits(self) -> TensorView:
        """The same memory as unsigned integers, for kernels that only move elements."""
        return replace(self, dtype=_BITS[self.dtype.itemsize])

    def transposed(self, order: Sequence[int]) -> TensorView:
        block = self.block and (list(order).index(self.block[0]), self.block[1])
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides, block=block)

    def broadcast_to(self, shape: Sequence[int]) -> TensorView:
        added = len(shape) - self.rank
        kept = zip(self.shape, self.strides, shape[added:], strict=True)
        strides = [0 if always_equal(was, 1) or was != now else step for was, step, now in kept]
        block = self.block and (self.block[0] + added, self.block[1])
        if block and strides[block[0] - added] == 0:
            block = None
        return replace(self, shape=tuple(shape), strides=(0,) * added + (*strides,), block=block)

    def along_channels(self, rank: int) -> TensorView:
        """This vector, shaped to broadcast along axis 1 of a tensor of `rank`."""
        spatial = rank - 2
        return self.broadcast_to((*[1] * spatial, *self.shape)).transposed(
            (spatial, *range(spatial))
        )

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> TensorView | None:
        """`count` elements of an axis, or None if that cuts through its blocks."""
        block = self._block_of(axis)
        if block > 1 and not (step == 1 and always_divides(block, start)):
            return None
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + (0 if always_equal(start, 0) else start // block * strides[axis])
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def reshaped(self, shape: Sequence[int]) -> TensorView | None:
        """The same elements in another shape, or None if that needs a copy."""
        if self.is_contiguous or self.size == 0:
            strides, _, _ = _arrangement(tuple(shape), None)
            return replace(self, shape=tuple(shape), strides=strides, block=None)
        if self.block:
            return None
        strided = self.strided_axes(range(self.rank))
        reversed_strides: list[int] = []
        left, stride = 1, 1
        for size in reversed(shape):
            while strided and _stays_equal(left, 1) and not always_equal(size, 1):
                left, stride, _ = strided.pop()
                if _stays_equal(size, left):
                    break
            is_whole = _stays_equal(size, left)
            if not is_whole and left % size:
                return None
            reversed_strides.append(stride)
            left, stride = 1 if is_whole else left // size, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(reversed_strides)))

    def read_from(self, memory: np.ndarray) -> np.ndarray:
        """The elements of this view, given the content of its storage."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype.numpy)
        if self.is_dense and (memory.shape, memory.dtype) == (self.shape, self.dtype.numpy):
            return memory
        flat = np.ascontiguousarray(memory).reshape(-1).view(self.dtype.numpy)
        shape, strides = list(self.shape), list(self.strides)
        if self.block:
            axis, size = self.block
            shape[axis : axis + 1] = ceil_div(shape[axis], size), size
            strides.insert(axis + 1, 1)
        steps = [stride * flat.itemsize for stride in strides]
        array = np.ndarray(
            shape, flat.dtype, flat.view(np.uint8), self.offset * flat.itemsize, steps
        )
        if not self.block:
            return array
        padded = array.reshape(*shape[:axis], -1, *shape[axis + 2 :])
        return padded.take(range(self.shape[axis]), axis)

    def storing(self, array: np.ndarray) -> np.ndarray:
        """What the storage of a new tensor that lies as this one would hold, given its elements."""
        if self.block:
            axis, size = self.block
            after = [(0, -extent % size if a == axis else 0) for a, extent in enumerate(self.shape)]
            count = ceil_div(self.shape[axis], size)
            blocks = (*self.shape[:axis], count, size, *self.shape[axis + 1 :])
            array = np.moveaxis(np.pad(array, after).reshape(blocks), axis + 1, -1)
        return np.ascontiguousarray(
            array.transpose(*self.axis_order, *range(self.rank, array.ndim))
        )

    def _block_of(self, axis: int) -> int:
        return self.block[1] if self.block and self.block[0] == axis else 1


def _continues(outer: StridedAxis, inner: StridedAxis) -> bool:
    if outer.block > 1 or inner.block > 1:
        return False
    if always_equal(outer.stride, 0) and always_equal(inner.stride, 0):
        return True
    span = inner.stride * inner.size
    if always_equal(outer.stride, span):
        return True
    # A stride can equal a span by chance, as at length 1. Merging the axes then would give that
    # one length a plan of its own.
    is_chance = varies(outer.stride) != varies(span) or value_of(inner.size) == 1
    return not is_chance and _stays_equal(outer.stride, span)


def _stays_equal(size: int, other: int) -> bool:
    """For a shortcut that equal sizes allow. Only taking it needs a guard."""
    return bool(value_of(size) == value_of(other) and size == other)


def _arrangement(
    shape: tuple[int, ...], layout: Layout | None
) -> tuple[tuple[int, ...], tuple[int, int] | None, int]:
    """The strides, the block and the number of stored elements of a new tensor."""
    if layout and len(layout.blocks) > 1:
        raise UnsupportedError(f"The layout {layout} blocks more than one axis of an activation.")
    block = layout.blocks[0] if layout and layout.blocks else None
    strides = [0] * len(shape)
    count = block[1] if block else 1
    for axis in reversed(layout.order if layout else range(len(shape))):
        strides[axis] = count
        count *= ceil_div(shape[axis], block[1]) if block and axis == block[0] else shape[axis]
    return tuple(strides), block, count


def integer_at(array: np.ndarray, position: int) -> int:
    return int(array.flat[position])
