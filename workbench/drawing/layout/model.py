"""The vertices and links that the layout moves about."""

from __future__ import annotations

from dataclasses import dataclass, field

Point = tuple[float, float]


@dataclass(slots=True, eq=False)
class Vertex:
    """A box, or with no width a port or a bend. `x` is its centre and `y` its top."""

    width: float = 0.0
    height: float = 0.0
    label_width: float = 0.0  # of the text that hangs under it, right of the centre
    axis: float = 0.0  # how far right of the centre its main path runs
    weight: float = 0.0  # the heaviest path is drawn straight
    is_bend: bool = False
    rank: int = 0
    x: float = 0.0
    y: float = 0.0
    position: int = 0  # within its row
    above: list[Hop] = field(default_factory=list)
    below: list[Hop] = field(default_factory=list)

    @property
    def left(self) -> float:
        return self.width / 2

    @property
    def right(self) -> float:
        return max(self.width / 2, self.label_width)


@dataclass(slots=True, eq=False)
class Hop:
    """A piece of a link between neighbouring rows. Offsets count from the vertex's centre."""

    source: Vertex
    target: Vertex
    source_offset: float
    target_offset: float | None  # None: anywhere along the top
    entry: float = 0.0  # where it meets the target, once placed

    @property
    def start(self) -> float:
        return self.source.x + self.source_offset

    @property
    def shift(self) -> float:
        """How far right of the source the target lies when the hop is upright."""
        return self.source_offset - (self.target_offset or 0.0)


@dataclass(slots=True, eq=False)
class Link:
    """An edge that points down. Links leaving one place share a trunk."""

    source: Vertex
    target: Vertex
    source_offset: float = 0.0
    target_offset: float | None = None
    points: list[Point] = field(default_factory=list)
