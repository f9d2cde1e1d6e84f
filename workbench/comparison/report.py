"""What a comparison found."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.common.files import PathLike
from workbench.common.wording import plural, printable, table
from workbench.comparison.structure import only_moves, op_type, tensor_name
from workbench.ir import DType, Graph, Location, Node, UnsupportedError
from workbench.ir.display import Displayable
from workbench.numerics import Verdict, Verdicts

if TYPE_CHECKING:
    from workbench.comparison.reproducer import Reproducer
    from workbench.comparison.tokens import TokenComparison

_MOST_NAMED = 12
_MOST_RANKED = 5


class Span(NamedTuple):
    """`low` and `high` span a tensor's finite elements."""

    low: float = math.nan
    high: float = math.nan
    nans: int = 0
    infinities: int = 0

    @staticmethod
    def of(array: np.ndarray | None) -> Span:
        if array is None or not array.size:
            return Span()
        numbers = array.astype(DType.of(array.dtype).widened.numpy, copy=False)
        low, high = float(numbers.min()), float(numbers.max())
        if math.isfinite(low) and math.isfinite(high):
            return Span(low, high)
        finite, nans = numbers[np.isfinite(numbers)], int(np.isnan(numbers).sum())
        ends = (float(finite.min()), float(finite.max())) if finite.size else (math.nan, math.nan)
        return Span(*ends, nans, numbers.size - finite.size - nans)


class ExportFault(NamedTuple):
    """`kind` is "length", "value", "branch", "dropout" or "batch_norm".

    `location` is the line at which Python read what was then baked in, if that was found.
    """

    kind: str
    text: str
    location: Location | None = None


class Trial(NamedTuple):
    """One comparison, with these `extents` for the symbols in the inputs' shapes."""

    extents: dict[str, int]
    verdict: Verdict
    remark: str = ""

    def __repr__(self) -> str:
        extents = ", ".join(f"{name} = {n}" for name, n in self.extents.items())
        return f"At {extents}: {self.verdict}." + f" {self.remark}" * bool(self.remark)


@dataclass(frozen=True)
class TensorReport:
    """One tensor, and the layer that computes it: `nodes`, of which `node` is the main one.

    `error` is the layer's own, with both sides on the same operands. `accumulated` is what the
    tensor shows when each side runs on its own values. `remark` says what is wrong, or why there
    was no verdict. `low` and `high` span the finite elements.
    """

    node: Node
    output: int
    kernel: str
    error: float
    verdict: Verdict
    low: float
    high: float
    nans: int
    infinities: int
    remark: str = ""
    accumulated: float = math.nan
    name: str = ""
    nodes: Sequence[Node] = ()
    reference: str = ""
    reference_nodes: Sequence[Node] = ()
    paired_by: str = ""
    _reproduce: Callable[[], Reproducer] | None = field(default=None, compare=False)
    fault: ExportFault | None = None
    _location: Location | None = None
    _module_path: str = ""

    @property
    def location(self) -> Location | None:
        """The line of Python: the file's, or else the one that a torch reference gives."""
        nodes = (self.node, *self.nodes, *reversed(self.reference_nodes))
        return self._location or next((x for node in nodes for x in node.locations), None)

    @property
    def module_path(self) -> str:
        return self._module_path or self.node.module_path

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.RIGHT

    @property
    def badness(self) -> tuple[bool, bool, float]:
        """A key that sorts the worst last."""
        return self.verdict is Verdict.WRONG, not self.ok, self.error

    @property
    def reproducer(self) -> Reproducer:
        """The layer of each side, with its inputs. The reference runs again, to get those."""
        if self._reproduce is None:
            raise UnsupportedError(f"{self.node} has no reproducer, as nothing is paired with it.")
        return self._reproduce()

    def save(self, folder: PathLike) -> Path:
        """Write model.onnx, reference.onnx and test_data_set_0/, as ONNX's own tests have them."""
        return self.reproducer.save(folder)

    def to_dict(self) -> dict[str, Any]:
        return {
            "node": self.node.name,
            "op": op_type(self.node),
            "module": self.module_path,
            "location": self.location and f"{self.location.file}:{self.location.line}",
            "fault": self.fault and self.fault.kind,
            "tensor": self.name,
            "verdict": str(self.verdict),
            "error": _figure(self.error),
            "accumulated": _figure(self.accumulated),
            "remark": self.remark,
            "nodes": layer_names(self.nodes),
            "kernel": self.kernel,
            "reference": self.reference,
            "reference_nodes": layer_names(self.reference_nodes),
            "paired_by": self.paired_by,
            **{key: _figure(getattr(self, key)) for key in Span._fields},
        }

    def __repr__(self) -> str:
        subject = f"{op_type(self.node)} node {self.node.name!r}"
        subject = f"kernel {self.kernel} for {self.node}" if self.kernel else subject
        if self.module_path:
            kernel = f"kernel {self.kernel} for " * bool(self.kernel)
            subject = f"{kernel}{op_type(self.node)} in {self.module_path}"
        counts = f"{self.nans} NaN, {self.infinities} infinite"
        span = "" if math.isnan(self.low) else f"range [{self.low:.4g}, {self.high:.4g}], "
        facts = f"error {self.error:.2g}, {span}{counts}"
        return f"{subject}: {facts}" + (f"; {self.remark}" if self.remark else "")


