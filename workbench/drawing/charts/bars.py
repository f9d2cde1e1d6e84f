"""The bar charts: where a run's time goes, and time by kernel, op type and scope."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from workbench.common.wording import amount, duration, plural
from workbench.decoding.profile import Phase
from workbench.drawing.charts import naming
from workbench.drawing.charts.rows import NOTHING, Bar, kernel_bars, op_bars, scope_bars
from workbench.drawing.charts.sheet import MARGIN, TOP, Request, Sheet, room_for, show_durations
from workbench.profiling.breakdown import Row, time_parts
from workbench.runtime import Profile, Timing

_ROW = 20
_AXIS = 28  # the height of the labels below the bars
_INDENT = 12
_GAP = 10
_BEFORE = "border"
_SLIGHT_CHANGE = 0.03

Cell = tuple[str, str]  # a figure and its colour
Figures = Callable[[Bar], list[Cell]]


def summary(request: Request) -> Sheet:
    """A run and the compilation are drawn apart, as they differ a hundredfold."""
    profile, baseline = request.profile, request.baseline
    run, compiling = (
        _paired(parts(profile), parts(baseline) if baseline else None)
        for parts in (_run_parts, _compile_parts)
    )
    middle = TOP + len(run) * _ROW + _AXIS + _GAP
    note = "Unexplained time is what no counter covers: gaps between launches, and Python."
    height = middle + len(compiling) * _ROW + _AXIS
    sheet = Sheet(request, "Where the time goes", height, f"{_method(profile)} {note}")
    sheet.legend(
        (), **{"a whole": "accent", "its parts": "elementwise"}, **_baseline_entry(request)
    )
    room = room_for((bar.row.label for bar in (*run, *compiling)), sheet.width) + _INDENT
    _draw_bars(sheet, run, TOP, _shares_of(profile.profiled_latency.median, sheet), room)
    _draw_bars(sheet, compiling, middle, _shares_of(profile.compile_seconds, sheet), room)
    return sheet


def by_kernel(request: Request) -> Sheet:
    bars = kernel_bars(request.profile, request.baseline)
    note = "Kernels that share source nodes are added up." * bool(request.baseline)
    return _ranking(request, "Time by kernel", bars, note)


def by_op(request: Request) -> Sheet:
    bars = op_bars(request.profile, request.baseline)
    return _ranking(request, "Time by op type", bars, "A fused kernel counts as its main op.")


def by_scope(request: Request) -> Sheet:
    bars, hidden = scope_bars(request.profile, request.baseline, request.rows)
    total = sum(counter.time.median for counter in request.profile.counters)
    note = (
        "A kernel's measured time is shared among its source nodes by their modelled cost. "
        "A scope has the colour of its slowest node."
    )
    return _bar_chart(request, "Time by scope", bars, total, hidden, note)


def by_layer(request: Request, phase: Phase, bandwidth: float | None) -> Sheet:
    """A decoder's layers in order, each beside the time that its bytes alone would take."""
    bars = [Bar(row, "accent", plural(row.calls, "kernel")) for row in phase.layers]
    note = f"{_method(request.profile)} Bytes are modelled."
    legend = {"measured": "accent"}
    if bandwidth:
        note += " What a cache of the processor holds is read faster, so a share may pass 100%."
        legend[f"its bytes at the device's {amount(bandwidth, 'B/s')}"] = _BEFORE
        for bar in bars:
            bar.before = Timing((bar.row.bytes / bandwidth,))
            bar.tip = naming.describe_row(bar.row)
    sheet = Sheet(request, f"{phase.title}, by layer", TOP + len(bars) * _ROW + _AXIS, note)
    sheet.legend((), **legend)

    def figures(bar: Bar) -> list[Cell]:
        seconds = bar.row.time.median
        rate = bar.row.bytes / seconds if seconds else 0
        return [
            (_time(seconds), "ink"),
            (amount(bar.row.bytes, "B"), "muted"),
            (amount(rate, "B/s") * (sheet.width >= 560), "muted"),
            (f"{rate / bandwidth:.0%} of bandwidth" if bandwidth else "", "ink"),
        ]

    room = room_for((bar.row.label for bar in bars), 0.22 * sheet.width)
    _draw_bars(sheet, bars, TOP, figures, room, "at the bandwidth")
    return sheet


def _ranking(request: Request, title: str, bars: Sequence[Bar], note: str) -> Sheet:
    shown, rest = bars[: request.rows], bars[request.rows :]
    total, left_out = (sum(bar.row.time.median for bar in part) for part in (bars, rest))
    if rest:
        note = f"Not shown: {plural(len(rest), 'row')}, {duration(left_out)} in all. {note}"
    return _bar_chart(request, title, shown, total, len(rest), f"{_method(request.profile)} {note}")


def _bar_chart(
    request: Request, title: str, bars: Sequence[Bar], total: float, hidden: int, note: str
) -> Sheet:
    if not bars:
        return Sheet(request, title, TOP, "The run did no work that a counter saw.")
    sheet = Sheet(request, title, TOP + len(bars) * _ROW + _AXIS, note)
    sheet.hidden_rows = hidden
    sheet.legend((bar.role for bar in bars), **_baseline_entry(request))
    room = room_for((bar.row.label for bar in bars), 0.22 * sheet.width)
    room += _INDENT * max(bar.depth for bar in bars)
    _draw_bars(sheet, bars, TOP, _shares_of(total, sheet), room)
    return sheet


