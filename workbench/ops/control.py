"""Control flow. A body is a closed graph: all that it reads from outside is an operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.common.wording import plural
from workbench.ir import (
    Dim,
    DType,
    FusedOp,
    Graph,
    GraphError,
    MultiOutputOp,
    Parameter,
    RunError,
    TensorType,
    Terminal,
    Types,
    Value,
    dims,
    evaluate_graph,
    inline,
    require,
)
from workbench.ir.evaluation import Arrays, Datum
from workbench.ir.types import same_dim, same_dtype
from workbench.ops.indexing import Gather
from workbench.ops.shapes import shape_tensor

RunBody = Callable[[Graph, Sequence[Datum]], Sequence[Datum]]
UNLIMITED = 2**63 - 1  # as a trip count


class ControlFlow(MultiOutputOp, abstract=True):
    """The host drives it, and a backend supplies the function that runs its bodies."""

    family = "control"
    widens = False
    data_dependent = True

    @property
    def effectful(self) -> bool:
        return _has_effects(self.bodies)

    def execute(self, run: RunBody, *inputs: Datum) -> Sequence[Datum]:
        """The outputs. Tensors that are only handed on are never read, so can stay on a device."""
        raise NotImplementedError

    def evaluate(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return self.execute_on_host(evaluate_graph, *inputs)

    def execute_on_host(
        self, run: Callable[[Graph, Arrays], Arrays], *inputs: np.ndarray
    ) -> Arrays:
        """`execute`, where every tensor is a NumPy array."""
        outputs = self.execute(lambda body, data: run(body, list(map(np.asarray, data))), *inputs)
        return list(map(np.asarray, outputs))


class If(ControlFlow):
    """Runs one of two bodies on the operands that follow the condition."""

    then_body: Graph
    else_body: Graph

    @property
    def bodies(self) -> dict[str, Graph]:
        return {"then_body": self.then_body, "else_body": self.else_body}

    def infer(self, condition: TensorType, *operands: TensorType) -> Types:
        require(condition.dtype in (DType.bool, DType.unknown), "the condition must be boolean")
        counts = {len(body.results) for body in self.bodies.values()}
        require(len(counts) == 1, "the branches give different numbers of outputs")
        if condition.integers is not None:
            return _body_types(
                self.then_body if condition.integers[0] else self.else_body, operands
            )
        try:
            first = _body_types(self.then_body, operands)
        except GraphError:  # the condition may be what guards this branch against such operands
            return _body_types(self.else_body, operands)
        try:
            second = _body_types(self.else_body, operands)
        except GraphError:
            return first
        return [either(a, b) for a, b in zip(first, second, strict=True)]

    def execute(self, run: RunBody, *inputs: Datum) -> Sequence[Datum]:
        return run(self.then_body if np.asarray(inputs[0]).item() else self.else_body, inputs[1:])


class Loop(ControlFlow):
    """Runs its body while a condition holds, at most `trip_count` times.

    The operands are the trip count, the condition, `carried` initial values, and any others. The
    body takes the iteration's number in place of the trip count. It gives the next condition, the
    next carried values, and any others, which are stacked. The outputs are all but the condition.
    """

    body: Graph
    carried: int

    @property
    def bodies(self) -> dict[str, Graph]:
        return {"body": self.body}

    def infer(self, trip_count: TensorType, condition: TensorType, *operands: TensorType) -> Types:
        require(len(self.body.results) > self.carried, "the body gives too few outputs")
        fixed = [TensorType(DType.i64, ()), TensorType(DType.bool, (), (1,))]
        state, outputs = _steady_types(self.body, fixed, operands, self.carried, skip=1)
        (count,) = trip_count.content or (None,)
        always = condition.integers == outputs[0].integers == (1,)
        steps = dims.maximum(count, 0) if always and count is not None else dims.unknown_dim()
        return [*state, *(_stacked(t, steps) for t in outputs[1 + self.carried :])]

    def execute(self, run: RunBody, *inputs: Datum) -> Sequence[Datum]:
        limit, going = (np.asarray(x).item() for x in inputs[:2])
        state, others = inputs[2 : 2 + self.carried], inputs[2 + self.carried :]
        rows: list[Sequence[Any]] = []
        while going and len(rows) < limit:
            outputs = run(
                self.body, [np.array(len(rows), np.int64), np.array(True), *state, *others]
            )
            going, state = np.asarray(outputs[0]).item(), tuple(outputs[1 : 1 + self.carried])
            rows.append([np.array(y) for y in outputs[1 + self.carried :]])
        if not rows:
            return [*state, *self._empty_stacks(inputs[2:])]
        if any(len({y.shape for y in column}) > 1 for column in zip(*rows, strict=True)):
            raise RunError("an output that is stacked changes its shape between iterations")
        return [*state, *map(np.stack, zip(*rows, strict=True))]

    def _empty_stacks(self, operands: Sequence[Any]) -> list[np.ndarray]:
        types = [TensorType(DType.of(x.dtype), tuple(x.shape)) for x in operands]
        outputs = _body_types(self.body, [p.type for p in self.body.parameters[:2]] + types)
        return [
            np.empty((0, *(n if isinstance(n, int) else 0 for n in t.dims or ())), t.dtype.numpy)
            for t in outputs[1 + self.carried :]
        ]


class Scan(FusedOp, MultiOutputOp):
    """Runs its body once for each index of the first axis of `scanned` operands.

    The operands are `carried` initial values, the scanned ones, and any others. The body gives the
    next carried values and any others, which are stacked.
    """

    family = "control"
    widens = False
    body: Graph
    carried: int
    scanned: int = 1

    @property
    def bodies(self) -> dict[str, Graph]:
        return {"body": self.body}

    @property
    def effectful(self) -> bool:
        return _has_effects(self.bodies)

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return [t.dtype for t in self.body.output_types]

    def infer(self, *inputs: TensorType) -> Types:
        first, last = self.carried, self.carried + self.scanned
        require(first < last <= len(inputs), "it has nothing to scan")
        require(all(t.rank for t in inputs[first:last]), "a scalar cannot be scanned")
        steps = inputs[first].shape[0]
        for other in inputs[first:last]:
            steps = same_dim(steps, other.shape[0], "the lengths of the scanned operands")
        rows = [t.with_shape(t.shape[1:]) for t in inputs[first:last]]
        operands = [*inputs[:first], *rows, *inputs[last:]]
        state, outputs = _steady_types(self.body, [], operands, self.carried, skip=0)
        return [*state, *(_stacked(t, steps) for t in outputs[self.carried :])]

    def decompose(self, *inputs: Value) -> Sequence[Value]:
        first, last = self.carried, self.carried + self.scanned

        def step(index: Value, going: Value, *operands: Value) -> list[Value]:
            rows = [Gather(0)(x, index) for x in operands[first:last]]
            return [going, *inline(self.body, [*operands[:first], *rows, *operands[last:]])]

        steps = shape_tensor(inputs[first].shape[:1], inputs[first], shape=())
        return ops.loop(step, steps, inputs[:first], inputs[first:])


def either(a: TensorType, b: TensorType) -> TensorType:
    """A type that covers both."""
    dtype = same_dtype(a, b)
    if a.dims is None or b.dims is None or a.rank != b.rank:
        return TensorType(dtype, None)
    pairs = zip(a.shape, b.shape, strict=True)
    return TensorType(dtype, tuple(m if m == n else dims.unknown_dim() for m, n in pairs))


def steady_state(initial: Types, advance: Callable[[Types], Types]) -> list[TensorType]:
    """Widen the types of carried values until they cover what `advance` makes of them."""
    state = [t.plain() for t in initial]
    widened: set[Dim] = set()

    def covers(wide: TensorType, narrow: TensorType) -> bool:
        if wide.dims is None or narrow.dims is None or wide.rank != narrow.rank:
            return wide.dims is None
        return all(m == n or m in widened for m, n in zip(wide.shape, narrow.shape, strict=True))

    while True:
        pairs = list(zip(state, advance(state), strict=True))
        for now, after in pairs:
            same_dtype(now, after)
        if all(covers(*pair) for pair in pairs):
            return state
        state = [now if covers(now, after) else either(now, after) for now, after in pairs]
        fresh = {dim for t in state for dim in t.dims or ()}
        widened |= fresh - {dim for now, _ in pairs for dim in now.dims or ()}


def _steady_types(
    body: Graph, fixed: Types, operands: Types, carried: int, skip: int
) -> tuple[Types, Types]:
    """The types of the carried values, and of all the body's outputs."""
    outputs: list[TensorType] = []

    def advance(state: Types) -> Types:
        outputs[:] = _body_types(body, [*fixed, *state, *operands[carried:]])
        return outputs[skip : skip + carried]

    return steady_state(operands[:carried], advance), outputs


def _body_types(body: Graph, inputs: Types) -> list[TensorType]:
    count = len(body.parameters)
    require(len(inputs) == count, f"a body takes {plural(count, 'input')}, not {len(inputs)}")
    return [y.type for y in inline(body, [Parameter(t)() for t in inputs])]


def _stacked(row: TensorType, steps: Dim) -> TensorType:
    return TensorType(row.dtype, None if row.dims is None else (steps, *row.dims))


def _has_effects(bodies: dict[str, Graph]) -> bool:
    nodes = (node for body in bodies.values() for node in body.nodes.values())
    return any(node.op.effectful and not isinstance(node.op, Terminal) for node in nodes)
