"""A profile's charts, in which picking a mark selects its node."""

from __future__ import annotations

import io
import math
import statistics
from typing import TYPE_CHECKING, Any

import traitlets
from PIL import Image

from workbench.common.files import PathLike, as_path
from workbench.common.wording import duration, printable
from workbench.drawing.charts import CHARTS, Request, Sheet, draw_chart, naming, save_sheet
from workbench.drawing.charts.sheet import Spot
from workbench.profiling.breakdown import emulated_gpu, time_parts
from workbench.profiling.export import WRITERS, save_profile
from workbench.rewrite import Trace
from workbench.rewrite.lineage import counterparts
from workbench.runtime import Counter, Profile
from workbench.ui.view import View, configure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STILL_WIDTH = 860
_STILL_COLOURS = 96
_MOST_ROWS = 400


class Counters(View):
    """`chart` is one of `CHARTS`. With a `baseline`, the bar charts compare the two profiles."""

    script = "counters.js"
    styles = ("counters.css",)
    versioned = frozenset({"pick"})

    chart = traitlets.Enum(tuple(CHARTS), "kernels").tag(sync=True)
    rows = traitlets.Int(18, min=1, max=_MOST_ROWS, help="The most bars in a chart.")
    window = traitlets.Tuple(
        default_value=None, allow_none=True, help="The start and end, in seconds, of what is shown."
    ).tag(sync=True)
    width = traitlets.Int(_STILL_WIDTH, min=420, help="Follows the room on the page.").tag(
        sync=True
    )
    headline = traitlets.List[dict[str, str]]().tag(sync=True)
    picture = traitlets.Dict().tag(sync=True)
    highlight = traitlets.Dict().tag(sync=True)

    def __init__(self, profile: Profile, baseline: Profile | None = None, **traits: Any) -> None:
        super().__init__()
        configure(self, traits)
        self.show(profile, baseline)
        self.observe(self._redraw, ["chart", "rows", "window", "width", "dark", "theme"])
        self.observe(self._follow_selection, "selected")

    def show(self, profile: Profile, baseline: Profile | None = None) -> None:
        """Turn to another profile, or set one to compare with."""
        self._sheet = self._draw(self._request(profile, baseline))
        is_other = profile is not getattr(self, "profile", None)
        self.profile, self.baseline = profile, baseline
        with self.hold_sync():
            self.version += is_other
            self.headline = _headline(profile, baseline)
            self._publish()

    @property
    def figure(self) -> Figure:
        """The matplotlib figure of the chart in view."""
        return self._sheet.figure

    @property
    def marks(self) -> list[Spot]:
        """The bars, dots or blocks in view, each with its `tip` and its `nodes`."""
        return self._sheet.spots

    @property
    def selected_counters(self) -> list[Counter]:
        """The counters of the selected node, which may be a source node that fusion took in."""
        ids = counterparts(self._trace.graph, self._trace, self.selected)
        return [counter for counter in self.profile.counters if counter.node in ids]

    def pick(self, index: int) -> None:
        """Select the node of one of `marks`, as a click does. Of several, it is the slowest."""
        self.selected = next(iter(self.marks[index].nodes), None)

    def save(self, path: PathLike) -> None:
        """By ending: the chart in view as .svg or .png, or the counters as `wb.save` does."""
        if as_path(path).suffix.lower() in (".svg", ".png"):
            save_sheet(self._sheet, path)
        else:
            save_profile(self.profile, path)

    def still(self) -> bytes:
        request = self._request(self.profile, self.baseline)._replace(width=_STILL_WIDTH)
        picture = Image.open(io.BytesIO(self._draw(request).render("png")))
        few_colours = picture.convert("RGB").quantize(_STILL_COLOURS, Image.Quantize.MAXCOVERAGE)
        few_colours.save(file := io.BytesIO(), "png")  # a third of the bytes, for the notebook
        return file.getvalue()

    def on_pick(self, node: int | None) -> None:
        self.selected = node

    def on_more_rows(self) -> None:
        self.rows = min(2 * self.rows, _MOST_ROWS)

    def on_export(self, ending: str) -> None:
        text = self.picture["svg"] if ending == ".svg" else WRITERS[ending](self.profile)
        name = self.chart if ending == ".svg" else "profile"
        self.download(name + ending, text)

    @property
    def _trace(self) -> Trace:
        return self.profile.executable.trace

    @traitlets.validate("window")
    def _check_window(self, proposal: Any) -> tuple[float, float] | None:
        match proposal["value"]:
            case None:
                return None
            case (int() | float() as start, int() | float() as stop) if start < stop < math.inf:
                return start, stop
        raise traitlets.TraitError("`window` is None, or a start and a later end, in seconds.")

    def _request(self, profile: Profile, baseline: Profile | None) -> Request:
        dark = self.dark if self.theme == "auto" else self.theme == "dark"
        return Request(profile, baseline, dark, self.width, self.rows, self.window)

    def _draw(self, request: Request) -> Sheet:
        return draw_chart(self.chart, request)

    def _redraw(self, _: Any) -> None:
        self.show(self.profile, self.baseline)

    def _publish(self) -> None:
        sheet = self._sheet
        self.picture = {
            "title": sheet.title,
            "svg": sheet.render("svg").decode(),
            "width": sheet.width,
            "height": sheet.height,
            "spots": [{**spot._asdict(), "nodes": spot.nodes[:1]} for spot in sheet.spots],
            "time_axis": _time_axis(sheet),
            "more_rows": sheet.hidden_rows if self.rows < _MOST_ROWS else 0,
        }
        self._follow_selection()

    def _follow_selection(self, _: Any = None) -> None:
        # The chart by scope is of the source graph, and the others of the one that ran.
        graph = self._trace.source if self.chart == "scopes" else self._trace.graph
        ids = set(counterparts(graph, self._trace, self.selected))
        slowest = max(self.selected_counters, key=lambda c: c.time.median, default=None)
        lines = naming.describe(slowest).split("\n") if slowest else []
        self.highlight = {
            "spots": [
                index for index, spot in enumerate(self.marks) if ids.intersection(spot.nodes)
            ],
            "lines": [printable(line) for line in lines if line],
        }

    def __repr__(self) -> str:
        return f"Counters of {self.profile.executable.graph.name!r}: {self.chart}"


