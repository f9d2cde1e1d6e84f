"""Places ranked vertices and routes links, which bend only between rows and so miss boxes."""

from __future__ import annotations

from workbench.drawing.layout.columns import place_columns
from workbench.drawing.layout.model import Hop, Link, Point, Vertex
from workbench.drawing.layout.ordering import order_rows

LABEL_HEIGHT = 15.0
ROW_GAP = 11.0
WIDEST_ROW_GAP = 70.0
ENTRY_GAP = 11.0
ENTRY_MARGIN = 12.0


def arrange(vertices: list[Vertex], links: list[Link]) -> tuple[float, float]:
    """Set each vertex's place and each link's points, and return the width and height.

    Between two points a link runs as a curve that is upright at both ends.
    """
    if not vertices:
        return 0.0, 0.0
    rows_in_use = {rank: row for row, rank in enumerate(sorted({v.rank for v in vertices}))}
    for vertex in vertices:
        vertex.rank = rows_in_use[vertex.rank]
    bends: dict[tuple[Vertex, float], list[Hop]] = {}
    routes = [_split(link, bends) for link in links]
    everything = vertices + [hop.target for trunk in bends.values() for hop in trunk]
    rows = order_rows(everything, len(rows_in_use))
    place_columns(rows)
    left = min(vertex.x - vertex.left for vertex in everything)
    for vertex in everything:
        vertex.x -= left
    for vertex in everything:
        _spread_entries(vertex)
    bottoms = _stack(rows)
    for link, route in zip(links, routes, strict=True):
        link.points = _points(route, bottoms)
    return max(vertex.x + vertex.right for vertex in everything), bottoms[-1]


def _split(link: Link, bends: dict[tuple[Vertex, float], list[Hop]]) -> list[Hop]:
    """One hop for each row that the link descends, reusing its source's trunk."""

    def hop_from_trunk(length: int, target: Vertex, offset: float | None) -> Hop:
        source = trunk[length - 1].target if length else link.source
        hop = Hop(source, target, 0.0 if length else link.source_offset, offset)
        source.below.append(hop)
        target.above.append(hop)
        return hop

    trunk = bends.setdefault((link.source, link.source_offset), [])
    between = link.target.rank - link.source.rank - 1
    while len(trunk) < between:
        bend = Vertex(is_bend=True, rank=link.source.rank + len(trunk) + 1)
        trunk.append(hop_from_trunk(len(trunk), bend, 0.0))
    return [*trunk[:between], hop_from_trunk(between, link.target, link.target_offset)]


def _spread_entries(vertex: Vertex) -> None:
    """Let each link enter the box near where it comes from, with arrowheads apart."""
    free = []
    for hop in vertex.above:
        if hop.target_offset is None:
            free.append(hop)
        else:
            hop.entry = vertex.x + hop.target_offset
    if not free:
        return
    free.sort(key=lambda hop: hop.start)
    reach = max(0.0, vertex.width / 2 - ENTRY_MARGIN)
    gap = min(ENTRY_GAP, 2 * reach / len(free))
    for index, hop in enumerate(free):
        lowest = free[index - 1].entry + gap if index else vertex.x - reach
        highest = vertex.x + reach - gap * (len(free) - 1 - index)
        wish = hop.start if len(free) > 1 or abs(hop.start - vertex.x) <= reach else vertex.x
        hop.entry = min(max(wish, lowest), highest)


def _stack(rows: list[list[Vertex]]) -> list[float]:
    """Set `y` row by row, with more room where links run far sideways. Returns row bottoms."""
    bottoms: list[float] = []
    top = 0.0
    for row in rows:
        for vertex in row:
            vertex.y = top
        bottom = top + max(v.height + (LABEL_HEIGHT if v.label_width else 0.0) for v in row)
        sideways = max((abs(hop.entry - hop.start) for v in row for hop in v.below), default=0.0)
        bottoms.append(bottom)
        top = round(bottom + min(WIDEST_ROW_GAP, ROW_GAP + 1.7 * sideways**0.5))
    return bottoms


def _points(route: list[Hop], bottoms: list[float]) -> list[Point]:
    first = route[0]
    points = [(first.start, first.source.y + first.source.height)]
    for hop in route:
        for point in ((hop.start, bottoms[hop.source.rank]), (hop.entry, hop.target.y)):
            if len(points) > 1 and all(abs(x - point[0]) < 0.01 for x, _ in points[-2:]):
                points[-1] = point
            elif point != points[-1]:
                points.append(point)
    return points