class OutputReport(NamedTuple):
    """One output of the whole model, with each side on its own values."""

    name: str
    verdict: Verdict
    error: float
    remark: str = ""

    def __repr__(self) -> str:
        if self.verdict is Verdict.NOT_CHECKED:
            return f"Output {self.name!r} is not checked: {self.remark}."
        fault = f"; {self.remark}" if self.remark else ""
        return f"Output {self.name!r} is {self.verdict}: error {self.error:.2g}{fault}."


class Unpaired(NamedTuple):
    """A tensor that only one side has. If a layer holds its node, it was checked with that."""

    node: Node
    output: int = 0

    @property
    def name(self) -> str:
        return tensor_name(self.node, self.output)

    def __repr__(self) -> str:
        return f"{self.name!r} of {op_type(self.node)} node {self.node.name!r}"


@dataclass(frozen=True)
class Comparison(Displayable):
    """`tensors` is in the order in which they were computed, and their nodes are `graph`'s.

    `metric` is "loss" if the two sides differ in precision, and else "distance". `labels` names
    the two sides. `generation` has the tokens of two decoders.
    """

    tensors: Sequence[TensorReport]
    graph: Graph
    reference_graph: Graph | None = None
    outputs: Sequence[OutputReport] = ()
    unpaired: Sequence[Unpaired] = ()
    unpaired_in_reference: Sequence[Unpaired] = ()
    metric: str = "distance"
    labels: tuple[str, str] = ("the model", "the interpreter")
    trials: Sequence[Trial] = ()
    generation: TokenComparison | None = None

    @property
    def first_bad_token(self) -> int | None:
        """Of two decoders: the first generated token that differs, counting from 0."""
        return self.generation.first_different if self.generation else None

    @property
    def first_bad(self) -> TensorReport | None:
        return next((row for row in self.tensors if row.verdict is Verdict.WRONG), None)

    @property
    def first_nonfinite(self) -> TensorReport | None:
        """Where NaN or infinity first appears, as it does when f16 overflows."""
        return next((row for row in self.tensors if row.nans or row.infinities), None)

    @property
    def ranking(self) -> list[TensorReport]:
        """The layers that have an error of their own, the largest first.

        A Reshape or a Transpose is left out unless it is wrong: it merely repeats a rounding.
        """
        rows = (row for row in self.tensors if row.error > 0)
        kept = (row for row in rows if not (row.ok and only_moves(row.node)))
        return sorted(kept, key=lambda row: -row.error)

    @property
    def verdicts(self) -> Verdicts:
        """Counts the tensors, and any output that is not right though no layer is to blame.

        Its `ok` is the all-clear.
        """
        odd = () if self.first_bad else (y for y in self.outputs if y.verdict is not Verdict.RIGHT)
        rows: list[TensorReport | OutputReport] = [*self.tensors, *odd]
        return Verdicts.of((row.verdict, row.remark) for row in rows)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, for JSON. An infinite error is "inf", and a missing one None."""
        verdicts, bad = self.verdicts, self.first_bad
        return {
            "version": 1,
            "model": self.labels[0],
            "reference": self.labels[1],
            "metric": self.metric,
            "ok": verdicts.ok,
            "right": verdicts.right,
            "wrong": verdicts.wrong,
            "not_checked": verdicts.not_checked,
            "first_bad": bad and bad.to_dict(),
            "generation": self.generation and self.generation.to_dict(),
            "trials": [trial._asdict() for trial in self.trials],
            "outputs": [y._asdict() | {"error": _figure(y.error)} for y in self.outputs],
            "tensors": [row.to_dict() for row in self.tensors],
            "unpaired": [tensor.name for tensor in self.unpaired],
            "unpaired_in_reference": [tensor.name for tensor in self.unpaired_in_reference],
        }

    def __repr__(self) -> str:
        lines = [self.headline, *self.findings, *self.output_lines, *self._unpaired_lines()]
        lines += self._trial_lines()
        if self.metric == "loss" and (ranking := self.ranking[:_MOST_RANKED]):
            rows = [
                (
                    row.module_path or row.node.name,
                    op_type(row.node),
                    f"{row.error:.2g}",
                    f"{row.accumulated:.2g}",
                )
                for row in ranking
            ]
            lines += table(("The layers that lose most", "op", "own", "accumulated"), rows)
        return "\n".join(map(printable, lines))

    @property
    def headline(self) -> str:
        verdicts, other = self.verdicts, self.labels[1]
        count = plural(len(self.tensors), "tensor")
        if not (verdicts.ok and verdicts.right > 1) or self.metric == "loss":
            return f"Against {other}, of {count}: {verdicts}."
        worst = max(row.error for row in self.tensors)
        return f"All {count} agree with {other}{f', to {worst:.2g}' if worst else ' exactly'}."

    @property
    def findings(self) -> list[str]:
        lines = []
        if bad := self.first_bad:
            lines.append(f"First to depart from {self.labels[1]}: {bad}")
            if bad.location:
                lines.append(f"It is at {bad.location}")
            if bad.fault and bad.fault.location not in (None, bad.location):
                lines.append(f"Python read that at {bad.fault.location}")
            if bad.reference_nodes:
                lines.append(f"The reference has there: {listed(bad.reference_nodes)}")
            if len(layer_names(bad.nodes)) > 1:
                lines.append(f"Its layer is: {listed(bad.nodes)}")
            elif not bad.module_path and (bad.kernel or bad.node.origins != (bad.node.name,)):
                lines.append(f"It comes from: {', '.join(bad.node.origins[:_MOST_NAMED])}")
        if odd := self.first_nonfinite:
            lines.append(f"First to hold NaN or infinity: {odd}")
        return lines

    @property
    def output_lines(self) -> list[str]:
        worst_first = sorted(self.outputs, key=lambda y: (y.verdict is Verdict.RIGHT, -y.error))
        lines = [*(self.generation.lines if self.generation else ()), *map(repr, worst_first[:3])]
        if rest := worst_first[3:]:
            lines.append(f"The other outputs: {Verdicts.of((y.verdict, y.remark) for y in rest)}.")
        return lines

    def _trial_lines(self) -> list[str]:
        lines = [repr(trial) for trial in self.trials if trial.extents]
        if len(lines) == 1 and not self.verdicts.wrong:
            return [f"{lines[0]} A baked length shows only at others: try `other_extents=True`."]
        return lines if len(lines) > 1 else []

    def _unpaired_lines(self) -> list[str]:
        if not (self.unpaired or self.unpaired_in_reference):
            return []
        counts = f"{plural(len(self.unpaired), 'tensor')} of the model"
        return [f"Not paired: {counts}, and {len(self.unpaired_in_reference):,} of the reference."]


def layer_names(nodes: Sequence[Node]) -> list[str]:
    """One name for each node of the file, which the reader may have made several of."""
    return list(dict.fromkeys(n.origin.name if n.origin.source else n.name for n in nodes))


def listed(nodes: Sequence[Node]) -> str:
    kinds = {layer_names([node])[0]: op_type(node) for node in nodes}
    paths = {layer_names([node])[0]: node.module_path for node in nodes}
    shown = [f"{op} in {paths[x]}" if paths[x] else f"{op} {x!r}" for x, op in kinds.items()]
    shown = shown[-3:] if len(shown) > _MOST_NAMED else shown
    return f"{len(kinds)} nodes, which end in " * (len(kinds) > len(shown)) + ", ".join(shown)


def _figure(number: float) -> float | str | None:
    return None if math.isnan(number) else number if math.isfinite(number) else str(number)
