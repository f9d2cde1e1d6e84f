"""A quantized model: its error against its size, and its layers, which a click keeps in f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import traitlets

from workbench.common.wording import amount, plural, printable
from workbench.drawing.charts.sheet import Page
from workbench.drawing.charts.tradeoff import draw_tradeoff
from workbench.ir import InputError
from workbench.quantization import BudgetError, Quantization
from workbench.quantization.choices import FLOAT, Levels
from workbench.quantization.progress import Stages
from workbench.ui.view import View, configure

_STILL_ROWS = 8


class QuantizationView(View):
    """`trace` is the model as the clicks have left it, ready for `wb.save`."""

    script = "quantization_view.js"
    styles = ("counters.css", "quantization_view.css")

    width = traitlets.Int(Page().width, min=420, help="Follows the room on the page.").tag(
        sync=True
    )
    headline = traitlets.List[dict[str, Any]]().tag(sync=True)
    picture = traitlets.Dict(help="Empty if there are no samples.").tag(sync=True)
    layers = traitlets.List[dict[str, Any]]().tag(sync=True)
    precisions = traitlets.List[str](help="Of each layer, with clicks yet to be measured.").tag(
        sync=True
    )
    budget = traitlets.Float(None, allow_none=True).tag(sync=True)
    note = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Quantization, **traits: Any) -> None:
        if not isinstance(trace, Quantization):
            raise InputError(f"Expected what `quantize` returns; got {type(trace).__name__}.")
        super().__init__()
        configure(self, traits)
        self._first = trace
        self._unkept = list(trace.levels)  # where a second click takes each layer back to
        self._stages = Stages(lambda label, done, total: self.report(f"{label}: {done} of {total}"))
        self.layers = [
            {
                "node": layer.node.id,
                "name": printable(layer.label),
                "tip": printable(f"{layer.node}"),
                "op": printable(layer.node.op.label),
                "sensitivity": _finite(layer.sensitivity),
                "figure": _figure(layer.sensitivity),
                "size": amount(unit.options[-1].nbytes, "B") if unit.options[-1].nbytes else "",
                "methods": ", ".join(unit.options[0].methods),
            }
            for layer, unit in zip(trace.layers, trace.study.choices.units, strict=True)
        ]
        self.note = printable(" ".join(trace.notes))
        self._show(trace)
        self.observe(lambda _: self._draw(), ["width", "dark", "theme"])
        self.observe(self._catch_up, "busy")

    def toggle(self, layer: int) -> None:
        """Keep one of `trace.layers`, by its place, in f32, or quantize it again; and measure."""
        self._show(self.trace.study.result(self._toggled(layer), self._stages, self.trace.named))

    def still(self) -> bytes | None:
        if not self.trace.measurement:
            return None
        return draw_tradeoff(self.trace, Page(dark=self._is_dark, rows=_STILL_ROWS)).render("png")

    def on_toggle(self, layer: int) -> None:
        self._want(self._toggled(layer))
        self.selected = self.layers[layer]["node"]
        self._catch_up()

    def on_trial(self, place: int | None) -> None:
        if place is not None:
            study, (levels, named) = self.trace.study, list(self.trace.study.trials)[place]
            self._work("Going back", lambda: study.result(levels, self._stages, named))

    def on_search(self, budget: Any) -> None:
        def search() -> Quantization:
            try:
                return self.trace.study.search(budget, self._stages)
            except BudgetError as error:
                self.error = f"No model meets a budget of {budget:g}. This is the best found."
                return error.best

        self._work("Searching", search)

    def _work(self, label: str, make: Callable[[], Quantization]) -> None:
        wanted = self._wanted

        def work() -> None:
            try:
                trace = make()
            except BaseException:  # such as Stop, after which the table must tell what is so
                with self.lock:
                    self._want(self.trace.levels)
                raise
            with self.lock:
                self._show(trace, None if self._wanted == wanted else self._wanted)

        self.start(label, work)

    def _catch_up(self, _: Any = None) -> None:
        """Clicks that come while one is measured are measured together afterwards."""
        levels, trace = self._wanted, self.trace
        if not self.busy and levels != trace.levels:
            self._work("Measuring", lambda: trace.study.result(levels, self._stages, trace.named))

    def _toggled(self, layer: int) -> Levels:
        levels, widest = list(self._wanted), len(self.trace.study.choices.units[layer].options) - 1
        if levels[layer] < widest:
            self._unkept[layer], levels[layer] = levels[layer], widest
        else:
            levels[layer] = self._unkept[layer] % widest
        return tuple(levels)

    def _want(self, levels: Levels) -> None:
        self._wanted = levels
        self.precisions = [option.precision for option in self.trace.study.choices.chosen(levels)]

    def _show(self, trace: Quantization, wanted: Levels | None = None) -> None:
        self.trace = self._first.shown = trace
        with self.hold_sync():
            self._want(wanted or trace.levels)
            self.headline, self.budget = _headline(trace), trace.max_error
            self._draw()

    @property
    def _is_dark(self) -> bool:
        return self.dark if self.theme == "auto" else self.theme == "dark"

    def _draw(self) -> None:
        if self.trace.measurement:
            sheet = draw_tradeoff(self.trace, Page(self.width, self._is_dark))
            self.picture = {
                "title": sheet.title,
                "svg": sheet.render("svg").decode(),
                "width": sheet.width,
                "height": sheet.height,
                "spots": [spot._asdict() for spot in sheet.spots],
            }

    def __repr__(self) -> str:
        return f"QuantizationView of {self.trace.source.name!r} in {self.trace.kind}"


def _finite(number: float | None) -> float | None:
    """JSON has no infinity."""
    return None if number is None else min(number, 1e30)


def _figure(error: float | None) -> str:
    return "" if error is None else f"{error:.2g}" if error < math.inf else "overflow"


def _headline(trace: Quantization) -> list[dict[str, Any]]:
    found, samples = trace.measurement, trace.study.samples
    error: dict[str, Any] = {"label": "error", "value": "not measured", "aside": "no samples given"}
    if found and samples:
        is_over = trace.max_error is not None and found.error > trace.max_error
        aside = f"on {plural(len(samples.held_out), 'held-out sample')}"
        error |= {"value": _figure(found.error), "aside": aside, "bad": is_over}
        error["label"] += ", over the budget" * is_over
    precisions = [layer.precision for layer in trace.layers]
    narrow, kept = precisions.count(trace.kind), precisions.count(FLOAT)
    rest = len(precisions) - narrow - kept
    others = [f"{rest:,} with int8 weights only"] * bool(rest) + [f"{kept:,} in f32"]
    figures = [
        error,
        {
            "label": "size",
            "value": amount(trace.nbytes, "B"),
            "aside": f"{trace.size:.2f} of {amount(trace.source_nbytes, 'B')}",
        },
        {
            "label": f"layers in {trace.kind}",
            "value": f"{narrow:,} of {len(precisions):,}",
            "aside": ", ".join(others),
        },
    ]
    if found:
        value, aside = (
            _figure(found.calibration_error),
            f"the worst of all has {_figure(found.worst)}",
        )
        figures.insert(1, {"label": "on the other samples", "value": value, "aside": aside})
    return figures
