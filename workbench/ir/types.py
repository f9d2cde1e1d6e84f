"""Tensor types: an element type and a shape, and for small integer tensors what they hold."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.common.errors import GraphError, InputError, UnknownRank, require
from workbench.ir import dims
from workbench.ir.dims import Dim, Shape, SymbolicDim
from workbench.ir.dtypes import DType

CONTENT_LIMIT = 64  # elements: room for the pads of any real tensor


@dataclass(frozen=True)
class Layout:
    """How a backend stores a tensor. The logical shape, and so every op's meaning, is unchanged.

    `order` lists the axes from outermost to innermost. Each of `blocks` is (axis, size): that
    axis is padded to a multiple of the size, and a run of that size is stored innermost.
    """

    name: str
    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...] = ()

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class TensorType:
    """`dims` is None when the rank is unknown; `shape` raises UnknownRank then.

    `content` lists the elements of a small integer or boolean tensor in row-major order, with
    None for each that is unknown. It is what lets a computed shape be typed without running.
    """

    dtype: DType
    dims: Shape | None
    content: tuple[Dim | None, ...] | None = None
    layout: Layout | None = None

    @staticmethod
    def of(dtype: Any, shape: Iterable[Any] | None) -> TensorType:
        """From a user's spelling: each extent is an int, a symbol's name, or None if unknown."""
        if shape is None:
            return TensorType(DType.of(dtype), None)
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise InputError(f"A shape is a sequence of extents, such as (1, 'n'); got {shape!r}.")
        return TensorType(DType.of(dtype), tuple(map(_as_dim, shape)))

    @staticmethod
    def of_array(array: np.ndarray) -> TensorType:
        """The exact type of an array, with its content if it is small enough to carry one."""
        plain = TensorType(DType.of(array.dtype), array.shape)
        return plain.with_content(map(int, array.flat)) if plain.can_carry_content else plain

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise UnknownRank("the rank of a tensor is unknown")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return self.dims is not None and all(isinstance(dim, int) for dim in self.dims)

    @property
    def static_shape(self) -> tuple[int, ...]:
        if not self.is_static:  # `require` would spell the type out at each call
            raise GraphError(f"the shape of {self} is not fixed")
        return self.dims  # type: ignore[return-value]

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols_of((*(self.dims or ()), *(self.content or ())))

    @property
    def can_carry_content(self) -> bool:
        countable = self.dtype.is_integer or self.dtype is DType.bool
        return countable and self.is_static and self.size <= CONTENT_LIMIT  # type: ignore[operator]

    @property
    def integers(self) -> tuple[int, ...] | None:
        """The content, if every element of it is a known number."""
        if self.content is not None and all(isinstance(item, int) for item in self.content):
            return self.content  # type: ignore[return-value]
        return None

    @property
    def entries(self) -> tuple[Dim | None, ...]:
        """The elements of a shape operand, with None for each that is unknown."""
        if self.content is not None:
            return self.content
        require(self.dtype.is_integer or self.dtype is DType.unknown, f"{self} is not of integers")
        if not self.is_static:
            raise UnknownRank("the length of a shape operand is unknown")
        count = int(np.prod(self.static_shape, dtype=object))
        require(count <= CONTENT_LIMIT, f"{self} is too long to describe a shape")
        return (None,) * count

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.dims)

    def with_content(self, content: Iterable[Dim | None]) -> TensorType:
        return TensorType(self.dtype, self.dims, tuple(content), self.layout)

    def with_layout(self, layout: Layout | None) -> TensorType:
        return self if layout == self.layout else replace(self, layout=layout)

    def plain(self) -> TensorType:
        """The element type and shape alone."""
        return TensorType(self.dtype, self.dims)

    def substitute(self, binding: Mapping[str, Dim]) -> TensorType:
        if not any(name in binding for name in self.symbols):
            return self
        shape = self.dims and tuple(dims.substitute(dim, binding) for dim in self.dims)
        content = self.content and tuple(
            None if item is None else dims.substitute(item, binding) for item in self.content
        )
        return TensorType(self.dtype, shape, content, self.layout)

    def is_compatible(self, other: TensorType) -> bool:
        """False only if no tensor can have both types."""
        if self.dtype is not other.dtype and DType.unknown not in (self.dtype, other.dtype):
            return False
        if self.dims is None or other.dims is None:
            return True
        return len(self.dims) == len(other.dims) and all(map(may_equal, self.dims, other.dims))

    def __repr__(self) -> str:
        shape = "..." if self.dims is None else ", ".join(map(repr, self.dims))
        return f"{self.dtype}[{shape}]" + (f"@{self.layout}" if self.layout else "")


def may_equal(left: Dim, right: Dim) -> bool:
    return dims.are_equal(left, right) is not False


def same_dim(left: Dim, right: Dim, what: str) -> Dim:
    """The sharper of two extents that an op needs to be equal."""
    require(may_equal(left, right), f"{what} differ: {left} and {right}")
    return right if isinstance(right, int) else left


def same_dtype(*types: TensorType) -> DType:
    known = list(dict.fromkeys(t.dtype for t in types if t.dtype is not DType.unknown))
    if len(known) > 1:
        raise GraphError(f"element types {known[0]} and {known[1]} differ")
    return known[0] if known else DType.unknown


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    if all(shape == padded[0] for shape in padded):
        return padded[0]
    return dims.broadcast_dims(list(zip(*padded, strict=True)))


def normalize_axis(axis: int, rank: int) -> int:
    require(isinstance(axis, int | np.integer), f"an axis is an integer, not {axis!r}")
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    require(len(set(result)) == len(result), f"axes {result} name an axis twice")
    return result


def _as_dim(extent: Any) -> Dim:
    if extent is None:
        return dims.unknown_dim()
    if isinstance(extent, str):
        return dims.symbol(extent)
    if isinstance(extent, SymbolicDim):
        return extent
    if isinstance(extent, int | np.integer) and extent >= 0:
        return operator.index(extent)
    raise InputError(f"An extent is an integer from 0 up, a name or None; got {extent!r}.")
