"""`workbench optimize`: run passes on a model and save the result."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from workbench import analysis, api
from workbench.analysis.inputs import given_or_valid_inputs
from workbench.analysis.summaries import sizes
from workbench.backends.peers import PEERS
from workbench.cli.options import add_shape_option, check_output
from workbench.common.wording import amount, duration, printable, table
from workbench.formats.arrays import read_npz
from workbench.ir import InputError
from workbench.numerics import MAX_ERROR, Verdict
from workbench.passes import DEFAULT_PIPELINE, LIBRARY
from workbench.passes.library import BACKEND_ONLY, select_passes
from workbench.rewrite import Trace

WRONG, NOT_CHECKED = 1, 3  # exit statuses
_ERRORS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    parser.add_argument("model", nargs="?", help="an ONNX, nGraph JSON or .wbg file")
    parser.add_argument("-o", "--output", help="save to this .onnx, .json or .wbg file")
    parser.add_argument(
        "--passes", **names, help='the passes in order; "default" is the usual ones'
    )
    parser.add_argument("--skip", **names, help="passes or single rules to leave out")
    parser.add_argument("--list", action="store_true", help="list the passes and stop")
    parser.add_argument(
        "--check",
        action="store_true",
        help="check every rewrite, and run a saved ONNX file beside its source on other engines",
    )
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="X",
        help=f"the error that int8 or f16 may bring to a node or an output (default {MAX_ERROR})",
    )
    parser.add_argument("--inputs", metavar="NPZ", help="inputs to check and calibrate on")
    parser.add_argument("--reproducer", metavar="FILE", help="save a wrong rewrite's nodes here")
    parser.add_argument(
        "--latency",
        nargs="?",
        const="opencl",
        metavar="BACKEND",
        help="time the model after each pass",
    )
    parser.add_argument("--opset", type=int, help="the opset of a saved ONNX file")
    add_shape_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.list:
        for name, each in LIBRARY.items():
            when = "(backend) " if each in BACKEND_ONLY else "(opt-in) "
            print(f"{name:26}{'' if each in DEFAULT_PIPELINE else when}{each.description}")
        return 0
    if arguments.model is None:
        raise InputError("Name a model to optimize, or give --list.")
    _check_outputs(arguments)
    passes = select_passes(_names(arguments.passes) or None, _names(arguments.skip))
    inputs = read_npz(arguments.inputs) if arguments.inputs else None
    graph = api.load(arguments.model, dict(arguments.shape))
    check = arguments.check or bool(arguments.reproducer)
    trace = api.optimize(graph, passes, check, inputs=inputs, max_error=arguments.max_error)
    _show([*_pass_table(trace, arguments.latency, inputs), *_findings(trace, check)])
    if bad := trace.first_bad:
        if arguments.reproducer and bad.check and bad.check.reproducer is not None:
            api.save(bad.check.reproducer, arguments.reproducer)
        _show(
            ["A rewrite is wrong, so the model is not saved.", *repr(bad).split("\n")], sys.stderr
        )
        return WRONG
    status = NOT_CHECKED if check and trace.verdicts.not_checked else 0
    if arguments.check and (arguments.output or "").lower().endswith(".onnx"):
        return _save_checked(trace, arguments, inputs) or status
    if arguments.output:
        api.save(trace, arguments.output, opset=arguments.opset)
    return status


def _save_checked(trace: Trace, arguments: argparse.Namespace, inputs: Any) -> int:
    from workbench.bench.saved_file import BadFileError, is_onnx, save_checked

    source = arguments.model if is_onnx(arguments.model) else None
    is_lossy = any(record.changes_values for record in trace.passes)
    options = {"opset": arguments.opset, "max_error": arguments.max_error if is_lossy else None}
    try:
        report = save_checked(trace, arguments.output, source, inputs, **options)
    except BadFileError as error:
        _show(["The file beside its source:", *_indented(error.report)])
        _show([str(error)], sys.stderr)
        return WRONG
    _show(["The saved file beside its source:", *_indented(report)])
    is_confirmed = any(report[peer].verdict is Verdict.RIGHT for peer in PEERS)
    misses_a_body = any(finding.name == "bodies" for finding in report.findings)
    return 0 if is_confirmed and not misses_a_body else NOT_CHECKED


def _indented(item: object) -> list[str]:
    return [f"  {line}" for line in repr(item).split("\n")]


def _check_outputs(arguments: argparse.Namespace) -> None:
    for path in filter(None, (arguments.output, arguments.reproducer)):
        if check_output(path).suffix.lower() not in (".onnx", ".json", ".wbg"):
            raise InputError(f"Cannot save {path}: its ending must be .onnx, .json or .wbg.")
    if arguments.opset is not None and not (arguments.output or "").lower().endswith(".onnx"):
        raise InputError("--opset is for an .onnx file; name one with -o.")


def _names(words: Sequence[str] | None) -> list[str]:
    return [name for word in words or () for name in word.split(",") if name]


def _show(lines: Sequence[str], file: Any = None) -> None:
    print("\n".join(map(printable, lines)), file=file)


def _pass_table(trace: Trace, backend: str | None, inputs: Any) -> list[str]:
    is_checked = any(record.drift is not None for record in trace.passes)
    arrays = given_or_valid_inputs(trace.source, inputs) if backend else []
    header = ["pass", "rewrites", "nodes", "constants", "time"]
    header += ["drift"] * is_checked + ["latency"] * bool(backend)
    rows = []
    for record, size in sizes(trace):
        name, rewrites, seconds, drift = "(loaded)", "", "", ""
        if record:
            name, rewrites = record.name, f"{record.stop - record.start:,}"
            seconds = duration(record.seconds)
            drift = "" if record.drift is None else f"{record.drift:.1e}"
        row = [name, rewrites, f"{size.nodes:,}", amount(size.constant_bytes, "B"), seconds]
        row += [drift] * is_checked
        if backend:
            is_new = record is None or record.stop > record.start
            row.append(
                _latency(trace, record.stop if record else 0, backend, arrays) if is_new else ""
            )
        rows.append(row)
    return table(header, rows)


def _latency(trace: Trace, position: int, backend: str, inputs: Sequence[Any]) -> str:
    with api.compile(trace.graph_at(position), backend, optimize=False) as executable:
        return duration(executable.profile(*inputs, iterations=5).latency.median)


def _findings(trace: Trace, check: bool) -> list[str]:
    lines = [f"{each.name} was skipped: {each.skipped}." for each in trace.passes if each.skipped]
    if errors := analysis.node_errors(trace):
        lines += ["The nodes with the largest errors:", *(f"  {e}" for e in errors[:_ERRORS_SHOWN])]
    verdicts = trace.verdicts
    if check and verdicts.ok:
        lines.append(f"{verdicts.right:,} rewrites were checked, and none is wrong.")
    elif any(step.check for step in trace.steps):
        lines.append(f"Rewrites: {verdicts}.")
    return lines
