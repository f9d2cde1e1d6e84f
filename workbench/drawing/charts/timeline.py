"""The charts along one run: when each kernel ran, and which memory was in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator

from workbench.common.wording import amount, duration, plural
from workbench.drawing.charts import naming
from workbench.drawing.charts.sheet import MARGIN, TOP, Request, Sheet, room_for, show_durations
from workbench.ir import Terminal
from workbench.profiling.breakdown import typical_run
from workbench.profiling.memory import first_fit_plan, pool_size
from workbench.runtime import BufferUse, Event, Profile

_LANE = 22
_AXIS = 28
_MOST_LANES = 16
_MOST_SPOTS = 3000  # the largest; a narrower window reaches the others
_THINNEST = 1  # pixels; the shortest kernel still shows
_OTHERS = "all others"


class _Block(NamedTuple):
    start: float
    stop: float
    low: float
    high: float
    node: int | None
    tip: str


def timeline(request: Request) -> Sheet:
    profile, run = request.profile, typical_run(request.profile)
    if not run:
        return Sheet(request, "Timeline", TOP, "The run did no work that a counter saw.")
    counters = {(counter.name, counter.node): counter for counter in profile.counters}
    is_shared = len({counter.device for counter in profile.counters}) > 1
    labels = {
        key: naming.op_type(profile, counter) + f" on {counter.device}" * is_shared
        for key, counter in counters.items()
    }
    lanes = _lanes(run, [labels[event.name, event.node] for event in run])
    bottom = TOP + len(lanes) * _LANE
    note = f"The run of median length, of {len(profile.runs)}, on {profile.device}."
    sheet = Sheet(request, "Timeline", bottom + _AXIS, note)
    room = room_for(lanes, 0.28 * sheet.width)
    axes = _time_axes(sheet, request, run, MARGIN + room + 10, TOP, bottom)
    axes.set(ylim=(len(lanes), 0), yticks=[])
    for label, lane in lanes.items():
        sheet.text(MARGIN, TOP + (lane + 0.5) * _LANE, label, room=room)
        if lane % 2:
            axes.axhspan(lane, lane + 1, color=sheet.colours["panel"], linewidth=0, zorder=0)
    blocks = []
    for event in run:
        key = event.name, event.node
        lane = lanes.get(labels[key], len(lanes) - 1)
        tip = f"{naming.describe(counters[key])}\nat {duration(event.start)}"
        blocks.append(_Block(event.start, _end(event), lane + 0.14, lane + 0.86, event.node, tip))
    _draw_blocks(sheet, axes, profile, blocks)
    return sheet


def memory(request: Request) -> Sheet:
    profile, run = request.profile, typical_run(request.profile)
    plan, note = _plan(profile, run)
    if not plan:
        return Sheet(request, "Memory", TOP, note)
    changes = np.zeros(len(run) + 1, np.int64)
    for use in plan:
        changes[[use.first, use.last + 1]] += use.size, -use.size
    live, pool = np.cumsum(changes)[:-1], pool_size(plan)
    sizes = (amount(size, "B") for size in (pool, live.max(), sum(use.size for use in plan)))
    facts = "The pool is {}; at most {} is live; with no reuse it would take {}.".format(*sizes)
    sheet = Sheet(request, "Memory", 430, f"{facts} {note}")
    left = MARGIN + 48
    above = _time_axes(sheet, request, run, left, TOP + 16, 160)
    times = [*(event.start for event in run), _end(run[-1])]
    above.stairs(
        live, np.maximum.accumulate(times), fill=True, color=sheet.colours["accent"], alpha=0.45
    )
    above.tick_params(labelbottom=False)
    sheet.text(left, TOP + 4, "Bytes in use", "muted")
    below = _time_axes(sheet, request, run, left, 192, 430 - _AXIS)
    sheet.text(left, 180, "The buffer plan: each value's place in the pool", "muted")
    for axes, ticks in ((above, 3), (below, 6)):
        axes.set_ylim(0, pool)
        axes.yaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda size, _: amount(size, "B")))
    above.yaxis.grid(True)
    _draw_blocks(sheet, below, profile, [_buffer_block(profile, run, use) for use in plan])
    return sheet


def _lanes(run: Sequence[Event], labels: Sequence[str]) -> dict[str, int]:
    """The busiest first."""
    busy: Counter[str] = Counter()
    for label, event in zip(labels, run, strict=True):
        busy[label] += round(event.duration * 1e9)
    names = [label for label, _ in busy.most_common()]
    if len(names) > _MOST_LANES:
        names[_MOST_LANES - 1 :] = [_OTHERS]
    return {name: lane for lane, name in enumerate(names)}


def _plan(profile: Profile, run: Sequence[Event]) -> tuple[list[BufferUse], str]:
    """The backend's plan, or one made here for a backend that allocates as it goes."""
    scope = "Weights, inputs and outputs are not in the pool."
    if planned := [use for use in profile.buffers if use.size and use.last < len(run)]:
        return planned, f"{plural(len(planned), 'value')}. {scope}"
    graph = profile.executable.trace.graph
    is_peer, order = profile.executable.backend.is_peer, [event.node for event in run]
    if is_peer and (modelled := first_fit_plan(graph, order, profile.extents)):
        method = "the engine does not show its plan, so this is first fit over its kernels"
        return modelled, f"Modelled: {method}. {scope}"
    steps = sum(not isinstance(node.op, Terminal) for node in graph.order)
    if len(run) == steps and (modelled := first_fit_plan(graph)):
        return (
            modelled,
            f"Modelled: this backend plans no memory, so this is a first-fit plan. {scope}",
        )
    return [], (
        "There is no buffer plan to show. Either no value lies between the inputs and the "
        "outputs, or the backend plans no memory and the shapes are not fixed."
    )


