"""Reading the JSON that ONNX Runtime's profiler writes."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench.backends.peers.tracing.reports import EngineOp, EngineRun, Shape, Span
from workbench.ir import FormatError

PROVIDER_SUFFIX = "ExecutionProvider"
_KERNEL_SUFFIX = "_kernel_time"
_MICROSECOND = 1e-6
_SETUP = ("model_loading_uri", "model_loading_array", "session_initialization")
_TYPE_NAMES = {"float": "f32", "double": "f64", "float16": "f16", "bfloat16": "bf16"}

Record = Mapping[str, Any]


class Recording(NamedTuple):
    """`providers` has the execution provider of each of `ops`."""

    ops: list[EngineOp]
    runs: list[EngineRun]
    providers: list[str]
    setup_seconds: float


def read_recording(path: Path) -> Recording:
    try:
        content = json.loads(path.read_bytes(), parse_constant=int)  # which refuses NaN
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"{path} is not a whole JSON file ({error}). ONNX Runtime finishes a profile in "
            "`session.end_profiling()`."
        ) from None
    # Trace viewers wrap the list when they save it again.
    records = content.get("traceEvents", ()) if isinstance(content, dict) else content
    try:
        spans = [record for record in records if record.get("cat") in ("Session", "Node")]
        if spans:
            return _recording(sorted(spans, key=lambda record: (record["ts"], -record["dur"])))
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        problem = f"an event is malformed ({type(error).__name__}: {error})"
        raise FormatError(f"{path} is not a profile of ONNX Runtime's: {problem}.") from None
    raise FormatError(f"{path} is not a profile of ONNX Runtime's: it has none of its events.")


def _recording(records: Sequence[Record]) -> Recording:
    ops: list[EngineOp] = []
    providers: list[str] = []
    positions: dict[tuple[str, str], int] = {}
    runs = []
    for run, kernels in _kernels_by_run(records):
        spans = []
        for record in kernels:
            details, name = record["args"], record["name"].removesuffix(_KERNEL_SUFFIX)
            shapes = tuple(shape for _, shape in _tensors(details.get("output_type_shape")))
            position = positions.setdefault((name, details["op_name"]), len(ops))
            if position == len(ops):
                ops.append(EngineOp(name, str(details["op_name"]), (name,), output_shapes=shapes))
                providers.append(details.get("provider", "CPU").removesuffix(PROVIDER_SUFFIX))
            operands = ", ".join(
                f"{type}[{', '.join(map(str, shape))}]"
                for type, shape in _tensors(details.get("input_type_shape"))
            )
            start, length = (record["ts"] - run["ts"]) * _MICROSECOND, record["dur"] * _MICROSECOND
            device = f"ONNX Runtime on {providers[position]}"
            spans.append(Span(position, start, length, operands, shapes, device))
        runs.append(EngineRun(spans, run["dur"] * _MICROSECOND))
    setup = sum(record["dur"] for record in records if record["name"] in _SETUP)
    return Recording(ops, runs, providers, setup * _MICROSECOND)


def _kernels_by_run(records: Sequence[Record]) -> Iterable[tuple[Record, list[Record]]]:
    """Runs on several threads may overlap. In the parallel mode, kernels have other threads."""
    runs = [record for record in records if record["name"] == "model_run"]
    by_thread: dict[Any, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        by_thread[run.get("tid")].append(index)
    found: list[list[Record]] = [[] for _ in runs]
    for record in _outermost(r for r in records if r["name"].endswith(_KERNEL_SUFFIX)):
        candidates = by_thread.get(record.get("tid")) or range(len(runs))
        place = bisect_right(candidates, record["ts"], key=lambda index: runs[index]["ts"])
        if place and record["ts"] <= _end(runs[candidates[place - 1]]):
            found[candidates[place - 1]].append(record)
    return zip(runs, found, strict=True)


def _outermost(records: Iterable[Record]) -> Iterator[Record]:
    """The time of an If or a Loop includes that of the kernels in its body."""
    busy_until: dict[Any, float] = {}
    for record in records:
        thread = record.get("tid")
        if record["ts"] >= busy_until.get(thread, record["ts"]):
            if record["args"]["op_name"] in ("If", "Loop", "Scan", "BeamSearch", "GreedySearch"):
                busy_until[thread] = _end(record)
            yield record


def _end(record: Record) -> float:
    return record["ts"] + record["dur"]


def _tensors(listed: Iterable[Mapping[str, Sequence[int]]] | None) -> Iterator[tuple[str, Shape]]:
    for entry in listed or ():
        for type, shape in entry.items():
            short = _TYPE_NAMES.get(type) or type.replace("uint", "u").replace("int", "i")
            yield short, tuple(map(int, shape))
