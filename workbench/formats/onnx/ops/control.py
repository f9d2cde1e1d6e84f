"""If, Loop and Scan. What an ONNX subgraph captures by name, our bodies take as operands."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench import ops
from workbench.formats.onnx.ops.ragged import Extents, Ragged, shared_extents
from workbench.formats.onnx.ops.sequences import Listed, Slices, as_ragged, tensors_in, with_tensors
from workbench.formats.onnx.read.nodes import Subgraph
from workbench.formats.onnx.read.source import Item
from workbench.formats.onnx.registry import Unreadable, known, reads, writes
from workbench.formats.onnx.types import declared_shape
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import Call, DType, Value, constant, dims, postorder
from workbench.ir.types import normalize_axis
from workbench.ops.arrangement import as_scalar
from workbench.ops.bodies import Build
from workbench.ops.control import UNLIMITED
from workbench.ops.operands import permuted
from workbench.ops.shapes import Movement

_LoopOf = Callable[[Build, Sequence[Value]], Sequence[Value]]  # of a step and its carried values


def _is_settled(x: Value) -> bool:
    """Whether the numbers in x are known without taking extents of one name to be equal.

    Other engines run a model on inputs where they differ, so the saved file must allow for that.
    """

    def holders(call: Call) -> list[Call]:
        return [y.call for y in call.inputs if y.type.content is not None]

    def cancels_symbols(call: Call) -> bool:
        is_symbolic = any(dims.symbols_of(y.type.content or ()) for y in call.inputs)
        gives_numbers = any(isinstance(n, int) for t in call.types for n in t.content or ())
        return is_symbolic and gives_numbers and not isinstance(call.op, Movement)

    if x.type.integers is None:
        return False
    return not any(map(cancels_symbols, postorder([x.call], holders)))


class _Closure:
    """The captures of some subgraphs. Constants go into the bodies, and the rest are `operands`."""

    def __init__(self, *subgraphs: Subgraph) -> None:
        self._captures = {name: x for body in subgraphs for name, x in body.captures.items()}
        tensors = dict.fromkeys(tensors_in(self._captures.values()))
        self.operands = [x for x in tensors if not x.is_constant and not _is_settled(x)]

    def read(
        self, body: Subgraph, arguments: Sequence[Item], captured: Sequence[Value]
    ) -> list[Item]:
        """The body's outputs, with `captured` standing for the operands."""
        inside = dict(zip(self.operands, captured, strict=True))

        def swap(x: Value) -> Value:
            return inside[x] if x in inside else x if x.is_constant else constant(known(x))

        captures = {name: with_tensors(item, swap) for name, item in self._captures.items()}
        return body.apply(arguments, captures)

    def turn(
        self,
        body: Subgraph,
        index: Value,
        going: Value,
        state: Sequence[Item],
        captured: Sequence[Value],
    ) -> list[Item]:
        """As `read`, for a Loop, whose body may take the number and the condition as vectors."""
        declared = (declared_shape(x.type) for x in body.proto.input)
        counters = [
            x[None] if shape else x for x, shape in zip((index, going), declared, strict=False)
        ]
        going, *outputs = self.read(body, [*counters, *state], captured)
        return [as_scalar(going), *outputs]


def _tensors(items: Sequence[Item]) -> list[Value]:
    if not all(isinstance(item, Value) for item in items):
        raise Unreadable
    return list(items)


class _Slots:
    """Takes items across the edge of a body, which only tensors can cross. A sequence goes as two.

    `extents` has an entry for each place that holds a sequence, and covers all that were sent.
    """

    def __init__(self) -> None:
        self.extents: dict[int, Extents | None] = {}

    def send(self, items: Sequence[Item]) -> list[Value]:
        tensors = []
        for place, item in enumerate(items):
            if isinstance(item, Value):
                tensors.append(item)
                continue
            ragged = as_ragged(item)
            self.extents[place] = shared_extents(self.extents.get(place), ragged.extents)
            tensors += [ragged.elements, ragged.index]
        return tensors

    def receive(self, tensors: Sequence[Value]) -> list[Item]:
        items: list[Item] = list(tensors)
        for place, extents in sorted(self.extents.items()):
            items[place : place + 2] = [Ragged(items[place], items[place + 1], extents)]
        return items


