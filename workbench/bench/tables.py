"""A benchmark's results as text for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.bench.results import CounterTotals, EngineResult, ModelResult, Report, Start
from workbench.bench.settings import OWN_ENGINE, PLAIN_CALLS
from workbench.bench.sizing import Amount, Sizing
from workbench.common.wording import amount, duration, plural, printable, table
from workbench.numerics import Verdict
from workbench.profiling.breakdown import Row

MOST_ROWS = 30
_MOST_HOST_NODES = 5
_LONGEST_MESSAGE = 600
_LONGEST_LABEL = 90
_MODES = {
    "copy": "copies included",
    "no-copy": "with no copies",
    "double-buffer": "double-buffered; the latency is the mean time between results",
}


def model_text(model: ModelResult, report: Report, statistics: bool, detail: bool) -> str:
    """All that is known of one model, with its sizing and timing detail if asked for."""
    inputs = ", ".join(f"{name}: {type}" for name, type in model.inputs.items())
    if model.token_counters:  # the caches would fill the screen
        inputs = inputs.partition("], ")[0].removesuffix("]") + "], and an empty KV cache"
    sections = [[_clipped(inputs), *model.notes] if inputs else []]
    if model.latencies:
        sections += [list(_engine_lines(model)), list(_finding_lines(model, report))]
    if model.sizing and statistics:
        sections += _sizing_tables(model.sizing)
    if model.counters and detail:
        sections += [
            _time_table("op", model.counters.by_op, model.counters),
            _time_table("op and operands", model.counters.by_shape, model.counters),
        ]
    if model.token_counters and detail:
        sections.append(
            _time_table("op, in a token", model.token_counters.by_op, model.token_counters)
        )
    if model.failure:
        sections.append([f"FAILED: {line}" for line in model.failure.splitlines()[:12]])
    body = "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)
    return f"{printable(model.name)}\n{textwrap.indent(body, '  ')}\n"


def summary_text(report: Report) -> str:
    """One line for each model, then the totals."""
    settings, count = report.settings, len(report.models)
    timed = [model for model in report.models if OWN_ENGINE in model.latencies]
    lines = [*_summary_table(timed, report), ""] if timed and count > 1 else []
    if timed:
        runs = f"{plural(settings.iterations, 'iteration')}, {_MODES[settings.mode]}"
        lines.append(f"Medians of {runs}. {timed[0].engines[OWN_ENGINE].device}.")
    if report.peaks:
        rates = amount(report.peaks["flops"], "FLOP/s"), amount(report.peaks["bandwidth"], "B/s")
        lines.append(f"The device's measured peaks: {rates[0]} in f32, {rates[1]} from memory.")
    if count > 1 and timed:
        total = duration(sum(model.latencies[OWN_ENGINE] for model in timed))
        lines.append(f"Total latency of {plural(len(timed), 'model')}: {total}.")
    if count > 1 and report.geometric_mean:
        lines.append(
            f"Our latency over the faster peer's, for {plural(len(report.ratios), 'model')}: "
            f"geometric mean {report.geometric_mean:.2f}, worst {max(report.ratios):.2f}."
        )
    if count > 1 and report.failures:
        names = ", ".join(model.name for model in report.failures)
        lines.append(f"{len(report.failures)} of {count} models FAILED: {names}.")
    return "\n".join(map(printable, lines))


def _summary_table(models: Sequence[ModelResult], report: Report) -> list[str]:
    engines = (OWN_ENGINE, *report.settings.peers)
    header = [
        "model",
        *engines,
        "ratio",
        "a token",
        "ratio",
        "of peak",
        "kernels",
        "memory",
        "empty",
        "warm",
        "",
    ]
    rows = []
    for model in models:
        own = model.engines[OWN_ENGINE]
        starts = (own.empty_cache_start, own.warm_cache_start)
        memory_ratio = next(iter(model.memory_ratios.values()), None)
        rows.append(
            [
                model.name,
                *(duration(model.latencies[e]) if e in model.latencies else "-" for e in engines),
                f"{model.ratio:.2f}" if model.ratio else "",
                duration(own.token_latency.median) if own.token_latency else "",
                f"{ratio:.2f}" if (ratio := model.token_ratio()) else "",
                _percent(report.share_of_peak(model)),
                _percent(model.counters.kernel_share if model.counters else None),
                amount(own.memory, "B") + (f" ({memory_ratio:.2f})" if memory_ratio else ""),
                *(duration(start.seconds) if start else "" for start in starts),
                "FAILED" if model.failure else "",
            ]
        )
    return table(header, rows)


def _engine_lines(model: ModelResult) -> Iterator[str]:
    timed = "prompt" if model.token_counters else "latency"
    header = ["engine", "precision", timed, "spread", "best", "a token", "spread"]
    header += ["first result", "peak memory"]
    rows = [
        [
            f"{name} {engine.version}".strip(),
            engine.precision,
            *map(duration, (latency.median, latency.spread, min(latency.samples))),
            *(map(duration, (t.median, t.spread)) if (t := engine.token_latency) else ("", "")),
            duration(engine.start.seconds),
            amount(engine.peak_memory, "B"),
        ]
        for name, engine in model.engines.items()
        if (latency := engine.latency) and engine.start
    ]
    yield from table(header, rows)
    for name, engine in model.engines.items():
        if engine.error and name != OWN_ENGINE:
            yield f"{name} failed: {_clipped(' '.join(engine.error.split()))}"


def _finding_lines(model: ModelResult, report: Report) -> Iterator[str]:
    yield from _ratio_lines(model)
    for (first, second), error, output, verdict, summary in model.agreements:
        finding = {
            Verdict.RIGHT: f"agree; {_measure(error, summary)} in {output!r}",
            Verdict.WRONG: f"DIFFER; error {error:.1e} in {output!r}: {summary}",
            Verdict.NOT_CHECKED: f"were NOT CHECKED, as {summary}",
        }[verdict]
        yield f"Outputs: {first} and {second} {finding}."
    yield from _token_lines(model, report)
    if model.counters:
        yield from _counter_lines(model, model.counters, report)
    yield from _cost_lines(model, model.engines[OWN_ENGINE])


def _measure(error: float, summary: str) -> str:
    return f"{'loss' if summary.startswith('it loses') else 'error'} {error:.1e}"


def _ratio_lines(model: ModelResult) -> Iterator[str]:
    if not model.ratio:
        return
    own, timed = model.engines[OWN_ENGINE], "The prompt" if model.token_counters else "Latency"
    yield f"{timed}: {model.ratio:.2f} times the faster peer's."
    for name, peer in model.peers.items():
        if peer.precision != own.precision.split()[0]:
            ratio = model.latencies[OWN_ENGINE] / model.latencies[name]
            counts = "" if name in model.like_peers else ", which is left out of that"
            yield f"Not like with like: {ratio:.2f} times {name}'s in {peer.precision}{counts}."
    for name, way in ((OWN_ENGINE, ""), (PLAIN_CALLS, " by plain calls")):
        if token_ratio := model.token_ratio(name):
            yield f"A token{way}: {token_ratio:.2f} times the faster peer's."


def _token_lines(model: ModelResult, report: Report) -> Iterator[str]:
    if not (counters := model.token_counters):
        return
    ours = np.array(model.engines[OWN_ENGINE].tokens)
    for name, peer in model.peers.items():
        differ = np.flatnonzero((ours != peer.tokens).any(0))
        found = f"part from {name}'s at token {differ[0]}" if differ.size else f"are {name}'s"
        yield f"Our {plural(ours.shape[1], 'greedy token')} {found}."
    moved = sum(row.bytes for row in counters.by_op)
    rate = moved / counters.latency.median
    share = f", {_percent(rate / report.peaks['bandwidth'])} of the peak" if report.peaks else ""
    yield (
        f"A token: {counters.kernels:,} kernels, {_percent(counters.kernel_share)} of its time, "
        f"move {amount(moved, 'B')} (modelled) at {amount(rate, 'B/s')}{share}."
    )


def _counter_lines(model: ModelResult, counters: CounterTotals, report: Report) -> Iterator[str]:
    parts = ", ".join(f"{kind} {duration(time.median)}" for kind, time in counters.parts.items())
    yield f"Time: {parts}."
    yield (
        f"Kernels: {counters.kernels:,} a run, adding up to {_percent(counters.kernel_share)} of "
        f"the latency of the runs between them, {duration(counters.latency.median)}."
    )
    if counters.flops and model.flop_rate:
        share = report.share_of_peak(model)
        of_peak = f", {_percent(share)} of the device's peak" if share else ""
        work = f"{amount(counters.flops, 'FLOP')} (modelled)"
        yield f"Arithmetic: {work} at {amount(model.flop_rate, 'FLOP/s')}{of_peak}."
    if counters.host_nodes:
        yield f"On the host: {plural(len(counters.host_nodes), 'node')}."
        yield from (f"  {_clipped(entry)}" for entry in counters.host_nodes[:_MOST_HOST_NODES])


def _cost_lines(model: ModelResult, own: EngineResult) -> Iterator[str]:
    if own.idle_memory:
        ratios = "".join(f"; {r:.2f} times {peer}'s" for peer, r in model.memory_ratios.items())
        idle = amount(own.idle_memory, "B")
        yield f"Memory: {amount(own.memory, 'B')} beyond the idle runtime's {idle}{ratios}."
    starts = {
        "as they were": own.start,
        "empty": own.empty_cache_start,
        "warm": own.warm_cache_start,
    }
    for caches, start in starts.items():
        if start:
            yield f"First result, caches {caches}: {_start_text(start)}."
    if model.start_ratio:
        caches = "warm" if own.warm_cache_start else "as they were"
        ratio = f"{model.start_ratio:.2f} times the faster peer's"
        yield f"From load to first result, caches {caches}: {ratio}."


def _start_text(start: Start) -> str:
    steps = ", ".join(f"{step} {seconds:.2f}" for step, seconds in start.steps.items())
    return f"{start.seconds:.2f} s ({steps}), peak {amount(start.peak_memory, 'B')}"


def _sizing_tables(sizings: dict[str, Sizing]) -> list[list[str]]:
    stages, loaded = list(sizings.values()), sizings["loaded"]
    rows = [["nodes", *(f"{sizing.nodes:,}" for sizing in stages)]]
    rows += [[kind, *(_amount_text(s.amounts[kind]) for s in stages)] for kind in loaded.amounts]
    rows.append(["pool after reuse", *(amount(sizing.pool, "B") for sizing in stages)])
    rows.append(["element types", *(" ".join(sizing.element_types) for sizing in stages)])
    ops = [[_clipped(op, _LONGEST_LABEL), f"{count:,}"] for op, count in loaded.ops.items()]
    return [table(["size", *sizings], rows), _long_table(["op and result", "count"], ops)]


def _amount_text(values: Amount) -> str:
    unsized = f" ({values.unsized:,} of unknown size)" if values.unsized else ""
    return f"{values.values:,} in {amount(values.bytes, 'B')}{unsized}"


def _time_table(title: str, rows: Sequence[Row], counters: CounterTotals) -> list[str]:
    total = sum(row.time.median for row in counters.by_op) or 1.0
    cells = [
        [
            _clipped(row.label, _LONGEST_LABEL),
            f"{row.calls:,}",
            duration(row.time.median),
            _percent(row.time.median / total),
            *(_rate(count, row.time.median) for count in (row.flops, row.bytes)),
        ]
        for row in rows
    ]
    return _long_table([title, "calls", "time", "share", "GFLOP/s", "GB/s"], cells)


def _long_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    more = [f"and {len(rows) - MOST_ROWS:,} more, which --json lists"] * (len(rows) > MOST_ROWS)
    return table(header, rows[:MOST_ROWS]) + more


def _rate(count: int, seconds: float) -> str:
    return f"{count / seconds / 1e9:.1f}" if count and seconds else ""


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _clipped(text: str, length: int = _LONGEST_MESSAGE) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
