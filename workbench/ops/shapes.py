"""Shapes as values, and the ops that take one. A shape is an operand, static or not."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    Dim,
    DType,
    Op,
    SymbolicDim,
    TensorType,
    Value,
    constant,
    dims,
    require,
)
from workbench.ir.types import broadcast_shapes, may_equal, normalize_axes
from workbench.ops.extent_reader import ExtentReader


class ShapeOf(Op):
    """The extents of x, as an i64 vector."""

    family = "shape"
    widens = False
    reads_shapes_only = True

    def infer(self, x: TensorType) -> TensorType:
        if x.dims is None:
            return TensorType(DType.i64, (dims.unknown_dim(),))
        return TensorType(DType.i64, (x.rank,), x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.array(x.shape, np.int64)


class Dims(Op):
    """Integers computed from the extents of its operands: a whole shape chain in one node.

    In `values`, the symbol `d0` is the extent that `reads[0]`, an (operand, axis) pair, names,
    and so on. `shape` arranges the values; they make a vector if it is None.
    """

    family = "shape"
    widens = False
    reads_shapes_only = True
    values: tuple[Dim, ...]
    reads: tuple[tuple[int, int], ...]
    shape: tuple[int, ...] | None = None

    def resolved(self, shapes: Sequence[Sequence[Dim]]) -> tuple[Dim, ...]:
        binding = {f"d{n}": shapes[operand][axis] for n, (operand, axis) in enumerate(self.reads)}
        return tuple(dims.substitute(value, binding) for value in self.values)

    def infer(self, *sources: TensorType) -> TensorType:
        readable = all(0 <= i < len(sources) and 0 <= a < sources[i].rank for i, a in self.reads)
        require(readable, f"it reads the axes {self.reads}")
        shape = (len(self.values),) if self.shape is None else self.shape
        return TensorType(DType.i64, shape, self.resolved([x.shape for x in sources]))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (DType.i64,)

    def evaluate(self, *sources: np.ndarray) -> np.ndarray:
        values = np.array(self.resolved([x.shape for x in sources]), np.int64)
        return values if self.shape is None else values.reshape(self.shape)


class Iota(Op):
    """0, 1, ... up to but without the scalar `length`; empty if that is negative."""

    family = "shape"
    shape_operands = (0,)
    dtype: DType = DType.i64

    def infer(self, length: TensorType) -> TensorType:
        require(len(length.entries) == 1, "the length must be one number")
        (count,) = length.entries
        extent = dims.unknown_dim() if count is None else dims.maximum(count, 0)
        return TensorType(self.dtype, (extent,))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (self.dtype,)

    def evaluate(self, length: np.ndarray) -> np.ndarray:
        return np.arange(length.item())


class Movement(Op, abstract=True):
    """Rearranges the elements of its first operand, and does no arithmetic on them."""

    family = "movement"
    moves_data = True
    widens = False

    def infer_content(self, *contents: np.ndarray) -> Any:
        data, *controls = contents
        if any(type(item) is not int for control in controls for item in control.flat):
            return None
        return self.evaluate(data, *(control.astype(np.int64) for control in controls))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        """Moving the positions of x tells where each element of the output came from."""
        x, *controls = call.inputs
        origins = self(positions_in(x), *controls).reshape(-1, 1)
        zeros = broadcast_to(constant(0, x.dtype), [x.type.size], x)
        return (reshape(ops.scatter_nd(zeros, origins, dy.reshape(-1), "add"), shape_of(x)),)


class Reshaping(Movement, abstract=True):
    """Changes the shape alone: in row-major order, the elements stay as they are."""

    def infer_content(self, *contents: np.ndarray) -> Any:
        return contents[0]

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x = call.inputs[0]
        return (Reshape()(dy, shape_tensor(x.shape, x)),)


class Reshape(Reshaping):
    """One extent may be -1, for "the rest". With `copy_zeros`, 0 is x's extent on that axis."""

    shape_operands = (1,)
    copy_zeros: bool = False

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        entries = list(shape.entries)
        for axis, entry in enumerate(entries):
            if self.copy_zeros and entry == 0:
                require(x.dims is None or axis < x.rank, f"there is no axis {axis} to copy")
                entries[axis] = None if x.dims is None else x.dims[axis]
        fixed = [entry for entry in entries if isinstance(entry, int)]
        is_shape = fixed.count(-1) <= 1 and all(entry >= -1 for entry in fixed)
        require(is_shape, f"{entries} is not a shape")
        open_axes = [axis for axis, entry in enumerate(entries) if entry in (None, -1)]
        rest = dims.product(entry for entry in entries if entry is not None and entry != -1)
        if x.dims is not None and len(open_axes) == 1 and rest != 0:
            entries[open_axes[0]] = x.size // rest
        result = x.with_shape(known_or_new(None if e == -1 else e for e in entries))
        fits = x.dims is None or may_equal(x.size, result.size)
        require(fits, f"the elements do not fill the shape {list(shape.entries)}")
        return result

    def evaluate(self, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
        extents = enumerate(shape.ravel().tolist())
        return x.reshape(
            [x.shape[axis] if self.copy_zeros and n == 0 else n for axis, n in extents]
        )


class Squeeze(Reshaping):
    """Drops the listed axes, each of extent 1."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        axes = normalize_axes(self.axes, x.rank)
        for axis in axes:
            require(may_equal(x.shape[axis], 1), f"axis {axis} has extent {x.shape[axis]}, not 1")
        return x.with_shape(dim for axis, dim in enumerate(x.shape) if axis not in axes)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.squeeze(self.axes)


class Unsqueeze(Reshaping):
    """Adds axes of extent 1 at the listed places of the output."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        rank = x.rank + len(self.axes)
        axes, extents = normalize_axes(self.axes, rank), iter(x.shape)
        return x.with_shape([1 if axis in axes else next(extents) for axis in range(rank)])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.expand_dims(x, self.axes)


class Identity(Reshaping):
    """x itself."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (dy,)


class Broadcast(Movement):
    """x broadcast against `shape`, both ways: a 1 in `shape` keeps x's extent."""

    shape_operands = (1,)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        require(
            all(not isinstance(n, int) or n >= 0 for n in shape.entries), "an extent is negative"
        )
        target = broadcast_shapes(x.shape, known_or_new(shape.entries))
        # broadcast(n, unknown) would hide a symbol that no tensor's shape defines.
        hidden = (any(map(dims.is_provisional, dims.symbols_of([dim]))) for dim in target)
        return x.with_shape(
            known_or_new(None if h else d for d, h in zip(target, hidden, strict=True))
        )

    def evaluate(self, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist())))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (dy,)


