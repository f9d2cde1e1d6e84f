"""Horizontal places. Vertices are strung into rigid upright columns, which then slide together."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

from workbench.drawing.layout.model import Hop, Vertex

BOX_GAP = 18.0
LINE_GAP = 14.0
SWEEPS = 8


@dataclass(slots=True, eq=False)
class _Column:
    x: float = 0.0
    # Neighbouring columns, with the least distance between the two.
    left: dict[_Column, float] = field(default_factory=dict)
    right: dict[_Column, float] = field(default_factory=dict)
    # Linked columns, with the distance at which the link would be upright.
    pulls: list[tuple[_Column, float]] = field(default_factory=list)


def place_columns(rows: list[list[Vertex]]) -> None:
    """Set `x` of every vertex so that none overlap and the main path is straight."""
    column, offset = _string_columns(rows)
    for row in rows:
        for first, second in pairwise(row):
            gap = BOX_GAP if first.width and second.width else LINE_GAP
            distance = offset[first] + first.right + gap + second.left - offset[second]
            left, right = column[first], column[second]
            left.right[right] = right.left[left] = max(distance, left.right.get(right, distance))
        for vertex in row:
            for hop in vertex.below:
                upper, lower = column[vertex], column[hop.target]
                if upper is not lower:
                    distance = offset[vertex] + hop.shift - offset[hop.target]
                    lower.pulls.append((upper, distance))
                    upper.pulls.append((lower, -distance))
    _slide(list(TopologicalSorter({c: c.left for c in column.values()}).static_order()))
    for vertex, own in column.items():
        vertex.x = own.x + offset[vertex]


def _string_columns(rows: list[list[Vertex]]) -> tuple[dict[Vertex, _Column], dict[Vertex, float]]:
    """Join each vertex to at most one above it. Joins never cross, so columns have an order."""
    depth = _path_weights(rows, downward=True)
    height = _path_weights(rows, downward=False)
    spine = _spine(depth)

    def priority(hop: Hop) -> tuple[bool, bool, float, float]:
        siblings = [other.target.position for other in hop.source.below]
        partners = [other.source.position for other in hop.target.above]
        off_centre = abs(hop.target.position - sum(siblings) / len(siblings))
        off_centre += abs(hop.source.position - sum(partners) / len(partners))
        is_bend = hop.source.is_bend and hop.target.is_bend
        return hop not in spine, not is_bend, -(depth[hop.source] + height[hop.target]), off_centre

    column: dict[Vertex, _Column] = {}
    offset: dict[Vertex, float] = {}
    for row in rows:
        joined: list[tuple[int, int]] = []
        for hop in sorted((hop for vertex in row for hop in vertex.above), key=priority):
            upper, lower = hop.source.position, hop.target.position
            index = bisect_left(joined, (upper, lower))
            if index and (joined[index - 1][0] >= upper or joined[index - 1][1] >= lower):
                continue
            if index < len(joined) and (joined[index][0] <= upper or joined[index][1] <= lower):
                continue
            joined.insert(index, (upper, lower))
            column[hop.target] = column[hop.source]
            # Boxes line up by their axes: by their ports, a row of frames would form a staircase.
            is_port = not hop.source.width and not hop.source.is_bend
            shift = hop.shift if is_port else hop.source.axis - hop.target.axis
            offset[hop.target] = offset[hop.source] + shift
        for vertex in row:
            if vertex not in column:
                column[vertex], offset[vertex] = _Column(), 0.0
    return column, offset


def _spine(depth: dict[Vertex, float]) -> set[Hop]:
    """One heaviest path. Mixing several that weigh the same would shift each layer sideways."""
    hops = set()
    vertex = max(reversed(depth), key=depth.__getitem__)
    while vertex.above:
        hops.add(hop := max(vertex.above, key=lambda hop: depth[hop.source]))
        vertex = hop.source
    return hops


def _path_weights(rows: list[list[Vertex]], downward: bool) -> dict[Vertex, float]:
    """The most weight on any path from the top (or bottom) through each vertex."""
    weights: dict[Vertex, float] = {}
    for row in rows if downward else reversed(rows):
        for vertex in row:
            hops = vertex.above if downward else vertex.below
            before = (weights[hop.source if downward else hop.target] for hop in hops)
            weights[vertex] = vertex.weight + max(before, default=0.0)
    return weights


def _slide(columns: list[_Column]) -> None:
    """Pack tightly, then let each column move towards those it is linked to."""
    for column in columns:
        column.x = max((other.x + gap for other, gap in column.left.items()), default=0.0)
    for column in reversed(columns):
        column.x = min((other.x - gap for other, gap in column.right.items()), default=column.x)
    for sweep in range(SWEEPS):
        for column in reversed(columns) if sweep % 2 == 0 else columns:
            if column.pulls:
                wish = sum(other.x + shift for other, shift in column.pulls) / len(column.pulls)
                wish = min([wish, *(other.x - gap for other, gap in column.right.items())])
                column.x = max([wish, *(other.x + gap for other, gap in column.left.items())])
