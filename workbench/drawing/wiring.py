"""Splits each visible edge into the stretches that lie within one frame."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from workbench.drawing.groups import Hierarchy
from workbench.drawing.scopes import Child, Group, members_of

MOST_PORTS = 8  # a frame with more edges through its top or bottom gets stubs instead
KEPT_PORTS = 2  # but for the first of them, which are likely to be the main path


class End(Enum):
    """Where a stretch starts or stops if not at a child of the frame."""

    PORT = "the frame's border"
    STUB = "a stub"


class Stretch(NamedTuple):
    """`net` is the closed box whose output this carries."""

    source: Child | End
    target: Child | End
    net: Child


@dataclass
class Wiring:
    """`stretches` maps each open group's stretches to the closed boxes that they lead to.

    `unseen` holds those that stubs stand in for. They still put their source above their target.
    """

    leaves: list[Child] = field(default_factory=list)
    stretches: dict[Group, dict[Stretch, list[Child]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    unseen: dict[Group, list[Stretch]] = field(default_factory=lambda: defaultdict(list))
    values: dict[Child, dict[tuple[int, int], None]] = field(default_factory=dict)
    carries_data: set[tuple[Child, Child]] = field(default_factory=set)


def wire(hierarchy: Hierarchy, opened: Set[str]) -> Wiring:
    wiring = Wiring()
    paths: dict[Child, tuple[Child, ...]] = {}  # from the root down to each closed box
    pending: list[tuple[Child, ...]] = [(hierarchy.root,)]
    while pending:
        path = pending.pop()
        end = path[-1]
        if isinstance(end, Group) and (len(path) == 1 or end.key in opened):
            pending += [(*path, child) for child in reversed(end.children)]
        else:
            paths[end] = path
    wiring.leaves = list(paths)

    routes = [_route(paths[a], paths[b]) for a, b in _connections(hierarchy, wiring)]
    ports: dict[tuple[Group, bool], dict[Child, int]] = defaultdict(dict)  # numbered nets
    for route in routes:
        for group, stretch in route:
            if End.PORT in stretch:
                nets = ports[group, stretch.source is End.PORT]
                nets.setdefault(stretch.net, len(nets))
    for route in routes:
        (first_group, first), (last_group, last) = route[0], route[-1]
        crossed = (ports[g, s.source is End.PORT] for g, s in route if End.PORT in s)
        if any(len(nets) > MOST_PORTS and nets[first.net] >= KEPT_PORTS for nets in crossed):
            fork, across = next((g, s) for g, s in route if End.PORT not in s)
            wiring.unseen[fork].append(across)
            route = [
                (first_group, first._replace(target=End.STUB)),
                (last_group, last._replace(source=End.STUB)),
            ]
        assert not isinstance(last.target, End)
        for group, stretch in route:
            wiring.stretches[group][stretch].append(last.target)
    return wiring


def _connections(hierarchy: Hierarchy, wiring: Wiring) -> list[tuple[Child, Child]]:
    """The pairs of closed boxes with an edge between them. Records the values on the way."""
    leaf_of = {id: leaf for leaf in wiring.leaves for id in members_of(leaf)}
    pairs: dict[tuple[Child, Child], None] = {}
    for id, target in leaf_of.items():
        item = hierarchy.outline.items[id]
        for value in item.inputs:
            if (source := leaf_of.get(value[0], target)) != target:
                pairs[source, target] = None
                wiring.values.setdefault(source, {})[value] = None
                wiring.carries_data.add((source, target))
        for earlier in item.after:
            if (source := leaf_of.get(earlier, target)) != target:
                pairs[source, target] = None
    return list(pairs)


def _route(up: tuple[Child, ...], down: tuple[Child, ...]) -> list[tuple[Group, Stretch]]:
    """Out of the source's frames, across the frame that holds both, and into the target's."""
    fork = next(depth for depth, (a, b) in enumerate(zip(up, down, strict=False)) if a != b)
    net = up[-1]
    route = [(up[i - 1], Stretch(up[i], End.PORT, net)) for i in range(len(up) - 1, fork, -1)]
    route.append((up[fork - 1], Stretch(up[fork], down[fork], net)))
    route += [(down[i - 1], Stretch(End.PORT, down[i], net)) for i in range(fork + 1, len(down))]
    return [(group, stretch) for group, stretch in route if isinstance(group, Group)]
