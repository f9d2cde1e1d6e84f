"""A quantized model's error against its size and its speed, with its most sensitive layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from workbench.common.wording import amount
from workbench.drawing.charts.sheet import MARGIN, TOP, Page, Sheet, house_style
from workbench.quantization import Quantization
from workbench.quantization.choices import FLOAT, Levels

_BOTTOM, _ROW = 200, 18
_MOST_RUNGS = 150  # that the estimate is drawn through
_DOT = 6


def draw_tradeoff(trace: Quantization, page: Page) -> Sheet:
    """With `page.rows` layers listed. A mark's `nodes` hold its place in the study's trials."""
    layers = sorted(trace.layers, key=lambda layer: -(layer.sensitivity or 0))[: page.rows]
    with house_style(page.dark):
        below = _BOTTOM + 38
        sheet = Sheet(
            page, "What the error costs", below + (len(layers) + 1.5) * _ROW * bool(layers)
        )
        legend = {"this model": "accent", "measured": "ink", "estimated": "border"}
        sheet.legend((), **legend, **{"budget": "error"} if trace.max_error else {})
        middle = page.width / 2
        for left, right, by_work in (
            (60, middle - 16, False),
            (middle + 50, page.width - 24, True),
        ):
            _draw_curve(sheet, sheet.axes(left, TOP, right, _BOTTOM), trace, by_work)
        if layers:
            sheet.text(MARGIN, below + _ROW / 2, "The most sensitive layers", weight="bold")
        finite = (x.sensitivity for x in layers if x.sensitivity and x.sensitivity < math.inf)
        most = max(finite, default=1)
        for row, layer in enumerate(layers, 1):
            y, sensitivity = below + (row + 0.5) * _ROW, layer.sensitivity or 0
            sheet.text(MARGIN, y, layer.label, room=middle - 110)
            sheet.text(middle - 85, y, layer.precision, "muted")
            bar = sheet.axes(middle, y - 5, page.width - 70, y + 5)
            role = "border" if layer.precision == FLOAT else "accent"
            bar.barh(0, min(sensitivity / most, 1), 1, color=sheet.colours[role])
            bar.set(xlim=(0, 1), ylim=(-0.5, 0.5))
            bar.set_axis_off()
            sheet.text(page.width - 62, y, f"{sensitivity:.2g}")
    return sheet


def _draw_curve(sheet: Sheet, axes: Axes, trace: Quantization, by_work: bool) -> None:
    study, colours = trace.study, sheet.colours
    trials = [(place, *each) for place, each in enumerate(study.trials.items())]

    def across(levels: Levels) -> float:
        if by_work:
            return study.choices.wide_share(levels)
        change = study.choices.nbytes(levels) - study.choices.nbytes(trace.levels)
        return (trace.nbytes + change) / (trace.source_nbytes or 1)

    # The estimates rank the layers well, but only a measurement gives them their scale.
    pairs = [(trial.measurement.error, trial.estimate) for _, _, trial in trials]
    factors = [error / estimate for error, estimate in pairs if estimate and 0 < error < math.inf]
    factor = math.prod(factors) ** (1 / len(factors)) if factors else 0
    step = -(-len(study.ladder) // _MOST_RUNGS)
    rungs = [
        rung for rung in range(0, len(study.ladder), step) if study.ladder.estimates[rung] < 10
    ]
    curve = [factor * study.ladder.estimates[rung] for rung in rungs]
    axes.plot([across(study.ladder.levels(rung)) for rung in rungs], curve, color=colours["border"])
    if trace.max_error:
        axes.axhline(trace.max_error, color=colours["error"], linewidth=1, linestyle="--")
    _label(axes, [*curve[:1], *(error for error, _ in pairs), trace.max_error or 0], by_work)
    low, high = axes.get_ylim()
    dots = []
    for place, (levels, named), trial in trials:
        is_shown = (levels, named) == (trace.levels, trace.named)
        at = across(levels), min(max(trial.measurement.error, low), high)
        colour, size = (colours["accent"], 8) if is_shown else (colours["ink"], 5)
        axes.plot(*at, "o", color=colour, markersize=size, zorder=3 + is_shown, clip_on=False)
        tip = f"error {trial.measurement.error:.2g}, {amount(trial.nbytes, 'B')}"
        dots.append((at, tip + "\nClick to go back to this model" * (not is_shown), place))
    axes.set_xlim(axes.get_xlim())
    for at, tip, place in dots:
        x, y = sheet.pixel(axes, *at)
        sheet.mark([(x - _DOT, y - _DOT), (x + _DOT, y + _DOT)], tip, [place])


def _label(axes: Axes, errors: Sequence[float], by_work: bool) -> None:
    errors = [error for error in errors if 0 < error < math.inf] or [1]
    low, high = min(errors) / 4, max(errors) * 1.5
    axes.set(yscale="log", ylim=(low, high), ylabel="held-out error")
    axes.set_xlabel(
        "share of the work left in the wider type" if by_work else "size, over the source's"
    )
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda at, _: f"{at:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(True)