def _buffer_block(profile: Profile, run: Sequence[Event], use: BufferUse) -> _Block:
    node = profile.executable.trace.graph.nodes.get(use.node)
    start, stop = run[use.first].start, _end(run[use.last])
    lines = [
        f"{amount(use.size, 'B')} at offset {use.offset:,}",
        f"written by {run[use.first].name}, last read by {run[use.last].name}",
        f"live for {duration(stop - start)}",
        f"from {naming.listed(node.origins)}" if node and node.origins else "",
    ]
    return _Block(start, stop, use.offset, use.offset + use.size, use.node, "\n".join(lines))


def _time_axes(
    sheet: Sheet, request: Request, run: Sequence[Event], left: float, top: float, bottom: float
) -> Axes:
    right = sheet.width - MARGIN - 12
    axes = sheet.time_axes = sheet.axes(left, top, right, bottom)
    axes.set_xlim(request.window or (0, max(map(_end, run)) or 1e-6))
    show_durations(axes.xaxis, right - left)
    return axes


def _draw_blocks(sheet: Sheet, axes: Axes, profile: Profile, blocks: Sequence[_Block]) -> None:
    first, last = axes.get_xlim()
    shortest = _THINNEST * (last - first) / axes.bbox.width
    seen = [
        block._replace(start=max(block.start, first), stop=min(block.stop, last))
        for block in blocks
        if block.stop >= first and block.start <= last
    ]
    roles = [naming.role_of(profile, [block.node]) for block in seen]
    outlines = []
    for start, stop, low, high, *_ in seen:
        stop = max(stop, start + shortest)
        outlines.append([(start, low), (stop, low), (stop, high), (start, high)])
    # A hairline parts neighbours of one colour, but would blot out a narrow block.
    edges = [0.6 if block.stop - block.start > 4 * shortest else 0 for block in seen]
    fills = [sheet.colours[role] for role in roles]
    shapes = PolyCollection(outlines, facecolors=fills, edgecolors=sheet.colours["paper"], lw=edges)
    axes.add_collection(shapes, autolim=False)
    sheet.legend(roles)
    largest = sorted(seen, key=lambda block: (block.start - block.stop) * (block.high - block.low))
    for block in sorted(largest[:_MOST_SPOTS], key=lambda block: block.start):
        corners = (
            sheet.pixel(axes, block.start, block.low),
            sheet.pixel(axes, block.stop, block.high),
        )
        sheet.mark(corners, block.tip, () if block.node is None else (block.node,))


def _end(event: Event) -> float:
    return event.start + event.duration