@reads("If")
def read_if(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Item]:
    if _is_settled(condition):
        taken = then_branch if any(condition.type.integers or ()) else else_branch
        return taken.apply([], taken.captures, certain=True)
    closure, slots = _Closure(then_branch, else_branch), _Slots()

    def branch(body: Subgraph, *captured: Value) -> list[Value]:
        outputs = closure.read(body, [], captured)
        if body is else_branch and _sequence_places(outputs) != slots.extents.keys():
            raise Unreadable  # one branch has a sequence that is opaque
        return slots.send(outputs)

    branches = partial(branch, then_branch), partial(branch, else_branch)
    return slots.receive(ops.if_else(condition, *branches, *closure.operands))


def _sequence_places(items: Sequence[Item]) -> set[int]:
    return {place for place, item in enumerate(items) if not isinstance(item, Value)}


@reads("Loop")
def read_loop(
    trip_count: Value | None = None, condition: Value | None = None, *initial: Item, body: Subgraph
) -> list[Item]:
    closure = _Closure(body)

    def loop(step: Build, carried: Sequence[Value]) -> tuple[Value, ...]:
        start = True if condition is None else as_scalar(condition)
        return ops.loop(step, trip_count, carried, closure.operands, start)

    if _sequence_places(initial):
        with contextlib.suppress(Unreadable):
            return _collecting_loop(loop, closure, body, initial)
    return _carrying_loop(loop, closure, body, initial)


def _collecting_loop(
    loop: _LoopOf, closure: _Closure, body: Subgraph, initial: Sequence[Item]
) -> list[Item]:
    """Each sequence starts empty and gains one item of one shape a turn: it is a stacked output."""
    lists = [place for place, x in enumerate(initial) if isinstance(x, Listed) and not x.items]
    carried = _tensors([x for place, x in enumerate(initial) if place not in lists])
    if any(initial[place].is_tail for place in lists):
        raise Unreadable

    def step(index: Value, going: Value, *operands: Value) -> list[Value]:
        state: list[Item] = list(operands[: len(carried)])
        for place in lists:
            state.insert(place, Listed(is_tail=True))
        going, *outputs = closure.turn(body, index, going, state, operands[len(carried) :])
        grown = [outputs.pop(place) for place in reversed(lists)]
        if not all(isinstance(x, Listed) and x.is_tail and len(x.items) == 1 for x in grown):
            raise Unreadable
        return _tensors([going, *outputs, *(x.items[0] for x in grown)])

    results: list[Item] = list(loop(step, carried))
    steady = frozenset().union(*(x.type.symbols for x in (*carried, *closure.operands)))
    for place in lists:
        stack = results.pop()
        if not dims.symbols_of((stack.type.dims or ())[1:]) <= steady:
            raise Unreadable
        results.insert(place, Slices(stack, 0))
    return results


def _carrying_loop(
    loop: _LoopOf, closure: _Closure, body: Subgraph, initial: Sequence[Item]
) -> list[Item]:
    slots = _Slots()
    carried = slots.send(initial)

    def step(index: Value, going: Value, *operands: Value) -> list[Value]:
        state = slots.receive(operands[: len(carried)])
        going, *outputs = closure.turn(body, index, going, state, operands[len(carried) :])
        if _sequence_places(outputs) != slots.extents.keys():
            raise Unreadable
        return [going, *slots.send(outputs)]

    while True:  # the body is read again if it adds items that the extents did not cover
        assumed = dict(slots.extents)
        results = loop(step, carried)
        if slots.extents == assumed:
            return slots.receive(results)


