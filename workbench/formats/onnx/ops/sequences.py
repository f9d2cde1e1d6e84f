"""Sequences and optionals that live between tensors. They exist only while a model is read.

A sequence is `Listed`, `Slices` or, failing those, `Ragged`. One that enters or leaves the graph
is the value of an opaque node instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from workbench import ops
from workbench.formats.onnx.ops.ragged import Ragged
from workbench.formats.onnx.registry import Unreadable, number, present, reads
from workbench.formats.onnx.types import CODES, dtype_of
from workbench.ir import Dim, DType, Value, constant, dims, require
from workbench.ir.limits import check_node_count
from workbench.ir.types import CONTENT_LIMIT, normalize_axis
from workbench.ops.arrangement import as_scalar, extent_of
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


@dataclass(frozen=True)
class Wrapped:
    """An optional. An empty one has no `item`, and the attribute that tells its `type`."""

    item: Any
    type: bytes


def tensors_in(items: Iterable[Any]) -> list[Value]:
    found: list[Value] = []
    for item in items:
        if isinstance(item, Value):
            found.append(item)
        elif isinstance(item, Ragged):
            found += [item.elements, item.index]
        elif isinstance(item, Wrapped):
            found += tensors_in([item.item])
        elif item is not None:
            found += item.items if isinstance(item, Listed) else [item.whole]
    return found


def with_tensors(item: Any, swap: Callable[[Value], Value]) -> Any:
    if isinstance(item, Listed):
        return replace(item, items=tuple(map(swap, item.items)))
    if isinstance(item, Slices):
        return replace(item, whole=swap(item.whole))
    if isinstance(item, Ragged):
        return replace(item, elements=swap(item.elements), index=swap(item.index))
    if isinstance(item, Wrapped):
        return replace(item, item=with_tensors(item.item, swap))
    return None if item is None else swap(item)


def as_operand(item: Any) -> Value:
    """A value that an opaque node or an output can take. A ragged sequence has none."""

    def opaque(op_type: str, *inputs: Value, **settings: Any) -> Value:
        given = (True,) * len(inputs)
        op = ops.Opaque(
            op_type,
            "",
            15 if op_type == "Optional" else 11,
            tuple(settings.items()),
            given,
            types=_UNKNOWN,
        )
        return op.apply(*inputs).output

    if isinstance(item, Slices):
        sizes = [] if item.size in (None, 1) else [constant(item.size)]
        keeps = int(item.size is not None)
        return opaque("SplitToSequence", item.whole, *sizes, axis=item.axis, keepdims=keeps)
    if isinstance(item, Listed) and not item.is_tail:
        if item.items:
            return opaque("SequenceConstruct", *item.items)
        return opaque("SequenceEmpty", dtype=item.dtype)
    if isinstance(item, Wrapped):
        if item.item is not None:
            return opaque("Optional", as_operand(item.item))
        require(item.type, "an empty optional has no type")
        return opaque("Optional", type=item.type)
    if not isinstance(item, Value):
        raise Unreadable
    return item


def as_ragged(sequence: Any) -> Ragged:
    if isinstance(sequence, Slices):
        x, axis, size = sequence.whole, sequence.axis, sequence.size
        return Ragged.split(x, axis, _equal_lengths(x, axis, size or 1), size is not None)
    if isinstance(sequence, Ragged):
        return sequence
    return Ragged.of(_items(sequence), dtype_of(sequence.dtype))


def _equal_lengths(x: Value, axis: int, size: Any) -> Value:
    """Of the parts of this size along `axis`. The last may be shorter."""
    extent = extent_of(x, axis)
    return ops.minimum(extent - ops.Iota()((extent + size - 1) / size) * size, size)


def _is_listable(sequence: Any, position: Value | None = None) -> bool:
    """Whether the count of items is known, and so is the position among them."""
    if position is not None and position.type.integers is None:
        return False
    if isinstance(sequence, Slices):
        return isinstance(sequence.count, int)
    return isinstance(sequence, Listed) and not sequence.is_tail


def _items(sequence: Any) -> list[Value]:
    if not _is_listable(sequence):
        raise Unreadable
    if isinstance(sequence, Listed):
        return list(sequence.items)
    check_node_count(sequence.count)
    return [_slice_at(sequence, constant(place)) for place in range(sequence.count)]


def _place(position: Value, count: int, room: int = 0) -> int:
    place = number(position)
    require(-count <= place < count + room, f"position {place} is outside a sequence of {count}")
    return place


def _as_index(position: Value) -> Value:
    return ops.convert(as_scalar(position), DType.i64)


@reads("SequenceEmpty")
def read_empty(*, dtype: int = CODES[DType.f32]) -> Listed:
    return Listed(dtype=dtype)


@reads("SequenceConstruct")
def read_construct(*items: Value) -> Listed:
    return Listed(items)


@reads("SplitToSequence")
def read_split(x: Value, split: Value | None = None, *, axis: int, keepdims: int) -> Any:
    if any(each.type.dims is None for each in present(x, split)):
        raise Unreadable  # a deferred node gives only tensors
    axis = normalize_axis(axis, x.rank)
    # The standard ignores `keepdims` beside a `split`, but torch's `unbind` counts on it.
    if split is None or (split.rank == 0 and split.type.integers == (1,)):
        return Slices(x, axis, 1 if keepdims else None)
    if split.rank == 0 and split.type.integers is not None:
        require(split.type.integers[0] > 0, "the size of the parts is not positive")
        return Slices(x, axis, split.type.integers[0])
    if split.rank == 0:
        return Ragged.split(x, axis, _equal_lengths(x, axis, _as_index(split)))
    if split.is_constant and split.array.size > CONTENT_LIMIT:
        return Listed(ops.split(x, split.array.tolist(), axis))
    if split.type.can_carry_content:
        return Listed(ops.Split(axis, *split.type.static_shape)(x, split))
    return Ragged.split(x, axis, split)


@reads("SequenceAt")
def read_at(sequence: Any, position: Value) -> Value:
    if isinstance(sequence, Slices):
        return _slice_at(sequence, position)
    if _is_listable(sequence, position):
        return sequence.items[_place(position, len(sequence.items))]
    if _is_listable(sequence) and len({x.type.plain() for x in sequence.items}) == 1:
        return ops.gather(read_concat(sequence, axis=0, new_axis=1), as_scalar(position))
    return as_ragged(sequence).at(_as_index(position))


def _slice_at(sequence: Slices, position: Value) -> Value:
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
    return sequence.count if isinstance(sequence, Ragged) else constant(len(_items(sequence)))


@reads("SequenceInsert")
def read_insert(sequence: Any, item: Value, position: Value | None = None) -> Listed | Ragged:
    if isinstance(sequence, Listed) and position is None:
        return replace(sequence, items=(*sequence.items, item))
    if not _is_listable(sequence, position):
        place = None if position is None else _as_index(position)
        return as_ragged(sequence).with_item(item, place)
    items = _items(sequence)
    items.insert(len(items) if position is None else _place(position, len(items), 1), item)
    return Listed(tuple(items))


@reads("SequenceErase")
def read_erase(sequence: Any, position: Value | None = None) -> Listed | Ragged:
    position = constant(-1) if position is None else position
    if not _is_listable(sequence, position):
        return as_ragged(sequence).without(_as_index(position))
    items = _items(sequence)
    gone = items.pop(_place(position, len(items)))
    return Listed(tuple(items), CODES[gone.dtype])


@reads("ConcatFromSequence")
def read_concat(sequence: Any, *, axis: int, new_axis: int) -> Value:
    if isinstance(sequence, Slices) and sequence.size is None:
        return _rejoined(sequence, axis, new_axis)
    is_cut = isinstance(sequence, Slices) and not new_axis
    if is_cut and normalize_axis(axis, sequence.whole.rank) == sequence.axis:
        return ops.identity(sequence.whole)
    if not _is_listable(sequence):
        return as_ragged(sequence).stacked(axis) if new_axis else as_ragged(sequence).joined(axis)
    return ops.concat([ops.unsqueeze(x, axis) if new_axis else x for x in _items(sequence)], axis)


def _rejoined(sequence: Slices, axis: int, new_axis: int) -> Value:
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
def read_optional(item: Any = None, *, type: bytes = b"") -> Wrapped:
    return Wrapped(item, type)


@reads("OptionalHasElement")
def read_has_element(item: Any = None) -> Value:
    return constant(_unwrapped(item) is not None)


@reads("OptionalGetElement")
def read_get_element(item: Any) -> list[Any]:
    require(_unwrapped(item) is not None, "the optional is empty")
    return [_unwrapped(item)]


def _unwrapped(item: Any) -> Any:
    if isinstance(item, Value) and not _is_tensor(item):
        raise Unreadable
    return item.item if isinstance(item, Wrapped) else item
