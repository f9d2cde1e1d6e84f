"""A scene: a laid-out picture as plain shapes. The canvas, SVG and PNG only copy it out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from workbench.drawing.layout.model import Point

ARROW_LENGTH = 6.0
ARROW_HALF_WIDTH = 3.2


class Rect(NamedTuple):
    """Colours here and below are roles of the theme; an empty one is not painted."""

    x: float
    y: float
    width: float
    height: float
    radius: float
    fill: str
    stroke: str = ""


class Text(NamedTuple):
    """Starts at `x` on the baseline `y`. A wider font is squeezed into `width`."""

    x: float
    y: float
    width: float
    text: str
    size: float
    bold: bool
    colour: str


class Stroke(NamedTuple):
    points: tuple[Point, ...]
    colour: str


@dataclass(slots=True)
class Box:
    """Something to point at. Its shapes are placed relative to its top left corner."""

    key: str
    kind: Literal["node", "group", "frame", "stub"]
    title: str
    width: float
    height: float
    colour: str  # when seen from afar
    tip: str = ""
    x: float = 0.0
    y: float = 0.0
    node: int | None = None  # the id that a click selects
    opens: bool = False  # whether it can be opened or, as a frame, closed
    jumps: list[str] = field(default_factory=list)  # a stub's other ends
    rects: list[Rect] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    strokes: list[Stroke] = field(default_factory=list)


@dataclass(slots=True)
class Edge:
    """A stretch of the way from one box to others, upright at each of its points."""

    source: str
    targets: list[str]
    points: list[Point]
    arrow: bool = True
    dashed: bool = False

    def curves(self) -> list[tuple[Point, Point, Point, Point]]:
        """Cubic Bézier segments. They stop short of an arrowhead."""
        points = list(self.points)
        if self.arrow:
            points[-1] = (points[-1][0], points[-1][1] - ARROW_LENGTH)
        return [
            ((x0, y0), (x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1))
            for (x0, y0), (x1, y1) in pairwise(points)
        ]

    def arrowhead(self) -> list[Point]:
        x, y = self.points[-1]
        back = y - ARROW_LENGTH
        return [(x, y), (x - ARROW_HALF_WIDTH, back), (x + ARROW_HALF_WIDTH, back)]


@dataclass(slots=True)
class Scene:
    """Frames come before what they hold. Paint frames, then edges, then the other boxes."""

    width: float = 0.0
    height: float = 0.0
    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)

    def include(self, other: Scene, x: float, y: float) -> None:
        """Take over the contents of `other`, moved by (x, y)."""
        for box in other.boxes:
            box.x += x
            box.y += y
        for edge in other.edges:
            edge.points = [(px + x, py + y) for px, py in edge.points]
        self.boxes += other.boxes
        self.edges += other.edges

    def to_json(self) -> dict[str, Any]:
        return {
            "width": round(self.width),
            "height": round(self.height),
            "boxes": [_box_json(box) for box in self.boxes],
            "edges": [_fields(edge) | {"points": _rounded(edge.points)} for edge in self.edges],
        }


def _fields(record: Box | Edge) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _box_json(box: Box) -> dict[str, Any]:
    rounded = {name: round(getattr(box, name), 1) for name in ("x", "y", "width", "height")}
    return _fields(box) | rounded | {"rects": _rounded(box.rects), "texts": _rounded(box.texts)}


def _rounded(records: Iterable[tuple[Any, ...]]) -> list[list[Any]]:
    return [[round(x, 1) if type(x) is float else x for x in record] for record in records]
