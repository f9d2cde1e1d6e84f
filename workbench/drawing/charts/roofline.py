"""Each node's speed against the most that the device could give at its arithmetic intensity."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from workbench.common.wording import amount
from workbench.drawing.charts import naming
from workbench.drawing.charts.sheet import MARGIN, TOP, Request, Sheet, room_for
from workbench.profiling.breakdown import Row, peaks_of, row_of
from workbench.runtime import Counter, Profile

if TYPE_CHECKING:
    from workbench.backends.opencl.tools.peaks import Peaks

_TITLE = "Roofline"
_HEIGHT = 430
_MOST_LABELS = 12
_RADII = (2.5, 11.0)  # pixels, for no time and for the longest


def roofline(request: Request) -> Sheet:
    profile = request.profile
    dots = _dots(profile)
    if not dots:
        return Sheet(request, _TITLE, TOP, "No kernel has modelled arithmetic.")
    peaks = peaks_of(profile.executable)
    roofs = (
        f"The roofs are measured, in f32, on {profile.device}."
        if peaks
        else "There are no roofs, since peaks are measured only on OpenCL devices."
    )
    method = "Times are measured, and a dot's area follows its time. FLOPs and bytes are modelled:"
    model = "each operand moves once, and Winograd counts as direct convolution."
    sheet = Sheet(request, _TITLE, _HEIGHT, f"{method} {model} {roofs}")
    axes = sheet.axes(MARGIN + 76, TOP, sheet.width - MARGIN - 8, _HEIGHT - 44)
    rows = [row for row, _ in dots]
    intensities = np.array([row.flops / row.bytes for row in rows])
    speeds = np.array([row.flops / row.time.median for row in rows])
    _frame(axes, intensities, speeds, peaks)
    if peaks:
        _draw_roofs(sheet, axes, peaks)
    roles = [naming.role_of(profile, row.nodes) for row in rows]
    shares = np.array([row.time.median for row in rows]) / rows[0].time.median
    radii = np.maximum(_RADII[0], _RADII[1] * np.sqrt(shares))
    colours, edge = [sheet.colours[role] for role in roles], sheet.colours["paper"]
    axes.scatter(
        intensities, speeds, (2 * radii) ** 2, colours, alpha=0.8, ec=edge, lw=0.6, zorder=3
    )
    sheet.legend(roles)
    for (row, main), intensity, speed, radius in zip(dots, intensities, speeds, radii, strict=True):
        x, y = sheet.pixel(axes, intensity, speed)
        tip = f"{naming.describe(main)}\n{_verdict(intensity, speed, peaks)}"
        sheet.mark([(x - radius, y - radius), (x + radius, y + radius)], tip, row.nodes)
    _label_slowest(sheet, [row.label for row in rows[:_MOST_LABELS]])
    return sheet


def _label_slowest(sheet: Sheet, labels: Sequence[str]) -> None:
    """Below each dot, if no other dot or label is there. A name that repeats is written once."""
    taken = [(spot.x, spot.y, spot.x + spot.width, spot.y + spot.height) for spot in sheet.spots]
    written = set()
    for label, spot in zip(labels, sheet.spots, strict=False):
        room = room_for([label], 160)
        left = min(spot.x + (spot.width - room) / 2, sheet.width - MARGIN - room)
        top = spot.y + spot.height + 1
        box = (left, top, left + room, top + 13)
        hits = (a < box[2] and b < box[3] and c > box[0] and d > box[1] for a, b, c, d in taken)
        if label not in written and not any(hits):
            sheet.text(left, top + 6, label, "muted", room)
            taken.append(box)
            written.add(label)


def _dots(profile: Profile) -> list[tuple[Row, Counter]]:
    """One for each node, the slowest first, with the counter that carries its arithmetic.

    A node's kernels count together: one that only packs operands is part of the price.
    """
    by_node: dict[int | None, list[Counter]] = defaultdict(list)
    for counter in profile.counters:
        if counter.kind == "kernel":
            by_node[counter.node].append(counter)
    dots = []
    for counters in by_node.values():
        main = max(counters, key=lambda counter: counter.flops)
        row = row_of(main.name, counters)._replace(bytes=main.bytes)
        if row.flops and row.bytes and row.time.median:
            dots.append((row, dataclasses.replace(main, time=row.time, flops=row.flops)))
    return sorted(dots, key=lambda dot: -dot[0].time.median)


def _frame(axes: Axes, intensities: np.ndarray, speeds: np.ndarray, peaks: Peaks | None) -> None:
    """Wide enough for every dot, and for the corners of the roofs."""
    across: Sequence[float] = [*intensities]
    up: Sequence[float] = [*speeds]
    if peaks:
        across = [*across, peaks.flops / _fastest(peaks) / 8, 4 * peaks.flops / peaks.bandwidth]
        up = [*up, peaks.flops, peaks.flops / 30]
    axes.set(xscale="log", yscale="log", xlabel="FLOPs for each byte")
    axes.set(xlim=(min(across) / 2, max(across) * 2), ylim=(min(up) / 2, max(up) * 2.5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: amount(value, "FLOP/s")))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.grid(True)


def _draw_roofs(sheet: Sheet, axes: Axes, peaks: Peaks) -> None:
    (left, right), floor = axes.get_xlim(), axes.get_ylim()[0]
    ink = sheet.colours["ink"]
    label: Any = {"textcoords": "offset points", "size": 10, "color": ink, "zorder": 4}
    axes.plot([peaks.flops / _fastest(peaks), right], [peaks.flops] * 2, color=ink, lw=1.3)
    peak = f"peak {amount(peaks.flops, 'FLOP/s')}"
    axes.annotate(peak, (peaks.flops / _fastest(peaks), peaks.flops), (2, 6), **label)
    slopes = [("memory", peaks.bandwidth, "-")]
    slopes += [("cache", peaks.cache_bandwidth, "--")] * (_fastest(peaks) > peaks.bandwidth)
    for name, bandwidth, style in slopes:
        ends = np.array([max(left, floor / bandwidth), peaks.flops / bandwidth])
        axes.plot(ends, ends * bandwidth, style, color=ink, lw=1.3)
        (x0, y0), (x1, y1) = (sheet.pixel(axes, at, at * bandwidth) for at in ends)
        along: Any = {
            "rotation": math.degrees(math.atan2(y0 - y1, x1 - x0)),
            "rotation_mode": "anchor",
        }
        middle, text = math.sqrt(ends.prod()), f"{name} {amount(bandwidth, 'B/s')}"
        axes.annotate(text, (middle, middle * bandwidth), (-3, 4), ha="center", **along, **label)


def _fastest(peaks: Peaks) -> float:
    """The cache's bandwidth, if it is far enough above the memory's to be drawn apart."""
    return (
        peaks.cache_bandwidth if peaks.cache_bandwidth > 1.8 * peaks.bandwidth else peaks.bandwidth
    )


def _verdict(intensity: float, speed: float, peaks: Peaks | None) -> str:
    text = f"{intensity:.3g} FLOPs a byte"
    if not peaks:
        return text
    roof = min(peaks.flops, intensity * peaks.bandwidth)
    limit = "arithmetic" if roof == peaks.flops else "memory"
    return f"{text}: {speed / roof:.0%} of the {limit} roof"
