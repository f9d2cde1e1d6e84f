"""Finding rotary position embeddings (RoPE), however an exporter spelt them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench import ops
from workbench.ir import Value
from workbench.ops.operands import permuted
from workbench.passes.concats import piece_of
from workbench.passes.reshapes import VIEWS, in_shape


class Columns(NamedTuple):
    """whole[..., start : start + step * length : step]."""

    whole: Value
    start: int
    step: int
    length: int


class Rotation(NamedTuple):
    """RoPE on the last axis of `x`, with the pairs of `ops.nn.cached_attention.rotated`.

    The tables have a factor for each rotated element, or if `is_per_pair` one for each pair.
    """

    x: Columns
    cosines: Value
    sines: Value
    pairs: int
    interleaved: bool
    is_per_pair: bool

    @property
    def operand(self) -> Value:
        whole, start, _, length = self.x
        return whole if length == whole.shape[-1] else whole[..., start : start + length]

    def table(self, factors: Value) -> Value:
        """Factors with the rank of `x`, as (..., 2 or 1, pairs)."""
        leading = (*[1] * (self.x.whole.rank - factors.rank), *factors.shape[:-1])
        if self.is_per_pair or not self.interleaved:
            return in_shape(factors, (*leading, 1 if self.is_per_pair else 2, self.pairs))
        last = len(leading)
        return permuted(
            in_shape(factors, (*leading, self.pairs, 2)), [*range(last), last + 1, last]
        )


def as_rotation(y: Value) -> Rotation | None:
    """The RoPE that gives `y`. It may leave the end of each head alone."""
    if not y.rank or not isinstance(y.shape[-1], int):
        return None
    parts = _parts(y)
    for rotated, rest in ((parts, None), (parts[:-1], _columns(parts[-1]))):
        found = _rotation_of(rotated)
        if found is None or found.x.whole.shape[:-1] != y.shape[:-1]:
            continue
        width = found.pairs if found.is_per_pair else 2 * found.pairs
        if any(table.shape[-1:] != (width,) for table in (found.cosines, found.sines)):
            continue
        whole, start, _, length = found.x
        if len(rotated) == len(parts):
            return found
        if rest is not None and rest[:3] == (whole, start + length, 1):
            return found._replace(x=Columns(whole, start, 1, length + rest.length))
    return None


def _rotation_of(parts: list[Value]) -> Rotation | None:
    if len(parts) == 2:
        return _by_members(parts, interleaved=False)
    if len(parts) != 1:
        return None
    members = _woven(parts[0])
    return _by_members(members, interleaved=True) if members else _by_turning(parts[0])


def _by_turning(y: Value) -> Rotation | None:
    """x * cos + turned * sin, where `turned` has (-b, a) for each pair (a, b) of x."""
    for straight, crossed in _operands(y, ops.Add):
        for turned, sines in _operands(crossed, ops.Multiply):
            woven = _woven(turned)
            members = woven or _parts(turned)
            if len(members) != 2 or not isinstance(members[0].op, ops.Negative):
                continue
            paired = _paired(members[1], members[0].inputs[0], bool(woven))
            for x, cosines in _operands(straight, ops.Multiply):
                if paired is not None and _columns(x) == paired:
                    return Rotation(paired, cosines, sines, paired.length // 2, bool(woven), False)
    return None


def _by_members(members: list[Value], interleaved: bool) -> Rotation | None:
    """a * cos - b * sin, and b * cos + a * sin."""
    first, second = members
    if not isinstance(first.op, ops.Subtract) or not isinstance(second.op, ops.Add):
        return None
    terms = {frozenset(x.inputs) for x in second.inputs if isinstance(x.op, ops.Multiply)}
    for a, cosines in _operands(first.inputs[0], ops.Multiply):
        for b, sines in _operands(first.inputs[1], ops.Multiply):
            paired = _paired(a, b, interleaved)
            if paired and terms == {frozenset((b, cosines)), frozenset((a, sines))}:
                return Rotation(paired, cosines, sines, paired.length // 2, interleaved, True)
    return None


def _paired(a: Value, b: Value, interleaved: bool) -> Columns | None:
    """The run of columns whose pairs have `a` as their first members and `b` as their second."""
    first = _columns(a)
    if first is None or first.step != (2 if interleaved else 1) or first.length == 0:
        return None
    if _columns(b) != first._replace(start=first.start + (1 if interleaved else first.length)):
        return None
    return first._replace(step=1, length=2 * first.length)


def _operands(y: Value, kind: type[ops.Op]) -> Iterator[tuple[Value, ...]]:
    """Those of a commutative op, in both orders."""
    if isinstance(y.op, kind):
        yield from (y.inputs, y.inputs[::-1])


def _parts(y: Value) -> list[Value]:
    """What `y` joins along its last axis."""
    if isinstance(y.op, ops.Concat) and y.op.axis % y.rank == y.rank - 1:
        return [part for x in y.inputs for part in _parts(x)]
    return [y]


def _woven(y: Value) -> list[Value]:
    """The two tensors whose columns alternate in `y`, if there are such."""
    if not isinstance(y.op, VIEWS) or not y.rank:
        return []
    shape, members = (*y.shape[:-1], y.shape[-1] // 2), _parts(y.inputs[0])
    if len(members) != 2 or any(x.shape != (*shape, 1) for x in members):
        return []
    flat = [_without_last_axis(x) for x in members]
    return flat if all(x.shape == shape for x in flat) else []


def _without_last_axis(x: Value) -> Value:
    if isinstance(x.op, ops.Negative):
        return -_without_last_axis(x.inputs[0])
    return x.inputs[0] if isinstance(x.op, VIEWS) else x


def _columns(x: Value) -> Columns | None:
    """`x` as columns of the tensor that it was cut from, by any number of slices and splits."""
    if not x.rank or not isinstance(length := x.shape[-1], int):
        return None
    if isinstance(x.op, ops.Slice) and x.shape[:-1] == x.inputs[0].shape[:-1]:
        spans = x.op.spans(*(operand.type for operand in x.inputs))
        start, _, step = spans.get(x.rank - 1, (0, length, 1))
        if any(span[2] != 1 for axis, span in spans.items() if axis != x.rank - 1):
            return Columns(x, 0, 1, length)
    elif piece := piece_of(x, -1):
        start, step = piece[1], 1
    else:
        return Columns(x, 0, 1, length)
    outer = _columns(x.inputs[0])
    if outer is None or not isinstance(start, int):
        return Columns(x, 0, 1, length)
    return Columns(outer.whole, outer.start + start * outer.step, step * outer.step, length)
