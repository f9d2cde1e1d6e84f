"""Sequences and optionals that live between tensors. They exist only while a model is read.

One that enters or leaves the graph is the value of an opaque node instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import Unreadable, fixed, reads
from workbench.formats.onnx.types import CODES
from workbench.ir import Dim, DType, Value, constant, dims, require
from workbench.ir.types import normalize_axis
from workbench.ops.arrangement import as_scalar
from workbench.ops.operands import permuted, reshaped

_UNKNOWN = ((DType.unknown, None),)


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known. If `is_tail`, an unknown number of items come before."""

    items: tuple[Value, ...] = ()
    dtype: int = CODES[DType.f32]
    is_tail: bool = False


@dataclass(frozen=True)
class Slices:
    """The slices of `whole` along `axis`: each `size` long, or without that axis if None."""

    whole: Value
    axis: int
    size: int | None = None

    @property
    def count(self) -> Dim:
        return dims.ceil_divide(self.whole.shape[self.axis], self.size or 1)


def tensors_in(items: Iterable[Any]) -> list[Value]:
    found: list[Value] = []
    for item in items:
        if isinstance(item, Value):
            found.append(item)
        elif item is not None:
            found += item.items if isinstance(item, Listed) else [item.whole]
    return found


def with_tensors(item: Any, swap: Callable[[Value], Value]) -> Any:
    if isinstance(item, Listed):
        return replace(item, items=tuple(map(swap, item.items)))
    if isinstance(item, Slices):
        return replace(item, whole=swap(item.whole))
    return None if item is None else swap(item)


def as_operand(item: Any) -> Value:
    """A value for any item, so that an opaque node or an output can take it."""

    def opaque(op_type: str, *inputs: Value, **settings: Any) -> Value:
        given = (True,) * len(inputs)
        op = ops.Opaque(op_type, "", 11, tuple(settings.items()), given, types=_UNKNOWN)
        return op.apply(*inputs).output

    if isinstance(item, Slices):
        sizes = [] if item.size is None else [constant(item.size)]
        return opaque("SplitToSequence", item.whole, *sizes, axis=item.axis, keepdims=len(sizes))
    if isinstance(item, Listed) and not item.is_tail:
        if item.items:
            return opaque("SequenceConstruct", *item.items)
        return opaque("SequenceEmpty", dtype=item.dtype)
    if not isinstance(item, Value):
        raise Unreadable
    return item


def _items(sequence: Any) -> list[Value]:
    if isinstance(sequence, Slices):
        (count,) = fixed([sequence.count])
        return [read_at(sequence, constant(place)) for place in range(count)]
    if not isinstance(sequence, Listed) or sequence.is_tail:
        raise Unreadable
    return list(sequence.items)


def _position(position: Value, count: int, room: int = 0) -> int:
    if position.type.integers is None:
        raise Unreadable
    (place,) = position.type.integers
    require(-count <= place < count + room, f"position {place} is outside a sequence of {count}")
    return place


@reads("SequenceEmpty")
def read_empty(*, dtype: int = CODES[DType.f32]) -> Listed:
    return Listed(dtype=dtype)


@reads("SequenceConstruct")
def read_construct(*items: Value) -> Listed:
    return Listed(items)


@reads("SplitToSequence")
def read_split(
    x: Value, split: Value | None = None, *, axis: int, keepdims: int
) -> Listed | Slices:
    axis = normalize_axis(axis, x.rank)
    if split is None:
        return Slices(x, axis, 1 if keepdims else None)
    if split.rank == 0 and split.type.integers is not None:
        require(split.type.integers[0] > 0, "the size of the parts is not positive")
        return Slices(x, axis, split.type.integers[0])
    if split.rank == 0:
        raise Unreadable
    return Listed(ops.Split(axis, *fixed(split.shape))(x, split))


@reads("SequenceAt")
def read_at(sequence: Any, position: Value) -> Value:
    if isinstance(sequence, Listed) and position.type.integers is None:
        if len({x.type.plain() for x in _items(sequence)}) != 1:
            raise Unreadable
        sequence = Slices(read_concat(sequence, axis=0, new_axis=1), 0)
    if not isinstance(sequence, Slices):
        items = _items(sequence)
        return items[_position(position, len(items))]
    x, axis, size = sequence.whole, sequence.axis, sequence.size
    if size is None:
        return ops.gather(x, as_scalar(position), axis)
    if size == 1:
        return ops.gather(x, ops.reshape(position, 1), axis)
    if position.type.integers is not None:
        (place,) = position.type.integers
        start = (place if place >= 0 else sequence.count + place) * size
        return x[(slice(None),) * axis + (slice(start, start + size),)]
    starts = ops.convert(ops.reshape(position, 1), "i64") % read_length(sequence) * size
    return ops.Slice((axis,))(x, starts, starts + size)


@reads("SequenceLength")
def read_length(sequence: Any) -> Value:
    if isinstance(sequence, Slices):
        return ops.shape_tensor([sequence.count], sequence.whole, shape=())
    return constant(len(_items(sequence)))


@reads("SequenceInsert")
def read_insert(sequence: Any, item: Value, position: Value | None = None) -> Listed:
    if isinstance(sequence, Listed) and position is None:
        return replace(sequence, items=(*sequence.items, item))
    items = _items(sequence)
    items.insert(len(items) if position is None else _position(position, len(items), 1), item)
    return Listed(tuple(items))


@reads("SequenceErase")
def read_erase(sequence: Any, position: Value | None = None) -> Listed:
    items = _items(sequence)
    gone = items.pop(-1 if position is None else _position(position, len(items)))
    return Listed(tuple(items), CODES[gone.dtype])


@reads("ConcatFromSequence")
def read_concat(sequence: Any, *, axis: int, new_axis: int) -> Value:
    if not isinstance(sequence, Slices) or sequence.size is not None:
        is_cut = isinstance(sequence, Slices) and not new_axis
        if is_cut and normalize_axis(axis, sequence.whole.rank) == sequence.axis:
            return ops.identity(sequence.whole)
        return ops.concat(
            [ops.unsqueeze(x, axis) if new_axis else x for x in _items(sequence)], axis
        )
    x = sequence.whole
    axis = normalize_axis(axis, x.rank - 1 + bool(new_axis))
    order = [other for other in range(x.rank) if other != sequence.axis]
    stacked = permuted(x, [*order[:axis], sequence.axis, *order[axis:]])
    if new_axis:
        return stacked
    shape = stacked.shape
    return reshaped(stacked, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


@reads("SequenceMap")
def read_map(first: Any, *others: Any, body: Any) -> list[Listed]:
    items = _items(first)
    if not items:
        raise Unreadable
    columns = [[x] * len(items) if _is_tensor(x) else _items(x) for x in others]
    rows = [body.apply(row, body.captures, True) for row in zip(items, *columns, strict=True)]
    return [Listed(column) for column in zip(*rows, strict=True)]


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Value) and item.dtype is not DType.unknown


@reads("Optional")
def read_optional(item: Any = None, *, type: bytes = b"") -> list[Any]:
    if item is None:
        raise Unreadable
    return read_get_element(item)


@reads("OptionalHasElement")
def read_has_element(item: Any = None) -> Value:
    return constant(item is not None and bool(read_get_element(item)))


@reads("OptionalGetElement")
def read_get_element(item: Any) -> list[Any]:
    if isinstance(item, Value) and not _is_tensor(item):
        raise Unreadable
    return [item]
