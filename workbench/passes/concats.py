"""Concatenations, and the slices and splits that undo them."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.ir import Dim, Value
from workbench.ir.types import CONTENT_LIMIT
from workbench.passes.facts import only_user, same_shape
from workbench.passes.splits import (
    compute_before_split,
    merge_splits,
    reshape_before_split,
    transpose_before_split,
)
from workbench.rewrite import Label, RulePass, rule

_CONCAT = ops.Concat.of(..., bind="op")


@rule(_CONCAT)
def drop_empty_parts(root: Value, op: ops.Concat) -> Value | None:
    """An empty part adds nothing."""
    parts = [part for part in root.inputs if part.shape[op.axis] != 0]
    if not 0 < len(parts) < len(root.inputs):
        return None
    return op(*parts) if len(parts) > 1 else parts[0]


@rule(_CONCAT)
def flatten_concats(root: Value, op: ops.Concat) -> Value | None:
    """A concatenation of concatenations on one axis is one concatenation."""

    def is_absorbed(x: Value) -> bool:
        user = only_user(x) if isinstance(x.op, ops.Concat) else None
        if user is None or user.node.inputs.count(x.ref) > 1:
            return False
        joins = [each for each in (x.op, user.op) if isinstance(each, ops.Concat)]
        return len(joins) == 2 and (joins[0].axis - joins[1].axis) % x.rank == 0

    # The outermost takes the whole tree in one step.
    if not any(map(is_absorbed, root.inputs)) or is_absorbed(root):
        return None
    parts, pending = [], list(reversed(root.inputs))
    while pending:
        if is_absorbed(part := pending.pop()):
            pending += reversed(part.inputs)
        else:
            parts.append(part)
    return op(*parts)


@rule(ops.Concat.of("x", "x", ..., bind="op"))
def repeat_by_broadcasting(root: Value, x: Value, op: ops.Concat) -> Value | None:
    """One slab joined to itself over and over is a broadcast."""
    if x.shape[op.axis] != 1 or set(root.inputs) != {x}:
        return None
    shape = [1] * x.rank
    shape[op.axis] = len(root.inputs)
    return ops.broadcast_to(x, shape)


def piece_of(part: Value, axis: int) -> tuple[Value, Dim] | None:
    """The tensor that `part` is a run of along `axis`, and where the run starts."""
    op, axis = part.op, axis % part.rank
    if isinstance(op, ops.Split) and op.axis % part.rank == axis:
        earlier = part.call.types[: part.index]
        return part.inputs[0], sum((type.shape[axis] for type in earlier), start=0)
    if isinstance(op, ops.Slice) and set(op.all_steps) == {1}:
        whole = part.inputs[0]
        spans = op.spans(*(x.type for x in part.inputs))
        start = spans[axis][0] if axis in spans else 0
        others = (whole.shape[a] == part.shape[a] for a in spans if a != axis)
        return (whole, start) if start is not None and all(others) else None
    return None


def whole_of(parts: Sequence[Value], axis: int) -> Value | None:
    """The tensor that these are all the pieces of along `axis`, in order."""
    if (first := piece_of(parts[0], axis)) is None:
        return None
    position: Dim = 0
    for part in parts:
        if piece_of(part, axis) != (first[0], position):
            return None
        position += part.shape[axis]
    return first[0] if first[0].shape[axis] == position else None


@rule(_CONCAT)
def rejoin_pieces(root: Value, op: ops.Concat) -> Value | None:
    """The pieces of a tensor, joined in order, are that tensor."""
    whole = whole_of(root.inputs, op.axis)
    return whole if whole is not None and same_shape(root, whole) else None


@rule(ops.Slice.of(Label("joined", _CONCAT), ...))
def slice_to_part(root: Value, joined: Value, op: ops.Concat) -> Value | None:
    """The slice takes back one of the parts that were joined."""
    return _part_at(root, joined, op.axis)


@rule(ops.Split.of(Label("joined", _CONCAT), ...))
def split_to_parts(root: Value, joined: Value, op: ops.Concat) -> Sequence[Value | None] | None:
    """The split takes back the parts that were joined."""
    parts = [_part_at(piece, joined, op.axis) for piece in root.call.outputs]
    return None if any(part is None for part in parts) else parts


def _part_at(piece: Value, joined: Value, axis: int) -> Value | None:
    place = piece_of(piece, axis)
    position: Dim = 0
    for part in joined.inputs if place else ():
        if place == (joined, position) and same_shape(part, piece):
            return part
        position += part.shape[axis]
    return None


@rule(ops.Slice.of("x", ..., bind="op"))
def split_for_slices(root: Value, x: Value, op: ops.Slice) -> dict[Value, Value] | None:
    """Slices that take each run of a tensor once are one Split."""
    if len(op.axes) != 1 or piece_of(root, axis := op.axes[0]) != (x, 0):
        return None
    slices = (Value(user) for user in x.users if user.op == op)
    by_start = {piece_of(each, axis): each for each in slices if each.shape[axis] != 0}
    parts: list[Value] = []
    position: Dim = 0
    while (part := by_start.get((x, position))) is not None and isinstance(part.shape[axis], int):
        parts.append(part)
        position += part.shape[axis]
    if not 1 < len(parts) <= CONTENT_LIMIT or position != x.shape[axis]:
        return None
    return dict(zip(parts, ops.split(x, [part.shape[axis] for part in parts], axis), strict=True))


simplify_concats = RulePass(
    "simplify_concats",
    [
        drop_empty_parts,
        flatten_concats,
        repeat_by_broadcasting,
        rejoin_pieces,
        slice_to_part,
        split_to_parts,
        split_for_slices,
        merge_splits,
    ],
    "Merges concatenations, and cancels them against slices.",
)

hoist_above_splits = RulePass(
    "hoist_above_splits",
    [merge_splits, reshape_before_split, transpose_before_split, compute_before_split],
    "Does once, before a split, what is done alike to all its parts.",
)