def _scan(
    body: Subgraph,
    closure: _Closure,
    inputs: Sequence[Value],
    scanned: int,
    captured: Sequence[Value],
) -> tuple[Value, ...]:
    def step(*operands: Value) -> list[Value]:
        return _tensors(closure.read(body, operands[: len(inputs)], operands[len(inputs) :]))

    return ops.scan(step, inputs[:-scanned], inputs[-scanned:], captured)


@reads("Scan")
def read_batched_scan(
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: tuple[int, ...] = (),
) -> tuple[Value, ...]:
    """In opset 8, every input has a batch axis first."""
    if lengths is not None:
        raise Unreadable
    closure, count = _Closure(body), len(inputs)

    def scan_one(*operands: Value) -> tuple[Value, ...]:
        rows = list(operands[:count])
        _reverse_some(rows, directions, count - num_scan_inputs)
        return _scan(body, closure, rows, num_scan_inputs, operands[count:])

    return ops.scan(scan_one, [], inputs, closure.operands)


@reads("Scan", since=9)
def read_scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (),
    scan_input_directions: tuple[int, ...] = (),
    scan_output_axes: tuple[int, ...] = (),
    scan_output_directions: tuple[int, ...] = (),
) -> list[Value]:
    closure, carried, operands = _Closure(body), len(inputs) - num_scan_inputs, list(inputs)
    for place, axis in enumerate(scan_input_axes, start=carried):
        order = list(range(inputs[place].rank))
        operands[place] = permuted(inputs[place], [order.pop(axis), *order])
    _reverse_some(operands, scan_input_directions, carried)
    outputs = list(_scan(body, closure, operands, num_scan_inputs, closure.operands))
    _reverse_some(outputs, scan_output_directions, carried)
    for place, axis in enumerate(scan_output_axes, start=carried):
        order = list(range(1, outputs[place].rank))
        order.insert(normalize_axis(axis, outputs[place].rank), 0)
        outputs[place] = permuted(outputs[place], order)
    return outputs


def _reverse_some(values: list[Value], directions: Sequence[int], first: int) -> None:
    for place, is_backward in enumerate(directions, start=first):
        if is_backward:
            values[place] = ops.reverse(values[place], 0)


@writes(ops.If)
def write_if(out: Lowering, op: ops.If, condition: Value, *operands: Value) -> Written:
    then, otherwise = (out.subgraph(body, operands) for body in op.bodies.values())
    return out.nodes(len(then.outputs), "If", condition, then_branch=then, else_branch=otherwise)


@writes(ops.Loop)
def write_loop(
    out: Lowering, op: ops.Loop, trip_count: Value, condition: Value, *operands: Value
) -> Written:
    body = out.subgraph(op.body, [None] * (2 + op.carried) + list(operands[op.carried :]))
    limit: Any = ops.convert(as_scalar(trip_count), DType.i64)
    if trip_count.type.integers == (UNLIMITED,):
        limit = None
    was_left_out = any(n.op_type == "Loop" and not any(n.inputs[1:2]) for n in out.source_nodes)
    is_true = condition.is_constant and condition.type.integers == (1,)
    start = None if was_left_out and is_true else as_scalar(condition)
    inputs = limit, start, *operands[: op.carried]
    loop = out.nodes(len(body.outputs) - 1, "Loop", *inputs, body=body)
    given = loop[0].node.inputs
    loop[0].node.inputs = [*given, *[None] * (2 - len(given))]  # engines want both places
    return loop


@writes(ops.Scan)
def write_scan(out: Lowering, op: ops.Scan, *operands: Value) -> Written:
    own = op.carried + op.scanned
    body = out.subgraph(op.body, [None] * own + list(operands[own:]))
    return out.nodes(
        len(body.outputs), "Scan", *operands[:own], body=body, num_scan_inputs=op.scanned
    )
