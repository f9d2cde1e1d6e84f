"""An order of the nodes in which each block of a model is contiguous."""

from __future__ import annotations

from workbench.drawing.outline import Outline


def reading_order(outline: Outline) -> list[int]:
    """Depth first along the longest path, with side results beside what they are made from.

    A gradient that is summed over time steps thus stays with its step.
    """
    depth: dict[int, int] = {}
    hanging: set[int] = set()  # made from inputs or weights alone, for one user
    for id, sources in outline.producers.items():
        depth[id] = 1 + max((depth.get(source, 0) for source in sources), default=0)
        if not sources or (len(outline.users[id]) == 1 and hanging.issuperset(sources)):
            hanging.add(id)
    ends = [id for id, users in outline.users.items() if not users]
    ends.sort(key=lambda id: -depth[id])

    visit: dict[int, int] = {}
    _walk(outline, ends[:1], depth, visit)
    place = dict(visit)
    _walk(outline, ends[1:], depth, visit)
    side = [id for id in visit if id not in place]
    for id in side:
        if id not in hanging:
            anchors = (place[s] for s in outline.producers[id] if s not in hanging and s in place)
            place[id] = max(anchors, default=visit[id])
    for id in reversed(side):
        if id in hanging:
            place[id] = min((place.get(u, visit[id]) for u in outline.users[id]), default=visit[id])
    return sorted(outline.items, key=lambda id: (place.get(id, 0), visit.get(id, 0)))


def _walk(outline: Outline, ends: list[int], depth: dict[int, int], visit: dict[int, int]) -> None:
    """Number unvisited nodes in post-order, deepest operand first."""
    entered: set[int] = set()
    stack = ends[::-1]
    while stack:
        id = stack[-1]
        if id in visit or id in entered:
            visit.setdefault(stack.pop(), len(visit))
            continue
        entered.add(id)
        sources = [s for s in outline.producers[id] if s not in visit and s not in entered]
        sources.sort(key=lambda source: -depth[source])
        stack.extend(reversed(sources))
