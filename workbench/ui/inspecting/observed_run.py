"""One run of the interpreter that looks at every value, and finds where NaN and infinity arise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench import ops
from workbench.ir import (
    Graph,
    Node,
    NodePath,
    Ref,
    Result,
    RunError,
    Terminal,
    UnsupportedError,
    WorkbenchError,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.ir.paths import Address
from workbench.ops.control import ControlFlow
from workbench.ui.inspecting.values import Summary, Tally, count_nonfinite


class Onset(NamedTuple):
    """A node that gave NaN, or infinity, in so many `elements` of `size`, and was given none.

    `iterations` has a number for each loop around it, the outermost first.
    """

    path: NodePath
    elements: int
    size: int
    iterations: tuple[int, ...]
    reads_infinity: bool


class Failure(NamedTuple):
    path: NodePath
    message: str


@dataclass
class ObservedRun:
    """`nans` and `infinities` are in running order, but NaNs that reach an output come first."""

    nans: list[Onset] = field(default_factory=list)
    infinities: list[Onset] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    reach_outputs: frozenset[Address] = frozenset()  # of the onsets of NaN
    causes: dict[Address, frozenset[Address]] = field(default_factory=dict)  # of each node's NaN
    tallies: dict[tuple[Address, int], Tally] = field(default_factory=lambda: defaultdict(Tally))

    @property
    def first_nan(self) -> Node | None:
        return self.nans[0].path.node if self.nans else None

    def summary(self, path: NodePath, output: int = 0) -> Summary | None:
        """None for a constant, and for a node that did not run."""
        tally = self._tally(path, output)
        return tally.summary() if tally else None

    def times_run(self, path: NodePath) -> int:
        tally = self._tally(path, 0)
        return tally.arrays if tally else 0

    def _tally(self, path: NodePath, output: int) -> Tally | None:
        return self.tallies.get((path.address, output))


def observe_run(graph: Graph, inputs: Arrays) -> ObservedRun:
    """A node that fails ends only what depends on it."""
    observer = _Observer()
    outputs = observer.run(graph, inputs, _Place())
    found = observer.found
    found.reach_outputs = frozenset().union(*(y.causes for y in outputs if y))
    found.nans = sorted(
        observer.nans.values(), key=lambda s: s.path.address not in found.reach_outputs
    )
    found.infinities = list(observer.infinities.values())
    return found


class _Value(NamedTuple):
    """`causes` has the addresses of the nodes where the NaNs in this array may have arisen."""

    array: np.ndarray
    causes: frozenset[Address]
    has_infinity: bool


class _Place(NamedTuple):
    """Where a graph is being run: at the top, or as a body that `causes` can enter."""

    owner: NodePath | None = None
    body: int = 0
    iterations: tuple[int, ...] = ()
    causes: frozenset[Address] = frozenset()


class _BodyFailed(Exception):
    """Ends the owner of a body. The failure inside it has been recorded."""


class _Observer:
    def __init__(self) -> None:
        self.found = ObservedRun()
        self.nans: dict[Address, Onset] = {}
        self.infinities: dict[Address, Onset] = {}
        self._constants: dict[Address, _Value] = {}  # looked at once, even in a loop

    def run(self, graph: Graph, inputs: Arrays, place: _Place) -> list[_Value | None]:
        values: dict[Ref, _Value] = {}
        for node, array in zip(graph.parameters, inputs, strict=True):
            path = NodePath(node, graph, place.owner, place.body)
            is_handed_in = place.owner is not None
            (values[Ref(node.id)],) = self._look(
                path, [np.asarray(array)], place, place.causes, is_handed_in
            )
        for node, expired in graph.schedule:
            if all(ref in values for ref in node.inputs):
                path = NodePath(node, graph, place.owner, place.body)
                outputs = self._attempt(path, [values[ref] for ref in node.inputs], place)
                values.update(zip(node.outputs, outputs, strict=False))
            for ref in expired:
                values.pop(ref, None)
        return [values.get(Ref(node.id)) for node in graph.results]

    def _attempt(self, path: NodePath, operands: list[_Value], place: _Place) -> list[_Value]:
        """The node's outputs, or none if it fails."""
        try:
            return self._evaluate(path, operands, place)
        except _BodyFailed:
            pass
        except (WorkbenchError, ValueError, MemoryError) as error:
            if all(known.path != path for known in self.found.failures):
                self.found.failures.append(Failure(path, str(error.__cause__ or error)))
        return []

    def _evaluate(self, path: NodePath, operands: list[_Value], place: _Place) -> list[_Value]:
        node = path.node
        if isinstance(node.op, Terminal) and not isinstance(node.op, Result):
            return [self._constant(path)]
        causes = frozenset().union(*(x.causes for x in operands))
        reads_infinity = any(x.has_infinity for x in operands)
        iteration = 0

        def run_body(body: Graph, arguments: Arrays) -> Arrays:
            nonlocal causes, reads_infinity, iteration
            is_loop = isinstance(node.op, ops.Loop | ops.Scan)
            position = list(node.op.bodies.values()).index(body)
            iterations = place.iterations + (iteration,) * is_loop
            iteration += 1
            results = self.run(body, arguments, _Place(path, position, iterations, causes))
            given = [y for y in results if y]
            if len(given) < len(results):
                raise _BodyFailed
            causes = causes.union(*(y.causes for y in given))
            reads_infinity |= any(y.has_infinity for y in given)
            return [y.array for y in given]

        outputs = _execute(node, [x.array for x in operands], run_body)
        return self._look(path, outputs, place, causes, reads_infinity)

    def _constant(self, path: NodePath) -> _Value:
        (array,) = evaluate_node(path.node, [])
        if path.address not in self._constants:
            value = self._trace(path, array, count_nonfinite(array), _Place(), frozenset(), False)
            # The array is not kept: a folded weight may have been computed just now.
            self._constants[path.address] = value._replace(array=np.empty(0))
        return self._constants[path.address]._replace(array=array)

    def _look(
        self,
        path: NodePath,
        arrays: Arrays,
        place: _Place,
        causes: frozenset[Address],
        reads_infinity: bool,
    ) -> list[_Value]:
        counts = [self.found.tallies[path.address, i].add(y) for i, y in enumerate(arrays)]
        pairs = zip(arrays, counts, strict=True)
        return [self._trace(path, y, count, place, causes, reads_infinity) for y, count in pairs]

    def _trace(
        self,
        path: NodePath,
        array: np.ndarray,
        counts: tuple[int, int],
        place: _Place,
        causes: frozenset[Address],
        reads_infinity: bool,
    ) -> _Value:
        """Record the node as the onset of whatever it gave and was not given."""
        nans, infinities = counts
        for onsets, count, was_given in (
            (self.nans, nans, causes),
            (self.infinities, infinities, reads_infinity),
        ):
            if count and not was_given:
                onset = Onset(path, count, array.size, place.iterations, reads_infinity)
                onsets.setdefault(path.address, onset)
        causes = (causes or frozenset([path.address])) if nans else frozenset()
        if causes:
            self.found.causes[path.address] = causes.union(self.found.causes.get(path.address, ()))
        return _Value(array, causes, infinities > 0)


