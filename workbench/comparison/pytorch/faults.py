"""Naming the usual faults of an export.

A baked length or branch is named only on evidence: the module is run with that fault put into
it, and must then give what the file gives.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.comparison.judging import Judge
from workbench.comparison.pytorch.recording import ModuleReference
from workbench.comparison.report import ExportFault
from workbench.comparison.sides import Side
from workbench.formats.pytorch.calling import as_array
from workbench.formats.pytorch.tracing import Read, traced
from workbench.ir import Constant, Location, Node, RunError, evaluate_graph
from workbench.ir.evaluation import Arrays
from workbench.numerics import Verdict

_MOST_LINES = 6
_MOST_NUMBERS = 10  # tried for one line; each takes a run of the module
_LONGEST_LIST = 8  # elements of a constant that may be a shape
_LARGEST_EXTENT = 2**20


def is_training_dropout(node: Node) -> bool:
    """For a random node. Torch's own exporter may spell Dropout out, and then says what it was."""
    return any(
        source.op_type == "Dropout" or "dropout" in source.properties.get("namespace", "").lower()
        for source in node.source_nodes
    )


def training_dropout(reference: ModuleReference) -> ExportFault:
    text = "Dropout was left in training mode"
    if any(record.name.startswith(("bernoulli", "native_dropout")) for record in reference.records):
        text += ", and the module ignores `eval()` too: pass `training=self.training`"
    return ExportFault("dropout", text)


def training_batch_norm(nodes: Sequence[Node]) -> ExportFault | None:
    for source in (source for node in nodes for source in node.source_nodes):
        is_training = source.attributes.get("training_mode") or len(source.outputs) > 1
        if source.op_type == "BatchNormalization" and is_training:
            text = "BatchNorm was left in training mode, so it uses each batch's own statistics"
            return ExportFault("batch_norm", text)
    return None


