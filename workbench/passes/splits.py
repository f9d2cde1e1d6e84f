"""What is done alike to all parts of a Split is done once, to the whole."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.ir import Shape, Value, dims
from workbench.ir.types import CONTENT_LIMIT
from workbench.ops.elementwise import Binary, Unary
from workbench.ops.operands import along
from workbench.passes.broadcasts import broadcasts_freely, elementwise_with
from workbench.passes.facts import only_user, same_shape
from workbench.passes.folding import folded
from workbench.passes.fusion.layers import per_channel
from workbench.passes.reshapes import VIEWS, reshaped, view_of
from workbench.rewrite import Label, fixed, rule

# Only the first part matches, so that a split of many is looked at once.
_FIRST_PART = Label(
    "part", ops.Split.of("x", fixed("sizes"), bind="split"), lambda part: part.index == 0
)


def _users_of_parts(part: Value, kinds: tuple[type, ...]) -> list[Value] | None:
    """What reads each output of a split, if each is read by one such op and nothing else."""
    users = [only_user(each) for each in part.call.outputs]
    found = [user for user in users if user is not None and isinstance(user.op, kinds)]
    return found if len(found) == len(users) > 1 else None


@rule(ops.Split.of("x", fixed("sizes"), bind="split"))
def merge_splits(root: Value, x: Value, split: ops.Split) -> dict[Value, Value] | None:
    """Parts that are split again along the same axis can be cut from the whole."""
    axis = split.axis % x.rank

    def pieces_of(part: Value) -> Sequence[Value]:
        user = only_user(part)
        if user is None or not isinstance(user.op, ops.Split) or user.op.axis % x.rank != axis:
            return [part]
        return user.call.outputs if user.inputs[1].is_constant else [part]

    pieces = [piece for part in root.call.outputs for piece in pieces_of(part)]
    if not split.count < len(pieces) <= CONTENT_LIMIT:  # the most extents that a type can list
        return None
    return dict(zip(pieces, ops.split(x, [p.shape[axis] for p in pieces], axis), strict=True))


@rule(view_of(_FIRST_PART))
def reshape_before_split(part: Value, x: Value, split: ops.Split) -> dict[Value, Value] | None:
    """All parts are reshaped alike, such as into heads, so the whole can be, before it is split."""
    users = _users_of_parts(part, VIEWS)
    if users is None or any(user.inputs[0].call != part.call for user in users):
        return None
    axis = _axis_of_parts([user.shape for user in users], x.shape[: split.axis % x.rank])
    if axis is None:
        return None
    shape, counts = users[0].shape, [user.shape[axis] for user in users]
    whole = reshaped(x, (*shape[:axis], sum(counts), *shape[axis + 1 :]))
    return None if whole is None else dict(zip(users, ops.split(whole, counts, axis), strict=True))


def _axis_of_parts(shapes: Sequence[Shape], outer: Shape) -> int | None:
    """The one axis on which the shapes may differ, with the elements of `outer` before it."""
    if 0 in outer or len(set(map(len, shapes))) > 1:
        return None
    for axis in reversed(range(len(shapes[0]))):
        others = {(*shape[:axis], *shape[axis + 1 :]) for shape in shapes}
        if len(others) == 1 and dims.product(shapes[0][:axis]) == dims.product(outer):
            return None if dims.symbols_of(shape[axis] for shape in shapes) else axis
    return None


@rule(ops.Transpose.of(_FIRST_PART, bind="move"))
def transpose_before_split(
    part: Value, x: Value, sizes: Value, split: ops.Split, move: ops.Transpose
) -> dict[Value, Value] | None:
    """All parts are transposed alike, so the whole can be, before it is split."""
    users = _users_of_parts(part, (ops.Transpose,))
    if users is None or any(user.op != move for user in users):
        return None
    parts = ops.Split(move.perm.index(split.axis % x.rank), split.count)(move(x), sizes)
    return dict(zip(users, parts, strict=True))


@rule(elementwise_with(_FIRST_PART))
def compute_before_split(part: Value, sizes: Value, split: ops.Split) -> dict[Value, Value] | None:
    """The same elementwise op follows all parts, so it can run on the whole, before it is split."""
    parts, users = part.call.outputs, _users_of_parts(part, (Unary, Binary))
    if users is None or not all(map(same_shape, users, parts)):
        return None
    whole = _computed_at_once(users, parts, split.axis % part.rank)
    return None if whole is None else dict(zip(users, split(whole, sizes), strict=True))


def _computed_at_once(values: Sequence[Value], parts: Sequence[Value], axis: int) -> Value | None:
    """One op for these elementwise ops, of which each belongs to one of the `parts`."""
    op = values[0].op
    if not isinstance(op, Unary | Binary) or not broadcasts_freely(op):
        return None
    if any(x.op != op for x in values) or len(set(values)) < len(values):
        return None
    columns = zip(*(x.inputs for x in values), strict=True)
    operands = [_joined(column, parts, axis) for column in columns]
    return None if any(x is None for x in operands) else op(*operands)


def _joined(operands: Sequence[Value], parts: Sequence[Value], axis: int) -> Value | None:
    """The operand that is to the whole what each of these is to its part."""
    first = operands[0]
    if list(operands) == list(parts):
        return first.inputs[0]
    if any(x.dtype is not first.dtype for x in operands):
        return None
    if len(set(operands)) == 1 and first.type.size == 1:
        return first
    if any(x.type.dims is None for x in operands):
        return None
    if all(x.is_constant for x in operands):
        vectors = [per_channel(x, part, axis) for x, part in zip(operands, parts, strict=True)]
        found = [vector for vector in vectors if vector is not None]
        is_whole = len(found) == len(parts)
        return folded(along(ops.concat(found), axis, parts[0].rank)) if is_whole else None
    # Such as the scale of dynamically quantized data, times that of each part's weights.
    is_scaled = all(x.user_count == 1 and any(y.is_constant for y in x.inputs) for x in operands)
    shared = {y for x in operands for y in x.inputs if not y.is_constant}
    return _computed_at_once(operands, parts, axis) if is_scaled and len(shared) == 1 else None
