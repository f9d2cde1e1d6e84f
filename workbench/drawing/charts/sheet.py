"""A matplotlib figure that is laid out in pixels, and knows which node each of its marks is."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from workbench.common.wording import duration, printable
from workbench.drawing.text import shorten, text_width
from workbench.drawing.theme import FAMILIES, palette
from workbench.runtime import Profile

MARGIN = 14
FONT_SIZE = 11
TOP = 58  # below the title and the legend
_DOTS_IN_AN_INCH = 72  # so that a point is a pixel
_FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans")
_LINE_HEIGHT = 14
_SMALLEST_SPOT = 3


class Request(NamedTuple):
    """`rows` limits bar charts. `window` is the part of a run to show, in seconds."""

    profile: Profile
    baseline: Profile | None = None
    dark: bool = False
    width: int = 860
    rows: int = 18
    window: tuple[float, float] | None = None


class Page(NamedTuple):
    """For a chart that is not of a profile."""

    width: int = 860
    dark: bool = False
    rows: int = 0


class Spot(NamedTuple):
    """A mark, in pixels from the top left. Picking it selects the first of `nodes`."""

    x: float
    y: float
    width: float
    height: float
    tip: str
    nodes: tuple[int, ...]


@contextmanager
def house_style(dark: bool) -> Iterator[None]:
    """Our colours whatever the user's settings, and names never read as TeX."""
    colours = palette(dark)
    settings: Any = {
        "font.family": "sans-serif",
        "font.sans-serif": list(_FONTS),
        "font.size": FONT_SIZE,
        "text.parse_math": False,
        "text.color": colours["ink"],
        "figure.facecolor": colours["paper"],
        "axes.facecolor": "none",
        "axes.edgecolor": colours["line"],
        "axes.labelcolor": colours["muted"],
        "axes.axisbelow": True,
        "grid.color": colours["line"],
        "grid.linewidth": 0.6,
        "svg.fonttype": "none",
        "svg.hashsalt": "workbench",
    }
    for side in ("top", "right", "left"):
        settings[f"axes.spines.{side}"] = False
    for axis in ("xtick", "ytick"):
        settings |= {f"{axis}.color": colours["muted"], f"{axis}.labelsize": 10}
        settings |= {f"{axis}.major.size": 0, f"{axis}.minor.size": 0}
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(settings)
        yield


def room_for(labels: Iterable[str], most: float) -> float:
    """The width of a column that holds these labels."""
    widths = (text_width(printable(label[:200]), FONT_SIZE) for label in labels)
    return min(_font_stretch() * max(widths, default=0) + 1, most)


class Sheet:
    """`height` ends below the last axis; the `note` comes after that."""

    def __init__(self, request: Request | Page, title: str, height: float, note: str = "") -> None:
        self.width, self.dark, self.colours = request.width, request.dark, palette(request.dark)
        lines = textwrap.wrap(
            printable(note), int((self.width - 2 * MARGIN) / (4.9 * _font_stretch()))
        )
        self.height = round(height + len(lines) * _LINE_HEIGHT + 6)
        size = (self.width / _DOTS_IN_AN_INCH, self.height / _DOTS_IN_AN_INCH)
        self.figure = Figure(size, dpi=_DOTS_IN_AN_INCH)
        self.title = title
        self.spots: list[Spot] = []
        self.time_axes: Axes | None = None  # set by charts that can show a window of the run
        self.hidden_rows = 0
        self.text(MARGIN, 18, title, size=13, weight="bold")
        for index, line in enumerate(lines):
            self.text(MARGIN, height + (index + 0.3) * _LINE_HEIGHT, line, "muted", size=10)

    def axes(self, left: float, top: float, right: float, bottom: float) -> Axes:
        width, height = (right - left) / self.width, (bottom - top) / self.height
        return self.figure.add_axes((left / self.width, 1 - bottom / self.height, width, height))

    def text(
        self, x: float, y: float, text: str, role: str = "ink", room: float = 0, **style: Any
    ) -> None:
        """One line, centred on `y`. If it is wider than `room`, its middle is left out."""
        size = style.get("size", FONT_SIZE)
        shown = shorten(text, (room or self.width - x) / _font_stretch(), size)
        at = (x / self.width, 1 - (y + 0.35 * size) / self.height)
        self.figure.text(*at, shown, color=self.colours[role], **style)

    def legend(self, roles: Iterable[str], **named: str) -> None:
        """A line below the title: the op families in `roles`, then other roles by name."""
        present = set(roles)
        entries = {family: family for family in FAMILIES if family in present} | named
        x: float = MARGIN
        for label, role in entries.items():
            room = _font_stretch() * text_width(label, 10) + 1
            if x + room + 12 < self.width:
                corner = (x / self.width, 1 - 43 / self.height)
                size = (8 / self.width, 8 / self.height)
                self.figure.add_artist(Rectangle(corner, *size, color=self.colours[role], lw=0))
                self.text(x + 12, 39, label, "muted", room, size=10)
            x += room + 20

    def pixel(self, axes: Axes, x: float, y: float) -> tuple[float, float]:
        across, up = axes.transData.transform((x, y))
        return float(across), self.height - float(up)

    def mark(self, corners: Iterable[tuple[float, float]], tip: str, nodes: Iterable[int]) -> None:
        """Make a rectangle pickable, given two opposite corners in pixels."""
        (left, right), (top, bottom) = map(sorted, zip(*corners, strict=True))
        width, height = (max(size, _SMALLEST_SPOT) for size in (right - left, bottom - top))
        box = ((left + right - width) / 2, (top + bottom - height) / 2, width, height)
        x, y, width, height = (round(pixels, 1) for pixels in box)
        tip = "\n".join(printable(line)[:300] for line in tip.split("\n") if line)
        self.spots.append(Spot(x, y, width, height, tip, tuple(nodes)))

    def render(self, kind: str, scale: float = 1) -> bytes:
        """The picture as "svg" or "png". Equal charts give equal bytes."""
        file = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
        with house_style(self.dark):
            self.figure.savefig(file, format=kind, dpi=_DOTS_IN_AN_INCH * scale, metadata=metadata)
        return file.getvalue()


def show_durations(axis: Axis, pixels: float) -> None:
    """Grid lines at round times, as many as there is room to label."""
    axis.set_major_locator(MaxNLocator(max(2, int(pixels / 80)), steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda at, _: _tick_text(at, *axis.get_view_interval())))
    axis.grid(True)


def _tick_text(seconds: float, low: float, high: float) -> str:
    """One unit for the whole axis, and enough figures for a narrow window."""
    unit = duration(max(low, high)).split()[-1]
    return f"{seconds * {'µs': 1e6, 'ms': 1e3, 's': 1}[unit]:.6g} {unit}" if seconds else "0"


@cache
def _font_stretch() -> float:
    """The last of the fonts, matplotlib's own, is wider than those that `text_width` knows."""
    return 1.0 if set(_FONTS[:-1]) & set(fontManager.get_font_names()) else 1.14
