"""The gradients of If and Scan: the same op again, on the gradient of its body."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from workbench import ops
from workbench.ir import Adjoints, Graph, Value, inline

# (outputs, their adjoints, inputs, which inputs are wanted) -> the inputs' adjoints
Differentiate = Callable[[Sequence[Value], Adjoints, Sequence[Value], Sequence[bool]], Adjoints]


def if_gradient(
    op: ops.If,
    inputs: Sequence[Value],
    adjoints: Adjoints,
    wanted: Sequence[bool],
    differentiate: Differentiate,
) -> Adjoints:
    condition, *operands = inputs
    chosen = [place for place, needed in enumerate(wanted[1:]) if needed]

    def backward(body: Graph) -> Callable[..., list[Value]]:
        def branch(*arguments: Value) -> list[Value]:
            xs, dys = arguments[: len(operands)], _refilled(adjoints, arguments[len(operands) :])
            found = differentiate(inline(body, xs), dys, xs, wanted[1:])
            return [_or_zeros(found[place], xs[place]) for place in chosen]

        return branch

    branches = backward(op.then_body), backward(op.else_body)
    results = ops.if_else(condition, *branches, *operands, *_present(adjoints))
    by_place = dict(zip(chosen, results, strict=True))
    return [None, *map(by_place.get, range(len(operands)))]


def scan_gradient(
    op: ops.Scan,
    inputs: Sequence[Value],
    adjoints: Adjoints,
    wanted: Sequence[bool],
    differentiate: Differentiate,
) -> Adjoints:
    """One scan records the state before each step, and a second walks back through them."""
    first, last = op.carried, op.carried + op.scanned
    states = [place for place in range(first) if inputs[place].dtype.is_float]
    rows = [place for place in range(first, last) if wanted[place]]
    shared = [place for place in range(last, len(inputs)) if wanted[place]]
    needed = [place in states or wanted[place] for place in range(len(inputs))]

    def record(*xs: Value) -> list[Value]:
        return [*inline(op.body, xs)[:first], *xs[:first]]

    recorded = ops.scan(record, inputs[:first], inputs[first:last], inputs[last:]) if first else ()
    stacked = _present(adjoints[first:])

    def step_back(*arguments: Value) -> list[Value]:
        rest = iter(arguments)
        d_state = {place: next(rest) for place in states}
        totals = {place: next(rest) for place in shared}
        d_rows = _refilled(adjoints[first:], [next(rest) for _ in stacked])
        xs = list(rest)
        found = differentiate(
            inline(op.body, xs), [*map(d_state.get, range(first)), *d_rows], xs, needed
        )
        dxs = {place: _or_zeros(found[place], xs[place]) for place in (*states, *shared, *rows)}
        return [dx + totals[place] if place in totals else dx for place, dx in dxs.items()]

    initial = [_or_zeros(adjoints[place], inputs[place]) for place in states]
    initial += [ops.full_like(inputs[place], 0) for place in shared]
    backwards = [ops.reverse(x, 0) for x in (*stacked, *recorded[first:], *inputs[first:last])]
    results = ops.scan(step_back, initial, backwards, inputs[last:])
    by_place = dict(zip((*states, *shared, *rows), results, strict=True))
    by_place.update({place: ops.reverse(by_place[place], 0) for place in rows})
    return list(map(by_place.get, range(len(inputs))))


def _present(adjoints: Adjoints) -> list[Value]:
    return [adjoint for adjoint in adjoints if adjoint is not None]


def _refilled(adjoints: Adjoints, values: Sequence[Value]) -> Adjoints:
    """`values` in the places of the adjoints that are present."""
    rest = iter(values)
    return [None if adjoint is None else next(rest) for adjoint in adjoints]


def _or_zeros(adjoint: Value | None, x: Value) -> Value:
    return ops.full_like(x, 0) if adjoint is None else adjoint
