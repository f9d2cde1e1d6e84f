"""Reverse-mode differentiation, from values to values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce
from typing import Any

from workbench import ops
from workbench.autodiff.control import if_gradient, scan_gradient
from workbench.ir import (
    Adjoints,
    Call,
    DType,
    FusedOp,
    Op,
    Terminal,
    UnknownRank,
    UnsupportedError,
    Value,
    dims,
    postorder,
)
from workbench.ops.collectives import Collective
from workbench.ops.operands import reshaped

Seeds = Iterable[tuple[Value, Value]]  # outputs, each with its adjoint
_DRAWS_AGAIN = (
    "going backward would draw other random numbers inside it; draw them outside, as an operand"
)


def backpropagate(
    seeds: Seeds,
    sources: Sequence[Value],
    independent: Collection[Value] = (),
    made_for: Callable[[Call, Iterable[Value]], None] = lambda call, values: None,
) -> list[Value | None]:
    """The adjoint of each source, or None where no gradient reaches it.

    The walk stops at `independent` values. `made_for` learns which call new values belong to.
    """
    pending: dict[Value, list[Value]] = {}
    for output, adjoint in seeds:
        pending.setdefault(output, []).append(adjoint)
    boundary = set(independent)

    def producers(values: Iterable[Value]) -> list[Call]:
        return [value.call for value in values if value not in boundary]

    def total(value: Value) -> Value | None:
        if value not in pending:
            return None
        pending[value] = [reduce(ops.add, pending[value])]
        return pending[value][0]

    calls = list(postorder(producers(pending), lambda call: producers(call.inputs)))
    active = _active_values(calls, sources)
    for call in reversed(calls):
        adjoints = [total(output) for output in call.outputs]
        if all(adjoint is None for adjoint in adjoints):
            continue
        wanted = [x in active for x in call.inputs]
        if not all(carries_gradient(x) for x in call.inputs if x in active):
            raise _no_gradient(call, "it reads quantized values, and rounding has no gradient")
        found = _operand_adjoints(call, adjoints, wanted) if any(wanted) else []
        flowing = [(x, dx) for x, dx in zip(call.inputs, found, strict=False) if dx is not None]
        fitted = [(x, unbroadcast(dx, x)) for x, dx in flowing if x in active]
        made_for(call, [*(a for a in adjoints if a is not None), *(dx for _, dx in fitted)])
        for x, dx in fitted:
            pending.setdefault(x, []).append(dx)
    return [total(source) for source in sources]


def partial_adjoints(
    outputs: Sequence[Value], adjoints: Adjoints, inputs: Sequence[Value], wanted: Sequence[bool]
) -> list[Value | None]:
    """One adjoint for each of `inputs`, of which `outputs` are a function."""
    seeds = [(y, dy) for y, dy in zip(outputs, adjoints, strict=True) if dy is not None]
    sources = list(dict.fromkeys(x for x, needed in zip(inputs, wanted, strict=True) if needed))
    found = dict(zip(sources, backpropagate(seeds, sources, inputs), strict=True))
    return [found.pop(x, None) for x in inputs]  # a value given twice has one adjoint for both


def has_own_gradient(op: type[Op]) -> bool:
    return op.gradient is not Op.gradient


def carries_gradient(value: Value) -> bool:
    return value.dtype.is_float or value.dtype is DType.unknown


def unbroadcast(adjoint: Value, x: Value) -> Value:
    """Sum `adjoint` over the axes along which x was broadcast."""
    extra = adjoint.rank - x.rank
    pairs = list(zip(adjoint.shape[extra:], x.shape, strict=True))
    stretched = [extra + axis for axis, (wide, own) in enumerate(pairs) if own == 1 != wide]
    if extra or stretched:
        summed = ops.Sum((*range(extra), *stretched), keep_dims=bool(stretched))(adjoint)
        adjoint = ops.Squeeze(tuple(range(extra)))(summed) if extra and stretched else summed
    for axis, (wide, own) in enumerate(pairs):
        if own != wide and not isinstance(own, int):  # only the run tells whether it is 1
            shape, copies = adjoint.shape, wide // dims.maximum(own, 1)
            cut = reshaped(adjoint, (*shape[:axis], copies, own, *shape[axis + 1 :]), x)
            adjoint = ops.Sum((axis,))(cut)
    return ops.convert(reshaped(adjoint, x.shape, x), x.dtype)


def _active_values(calls: Sequence[Call], sources: Sequence[Value]) -> set[Value]:
    """The values that vary with the sources, as floats or as quantized stand-ins for floats."""
    active = set(sources)
    for call in calls:
        read = active.intersection(call.inputs)
        if read and not call.op.reads_shapes_only and not isinstance(call.op, ops.StopGradient):
            quantized = call.op.quantizes or not all(map(carries_gradient, read))
            active.update(
                y for y in call.outputs if carries_gradient(y) or (quantized and y.dtype.is_integer)
            )
    return active


def _operand_adjoints(call: Call, adjoints: Adjoints, wanted: Sequence[bool]) -> Adjoints:
    def recomputing(ys: Sequence[Value], dys: Adjoints, xs: Sequence[Value], at: Any) -> Adjoints:
        """`ys` are computed anew from `xs`, so they must not differ from the forward run's."""
        found, outside = partial_adjoints(ys, dys, xs, at), {*xs, *dys}

        def inner(values: Adjoints) -> list[Value]:
            return [value for value in values if value is not None and value not in outside]

        if any(_draws(y.op) for y in postorder(inner(found), lambda y: inner(y.inputs))):
            raise _no_gradient(call, _DRAWS_AGAIN)
        return found

    op = call.op
    try:
        if isinstance(op, ops.If):
            return if_gradient(op, call.inputs, adjoints, wanted, recomputing)
        if isinstance(op, ops.Scan):
            if op.carried and any(_draws(node.op) for node in op.body.order):
                raise _no_gradient(call, _DRAWS_AGAIN)  # its states would come out differently
            return scan_gradient(op, call.inputs, adjoints, wanted, recomputing)
        if has_own_gradient(type(op)):
            return op.gradient(call, *adjoints)
        if isinstance(op, FusedOp):
            return recomputing(op.decomposed(call.inputs), adjoints, call.inputs, wanted)
    except UnknownRank:
        raise _no_gradient(call, "the rank of an operand is unknown; give `shapes`") from None
    raise _no_gradient(call, f"the op {op.label} defines none")


def _draws(op: Op) -> bool:
    """Whether running it a second time may give other numbers."""
    if isinstance(op, ops.Random) and op.seed is not None and op.repeats:
        return False
    return op.effectful and not isinstance(op, Terminal | Collective)


def _no_gradient(call: Call, reason: str) -> UnsupportedError:
    subject = f"{call.op.label} node {call.name!r}" if call.name else call.op.label
    return UnsupportedError(
        f"The gradient cannot pass through {subject}: {reason}. "
        "`ops.stop_gradient` on its output leaves that path out."
    )
