"""Control flow from Python functions, each of which is called to build a body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from workbench.ir import (
    DType,
    Graph,
    GraphError,
    Parameter,
    TensorType,
    Types,
    Value,
    constant,
    require,
)
from workbench.ir.graph import UnlistedParameter
from workbench.ops.control import UNLIMITED, If, Loop, Scan, steady_state

Build = Callable[..., Value | Sequence[Value]]
Traced = tuple[list[Value], list[Value]]  # the parameters and the outputs


def if_else(condition: Any, then: Build, otherwise: Build, *operands: Value) -> tuple[Value, ...]:
    """`then(*operands)` if the condition holds, else `otherwise(*operands)`."""
    types = [x.type for x in operands]
    op = If(_closed(_traced(then, types), "then"), _closed(_traced(otherwise, types), "else"))
    return op(condition, *operands)


def loop(
    step: Build,
    trip_count: Any,
    initial: Sequence[Value],
    others: Sequence[Value] = (),
    condition: Any = True,
) -> tuple[Value, ...]:
    """Repeat `step(index, condition, *carried, *others)`; see `Loop`. None is no limit."""
    fixed = [TensorType(DType.i64, ()), TensorType(DType.bool, ())]
    body = _steady_body(step, fixed, [x.type for x in initial], [x.type for x in others], skip=1)
    limit = constant(UNLIMITED) if trip_count is None else trip_count
    return Loop(body, len(initial))(limit, condition, *initial, *others)


def scan(
    step: Build, initial: Sequence[Value], scanned: Sequence[Value], others: Sequence[Value] = ()
) -> tuple[Value, ...]:
    """Apply `step(*carried, *rows, *others)` down the first axis of `scanned`; see `Scan`."""
    rest = [*(x.type.with_shape(x.shape[1:]) for x in scanned), *(x.type for x in others)]
    body = _steady_body(step, [], [x.type for x in initial], rest, skip=0)
    return Scan(body, len(initial), len(scanned))(*initial, *scanned, *others)


def _traced(build: Build, inputs: Types) -> Traced:
    parameters = [Parameter(t.plain())(name=f"input_{i}") for i, t in enumerate(inputs)]
    outputs = build(*parameters)
    return parameters, [outputs] if isinstance(outputs, Value) else list(outputs)


def _closed(traced: Traced, name: str) -> Graph:
    try:
        return Graph(*traced, name)
    except UnlistedParameter as error:
        raise GraphError(
            f"A body reads a value that comes from {error.name!r}, outside it. Pass that value in "
            "as a further operand, and take it as an argument of the body's function."
        ) from None


def _steady_body(build: Build, fixed: Types, initial: Types, others: Types, skip: int) -> Graph:
    """The body for carried types that no iteration widens. They follow `skip` other outputs."""
    attempts: list[Traced] = []

    def advance(state: Types) -> Types:
        attempts.append(_traced(build, [*fixed, *state, *others]))
        outputs = attempts[-1][1]
        require(len(outputs) >= skip + len(state), "the body gives too few outputs")
        return [y.type for y in outputs[skip : skip + len(state)]]

    steady_state(initial, advance)
    return _closed(attempts[-1], "body")