class BakedIn:
    """The search for what was fixed at tracing. `nodes` is the wrong layer, at the line `near`."""

    def __init__(
        self,
        side: Side,
        reference: ModuleReference,
        judge: Judge,
        nodes: Sequence[Node],
        near: Location | None,
    ) -> None:
        self._side, self._reference, self._judge = side, reference, judge
        self._feed, self._nodes = reference.feed, nodes
        self._functions = [(x.file, x.function) for x in near.stack] if near else []

    def find(self) -> ExportFault | None:
        reads = sorted(
            dict.fromkeys(traced(self._feed.module, self._feed.arguments).reads), key=self._distance
        )
        branches = [read for read in reads if isinstance(read.value, bool)]
        numbers = [read for read in reads if not isinstance(read.value, bool)]
        if self._outputs is None:
            return self._of_failure(numbers)
        for location in list(dict.fromkeys(read.location for read in branches))[:_MOST_LINES]:
            if self._explains(_inverted_at(location)):
                text = "a branch was baked in at tracing: the file always goes the other way"
                return ExportFault("branch", text, location)
        for read in numbers[:_MOST_LINES]:
            # A line may run in each layer, and several lines may read the one length.
            alike = [other for other in numbers if other.value == read.value]
            groups = [[read], alike] if len(alike) > 1 and read == alike[0] else [[read]]
            for number, group in itertools.product(self._numbers_for(read), groups):
                if self._explains(_replaced(group, number)):
                    return _baked_number(read, number)
        return None

    def _distance(self, read: Read) -> int:
        function = read.location.file, read.location.function
        return [*self._functions, function].index(function)

    @cached_property
    def _outputs(self) -> Arrays | None:
        try:
            return evaluate_graph(self._side.graph, self._feed.arrays, self._side.evaluate)
        except RunError:
            return None

    def _explains(self, result: Callable[[Read], Any]) -> bool:
        leaves = traced(self._feed.module, self._feed.arguments, result).outputs or {}
        links, outputs = self._reference.output_leaves, self._outputs or []
        if not links or not leaves.keys() >= set(links.values()):
            return False
        pairs = [(outputs[place], as_array(leaves[leaf])) for place, leaf in links.items()]
        plain = [self._reference.outputs[self._side.graph.output_names[place]] for place in links]
        # A fault that does not reach the outputs would be explained by anything.
        before = zip((ours for ours, _ in pairs), map(self._reference.peek, plain), strict=True)
        return all(itertools.starmap(self._agree, pairs)) and not all(
            itertools.starmap(self._agree, before)
        )

    def _agree(self, ours: np.ndarray, theirs: np.ndarray) -> bool:
        return self._judge.output(ours.astype(theirs.dtype), theirs).verdict is not Verdict.WRONG

    def _of_failure(self, numbers: list[Read]) -> ExportFault | None:
        """The file cannot run where the module can. It has no outputs to go by."""
        graph = self._side.graph
        if not any(node.type.symbols for node in graph.parameters) or self._fails_on_values:
            return None
        extents = {n for array in self._feed.arrays for n in array.shape}
        for read in sorted(numbers, key=lambda read: read.value not in extents)[:_MOST_LINES]:
            if self._distance(read) < len(self._functions):
                fails = _replaced([read], read.value - 1), _replaced([read], read.value + 1)
                runs = (traced(self._feed.module, self._feed.arguments, each) for each in fails)
                if any(run.outputs is None for run in runs):
                    return ExportFault("length", "a length was baked in at tracing", read.location)
        return ExportFault("length", "a length was baked in: it fits other extents than these")

    @property
    def _fails_on_values(self) -> bool:
        """An index out of range is not a matter of shapes."""
        return any(node.op.label.startswith(("Gather", "Scatter")) for node in self._nodes[-1:])

    def _numbers_for(self, read: Read) -> list[float]:
        """What the read may have given at tracing, going by the constants of the wrong layer."""
        found: list[float] = []
        for held in self._held_numbers():
            if held and math.isfinite(held):
                found += [held, 1 / held, held * held, 1 / held / held, held - 1, held + 1]
        if isinstance(read.value, int) or float(read.value).is_integer():
            whole = (x for x in found if 0 < x < _LARGEST_EXTENT)
            found = [round(x) for x in whole if math.isclose(x, round(x), rel_tol=1e-5)]
            found = list(dict.fromkeys(found))[: _MOST_NUMBERS - 2] + self._trip_counts()
        return [x for x in dict.fromkeys(found) if x != read.value][:_MOST_NUMBERS]

    def _trip_counts(self) -> list[float]:
        """An unrolled loop leaves no constant, but copies of its nodes, or one that joins them."""
        last = self._nodes[-1]
        return [self._side.graph.op_counts()[last.op.label], len(last.inputs)]

    def _held_numbers(self) -> Iterator[float]:
        graph = self._side.graph
        for node in reversed(self._nodes):
            for operand in (graph.nodes[ref.node] for ref in node.inputs):
                if isinstance(operand.op, Constant):
                    shape = operand.type.static_shape
                    is_short = math.prod(shape) <= _LONGEST_LIST
                    yield from map(float, operand.op.tensor.array.flat if is_short else shape)
            for value in node.op.attributes.values():
                items = value if isinstance(value, tuple) else (value,)
                yield from (x for x in items if type(x) in (int, float) and abs(x) != 1)


def _inverted_at(location: Location) -> Callable[[Read], Any]:
    def result(read: Read) -> Any:
        is_it = read.location == location and isinstance(read.value, bool)
        return not read.value if is_it else read.value

    return result


def _replaced(reads: Sequence[Read], number: float) -> Callable[[Read], Any]:
    return lambda read: number if read in reads and type(read.value) is not bool else read.value


def _baked_number(read: Read, number: float) -> ExportFault:
    kind = "length" if isinstance(number, int) else "value"
    facts = f"the file has {number:g} where Python reads {read.value:g}"
    text = f"a {kind} was baked in at tracing: {facts}"
    return ExportFault(kind, text, read.location)