def _headline(profile: Profile, baseline: Profile | None) -> list[dict[str, str]]:
    """The parts are those of a run with the counters on, and add up to it."""

    def figure(label: str, seconds: float, aside: str, sign: str = "") -> dict[str, str]:
        return {"label": label, "value": duration(seconds), "aside": aside, "sign": sign}

    plain, counted = profile.latency, profile.profiled_latency
    # Medians do not add up, so the parts come from the run or the two that give the median.
    ranked = sorted(range(len(counted.samples)), key=counted.samples.__getitem__)
    middle = ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1]
    parts = {
        label: statistics.fmean(time.samples[run] for run in middle)
        for label, time in time_parts(profile).items()
    }
    whole = sum(parts.values())  # more than the run took, if its events overlap
    is_sum = math.isclose(whole, counted.median, rel_tol=1e-3)
    which = "before" if baseline and baseline.device == profile.device else "baseline"
    before = baseline and f"{duration(baseline.latency.median)} {which}"
    gpu = emulated_gpu(profile)
    latency = f"latency, emulated: not {gpu}'s" if gpu else "latency"
    figures = [
        figure(latency, plain.median, before or f"spread {duration(plain.spread)}"),
        figure("with counters on", counted.median, f"spread {duration(counted.spread)}"),
    ]
    for index, (label, seconds) in enumerate(parts.items()):
        share = f"{seconds / whole:.0%}" if whole else ""
        figures.append(figure(label, seconds, share, "+" if index else "=" if is_sum else "<"))
    return [*figures, figure("compile", profile.compile_seconds, "once")]


def _time_axis(sheet: Sheet) -> dict[str, list[float]] | None:
    """The two ends of the axis, for turning a drag into a window."""
    if (axes := sheet.time_axes) is None:
        return None
    seconds = [float(end) for end in axes.get_xlim()]
    return {"seconds": seconds, "pixels": [sheet.pixel(axes, end, 0)[0] for end in seconds]}