def _execute(node: Node, arrays: Arrays, run_body: Callable[[Graph, Arrays], Arrays]) -> Arrays:
    """As `evaluate_node`, but bodies go through `run_body`."""
    op, bodies = node.op, list(node.op.bodies.values())
    if bodies and isinstance(op, ControlFlow):
        return op.execute_on_host(run_body, *arrays)
    if isinstance(op, ops.Scan) and len(arrays[op.carried]):
        return _scan(op, arrays, run_body)
    if op.inlines_body:
        return run_body(bodies[0], arrays)
    if not op.can_evaluate:
        raise UnsupportedError("This op is unsupported, so it cannot run.")
    return evaluate_node(node, arrays)


def _scan(op: ops.Scan, arrays: Arrays, run_body: Callable[[Graph, Arrays], Arrays]) -> Arrays:
    """Scan itself runs a copy of its body, whose nodes are not the ones on show."""
    last = op.carried + op.scanned
    state, scanned = arrays[: op.carried], arrays[op.carried : last]
    if len({len(x) for x in scanned}) > 1:
        raise RunError("the scanned operands differ in length")
    rows: list[Sequence[np.ndarray]] = []
    for slices in zip(*scanned, strict=True):
        outputs = run_body(op.body, [*state, *slices, *arrays[last:]])
        state = outputs[: op.carried]
        rows.append(outputs[op.carried :])
    return [*state, *map(np.stack, zip(*rows, strict=True))]
