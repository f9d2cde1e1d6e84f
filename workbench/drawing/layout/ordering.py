"""The order of vertices within each row, chosen for few crossings."""

from __future__ import annotations

from bisect import bisect_right, insort

from workbench.drawing.layout.model import Vertex

SWEEPS = 6


def order_rows(vertices: list[Vertex], row_count: int) -> list[list[Vertex]]:
    """Start from a depth-first order, then sort rows by their neighbours and keep the best."""
    rows = _depth_first_rows(vertices, row_count)
    best, fewest = [list(row) for row in rows], _crossings(rows)
    for sweep in range(SWEEPS):
        if fewest == 0:
            break
        downward = sweep % 2 == 0
        for row in rows if downward else reversed(rows):
            _sort_row(row, downward)
        crossings = _crossings(rows)
        if crossings < fewest:
            best, fewest = [list(row) for row in rows], crossings
    for row in best:
        _number(row)
    return best


def _depth_first_rows(vertices: list[Vertex], row_count: int) -> list[list[Vertex]]:
    rows: list[list[Vertex]] = [[] for _ in range(row_count)]
    seen: set[Vertex] = set()
    stack = [vertex for vertex in vertices if not vertex.below]
    stack.reverse()
    while stack:
        vertex = stack.pop()
        if vertex not in seen:
            seen.add(vertex)
            vertex.position = len(rows[vertex.rank])
            rows[vertex.rank].append(vertex)
            hops = sorted(vertex.above, key=lambda hop: hop.target_offset or 0.0)
            stack.extend(hop.source for hop in reversed(hops))
    return rows


def _place(vertex: Vertex, offset: float | None) -> float:
    """A port's place in its row: its vertex's, nudged towards its side."""
    return vertex.position + (offset / (2 * vertex.width) if offset and vertex.width else 0.0)


def _sort_row(row: list[Vertex], downward: bool) -> None:
    """Sort by the mean place of the neighbours. A vertex with none keeps its slot."""
    centres = {}
    for vertex in row:
        if downward:
            places = [_place(hop.source, hop.source_offset) for hop in vertex.above]
        else:
            places = [_place(hop.target, hop.target_offset) for hop in vertex.below]
        if places:
            centres[vertex] = sum(places) / len(places)
    moved = iter(sorted(centres, key=centres.__getitem__))
    row[:] = [next(moved) if vertex in centres else vertex for vertex in row]
    _number(row)


def _number(row: list[Vertex]) -> None:
    for position, vertex in enumerate(row):
        vertex.position = position


def _crossings(rows: list[list[Vertex]]) -> int:
    total = 0
    for row in rows:
        ends = sorted(
            (_place(vertex, hop.source_offset), _place(hop.target, hop.target_offset))
            for vertex in row
            for hop in vertex.below
        )
        passed: list[float] = []
        for _, end in ends:
            total += len(passed) - bisect_right(passed, end)
            insort(passed, end)
    return total
