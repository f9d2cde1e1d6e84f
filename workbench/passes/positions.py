"""Indexing by counted positions, as recent exports of transformers build their masks."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.ir import Dim, DType, Shape, Value, dims
from workbench.passes.facts import same_shape, uniform
from workbench.passes.reshapes import VIEWS, in_shape
from workbench.rewrite import Label, RulePass, fixed, rule

_DEEPEST = 8  # nodes between an Iota and its use


def _slopes(x: Value, room: int = _DEEPEST) -> Shape | None:
    """How much each axis adds for each step along it, if `x` is such a sum and starts at zero."""
    op, operands = x.op, x.inputs
    if x.dtype is not DType.i64 or not room:
        return None
    if isinstance(op, ops.Iota):
        return (1,)
    if uniform(x) == 0:
        return (0,) * x.rank
    if isinstance(op, VIEWS) and _without_ones(x.shape) == _without_ones(operands[0].shape):
        inner = _slopes(operands[0], room - 1)
        if inner is None:
            return None
        kept = (slope for slope, n in zip(inner, operands[0].shape, strict=True) if n != 1)
        return tuple(0 if extent == 1 else next(kept) for extent in x.shape)
    if isinstance(op, ops.Broadcast):
        return _summed([(operands[0], 1)], x.shape, room - 1)
    if isinstance(op, ops.Add):
        return _summed([(term, 1) for term in operands], x.shape, room - 1)
    for term, factor in (operands, operands[::-1]) if isinstance(op, ops.Multiply) else ():
        if factor.type.size == 1 and (number := factor.type.entries[0]) is not None:
            return _summed([(term, number)], x.shape, room - 1)
    return None


def _summed(terms: Sequence[tuple[Value, Dim]], shape: Shape, room: int = _DEEPEST) -> Shape | None:
    """The slopes of a sum of multiples of values, each broadcast to `shape`."""
    total: list[Dim] = [0] * len(shape)
    for x, factor in terms:
        if (slopes := _slopes(x, room)) is None:
            return None
        for axis in range(-x.rank, 0):
            if x.shape[axis] not in (1, shape[axis]):
                return None
            total[axis] += 0 if x.shape[axis] == 1 else slopes[axis] * factor
    return tuple(total)


def _without_ones(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _row_major(shape: Shape) -> Shape:
    return tuple(0 if n == 1 else dims.product(shape[at + 1 :]) for at, n in enumerate(shape))


def _taken_whole(root: Value, x: Value, coordinates: Sequence[Value]) -> Value | None:
    """`x` reshaped, if these coordinates on its first axes count through all of them in order."""
    indexed, places = x.shape[: len(coordinates)], coordinates[0].shape
    steps = (dims.product(indexed[axis + 1 :]) for axis in range(len(indexed)))
    slopes = _summed(list(zip(coordinates, steps, strict=True)), places)
    is_whole = slopes == _row_major(places) and dims.product(places) == dims.product(indexed)
    return in_shape(x, root.shape, root.inputs[1]) if is_whole else None


@rule(ops.Gather.of("x", "indices", bind="op"))
def skip_gather_of_all(root: Value, x: Value, indices: Value, op: ops.Gather) -> Value | None:
    """The indices count through the whole axis in order, so this only reshapes."""
    return _taken_whole(root, x, [indices]) if op.axis % x.rank == 0 else None


@rule(ops.GatherND.of("x", Label("indices", ops.Concat.of(...)), bind="op"))
def skip_gather_of_places(root: Value, x: Value, indices: Value, op: ops.GatherND) -> Value | None:
    """The coordinates count through all places in order, so this only reshapes."""
    if op != ops.GatherND() or indices.shape[-1] != len(indices.inputs):
        return None
    are_columns = all(part.shape == (*indices.shape[:-1], 1) for part in indices.inputs)
    return _taken_whole(root, x, indices.inputs) if are_columns else None


@rule(ops.And.of(ops.GreaterEqual.of("positions", fixed("zero")), "x"))
def skip_test_of_positions(root: Value, positions: Value, zero: Value, x: Value) -> Value | None:
    """Positions are never negative, so testing that only broadcasts."""
    slopes = _slopes(positions) if uniform(zero) == 0 else None
    if slopes is None or not all(dims.is_at_most(0, slope) for slope in slopes):
        return None
    result = ops.Broadcast()(x, ops.shape_of(positions))
    return result if same_shape(result, root) else None


simplify_positions = RulePass(
    "simplify_positions",
    [skip_gather_of_all, skip_gather_of_places, skip_test_of_positions],
    "Removes indexing and tests whose outcome follows from counting.",
)