def _draw_bars(
    sheet: Sheet,
    bars: Sequence[Bar],
    top: float,
    figures: Figures,
    room: float,
    before: str = "baseline",
) -> None:
    """Labels on the left in `room`, and figures on the right. `before` names the thin bars."""
    asides = naming.without_common_scope([bar.aside for bar in bars])
    aside_room = room_for(asides, 0.46 * sheet.width - room)
    left = MARGIN + room + _GAP + (aside_room + _GAP if any(asides) else 0)
    right = _draw_figures(sheet, list(map(figures, bars)), top)
    _plot(sheet, sheet.axes(left, top, right, top + len(bars) * _ROW), bars, right - left)
    for index, bar in enumerate(bars):
        y, indent = top + index * _ROW, bar.depth * _INDENT
        sheet.text(MARGIN + indent, y + _ROW / 2, bar.row.label, room=room - indent)
        sheet.text(MARGIN + room + _GAP, y + _ROW / 2, asides[index], "muted", aside_room)
        tip = bar.tip or naming.describe_row(bar.row)
        tip += f"\n{before} {naming.timing_text(bar.before)}" if bar.before else ""
        sheet.mark([(MARGIN - 6, y), (sheet.width - MARGIN + 6, y + _ROW)], tip, bar.row.nodes)


def _plot(sheet: Sheet, axes: Axes, bars: Sequence[Bar], pixels: float) -> None:
    times, places = [bar.row.time for bar in bars], np.arange(len(bars), dtype=float)
    colours = [sheet.colours[bar.role] for bar in bars]
    thickness = 0.66
    if before := [bar.before for bar in bars if bar.before]:
        medians = [time.median for time in before]
        axes.barh(places + 0.25, medians, 0.24, color=sheet.colours[_BEFORE])
        places, thickness = places - 0.14, 0.46
    axes.barh(places, [time.median for time in times], thickness, color=colours)
    low, high = np.transpose([_quartiles(time) for time in times])
    axes.hlines(places, low, high, sheet.colours["ink"], linewidth=1, alpha=0.7)
    longest = max(*high, *(bar.weight for bar in bars))
    axes.set(xlim=(0, 1.02 * longest or 1e-6), ylim=(len(bars) - 0.5, -0.5), yticks=[])
    show_durations(axes.xaxis, pixels)


def _draw_figures(sheet: Sheet, lines: Sequence[Sequence[Cell]], top: float) -> float:
    """From the right edge inwards. Returns where the bars must end."""
    right: float = sheet.width - MARGIN
    for column in reversed(list(zip(*lines, strict=True))):
        if any(text for text, _ in column):
            room = room_for((text for text, _ in column), sheet.width)
            for index, (text, role) in enumerate(column):
                sheet.text(right, top + (index + 0.5) * _ROW, text, role, room, ha="right")
            right -= room + _GAP
    return right - _GAP


def _shares_of(total: float, sheet: Sheet) -> Figures:
    return partial(_figures, total=total, width=sheet.width)


def _figures(bar: Bar, total: float, width: float) -> list[Cell]:
    seconds = bar.row.time.median
    if bar.before:
        times = [(_time(bar.before.median), "muted"), ("→", "muted"), (_time(seconds), "ink")]
        return [*times, _change(bar.before, bar.row.time)]
    has_rate = bar.row.flops and seconds and width >= 760
    return [
        (_time(seconds), "ink"),
        (f"{seconds / total:.1%}" if total and seconds else "", "muted"),
        (amount(bar.row.flops / seconds, "FLOP/s") if has_rate else "", "muted"),
    ]


def _time(seconds: float) -> str:
    return duration(seconds) if seconds else "none"


def _change(before: Timing, now: Timing) -> Cell:
    old, new = before.median, now.median
    if abs(new - old) <= _SLIGHT_CHANGE * old:
        return "no change", "muted"
    if not (old and new):
        return ("gone", "added") if old else ("new", "removed")
    lows, highs = zip(_quartiles(before), _quartiles(now), strict=True)
    if max(lows) <= min(highs):
        return "within noise", "muted"
    factor = max(old, new) / min(old, new)
    text = f"{factor:.3g}×" if factor < 999 else f"{factor:,.0f}×"
    return (f"{text} faster", "added") if new < old else (f"{text} slower", "removed")


def _quartiles(time: Timing) -> np.ndarray:
    return np.percentile(time.samples, (25, 75))


def _run_parts(profile: Profile) -> dict[tuple[str, int], Timing]:
    """Each line's time, by its label and depth."""
    parts = {(kind, 1): time for kind, time in time_parts(profile).items()}
    wholes = {"a run": profile.latency, "a run with counters on": profile.profiled_latency}
    return {(label, 0): time for label, time in wholes.items()} | parts


def _compile_parts(profile: Profile) -> dict[tuple[str, int], Timing]:
    total = profile.compile_seconds
    passes = min(sum(record.seconds for record in profile.executable.trace.passes), total)
    parts = {("compiling, once", 0): total, ("passes", 1): passes, ("building", 1): total - passes}
    return {key: Timing((seconds,)) for key, seconds in parts.items()}


def _paired(
    now: dict[tuple[str, int], Timing], before: dict[tuple[str, int], Timing] | None
) -> list[Bar]:
    return [
        Bar(
            Row(label, now.get((label, depth), NOTHING), 0, 0, 0, ()),
            "elementwise" if depth else "accent",
            before=before.get((label, depth), NOTHING) if before else None,
            depth=depth,
        )
        for label, depth in now | (before or {})
    ]


def _baseline_entry(request: Request) -> dict[str, str]:
    if (baseline := request.baseline) is None:
        return {}
    is_same = baseline.device == request.profile.device
    return {"baseline" if is_same else f"baseline: {baseline.device[:60]}": _BEFORE}


def _method(profile: Profile) -> str:
    runs = plural(len(profile.runs), "run")
    return f"Medians of {runs} on {profile.device}; a line spans the middle half of them."
