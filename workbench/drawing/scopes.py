"""Groups of nodes, and the ones that a model's name scopes give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from workbench.drawing.outline import Outline

SMALLEST_GROUP = 4  # fewer nodes are not worth a frame
DEEPEST_SCOPE = 16

Scope = tuple[str, ...]


@dataclass(eq=False)
class Group:
    """Node ids and smaller groups, in reading order. `key` is stable across rewrites."""

    label: str
    kind: Literal["scope", "run", "block", "part"] = "scope"
    children: list[Child] = field(default_factory=list)
    scope: Scope = ()
    key: str = ""
    parent: Group | None = field(default=None, repr=False)

    @cached_property
    def members(self) -> list[int]:
        """Every node id inside, at any depth."""
        return [id for child in self.children for id in members_of(child)]

    @property
    def subgroups(self) -> list[Group]:
        return [child for child in self.children if isinstance(child, Group)]

    def lineage(self) -> Iterator[Group]:
        """This group, then each one around it."""
        group: Group | None = self
        while group is not None:
            yield group
            group = group.parent


Child = Group | int


def members_of(child: Child) -> list[int]:
    return child.members if isinstance(child, Group) else [child]


def group_by_scope(outline: Outline, ids: list[int]) -> Group:
    """Scopes that are tiny, or that hold nothing but one other scope, get no group."""
    scopes = _adopted_scopes(outline, ids)
    sizes: Counter[Scope] = Counter()
    for scope, count in Counter(scopes.values()).items():
        sizes.update({scope[:length]: count for length in range(len(scope) + 1)})
    groups: dict[Scope, Group] = {(): Group("")}

    def group_for(scope: Scope) -> Group:
        if scope not in groups:
            outer = groups[scope] = group_for(scope[:-1])
            if sizes[scope] == sizes[outer.scope]:
                outer.scope = scope
            elif sizes[scope] >= SMALLEST_GROUP:
                groups[scope] = Group(scope[-1], scope=scope)
                outer.children.append(groups[scope])
        return groups[scope]

    for id in ids:
        group_for(scopes[id]).children.append(id)
    # A group stands where it ends, after the loose nodes that feed it.
    position = {id: index for index, id in enumerate(ids)}
    for group in sorted(set(groups.values()), key=lambda group: -len(group.scope)):
        group.children.sort(key=lambda child: position[_last(child)])
    return groups[()]


def _last(child: Child) -> int:
    return _last(child.children[-1]) if isinstance(child, Group) else child


def _adopted_scopes(outline: Outline, ids: list[int]) -> dict[int, Scope]:
    """Each node's scope. One without takes the scope that its neighbours have in common."""
    stated = ((id, outline.items[id].scope) for id in ids)
    known = {id: scope[:DEEPEST_SCOPE] for id, scope in stated if scope is not None}
    if not known:
        return dict.fromkeys(ids, ())
    missing = [id for id in ids if id not in known]
    above, below = dict(known), dict(known)
    sweeps = (above, missing, outline.producers), (below, missing[::-1], outline.users)
    for found, order, links in sweeps:
        for id in order:
            if nearby := [found[other] for other in links[id] if other in found]:
                found[id] = _common_scope(nearby)
    known |= {id: _common_scope([above[id], below[id]]) for id in above.keys() & below.keys()}
    # With scopes on one side only, it follows its neighbours there. To take a scope that they
    # have left would make an edge out of that group and another back into it.
    for found, order, links in sweeps:
        for id in order:
            if id in found and id not in known:
                settled = (other for other in links[id] if other in found and other in known)
                known[id] = _common_scope([known[other] for other in settled])
    return dict.fromkeys(ids, ()) | known


def _common_scope(scopes: list[Scope]) -> Scope:
    first, last = min(scopes, default=()), max(scopes, default=())
    length = 0
    while length < len(first) and first[length] == last[length]:
        length += 1
    return first[:length]
