"""A sequence as two tensors, for when only running tells its length or its items' shapes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import Unreadable
from workbench.ir import DType, Value, constant
from workbench.ir.types import normalize_axis
from workbench.ops.movement import END
from workbench.ops.operands import permuted

Extents = tuple[int | None, ...]


@dataclass(frozen=True)
class Ragged:
    """`elements` is all the items end to end. `index` lists, for each, its size and its shape.

    The items have one rank. `extents` holds those that are fixed and the same for all of them,
    and is None while there can be no item.
    """

    elements: Value
    index: Value
    extents: Extents | None

    @staticmethod
    def of(items: Sequence[Value], dtype: DType) -> Ragged:
        """`dtype` counts only if there are no items."""
        if not items:
            return Ragged(constant((), dtype), constant((), DType.i64), None)
        extents = functools.reduce(shared_extents, map(_fixed_extents, items), None)
        rows = [_flat(x) for x in items]
        entries = [ops.shape_of(x) for pair in zip(rows, items, strict=True) for x in pair]
        return Ragged(ops.concat(rows), ops.concat(entries), extents)

    @staticmethod
    def split(x: Value, axis: int, lengths: Value, keeps_axis: bool = True) -> Ragged:
        """The parts of `x` that have these lengths along `axis`."""
        extents: list[int | None] = list(_fixed_extents(x))
        shape, lengths = ops.shape_of(x), ops.convert(lengths, DType.i64)
        outer, inner = ops.product(shape[:axis]), ops.product(shape[axis + 1 :])
        shapes = ops.select(constant([n == axis for n in range(x.rank)]), lengths[:, None], shape)
        extents[axis] = None
        if not keeps_axis:
            del extents[axis]
            shapes = ops.concat([shapes[:, :axis], shapes[:, axis + 1 :]], 1)
        index = ops.concat([(lengths * (outer * inner))[:, None], shapes], 1)
        if axis:
            rows = _reshaped(x, [outer * shape[axis], inner])
            x = ops.scatter_nd(rows, _flat(_row_places(outer, lengths))[:, None], rows)
        return Ragged(_flat(x), _flat(index), tuple(extents))

    @property
    def count(self) -> Value:
        return ops.shape_of(self._table)[0]

    def at(self, position: Value) -> Value:
        row, start = ops.gather(self._table, position), self._start(position)
        return _reshaped(_between(self.elements, start, start + row[0]), self._shape(row))

    def with_item(self, item: Value, position: Value | None) -> Ragged:
        """With `item` before `position`, or at the end."""
        new = Ragged.of([item], item.dtype)
        parts = [self, new]
        if position is not None:
            parts = [self._before(position), new, self._from(position)]
        return _chained(parts)

    def without(self, position: Value) -> Ragged:
        place = ops.select(position < 0, position + self.count, position)
        return _chained([self._before(place), self._from(place + 1)])

    def stacked(self, axis: int) -> Value:
        shape = self._shape(self._table[0])
        order = list(range(1, len(shape) + 1))
        order.insert(normalize_axis(axis, len(shape) + 1), 0)
        return permuted(_reshaped(self.elements, [self.count, *shape]), order)

    def joined(self, axis: int) -> Value:
        table = self._table
        shape = self._shape(first := table[0])
        axis = normalize_axis(axis, len(shape))
        lengths, x = table[:, 1 + axis], self.elements
        shape[axis] = ops.sum(lengths)
        if axis:
            outer, inner = ops.product(first[1 : 1 + axis]), ops.product(first[2 + axis :])
            x = ops.gather(_reshaped(x, [outer * shape[axis], inner]), _row_places(outer, lengths))
        return _reshaped(x, shape)

    @property
    def _table(self) -> Value:
        return ops.reshape(self.index, -1, 1 + len(self.extents or ()))

    def _shape(self, row: Value) -> list[Value]:
        if self.extents is None:
            raise Unreadable
        return [row[i] if n is None else constant(n) for i, n in enumerate(self.extents, start=1)]

    def _start(self, position: Value) -> Value:
        return ops.sum(_between(self._table[:, 0], 0, position))

    def _before(self, position: Value) -> Ragged:
        elements = _between(self.elements, 0, self._start(position))
        return Ragged(elements, _flat(_between(self._table, 0, position)), self.extents)

    def _from(self, position: Value) -> Ragged:
        elements = _between(self.elements, self._start(position), END)
        return Ragged(elements, _flat(_between(self._table, position, END)), self.extents)


def shared_extents(first: Extents | None, second: Extents | None) -> Extents | None:
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second):
        raise Unreadable
    return tuple(m if m == n else None for m, n in zip(first, second, strict=True))


def _fixed_extents(x: Value) -> Extents:
    if x.type.dims is None or x.dtype is DType.unknown:
        raise Unreadable
    return tuple(n if isinstance(n, int) else None for n in x.shape)


def _chained(parts: Sequence[Ragged]) -> Ragged:
    return Ragged(
        ops.concat([part.elements for part in parts]),
        ops.concat([part.index for part in parts]),
        functools.reduce(shared_extents, (part.extents for part in parts), None),
    )


def _row_places(outer: Value, lengths: Value) -> Value:
    """Items of shape (outer, length, inner) are joined on their middle axis, and seen as rows of
    `inner`. This gives, for each row of the result, its place among the items' rows end to end.
    """
    ends, total = ops.cumsum(lengths), ops.sum(lengths)
    zeros = ops.Broadcast()(constant(0), _flat(total + 1))
    marks = ops.scatter_elements(zeros, ends, ops.full_like(ends, 1), 0, "add")
    items = ops.cumsum(marks)[:-1]
    starts, own = ops.gather(ends - lengths, items), ops.gather(lengths, items)
    return starts * (outer - 1) + ops.Iota()(total) + ops.Iota()(outer)[:, None] * own


def _flat(x: Value) -> Value:
    return ops.reshape(x, -1)


def _reshaped(x: Value, extents: Sequence[Value]) -> Value:
    return ops.Reshape()(x, ops.concat(list(map(_flat, extents))) if extents else [])


def _between(x: Value, start: Any, stop: Any) -> Value:
    bounds = (_flat(end) if isinstance(end, Value) else [end] for end in (start, stop))
    return ops.Slice((0,))(x, *bounds)
