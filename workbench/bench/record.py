"""A benchmark's results as versioned JSON. docs/bench.md lists the fields."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import platform
from pathlib import Path
from typing import Any

from workbench.bench.results import CounterTotals, EngineResult, ModelResult, Report, Start
from workbench.bench.sizing import Sizing
from workbench.profiling.breakdown import Row
from workbench.profiling.export import timing_record

FORMAT = "workbench-bench"
VERSION = 1


def report_json(report: Report, workbench_version: str) -> str:
    record = {
        "format": FORMAT,
        "version": VERSION,
        "workbench": workbench_version,
        "machine": {"system": platform.platform(), "cores": os.cpu_count()},
        "settings": dataclasses.asdict(report.settings),
        "peaks": report.peaks,
        "models": [_model(model, report) for model in report.models],
        "geometric_mean_ratio": report.geometric_mean,
        "worst_ratio": max(report.ratios, default=None),
        "failures": len(report.failures),
    }
    return json.dumps(record, indent=1, allow_nan=False) + "\n"


def is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return f'"format": "{FORMAT}"'.encode() in file.read(64)
    except OSError:
        return False


def _model(model: ModelResult, report: Report) -> dict[str, Any]:
    return {
        "name": model.name,
        "path": model.path,
        "error": model.failure,
        "inputs": model.inputs,
        "notes": model.notes,
        "engines": {name: _engine(engine) for name, engine in model.engines.items()},
        "ratio": model.ratio,
        "token_ratio": model.token_ratio(),
        "start_ratio": model.start_ratio,
        "memory_ratios": model.memory_ratios,
        "share_of_peak": report.share_of_peak(model),
        "agreements": [
            each._asdict()
            | {"ok": each.ok, "error": each.error if math.isfinite(each.error) else None}
            for each in model.agreements
        ],
        "counters": _counters(model.counters) if model.counters else None,
        "token_counters": _counters(model.token_counters) if model.token_counters else None,
        "sizing": {stage: _sizing(sizing) for stage, sizing in model.sizing.items()},
    }


def _engine(engine: EngineResult) -> dict[str, Any]:
    return {
        "version": engine.version,
        "device": engine.device,
        "precision": engine.precision,
        "error": engine.error,
        "latency": timing_record(engine.latency) if engine.latency else None,
        "token_latency": timing_record(engine.token_latency) if engine.token_latency else None,
        "tokens": engine.tokens,
        "start": _start(engine.start),
        "empty_cache_start": _start(engine.empty_cache_start),
        "warm_cache_start": _start(engine.warm_cache_start),
        "peak_memory": engine.peak_memory,
        "idle_memory": engine.idle_memory,
    }


def _start(start: Start | None) -> dict[str, Any] | None:
    return {"seconds": start.seconds, **start._asdict()} if start else None


def _counters(counters: CounterTotals) -> dict[str, Any]:
    return {
        "latency": timing_record(counters.latency),
        "parts": {kind: timing_record(time) for kind, time in counters.parts.items()},
        "kernel_share": counters.kernel_share,
        "kernels": counters.kernels,
        "flops": counters.flops,
        "host_nodes": counters.host_nodes,
        "by_op": [_row(row) for row in counters.by_op],
        "by_shape": [_row(row) for row in counters.by_shape],
    }


def _row(row: Row) -> dict[str, Any]:
    work = {"calls": row.calls, "flops": row.flops, "bytes": row.bytes}
    return {"label": row.label, "median": row.time.median, "spread": row.time.spread, **work}


def _sizing(sizing: Sizing) -> dict[str, Any]:
    amounts = {kind: amount._asdict() for kind, amount in sizing.amounts.items()}
    return sizing._asdict() | {"amounts": amounts}
