"""A profile as CSV, JSON, or a trace that Perfetto opens. docs/profiling.md has the fields."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

from workbench.common.files import PathLike, as_path, atomic_write
from workbench.common.wording import printable
from workbench.ir import FormatError
from workbench.profiling.breakdown import emulated_gpu, time_parts
from workbench.runtime import Counter, Profile, Timing

VERSION = 1
_MICROSECONDS = 1e6
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_COLUMNS = ("name", "kind", "op", "node", "device", "calls", "flops", "bytes", "shapes")


def to_csv(profile: Profile) -> str:
    """One line for each counter, in the order of the run."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_COLUMNS, "median_seconds", "spread_seconds", "origins"])
    for counter in profile.counters:
        times = (counter.time.median, counter.time.spread)
        cells = (*_fields(counter).values(), *times, "; ".join(counter.origins))
        writer.writerow(map(_as_plain_cell, cells))
    return text.getvalue()


def to_json(profile: Profile) -> str:
    record = {
        **_heading(profile, "workbench-profile"),
        "compile_seconds": profile.compile_seconds,
        "latency": timing_record(profile.latency),
        "profiled_latency": timing_record(profile.profiled_latency),
        "parts": {kind: timing_record(time) for kind, time in time_parts(profile).items()},
        "counters": [
            _fields(counter) | {"time": timing_record(counter.time), "origins": counter.origins}
            for counter in profile.counters
        ],
        "buffers": [use._asdict() for use in profile.buffers],
    }
    return json.dumps(record, indent=1, default=int) + "\n"


def to_trace(profile: Profile) -> str:
    """The Trace Event Format, with the runs end to end and a track for each kind of work."""
    record = {
        "traceEvents": list(_trace_events(profile)),
        "displayTimeUnit": "ms",
        "otherData": _heading(profile, "workbench-trace"),
    }
    return json.dumps(record, default=int, ensure_ascii=False) + "\n"


# By the ending of the file's name, the longer first.
WRITERS: dict[str, Callable[[Profile], str]] = {
    ".trace.json": to_trace,
    ".json": to_json,
    ".csv": to_csv,
}


def save_profile(profile: Profile, path: PathLike) -> None:
    target = as_path(path)
    # With the dot in front, a file named just "trace.json" is a trace too.
    endings = [ending for ending in WRITERS if f".{target.name.lower()}".endswith(ending)]
    if not endings:
        raise FormatError(
            f"Cannot save a profile as {target}: its ending must be .csv, .json or .trace.json."
        )
    with atomic_write(target) as file:
        file.write(WRITERS[endings[0]](profile).encode(errors="backslashreplace"))


def timing_record(timing: Timing) -> dict[str, Any]:
    return {"median": timing.median, "spread": timing.spread, "samples": list(timing.samples)}


def _heading(profile: Profile, format: str) -> dict[str, Any]:
    executable = profile.executable
    subject = {"model": executable.graph.name, "backend": executable.backend.name}
    heading = {"format": format, "version": VERSION, **subject, "device": profile.device}
    return heading | ({"emulates": gpu} if (gpu := emulated_gpu(profile)) else {})


def _fields(counter: Counter) -> dict[str, Any]:
    return {column: getattr(counter, column) for column in _COLUMNS}


def _as_plain_cell(cell: Any) -> Any:
    """A spreadsheet would run a name such as "=cmd()" as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _trace_name(name: str) -> str:
    """Perfetto decodes no escapes in a name, and misses its end after a last backslash."""
    return printable(name) + " " * name.endswith("\\")


def _trace_events(profile: Profile) -> Iterator[dict[str, Any]]:
    counters = {(counter.name, counter.node): counter for counter in profile.counters}
    tracks: dict[str, int] = {}

    def span(track: str, name: str, start: float, seconds: float) -> dict[str, Any]:
        place = {"pid": 1, "tid": tracks.setdefault(track, len(tracks) + 1)}
        # Whole nanoseconds, rounded at both ends: Perfetto drops spans that overlap by any amount.
        begin, end = (round(time * _MICROSECONDS, 3) for time in (start, start + seconds))
        times = {"ts": begin, "dur": round(end - begin, 3)}
        return {"ph": "X", "name": _trace_name(name), **place, **times}

    began = 0.0
    for index, run in enumerate(profile.runs):
        length = profile.profiled_latency.samples[index]
        yield span("runs", f"run {index + 1}", began, length)
        for event in run:
            counter = counters[event.name, event.node]
            work = {"shapes": event.shapes, "flops": event.flops, "bytes": event.bytes}
            details = {"op": counter.op, "origins": list(map(_trace_name, counter.origins)), **work}
            timing = span(
                f"{event.kind} on {counter.device}", event.name, began + event.start, event.duration
            )
            yield timing | {"cat": event.kind, "args": details}
        began += 1.02 * length  # a gap shows where each run ends
    process = {"name": _trace_name(profile.executable.graph.name)}
    yield {"ph": "M", "name": "process_name", "pid": 1, "args": process}
    for track, id in tracks.items():
        thread = {"name": _trace_name(track)}
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": thread}
