"""Explicit broadcasts become implicit ones, and constants of one number become broadcasts."""

from __future__ import annotations

from workbench import ops
from workbench.ir import Constant, Op, Value, constant
from workbench.ops.elementwise import Binary, Unary
from workbench.passes.facts import is_pure, same_shape, uniform
from workbench.passes.reshapes import VIEWS
from workbench.rewrite import AnyOf, Label, RulePass, rule

_MOST_REPEATED = 32  # elements; nGraph's threshold


def broadcasts_freely(op: Op) -> bool:
    """Whether any operand of an elementwise op may be the smaller one, in every file format."""
    return is_pure(op) and not isinstance(op, ops.PRelu)


def elementwise_with(operand: object) -> AnyOf:
    """An elementwise op, one of whose operands fits this pattern."""
    return AnyOf(
        Unary.of(operand, where=broadcasts_freely),
        Binary.of(operand, "other", where=broadcasts_freely),
        Binary.of("other", operand, where=broadcasts_freely),
        ops.Select.of(operand, "a", "b"),
        ops.Select.of("a", operand, "b"),
        ops.Select.of("a", "b", operand),
    )


def _with_operand(root: Value, old: Value, new: Value) -> Value:
    return root.op(*(new if x == old else x for x in root.inputs))


_WIDE = Label("wide", ops.Broadcast.of("x", "shape"))


@rule(elementwise_with(_WIDE))
def broadcast_implicitly(root: Value, wide: Value, x: Value) -> Value | None:
    """The op broadcasts its operands anyway."""
    result = _with_operand(root, wide, x)
    return result if same_shape(result, root) else None


@rule(elementwise_with(_WIDE))
def broadcast_last(root: Value, wide: Value, x: Value, shape: Value) -> Value | None:
    """The op runs on the small tensor, and its result is broadcast."""
    others = [operand for operand in root.inputs if operand != wide]
    can_fail = isinstance(root.op, ops.Divide | ops.Remainder) and not root.dtype.is_float
    if can_fail or (wide.user_count > 1 and not x.is_constant):
        return None
    if not all(each.type.size == 1 or isinstance(each.op, ops.Broadcast) for each in others):
        return None
    if wide.user_count > 1 and not all(each.is_constant for each in others):
        return None
    return ops.Broadcast()(_with_operand(root, wide, x), shape)


@rule(elementwise_with(Label("padded", AnyOf(*(op.of("x", ...) for op in VIEWS)))))
def skip_leading_ones(root: Value, padded: Value, x: Value) -> Value | None:
    """Broadcasting adds leading axes by itself."""
    if padded.shape != (1,) * (padded.rank - x.rank) + x.shape or same_shape(padded, root):
        return None
    if padded.user_count > 1:  # OpenVINO knows a rotary embedding by its shared, 4-axis cosines
        return None
    result = _with_operand(root, padded, x)
    return result if same_shape(result, root) else None


@rule(elementwise_with(Label("filled", Constant.of())))
def shrink_filled_operand(root: Value, filled: Value) -> Value | None:
    """A constant that is one number throughout can be that number."""
    if filled.type.size == 1 or uniform(filled) is None:
        return None
    result = _with_operand(root, filled, _first_element(filled))
    return result if same_shape(result, root) else None


@rule(AnyOf(ops.MatMul.of(_WIDE, "other"), ops.MatMul.of("other", _WIDE)))
def broadcast_batch_implicitly(root: Value, wide: Value, x: Value) -> Value | None:
    """A matrix product broadcasts its leading axes anyway."""
    if x.rank < 2 or x.shape[-2:] != wide.shape[-2:]:
        return None
    result = _with_operand(root, wide, x)
    return result if same_shape(result, root) else None


@rule(ops.Attention.of("q", "k", "v", _WIDE))
def broadcast_mask_implicitly(root: Value, x: Value) -> Value | None:
    """Attention broadcasts its mask anyway."""
    result = root.op(*root.inputs[:3], x)
    return result if same_shape(result, root) else None


@rule(ops.Broadcast.of(_WIDE, "target"))
def merge_broadcasts(root: Value, x: Value, target: Value) -> Value | None:
    """The second broadcast reaches the shape without the first."""
    result = ops.Broadcast()(x, target)
    return result if same_shape(result, root) else None


@rule(Constant.of())
def constant_to_broadcast(root: Value) -> Value | None:
    """A large constant that is one number throughout is a broadcast of that number."""
    is_large = root.type.size > _MOST_REPEATED  # type: ignore[operator]
    if not is_large or uniform(root) is None:
        return None
    return ops.broadcast_to(_first_element(root), root.shape)


def _first_element(x: Value) -> Value:
    return constant(x.array.flat[:1].reshape(()))


simplify_broadcasts = RulePass(
    "simplify_broadcasts",
    [
        broadcast_implicitly,
        broadcast_last,
        skip_leading_ones,
        shrink_filled_operand,
        broadcast_batch_implicitly,
        broadcast_mask_implicitly,
        merge_broadcasts,
    ],
    "Leaves broadcasting to the ops that do it by themselves.",
)

constants_to_broadcasts = RulePass(
    "constants_to_broadcasts",
    [constant_to_broadcast],
    "Stores a constant of one repeated number as that number and a Broadcast.",
)
