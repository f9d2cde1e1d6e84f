"""Whether a saved ONNX file is valid, and runs on other engines as its source does."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from workbench import numerics
from workbench.analysis.branches import inputs_for_other_branches
from workbench.analysis.inputs import given_or_valid_inputs
from workbench.backends.peers import PEERS, PeerSession, installed_peers
from workbench.common.files import PathLike, as_path
from workbench.common.wording import amount, duration, printable
from workbench.formats.loading import load_graph
from workbench.formats.onnx import write_onnx
from workbench.ir import Constant, DType, Graph, InputError, WorkbenchError, evaluate_graph
from workbench.numerics import Agreement, Verdict
from workbench.numerics.tolerance import may_round_to_int8
from workbench.rewrite import Trace

_LEAST_PAIRS, _MOST_PAIRS = 4, 400
_Arrays = Sequence[np.ndarray]
_Run = Callable[[dict[str, np.ndarray]], _Arrays]


@dataclass(frozen=True)
class Finding:
    """The verdict of one check. A peer's has the `error`, and the times if both files ran.

    `latency_ratio` is the median, over pairs of runs, of the file's time over the source's.
    """

    name: str
    verdict: Verdict
    summary: str
    error: float | None = None
    source_seconds: float | None = None
    seconds: float | None = None
    latency_ratio: float | None = None

    def __repr__(self) -> str:
        text = f"{self.name}: {self.verdict}, {self.summary}"
        if self.seconds is None or self.source_seconds is None:
            return text
        times = f"{duration(self.source_seconds)} -> {duration(self.seconds)}"
        return f"{text}; latency {times} ({self.latency_ratio:.2f} times)"


@dataclass(frozen=True)
class FileReport:
    """What `check_file` found. The sizes include weights in other files."""

    source_bytes: int
    bytes: int
    findings: tuple[Finding, ...]

    @property
    def first_bad(self) -> Finding | None:
        return next((each for each in self.findings if each.verdict is Verdict.WRONG), None)

    @property
    def ok(self) -> bool:
        """Whether every check ran, and found the file right."""
        return all(each.verdict is Verdict.RIGHT for each in self.findings)

    def __getitem__(self, name: str) -> Finding:
        return {each.name: each for each in self.findings}[name]

    def __repr__(self) -> str:
        sizes = f"{amount(self.source_bytes, 'B')} -> {amount(self.bytes, 'B')}"
        lines = [f"size: {sizes} ({self.bytes / self.source_bytes:.3f} times)"]
        return "\n".join(map(printable, lines + [repr(each) for each in self.findings]))


class BadFileError(WorkbenchError):
    """The file would be invalid, unreadable or wrong, so it was not saved."""

    def __init__(self, path: Path, report: FileReport) -> None:
        super().__init__(f"{path} is not saved, as the file fails its check. {report.first_bad}")
        self.report = report


def save_checked(
    item: Graph | Trace,
    path: PathLike,
    source: PathLike | None = None,
    inputs: Any = None,
    *,
    opset: int | None = None,
    max_error: float | None = None,
) -> FileReport:
    """See `workbench.save_checked`."""
    trace, target = item if isinstance(item, Trace) else Trace(item), as_path(path)
    if target.suffix.lower() != ".onnx":
        raise InputError(f"Only an .onnx file can be run on other engines, not {target.name}.")
    if any(record.changes_values for record in trace.passes) and max_error is None:
        max_error = numerics.MAX_ERROR
    with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as folder:
        candidate, original = Path(folder, "saved.onnx"), Path(folder, "source.onnx")
        write_onnx(trace.graph, candidate, opset)
        if source is None:
            write_onnx(trace.source, original)
        check = _Check(candidate, as_path(source or original), trace.source, inputs, max_error)
        report = check.report()
    if report.first_bad:
        raise BadFileError(target, report)
    write_onnx(trace.graph, target, opset)  # the same bytes, with the care that replacing needs
    return report


def check_file(
    path: PathLike,
    source: PathLike,
    inputs: Any = None,
    *,
    max_error: float | None = None,
    seconds: float = 1.0,
) -> FileReport:
    """See `workbench.check_file`."""
    saved, original = as_path(path), as_path(source)
    if not saved.is_file():
        raise InputError(f"There is no file {saved} to check.")
    return _Check(saved, original, load_graph(original), inputs, max_error, seconds).report()


def is_onnx(path: PathLike) -> bool:
    """Whether other engines can be given this model file as it is."""
    return _structure(as_path(path)) is not None


class _Check:
    def __init__(
        self,
        saved: Path,
        source: Path,
        graph: Graph,
        inputs: Any,
        max_error: float | None,
        seconds: float = 1.0,
    ) -> None:
        self.saved, self.source, self.graph = saved, source, graph
        self.max_error, self.seconds = max_error, seconds
        arrays = given_or_valid_inputs(graph, inputs)
        others, self.missed = inputs_for_other_branches(graph, arrays)
        self.feed, *self.other_feeds = (
            dict(zip(graph.input_names, each, strict=True)) for each in (arrays, *others)
        )

    def report(self) -> FileReport:
        if (original := _structure(self.source)) is None:
            raise InputError(f"The source {self.source} is not an ONNX file.")
        if (model := _structure(self.saved)) is None:
            findings = [Finding("checker", Verdict.WRONG, "it is not an ONNX file")]
        else:
            installed = installed_peers()
            absent = (Verdict.NOT_CHECKED, "it is not installed")
            peers = [self._on(n) if n in installed else Finding(n, *absent) for n in PEERS]
            findings = [self._validity(), _interface(model, original), *peers]
            if all(each.verdict is Verdict.NOT_CHECKED for each in peers):
                findings.append(self._read_back())
            if self.missed:
                findings.append(Finding("bodies", Verdict.NOT_CHECKED, self.missed))
        sizes = _bytes(self.source, original), _bytes(self.saved, model)
        return FileReport(*sizes, tuple(findings))

    def _validity(self) -> Finding:
        if (complaint := _complaint(self.saved)) is None:
            return Finding("checker", Verdict.RIGHT, "the file is valid")
        if earlier := _complaint(self.source):
            return Finding("checker", Verdict.NOT_CHECKED, f"it refuses the source too: {earlier}")
        return Finding("checker", Verdict.WRONG, complaint)

    def _on(self, name: str) -> Finding:
        try:
            peer = PEERS[name]()
            before = peer.open_session(self.source)
            expected = before.run(self.feed)
        except WorkbenchError as error:
            return Finding(name, Verdict.NOT_CHECKED, f"the source does not run: {_gist(error)}")
        try:
            after = peer.open_session(self.saved)
            actual = after.run(self.feed)
        except WorkbenchError as error:
            return Finding(name, Verdict.WRONG, f"only the source runs: {_gist(error)}")
        found = self._judged(actual, expected, lambda: before.run(self.feed))
        if found.verdict is not Verdict.WRONG:
            found = self._fault_in_other_branches(before.run, after.run) or found
        finding = Finding(name, found.verdict, found.summary, found.error)
        return self._timed(finding, before, after)

    def _fault_in_other_branches(self, before: _Run, after: _Run) -> Agreement | None:
        for feed in self.other_feeds:
            try:
                expected = before(feed)
            except WorkbenchError:
                continue
            try:
                found = self._judged(after(feed), expected, partial(before, feed))
            except WorkbenchError as error:
                found = Agreement(Verdict.WRONG, np.inf, f"only the source runs: {_gist(error)}")
            if found.verdict is Verdict.WRONG:
                return found._replace(summary=f"in a branch not taken, {found.summary}")
        return None

    def _read_back(self) -> Finding:
        """With no peer to ask, our own reader and interpreter are better than nothing."""
        name, arrays = "interpreter", list(self.feed.values())
        if (expected := self._interpreted) is None:
            return Finding(name, Verdict.NOT_CHECKED, "the source does not run")
        try:
            actual = evaluate_graph(load_graph(self.saved), arrays)
        except WorkbenchError as error:
            return Finding(name, Verdict.WRONG, f"only the source runs: {_gist(error)}")
        found = self._judged(actual, expected, lambda: evaluate_graph(self.graph, arrays))
        return Finding(name, found.verdict, found.summary, found.error)

    def _judged(
        self, actual: _Arrays, expected: _Arrays, again: Callable[[], _Arrays]
    ) -> Agreement:
        # Weights that are only stored in a narrow type round nothing when the model runs.
        nodes = [node for node in self.graph.order if not isinstance(node.op, Constant)]
        step, quantized = numerics.rounding_step(nodes), numerics.quantized_types(nodes)
        found = numerics.agreement(actual, expected, step=step, quantized=quantized)
        if found.verdict is not Verdict.WRONG or len(actual) != len(expected):
            return found
        if numerics.agreement(again(), expected).verdict is Verdict.WRONG:
            reason = "the source gives other values in each run"
            return found._replace(verdict=Verdict.NOT_CHECKED, summary=reason)
        change = _loss(actual, expected, quantized)
        if self.max_error is not None:
            verdict = Verdict.RIGHT if change <= self.max_error else Verdict.WRONG
            return Agreement(verdict, change, f"error {change:.2g}, of {self.max_error:g} allowed")
        # Quantizing makes whole steps of last bits, so two right runs of the source differ too.
        if _quantizes(self.graph) and (reference := self._interpreted) is not None:
            noise = _loss(reference, expected, quantized)
            if change <= min(2 * noise, numerics.MAX_ERROR):
                summary = (
                    f"error {change:.2g}, where two engines differ by {noise:.2g} on the source"
                )
                return Agreement(Verdict.RIGHT, change, summary)
        name = self.graph.output_names[found.output]
        return found._replace(summary=f"error {found.error:.2g} in {name!r}: {found.summary}")

    @cached_property
    def _interpreted(self) -> _Arrays | None:
        try:
            return evaluate_graph(self.graph, list(self.feed.values()))
        except WorkbenchError:
            return None

    def _timed(self, finding: Finding, before: PeerSession, after: PeerSession) -> Finding:
        """The two take turns, and turns at going first, so that both meet the same noise."""
        sessions = before, after
        times: tuple[list[float], list[float]] = [], []
        deadline = time.perf_counter() + self.seconds
        for pair in range(-1, _MOST_PAIRS):  # the first warms up
            for side in (pair % 2, 1 - pair % 2):
                began = time.perf_counter()
                sessions[side].run(self.feed)
                times[side].extend([time.perf_counter() - began] * (pair >= 0))
            if pair >= _LEAST_PAIRS - 1 and pair % 2 and time.perf_counter() > deadline:
                break
        # Going first may cost or gain, so each ratio is over one pair in each order.
        old, new = (np.reshape(each, (-1, 2)).sum(1) for each in times)
        return replace(
            finding,
            source_seconds=statistics.median(times[0]),
            seconds=statistics.median(times[1]),
            latency_ratio=float(np.median(new / old)),
        )


def _quantizes(graph: Graph) -> bool:
    """Whether it rounds data to integers, as MatMulNBits does within at its accuracy level 4."""
    return bool(numerics.quantized_types(graph.order)) or may_round_to_int8(graph.order)


def _loss(actual: _Arrays, expected: _Arrays, quantized: Collection[DType]) -> float:
    """A token or a class is not near its neighbours, so for those it is the share that changed."""

    def lost(a: np.ndarray, b: np.ndarray) -> float:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return np.inf
        if (dtype := DType.of(b.dtype)).is_float or dtype in quantized:
            return numerics.loss(a, b)
        return np.count_nonzero(a != b) / max(b.size, 1)

    return max(lost(a, b) for a, b in zip(actual, expected, strict=True))


def _gist(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 300 else f"{text[:100]} ... {text[-195:]}"


def _complaint(path: Path) -> str | None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return _gist(error)
    return None


def _structure(path: Path) -> onnx.ModelProto | None:
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return model if model.HasField("graph") else None


def _interface(model: onnx.ModelProto, original: onnx.ModelProto) -> Finding:
    def edges(of: onnx.ModelProto) -> dict[str, list[str]]:
        # Before IR version 4, every weight had to be listed as an input.
        weights = {x.name for x in of.graph.initializer if original.ir_version < 4}
        inputs = [x for x in of.graph.input if x.name not in weights]
        return {
            kind: [f"{x.name} ({x.type.tensor_type.elem_type})" for x in infos]
            for kind, infos in (("inputs", inputs), ("outputs", of.graph.output))
        }

    now, was = edges(model), edges(original)
    for kind in (kind for kind in was if now[kind] != was[kind]):
        changed = sorted(set(now[kind]) ^ set(was[kind]))
        what = f"in {changed[0].rpartition(' ')[0]!r}" if changed else "in their order"
        return Finding("interface", Verdict.WRONG, f"the {kind} differ from the source's {what}")
    return Finding("interface", Verdict.RIGHT, "the inputs and outputs are the source's")


def _bytes(path: Path, model: onnx.ModelProto | None) -> int:
    entries = (e for t in (_tensors(model.graph) if model else ()) for e in t.external_data)
    files = {path, *(path.parent / entry.value for entry in entries if entry.key == "location")}
    return sum(file.stat().st_size for file in files if file.is_file())


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (each for node in graph.node for each in node.attribute):
        yield attribute.t
        yield from _tensors(attribute.g) if attribute.HasField("g") else ()