def known_or_new(entries: Iterable[Dim | None]) -> tuple[Dim, ...]:
    return tuple(dims.unknown_dim() if entry is None else entry for entry in entries)


def shape_tensor(values: Iterable[Any], *like: Value, shape: Sequence[int] | None = None) -> Value:
    """An i64 tensor of dims. Symbols are read from the shapes of `like`, or else from upstream."""
    entries = [TensorType.of("i64", [v]).shape[0] if isinstance(v, str) else v for v in values]
    entries = [v if isinstance(v, SymbolicDim) else operator.index(v) for v in entries]
    if not dims.symbols_of(entries):
        return constant(
            np.array(entries, np.int64).reshape(len(entries) if shape is None else shape)
        )
    reader = ExtentReader(like)
    expressions = tuple(map(reader.express, entries))
    sources = list(dict.fromkeys(value for value, _ in reader.reads))
    reads = tuple((sources.index(value), axis) for value, axis in reader.reads)
    return Dims(expressions, reads, None if shape is None else tuple(shape))(*sources)


shape_of = ShapeOf()
identity = Identity()


def as_shape(shape: Any, *like: Value) -> Value:
    """A shape operand from a value, one extent, or a sequence of extents.

    An extent is an int, a dim, a symbol's name or a scalar value.
    """
    if isinstance(shape, Value):
        return shape
    extents = [shape] if isinstance(shape, str) or not isinstance(shape, Iterable) else list(shape)
    if not any(isinstance(extent, Value) for extent in extents):
        return shape_tensor(extents, *like)

    def part(extent: Any) -> Value:
        if not isinstance(extent, Value):
            return shape_tensor([extent], *like)
        require(extent.dtype.is_integer, f"an extent is an integer; got {extent}")
        return reshape(ops.convert(extent, DType.i64), 1)

    return ops.concat(list(map(part, extents)))


def reshape(x: Value, *shape: Any) -> Value:
    """`reshape(x, (n, -1))` or `reshape(x, n, -1)`."""
    return Reshape()(x, as_shape(shape[0] if len(shape) == 1 else shape, x))


def broadcast_to(x: Value, shape: Any, *like: Value) -> Value:
    """`like` holds values whose shapes define symbols of `shape` that x's does not."""
    return Broadcast()(x, as_shape(shape, x, *like))


def positions_in(x: Value) -> Value:
    """0, 1, ... in the shape of x."""
    return reshape(Iota()(shape_tensor([x.type.size], x, shape=())), shape_of(x))


def full_like(x: Value, fill: float) -> Value:
    return Broadcast()(constant(fill, x.dtype), shape_tensor(x.shape, x))


def squeeze(x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """With no `axes`, every axis of extent 1 goes."""
    if axes is None:
        axes = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    return Squeeze(as_axes(axes))(x)


def unsqueeze(x: Value, axes: int | Sequence[int]) -> Value:
    return Unsqueeze(as_axes(axes))(x)


def flatten(x: Value, axis: int = 1) -> Value:
    """A matrix whose rows are the axes before `axis`."""
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return reshape(x, dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


def as_axes(axes: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(axes) if isinstance(axes, Iterable) else (axes,)
