"""Fused ops that build or rearrange tensors by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ir import DType, FusedOp, TensorType, Value, constant, require
from workbench.ir.types import may_equal, normalize_axes, normalize_axis, same_dtype
from workbench.ops.indexing import gather_elements
from workbench.ops.logic import convert, equal, select, widened
from workbench.ops.movement import transpose
from workbench.ops.operands import along
from workbench.ops.shapes import Iota, broadcast_to, reshape, shape_tensor, unsqueeze
from workbench.ops.unary import ceiling


def extent_of(x: Value, axis: int, dtype: DType = DType.i64) -> Value:
    """The extent of one axis, as a scalar."""
    return convert(shape_tensor([x.shape[axis]], x, shape=()), dtype)


def positions(x: Value, axis: int, dtype: DType = DType.i64) -> Value:
    """0, 1, ... along one axis of x, shaped to broadcast against it."""
    axis = normalize_axis(axis, x.rank)
    return along(Iota(dtype)(extent_of(x, axis)), axis, x.rank)


def as_scalar(x: Value) -> Value:
    return x if x.type.dims == () else reshape(x, ())


class Range(FusedOp):
    """start, start + step, ... up to but without limit."""

    family = "shape"
    uniform_operands = True
    shape_operands = (0, 1, 2)

    def decompose(self, start: Value, limit: Value, step: Value) -> Value:
        dtype = same_dtype(start.type, limit.type, step.type)
        start, limit, step = (widened(as_scalar(x)) for x in (start, limit, step))
        if dtype.is_float:
            steps = ceiling(convert(limit - start, DType.f64) / convert(step, DType.f64))
        else:
            steps = -((start - limit) // step)
        return convert(Iota(start.dtype)(convert(steps, DType.i64)) * step + start, dtype)


class Triangle(FusedOp):
    """The upper or lower triangle of each matrix, from the diagonal `offset` to the right."""

    family = "movement"
    moves_data = True
    widens = False
    upper: bool = True

    def decompose(self, x: Value, offset: Value | None = None) -> Value:
        require(x.rank >= 2, "it needs two axes or more")
        diagonal = positions(x, -2) if offset is None else positions(x, -2) + as_scalar(offset)
        kept = positions(x, -1) >= diagonal if self.upper else positions(x, -1) <= diagonal
        return select(kept, x, constant(0, x.dtype))


class OneHot(FusedOp):
    """Adds `axis`, of extent depth, holding `values[1]` at each index and `values[0]` elsewhere.

    A negative index counts from the end; one out of range marks nothing.
    """

    family = "indexing"
    widens = False
    shape_operands = (1,)
    axis: int = -1

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (inputs[2].dtype,)

    def decompose(self, indices: Value, depth: Value, values: Value) -> Value:
        axis = normalize_axis(self.axis, indices.rank + 1)
        indices, depth = convert(indices, DType.i64), convert(as_scalar(depth), DType.i64)
        wrapped = unsqueeze(select(indices < 0, indices + depth, indices), axis)
        marked = equal(wrapped, along(Iota()(depth), axis, wrapped.rank))
        return select(marked, values[1], values[0])


class ReverseSequence(FusedOp):
    """For each index of `batch_axis`, reverses as many first elements of `time_axis` as listed."""

    family = "movement"
    moves_data = True
    widens = False
    batch_axis: int = 0
    time_axis: int = 1

    def decompose(self, x: Value, lengths: Value) -> Value:
        batch, time = normalize_axes((self.batch_axis, self.time_axis), x.rank)
        require(lengths.rank == 1, "the lengths must be a vector")
        require(may_equal(lengths.shape[0], x.shape[batch]), "it needs a length for each sequence")
        ends, places = along(convert(lengths, DType.i64), batch, x.rank), positions(x, time)
        sources = select(places < ends, ends - 1 - places, places)
        return gather_elements(x, broadcast_to(sources, x.shape, x), time)


class Blocks(FusedOp, abstract=True):
    """Trades channels for square blocks of space.

    Within the channels, the place in the block varies slowest, or fastest if `channels_first`.
    """

    family = "movement"
    moves_data = True
    widens = False
    block: int
    channels_first: bool = False

    def _order(self, x: Value) -> list[int]:
        """The transpose from (batch, split channels, space) to (batch, channels, split space)."""
        require(x.rank >= 3 and self.block > 0, "it needs a spatial axis and a positive block")
        count = x.rank - 2
        channel, first = (1, 2) if self.channels_first else (1 + count, 1)
        return [0, channel, *(a for i in range(count) for a in (2 + count + i, first + i))]


class DepthToSpace(Blocks):
    """Spreads channels over blocks of space."""

    def decompose(self, x: Value) -> Value:
        order, (batch, depth, *space) = self._order(x), x.shape
        channels, blocks = depth // self.block ** len(space), [self.block] * len(space)
        parts = [channels, *blocks] if self.channels_first else [*blocks, channels]
        moved = transpose(reshape(x, batch, *parts, *space), order)
        return reshape(moved, batch, channels, *(n * self.block for n in space))


class SpaceToDepth(Blocks):
    """Gathers blocks of space into channels."""

    def decompose(self, x: Value) -> Value:
        order, (batch, channels, *space) = self._order(x), x.shape
        coarse = [n // self.block for n in space]
        parts = reshape(x, batch, channels, *(m for n in coarse for m in (n, self.block)))
        moved = transpose(parts, [order.index(axis) for axis in range(len(order))])
        return reshape(moved, batch, channels * self.block ** len(space), *coarse)


def arange(start: Any, limit: Any = None, step: Any = 1) -> Value:
    """As `numpy.arange`. Python numbers make an i64 range, or an f32 one if any is a float."""
    if limit is None:
        start, limit = 0, start
    if not any(isinstance(x, Value) for x in (start, limit, step)):
        start, limit, step = (constant(x) for x in constant([start, limit, step]).array)
    return Range()(start, limit, step)


def triu(x: Value, offset: Any = 0) -> Value:
    return Triangle(upper=True)(x, offset)


def tril(x: Value, offset: Any = 0) -> Value:
    return Triangle(upper=False)(x, offset)


def one_hot(indices: Any, depth: Any, axis: int = -1, dtype: Any = "f32") -> Value:
    return OneHot(axis)(indices, depth, constant([0, 1], dtype))


def reverse_sequence(x: Value, lengths: Any, batch_axis: int = 0, time_axis: int = 1) -> Value:
    return ReverseSequence(batch_axis, time_axis)(x, lengths)


def depth_to_space(x: Value, block: int, channels_first: bool = False) -> Value:
    return DepthToSpace(block, channels_first)(x)


def space_to_depth(x: Value, block: int, channels_first: bool = False) -> Value:
    return SpaceToDepth(block, channels_first)(x)
