"""Ops that move elements by a fixed rule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    Adjoints,
    Call,
    Dim,
    DType,
    FusedOp,
    MultiOutputOp,
    TensorType,
    Value,
    constant,
    dims,
    require,
)
from workbench.ir.types import CONTENT_LIMIT, normalize_axes, normalize_axis, same_dim, same_dtype
from workbench.ops.shapes import Movement, as_axes, as_shape, known_or_new, shape_tensor

END = 2**63 - 1  # as a bound of a slice: past the end of any axis


class Transpose(Movement):
    """Output axis i is input axis `perm[i]`."""

    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.perm) == list(range(x.rank)), f"{self.perm} does not permute the axes")
        return x.with_shape(x.shape[axis] for axis in self.perm)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.perm)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return (Transpose(tuple(np.argsort(self.perm)))(dy),)


class Concat(Movement):
    """Joins its operands along `axis`."""

    uniform_operands = True
    axis: int

    @property
    def extends(self) -> Mapping[int, int]:
        return {0: 0}

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        parts = (first, *others)
        require(all(part.rank == first.rank for part in others), "the ranks differ")
        joined = normalize_axis(self.axis, first.rank)

        def extent(axis: int, column: Sequence[Dim]) -> Dim:
            if axis == joined:
                return sum(column, start=0)
            return reduce(lambda a, b: same_dim(a, b, f"the extents of axis {axis}"), column)

        columns = zip(*(part.shape for part in parts), strict=True)
        return TensorType(same_dtype(*parts), tuple(extent(*item) for item in enumerate(columns)))

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        return _parts(dy, [part.shape[self.axis] for part in call.inputs], self.axis, call.inputs)

    def infer_content(self, *contents: np.ndarray) -> Any:
        return self.evaluate(*contents)


class Slice(Movement):
    """`x[start:stop:step]` on each of `axes`, clamped as in Python. `steps` defaults to ones."""

    shape_operands = (1, 2)
    axes: tuple[int, ...]
    steps: tuple[int, ...] = ()

    @property
    def all_steps(self) -> tuple[int, ...]:
        return self.steps or (1,) * len(self.axes)

    def spans(
        self, x: TensorType, starts: TensorType, stops: TensorType
    ) -> dict[int, tuple[Dim | None, Dim | None, int]]:
        """For each sliced axis: its first index, its new extent, and its step. None is unknown."""
        columns = (normalize_axes(self.axes, x.rank), starts.entries, stops.entries, self.all_steps)
        require(
            len(set(map(len, columns))) == 1, "it needs a start, a stop and a step for each axis"
        )
        require(0 not in self.steps, "a step is zero")
        spans: dict[int, tuple[Dim | None, Dim | None, int]] = {}
        for axis, start, stop, step in zip(*columns, strict=True):
            first, last = (_clamped(bound, x.shape[axis], step) for bound in (start, stop))
            if first is None or last is None:
                spans[axis] = first, None, step
            else:
                distance = last - first if step > 0 else first - last
                spans[axis] = first, dims.ceil_divide(dims.maximum(distance, 0), abs(step)), step
        return spans

    def infer(self, x: TensorType, starts: TensorType, stops: TensorType) -> TensorType:
        spans = self.spans(x, starts, stops)
        extents = (spans[axis][1] if axis in spans else dim for axis, dim in enumerate(x.shape))
        return x.with_shape(known_or_new(extents))

    def evaluate(self, x: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        index: list[Any] = [slice(None)] * x.ndim
        bounds = zip(starts.ravel().tolist(), stops.ravel().tolist(), self.all_steps, strict=True)
        for axis, bound in zip(self.axes, bounds, strict=True):
            index[axis] = slice(*bound)
        return x[tuple(index)] if index else x

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        x, starts, stops = call.inputs
        return (ops.ReplaceSlice(self.axes, self.steps)(ops.full_like(x, 0), dy, starts, stops),)


def _clamped(bound: Dim | None, extent: Dim, step: int) -> Dim | None:
    if bound is None:
        return None
    is_negative = dims.is_at_most(bound, -1)
    if is_negative is None:
        return None
    if is_negative:
        return dims.maximum(bound + extent, 0 if step > 0 else -1)
    return dims.minimum(bound, extent if step > 0 else extent - 1)


class Split(FusedOp, MultiOutputOp):
    """Cuts x along `axis` into `count` parts, whose extents the second operand lists."""

    family = "movement"
    moves_data = True
    widens = False
    shape_operands = (1,)
    axis: int
    count: int

    @property
    def data_dependent(self) -> bool:
        return self.count > CONTENT_LIMIT  # no type lists that many sizes

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return (inputs[0].dtype,) * self.count

    def infer(self, x: TensorType, sizes: TensorType) -> list[TensorType]:
        is_too_long = self.data_dependent and sizes.dims == (self.count,)
        extents = known_or_new([None] * self.count if is_too_long else sizes.entries)
        axis = normalize_axis(self.axis, x.rank)
        require(len(extents) == self.count, f"it needs {self.count} sizes")
        same_dim(sum(extents, start=0), x.shape[axis], "the sum of the sizes and the extent")
        return [x.with_shape((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in extents]

    def evaluate(self, x: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
        require(sizes.sum() == x.shape[self.axis], "the sizes do not add up to the extent")
        return np.split(x, np.cumsum(sizes)[:-1], self.axis)

    def decompose(self, x: Value, sizes: Value) -> list[Value]:
        if sizes.type.integers is not None:
            edges: list[Any] = np.cumsum([0, *sizes.type.integers])[:, None].tolist()
        else:
            edges = [[0]]
            for part in range(self.count):
                edges.append(sizes[part : part + 1] + edges[-1])
        return [Slice((self.axis,))(x, edges[i], edges[i + 1]) for i in range(self.count)]

    def gradient(self, call: Call, *dys: Value | None) -> Adjoints:
        pairs = zip(call.outputs, dys, strict=True)
        return (concat([ops.full_like(y, 0) if dy is None else dy for y, dy in pairs], self.axis),)


class Pad(Movement):
    """`pads` holds the amount before each axis, then after each; a negative amount crops.

    `mode` is "constant" (the scalar `fill`, or zero), "edge", "reflect" or "wrap".
    """

    shape_operands = (1,)
    mode: str = "constant"

    def infer(self, x: TensorType, pads: TensorType, fill: TensorType | None = None) -> TensorType:
        require(self.mode in ("constant", "edge", "reflect", "wrap"), f"no mode is {self.mode!r}")
        require(len(pads.entries) == 2 * x.rank, "it needs two amounts for each axis")
        same_dtype(x, fill or x)
        sides = zip(x.shape, pads.entries[: x.rank], pads.entries[x.rank :], strict=True)
        extents = [None if a is None or b is None else n + a + b for n, a, b in sides]
        for before, after in zip(x.shape, extents, strict=True):
            is_filled = before == 0 and isinstance(after, int) and after > 0
            require(self.mode == "constant" or not is_filled, "an empty axis has nothing to repeat")
        return x.with_shape(known_or_new(extents))

    def evaluate(
        self, x: np.ndarray, pads: np.ndarray, fill: np.ndarray | None = None
    ) -> np.ndarray:
        sides = pads.reshape(2, x.ndim).T.tolist()
        crops = (
            slice(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(x.shape, sides, strict=True)
        )
        widths = [(max(before, 0), max(after, 0)) for before, after in sides]
        if self.mode != "constant":
            return np.pad(x[tuple(crops)], widths, self.mode) if x.ndim else x  # type: ignore[call-overload]
        return padded(x, sides, np.zeros((), x.dtype) if fill is None else fill.reshape(()))

    def gradient(self, call: Call, dy: Value) -> Adjoints:
        if self.mode != "constant":
            return super().gradient(call, dy)
        x, pads, *fill = call.inputs
        if not fill:
            return (self(dy, -pads),)
        border = self(ops.full_like(x, 0), pads, constant(1, x.dtype))
        return self(dy, -pads), None, ops.reshape((dy * border).sum(), fill[0].shape)


def padded(x: np.ndarray, sides: Sequence[Sequence[int]], fill: Any) -> np.ndarray:
    """`x` with (before, after) elements of `fill` on each axis. Negative amounts crop."""
    if not any(before or after for before, after in sides):
        return x
    result = np.full([n + a + b for n, (a, b) in zip(x.shape, sides, strict=True)], fill, x.dtype)
    source, target = [], []
    for extent, (before, after) in zip(x.shape, sides, strict=True):
        count = max(extent + min(before, 0) + min(after, 0), 0)
        source.append(slice(max(-before, 0), max(-before, 0) + count))
        target.append(slice(max(before, 0), max(before, 0) + count))
    result[tuple(target)] = x[tuple(source)]
    return result


class Tile(Movement):
    """x repeated along each axis as often as `repeats` says."""

    shape_operands = (1,)

    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        require(len(repeats.entries) == x.rank, "it needs one count for each axis")
        pairs = zip(x.shape, repeats.entries, strict=True)
        return x.with_shape(
            known_or_new(None if times is None else n * times for n, times in pairs)
        )

    def evaluate(self, x: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        return np.tile(x, repeats.tolist())


def transpose(x: Value, *perm: Any) -> Value:
    """`transpose(x, (1, 0))` or `transpose(x, 1, 0)`. With no order, the axes are reversed."""
    order = perm[0] if len(perm) == 1 else perm or None
    return Transpose(
        normalize_axes(range(x.rank)[::-1] if order is None else as_axes(order), x.rank)
    )(x)


def concat(parts: Sequence[Any], axis: int = 0) -> Value:
    return Concat(axis)(*parts)


def split(x: Value, sizes: int | Sequence[Dim], axis: int = 0) -> tuple[Value, ...]:
    """`sizes` lists the parts' extents, or is a number of equal parts."""
    if not isinstance(sizes, Iterable):
        require(sizes > 0, f"x cannot be split into {sizes} parts")
        sizes = [x.shape[normalize_axis(axis, x.rank)] // sizes] * sizes
    return _parts(x, sizes, axis, [])


def _parts(x: Value, sizes: Sequence[Dim], axis: int, like: Sequence[Value]) -> tuple[Value, ...]:
    if len(sizes) <= CONTENT_LIMIT:
        return Split(axis, len(sizes))(x, shape_tensor(sizes, x, *like))
    # No type lists more extents than that, so x is cut in two stages.
    runs = [sizes[at : at + CONTENT_LIMIT] for at in range(0, len(sizes), CONTENT_LIMIT)]
    pieces = zip(_parts(x, [sum(run, start=0) for run in runs], axis, like), runs, strict=True)
    return tuple(part for piece, run in pieces for part in _parts(piece, run, axis, like))


def reverse(x: Value, axes: int | Sequence[int]) -> Value:
    count = len(as_axes(axes))
    return Slice(as_axes(axes), (-1,) * count)(x, [-1] * count, [-END] * count)


def pad(
    x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Any = 0, mode: str = "constant"
) -> Value:
    filler = fill if isinstance(fill, Value) else constant(fill, x.dtype)
    operands = [filler] if mode == "constant" else []
    return Pad(mode)(x, shape_tensor([*before, *after], x), *operands)


def tile(x: Value, repeats: Any) -> Value:
    return Tile()(x, as_shape(repeats, x))
