"""What `reduce` gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

from workbench.common.files import PathLike
from workbench.common.wording import plural, printable
from workbench.comparison.reproducer import Reproducer
from workbench.comparison.structure import downstream_of_random, op_type
from workbench.formats.arrays import write_npz
from workbench.ir import Graph, WorkbenchError, evaluate_graph
from workbench.ir.table import with_bodies
from workbench.reduction.case import node_count, unit_of
from workbench.reduction.recording import interpret
from workbench.runtime.inputs import given_inputs

INTERRUPT, OUT_OF_TRIES = "interrupted", "out of tries"
_NODES_SHOWN = 12
_LONGEST_SYMPTOM = 400


@dataclass(frozen=True, repr=False)
class Reduction:
    """`graph` fails on `inputs`, which are a dict if the model's were one, and else a list.

    `stopped` is why the search ended early, or None. `mishaps` counts the tries that gave no
    answer, by cause. `made_up` has the op of each node whose values had to be made up, by name.
    """

    graph: Graph
    inputs: Any
    source: Graph
    tries: int
    symptom: str
    stopped: str | None
    mishaps: Counter[str]
    made_up: Mapping[str, str]

    @property
    def node_count(self) -> int:
        """As the ONNX file counts them, with those in bodies and without constants."""
        return node_count(self.graph)

    def save(self, folder: PathLike) -> Path:
        """model.onnx and test_data_set_0/, as in ONNX's own tests, and the inputs as inputs.npz.

        The expected outputs are the interpreter's. There are none if it cannot give them.
        """
        graph, arrays = self.graph, given_inputs(self.graph, self.inputs)
        try:
            is_random = bool(downstream_of_random(graph))
            expected = [] if is_random else evaluate_graph(graph, arrays, interpret)
        except WorkbenchError:
            expected = []
        root = Reproducer(graph, None, arrays, expected).save(folder)
        write_npz(root / "inputs.npz", dict(zip(graph.input_names, arrays, strict=True)))
        return root

    def __repr__(self) -> str:
        tries = "1 try" if self.tries == 1 else f"{self.tries:,} tries"
        sizes = f"{plural(node_count(self.source), 'node')} to {self.node_count:,}"
        lines = [
            f"Reduced {sizes} in {tries}"
            + f", then stopped: {self.stopped}" * bool(self.stopped)
            + "."
        ]
        arrays = given_inputs(self.graph, self.inputs)
        rows = [
            f"  input {node.name}: {node.type.with_shape(array.shape)}"
            for node, array in zip(self.graph.parameters, arrays, strict=True)
        ]
        units = {unit_of(node): node for node in with_bodies(self.graph.order)}
        nodes = [node for unit, node in units.items() if unit is not None]
        lines += rows[:_NODES_SHOWN]
        lines += [f"  {op_type(node)} {node.name}" for node in nodes[:_NODES_SHOWN]]
        if len(nodes) > _NODES_SHOWN:
            lines.append(f"  and {len(nodes) - _NODES_SHOWN:,} more")
        if self.symptom:
            lines.append(f"It fails: {shorten(self.symptom, _LONGEST_SYMPTOM, placeholder=' ...')}")
        if self.mishaps:
            counts = ", ".join(f"{count} {cause}" for cause, count in self.mishaps.items())
            lines.append(f"Tries that gave no answer: {counts}.")
        if self.made_up:
            kinds = ", ".join(dict.fromkeys(self.made_up.values()))
            lines.append(f"Nothing could run {kinds}, so the values behind are made up.")
        return "\n".join(map(printable, lines))
