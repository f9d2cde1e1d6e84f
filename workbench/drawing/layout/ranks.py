"""Which row each vertex goes in."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable


def assign_ranks(count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Rows for vertices 0 to count - 1, numbered in their natural order.

    Collapsing groups can make cycles. An edge that closes one ends no lower than it starts.
    """
    producers: list[list[int]] = [[] for _ in range(count)]
    users: list[list[int]] = [[] for _ in range(count)]
    for source, target in dict.fromkeys(edges):
        producers[target].append(source)
        users[source].append(target)
    order = _topological_order(producers, users)
    position = {vertex: index for index, vertex in enumerate(order)}
    for vertex in order:
        producers[vertex] = [p for p in producers[vertex] if position[p] < position[vertex]]
        users[vertex] = [u for u in users[vertex] if position[u] > position[vertex]]

    ranks = [0] * count
    hanging = [False] * count  # fed from outside the main flow, like a transposed weight
    for vertex in order:
        ranks[vertex] = max((ranks[p] + 1 for p in producers[vertex]), default=0)
        hanging[vertex] = not producers[vertex] or (
            len(users[vertex]) == 1 and all(hanging[p] for p in producers[vertex])
        )
    for vertex in reversed(order):
        held = sum(not hanging[p] for p in producers[vertex])
        if users[vertex] and held <= len(users[vertex]):
            ranks[vertex] = min(ranks[u] for u in users[vertex]) - 1

    alone = [vertex for vertex in range(count) if not producers[vertex] and not users[vertex]]
    columns = max(4, math.isqrt(len(alone)) // 2)
    for index, vertex in enumerate(alone):
        ranks[vertex] = index // columns
    return ranks


def _topological_order(producers: list[list[int]], users: list[list[int]]) -> list[int]:
    """Producers first. Stuck in a cycle, it takes the earliest vertex that is left."""
    waiting = [len(sources) for sources in producers]
    ready = [vertex for vertex, count in enumerate(waiting) if count == 0]
    done = [False] * len(waiting)
    order: list[int] = []
    earliest = 0
    while len(order) < len(waiting):
        while done[earliest]:
            earliest += 1
        vertex = heapq.heappop(ready) if ready else earliest
        done[vertex] = True
        order.append(vertex)
        for user in users[vertex]:
            waiting[user] -= 1
            if waiting[user] == 0 and not done[user]:
                heapq.heappush(ready, user)
    return order
