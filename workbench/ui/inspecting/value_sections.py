"""What the inspector says of weights, of computed values, and of NaN and infinity."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.common.wording import exact_elements, exact_number, plural
from workbench.drawing.describe import data_of, element_count
from workbench.ir import FormatError, NodePath, Tensor
from workbench.ui.inspecting.computing import Computed
from workbench.ui.inspecting.observed_run import ObservedRun, Onset
from workbench.ui.inspecting.report import FIRST_FEW, Row, Section, link, remark, row, section
from workbench.ui.inspecting.values import Summary, summarise

MOST_HISTOGRAMS = 60
_COMPUTE_VALUES = ["Compute values", "compute_values"]  # a button's label and action


def run_sections(computed: Computed | None) -> Iterator[Section]:
    """For the page of the whole graph."""
    if computed is None:
        yield section("NaN and infinity", button=_COMPUTE_VALUES)
        return
    run = computed.run
    nans = [_onset_row(onset, _nan_detail(run, onset), alarm=True) for onset in run.nans]
    yield section("NaN arises at", nans, FIRST_FEW)
    yield section("The run fails at", _failure_rows(run), FIRST_FEW)
    yield section("Infinity arises at", map(_onset_row, run.infinities), FIRST_FEW)
    kinds = [kind for kind, seen in (("NaN", run.nans), ("infinity", run.infinities)) if not seen]
    scope = "value that could be computed" if run.failures else "computed value"
    clear = [remark(f"No {scope} holds {' or '.join(kinds)}.")] if kinds else []
    yield section("Computed values", [remark(computed.inputs), *clear])


def weight_sections(path: NodePath) -> Iterator[Section]:
    """The data of a constant, or the largest weight that a node reads."""
    if own := data_of(path.graph, path.node):
        yield _weights("Values", own, [])
        return
    operands = (data_of(path.graph, path.graph.nodes[ref.node]) for ref in path.node.inputs)
    largest = max(filter(None, operands), key=element_count, default=None)
    if largest and largest.type.content is None and largest.type.size != 1:
        yield _weights("Weights", largest, [row("type", largest.type)])


def _weights(title: str, tensor: Tensor, last: list[Row]) -> Section:
    try:
        return _histogram(title, summarise(tensor.array), last)
    except FormatError as error:  # they are read only now, and their file may have changed
        return section(title, [remark(str(error), alarm=True)])


def value_sections(path: NodePath, computed: Computed | None) -> Iterator[Section]:
    """What a node gave in the run."""
    if data_of(path.graph, path.node):
        return
    if computed is None:
        yield section("Values", button=_COMPUTE_VALUES)
        return
    run, node = computed.run, path.node
    if not (times := run.times_run(path)):
        yield section("Values", [*_why_no_values(run, path), remark(computed.inputs)])
        return
    notes = [remark(f"Over {plural(times, 'iteration')}.")] * (times > 1)
    for kind, onsets in (("NaN", run.nans), ("Infinity", run.infinities)):
        here = (onset for onset in onsets if onset.path == path)
        notes += [remark(f"{kind} arises here{_when(onset)}.", alarm=True) for onset in here]
    summaries = [run.summary(path, ref.output) for ref in node.outputs[:MOST_HISTOGRAMS]]
    for index, summary in enumerate(summaries):
        title = f"Values of output {index}" if len(node.types) > 1 else "Values"
        is_last = index == len(summaries) - 1
        if summary is not None:
            yield _histogram(title, summary, [*notes, remark(computed.inputs)] * is_last)
    # A way back from a node that only hands NaN on.
    if any(summary and summary.nans for summary in summaries):
        onsets = [onset for onset in run.nans if onset.path.address in run.causes[path.address]]
        others = (_onset_row(onset) for onset in onsets if onset.path != path)
        yield section("Its NaN comes from", others, FIRST_FEW)


def _onset_row(onset: Onset, detail: str = "", alarm: bool = False) -> Row:
    owner = onset.path.owner
    place = f"In the {onset.path.role} of {owner.node.name}{_when(onset)}. " if owner else ""
    count = f"{onset.elements:,} of {onset.size:,}"
    return link(onset.path, count) | {"detail": (place + detail).strip()[-300:], "alarm": alarm}


def _nan_detail(run: ObservedRun, onset: Onset) -> str:
    is_lost = not run.failures and onset.path.address not in run.reach_outputs
    return "It reads an infinity. " * onset.reads_infinity + "No output holds this NaN." * is_lost


def _when(onset: Onset) -> str:
    return f", at iteration {', '.join(map(str, onset.iterations))}" if onset.iterations else ""


def _failure_rows(run: ObservedRun) -> list[Row]:
    return [link(path) | {"detail": text[:300], "alarm": True} for path, text in run.failures]


def _why_no_values(run: ObservedRun, path: NodePath) -> list[Row]:
    if own := [text for failed, text in run.failures if failed == path]:
        return [remark(f"It fails: {own[0]}", alarm=True)]
    if run.failures:
        return [remark("It did not run. The run fails at:"), *_failure_rows(run)[:FIRST_FEW]]
    return [remark(f"It did not run: these inputs do not lead into this {path.role or 'graph'}.")]


def _histogram(title: str, summary: Summary, last: list[Row] | None = None) -> Section:
    rows = []
    if summary.elements is not None:
        rows.append(
            row("value" if summary.size == 1 else "values", exact_elements(summary.elements))
        )
    elif summary.histogram:
        rows.append(row("mean", _mean_text(summary)))
    counts = (("zeros", summary.zeros), ("NaN", summary.nans), ("infinite", summary.infinities))
    rows += [
        row(label, f"{count:,} of {summary.size:,}", alarm=label != "zeros")
        for label, count in counts
        if count and summary.size > 1
    ]
    shown = summary.histogram if summary.elements is None else ()
    limits = [exact_number(summary.low), exact_number(summary.high)]
    is_spoilt = bool(summary.nans or summary.infinities)
    return section(title, rows + (last or []), histogram=shown, limits=limits, alarm=is_spoilt)


def _mean_text(summary: Summary) -> str:
    """With enough digits for the deviation to show in the mean."""
    mean, deviation = summary.mean, summary.deviation
    if not deviation:
        return exact_number(mean)
    digits = math.ceil(math.log10(max(1.0, min(abs(mean) / deviation, 1e15)))) + 2
    return f"{mean:.{max(digits, 3)}g} ± {deviation:.3g}"
