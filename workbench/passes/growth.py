"""How many bytes a part of a graph takes in a file."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from workbench.ir import Call, Constant, Node, Op, Origin, Ref, StoredCall, Tensor, Value, postorder
from workbench.ir.table import with_bodies

_NODE_BYTES = 48  # about what a node takes with its name and those of its operands


def stored_bytes(ops: Iterable[Op], free: Collection[int] = ()) -> int:
    """Of these ops and their bodies. A tensor counts once, or not at all if its id is `free`."""
    every = list(_with_bodies(ops))
    tensors = {id(op.tensor): op.tensor for op in every if isinstance(op, Constant)}
    data = sum(_data_bytes(tensor) for key, tensor in tensors.items() if key not in free)
    return data + _NODE_BYTES * len(every)


def free_tensors(nodes: Iterable[Node]) -> frozenset[int]:
    """The ids of the tensors whose size a rewrite cannot count on winning back.

    Those are the ones that are stored sparse, and those that several constants hold, as the two
    branches of an If may.
    """
    held = [(n, id(n.op.tensor)) for n in with_bodies(nodes) if isinstance(n.op, Constant)]
    counts = Counter(key for _, key in held)
    return frozenset(key for node, key in held if counts[key] > 1 or is_sparse(node.origin))


def is_sparse(origin: Origin | None) -> bool:
    """Whether a constant of this origin is saved as its non-zero elements."""
    return origin is not None and origin.source is not None and origin.source.is_sparse


def added_calls(replacements: Mapping[Value, Value]) -> list[Call]:
    """The calls that a rewrite would store."""

    def loose(values: Iterable[Value]) -> list[Call]:
        return [x.call for x in values if not isinstance(x.call, StoredCall)]

    return list(postorder(loose(replacements.values()), lambda call: loose(call.inputs)))


def kept_values(replacements: Mapping[Value, Value]) -> set[Value]:
    """The stored values that a rewrite's result is built on."""
    operands = (x for call in added_calls(replacements) for x in call.inputs)
    return {x for x in (*replacements.values(), *operands) if isinstance(x.call, StoredCall)}


def removed_calls(replacements: Mapping[Value, Value]) -> list[StoredCall]:
    """The calls that nothing would read after a rewrite."""
    kept = {x.call for x in kept_values(replacements)}
    lost_users: Counter[Ref] = Counter({old.ref: old.user_count for old in replacements})
    removed: dict[StoredCall, None] = {}
    pending = [old.stored for old in replacements]
    while pending:
        call = pending.pop()
        is_read = any(lost_users[y.ref] < y.user_count for y in call.outputs)
        if not (is_read or call in kept or call in removed or call.op.keep_alive):
            removed[call] = None
            operands = dict.fromkeys(call.inputs)
            lost_users.update(x.ref for x in operands)
            pending += [x.stored for x in operands]
    return list(removed)


def _with_bodies(ops: Iterable[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for body in op.bodies.values():
            yield from (node.op for node in with_bodies(body.order))


def _data_bytes(tensor: Tensor) -> int:
    return (math.prod(tensor.type.static_shape) * tensor.type.dtype.bits + 7) // 8
