"""Nests a graph's nodes into groups: by name scope, then by repeated block, then by size."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import accumulate, groupby

from workbench.drawing.outline import Outline
from workbench.drawing.reading_order import reading_order
from workbench.drawing.repeats import SHORTEST_RUN, find_runs
from workbench.drawing.scopes import SMALLEST_GROUP, Child, Group, Scope, group_by_scope, members_of
from workbench.ir.paths import Address

PLAIN_ENOUGH = 48  # boxes that read well without further grouping
MOST_UNGLUED = 14  # children of a scope, before its loose nodes are boxed
MOST_CHILDREN = 500
PART_SIZE = 100
MOST_UNBUNDLED = 6  # inputs or outputs
MOST_INPUTS = 16  # more inputs than this are weights, and are drawn as such
FIRST_SIGHT = 20  # boxes in the opening view of a large graph


class Hierarchy:
    """An outline's groups, and the constants that are folded into their users' boxes.

    For a body, `prefix` is how the addresses of its nodes begin.
    """

    def __init__(
        self, outline: Outline, *, flat: bool = False, fold: bool = True, prefix: Address = ()
    ) -> None:
        self.outline, self.prefix = outline, prefix
        order = reading_order(outline)
        self.folded = _foldable(outline, order) if fold else set()
        self.order = [id for id in order if id not in self.folded]
        self.root = _flat(outline, self.order) if flat else self._nest()
        steps = zip(prefix[::2], prefix[1::2], strict=True)
        self.root.key = "".join(f"n{owner}:{position}:" for owner, position in steps)
        self.groups: dict[str, Group] = {}
        self.home: dict[int, Group] = {}
        self._bodies: dict[int, list[tuple[str, Hierarchy]]] = {}
        self._register(self.root)

    def key(self, child: Child) -> str:
        """The name of a node's or a group's box. Bodies number their nodes afresh."""
        return child.key if isinstance(child, Group) else f"{self.root.key}n{child}"

    def bodies(self, id: int) -> list[tuple[str, Hierarchy]]:
        """The labelled bodies of a loop, branch or fused node."""
        if id not in self._bodies:
            self._bodies[id] = [
                (label, Hierarchy(body, prefix=(*self.prefix, id, index)))
                for index, (label, body) in enumerate(self.outline.items[id].bodies)
            ]
        return self._bodies[id]

    def level(self, prefix: Address) -> Hierarchy:
        """The hierarchy of the body whose addresses begin like this."""
        return self.bodies(prefix[0])[prefix[1]][1].level(prefix[2:]) if prefix else self

    def levels(self) -> Iterator[Hierarchy]:
        """This one, and those of all branches and loops in it."""
        yield self
        for id in self.order:
            for _, body in self.bodies(id) if self.outline.items[id].inner else ():
                yield from body.levels()

    def locate(self, key: str) -> tuple[Hierarchy, Child] | None:
        """The node or group, at any depth, whose box has this key. Undoes `key`."""
        if key in self.groups:
            return self, self.groups[key]
        found = re.match(r"n(\d+)(?:$|:(\d+):)", key.removeprefix(self.root.key))
        if not found or (id := int(found[1])) not in self.outline.items:
            return None
        if found[2] is None:
            return self, id
        bodies, position = self.bodies(id), int(found[2])
        return bodies[position][1].locate(key) if position < len(bodies) else None

    def covers(self, address: Address) -> dict[str, int]:
        """The groups and bodies that must be open for a node to show, outermost first.

        With each key goes the number of boxes that opening it adds.
        """
        id, *deeper = address
        groups = reversed(self.keys_around(id))
        found = {key: len(self.groups[key].children) for key in groups}
        if deeper:
            bodies = [body for _, body in self.bodies(id)]
            found[self.key(id)] = sum(len(body.root.children) for body in bodies)
            found |= bodies[deeper[0]].covers(address[2:])
        return found

    def covers_of(self, level: Hierarchy, child: Child) -> list[str]:
        """As `covers`, for what `locate` found."""
        if not isinstance(child, Group):
            return list(self.covers((*level.prefix, child)))
        around = [group.key for group in child.lineage() if group.parent][1:]
        if level.prefix:
            owner = level.prefix[:-1]
            around += [*self.covers(owner), self.level(owner[:-1]).key(owner[-1])]
        return around

    def hosts(self, id: int) -> list[int]:
        """The nodes whose boxes show this one."""
        if id not in self.folded:
            return [id]
        return [host for user in self.outline.users[id] for host in self.hosts(user)]

    def constants_of(self, group: Group) -> list[int]:
        """The folded nodes that a group's boxes show, each once."""
        sources = (source for id in group.members for source in self.outline.producers[id])
        return [source for source in dict.fromkeys(sources) if source in self.folded]

    def keys_around(self, id: int) -> list[str]:
        """The groups that must be open for a node to show, innermost first."""
        return [group.key for group in self.home[self.hosts(id)[0]].lineage() if group.parent]

    def first_sight(self) -> set[str]:
        """The groups to open at first: as many as keep the whole structure in one glance."""
        if len(self.order) <= PLAIN_ENOUGH:
            return {key for key, group in self.groups.items() if group.parent}
        opened: set[str] = set()
        boxes = len(self.root.children)
        work = sum(self.outline.items[id].kind == "op" for id in self.order)
        closed = _alike(self.root.subgroups)
        while closed:
            batch = max(closed, key=lambda groups: sum(len(group.members) for group in groups))
            closed.remove(batch)
            more = sum(len(group.children) - 1 for group in batch)
            share = sum(len(group.members) for group in batch) / max(work, 1)
            nested = all(2 * len(group.subgroups) >= len(group.children) for group in batch)
            is_everything = share > 0.9 and len(batch) == 1 and batch[0].kind == "scope"
            if is_everything or (nested and share > 0.5 and boxes + more <= FIRST_SIGHT):
                boxes += more
                opened.update(group.key for group in batch)
                closed += _alike([inner for group in batch for inner in group.subgroups])
        return opened

    def _nest(self) -> Group:
        items, users = self.outline.items, self.outline.users
        inputs = [id for id in self.order if items[id].kind == "input"]
        outputs = [id for id in self.order if items[id].kind == "output"]
        ops = [id for id in self.order if items[id].kind in ("op", "constant")]
        root = group_by_scope(self.outline, ops)
        self._subdivide(root)
        if len(ops) > PLAIN_ENOUGH:
            self._gather_glue(root)
        root.children[:0] = _numbered_together({id: items[id].name for id in inputs if users[id]})
        root.children += _bundled(outputs, "outputs")
        root.children += _bundled([id for id in inputs if not users[id]], "unused inputs")
        return root

    def _subdivide(self, group: Group) -> None:
        for inner in group.subgroups:
            self._subdivide(inner)
        if len(group.children) > PLAIN_ENOUGH:
            _gather_siblings(group)
        if len(group.children) > PLAIN_ENOUGH:
            self._gather_repeats(group)
        if len(group.children) > MOST_UNGLUED and len(self.order) > PLAIN_ENOUGH:
            self._gather_glue(group)
        _split_by_size(group)

    def _gather_repeats(self, group: Group) -> None:
        children = group.children
        cuts = self._cuts(children)
        for run in reversed(find_runs(list(map(self._token, children)), cuts.__getitem__)):
            blocks = _blocks(children[run.start : run.stop], run.period, group)
            children[run.start : run.stop] = [_stack(blocks, "block", group.scope)]

    def _gather_glue(self, group: Group) -> None:
        """Where groups are the structure, box the loose nodes between them too."""
        if sum(len(inner.members) for inner in group.subgroups) < 2 * len(group.children):
            return
        gathered: list[Child] = []
        for is_loose, stretch in groupby(group.children, key=lambda child: isinstance(child, int)):
            children = list(stretch)
            if is_loose and len(children) >= SMALLEST_GROUP:
                first, last = (self.outline.items[members_of(children[i])[0]].op for i in (0, -1))
                children = [
                    _split_by_size(Group(f"{first} … {last}", "part", children, group.scope))
                ]
            gathered += children
        group.children = gathered

    def _token(self, child: Child) -> Hashable:
        if isinstance(child, Group):
            return _stem(child.label)
        item = self.outline.items[child]
        return item.op, len(item.inputs)

    def _cuts(self, children: list[Child]) -> list[int]:
        """For each position among the children, how many values cross it."""
        index = {id: i for i, child in enumerate(children) for id in members_of(child)}
        steps = [0] * (len(children) + 2)
        for id, first in index.items():
            last = max((index.get(user, first) for user in self.outline.users[id]), default=first)
            if last > first:
                steps[first + 1] += 1
                steps[last + 1] -= 1
        return list(accumulate(steps))

    def _register(self, group: Group) -> None:
        self.groups[group.key] = group
        for child in group.children:
            if isinstance(child, Group):
                child.parent, child.key = group, f"{group.key}/{child.label}"
                while child.key in self.groups:
                    child.key += "'"
                self._register(child)
            else:
                self.home[child] = group


def _flat(outline: Outline, order: list[int]) -> Group:
    """With no frames to name scopes, the commonest one goes without saying."""
    scopes = Counter(outline.items[id].scope or () for id in order)
    return Group("", "scope", list(order), max(scopes, key=scopes.__getitem__, default=()))


def _foldable(outline: Outline, order: list[int]) -> set[int]:
    """Constants, and where inputs are many, those that look like weights or a cache.

    The input at the head of the longest path stays, and so do a few unnumbered among numbered ones.
    """
    used = [outline.items[id] for id in order if outline.users[id]]
    inputs = [item.id for item in used if item.kind == "input"]
    constants = {item.id for item in used if item.kind == "constant" and not item.sources}
    defaulted = (item for item in used if item.kind == "constant" and item.inputs)
    constants |= {item.id for item in defaulted if constants.issuperset(item.sources)}
    if len(inputs) <= MOST_INPUTS:
        return constants
    plain = {id for id in inputs if not re.search(r"\d", outline.items[id].name)}
    return constants | (set(inputs[1:]) - (plain if len(plain) <= MOST_UNBUNDLED else set()))


def _gather_siblings(group: Group) -> None:
    """Many scopes such as layer.0 to layer.99 make one stack."""
    gathered: list[Child] = []
    for stem, stretch in groupby(group.children, lambda c: isinstance(c, Group) and _stem(c.label)):
        children = list(stretch)
        is_many = stem and len(children) >= SHORTEST_RUN
        gathered += [_stack(children, str(stem), group.scope)] if is_many else children
    group.children = gathered


def _blocks(children: list[Child], period: int, around: Group) -> list[Child]:
    return [
        _split_by_size(Group(f"block {n}", "block", children[i : i + period], around.scope))
        for n, i in enumerate(range(0, len(children), period), 1)
    ]


def _stack(blocks: list[Child], stem: str, scope: Scope = ()) -> Group:
    return _split_by_size(Group(f"{len(blocks):,} × {stem}", "run", blocks, scope))


def _numbered_together(names: dict[int, str]) -> list[Child]:
    """Of many inputs, those whose names differ only by a number, as a cache's do, make a stack."""
    if len(names) <= MOST_UNBUNDLED:
        return list(names)
    alike: dict[str, list[Child]] = defaultdict(list)
    for id, name in names.items():
        alike[re.sub(r"[._]?\d+", "", name[:100]) or "input"].append(id)
    stacks = ([_stack(ids, stem)] if len(ids) > 2 else ids for stem, ids in alike.items())
    return [child for stack in stacks for child in stack]


def _bundled(ids: list[int], label: str) -> list[Child]:
    if len(ids) <= MOST_UNBUNDLED:
        return list(ids)
    return [_split_by_size(Group(label, "part", list(ids)))]


def _split_by_size(group: Group) -> Group:
    """Keep any one frame small enough to lay out and send at once."""
    while (count := len(group.children)) > MOST_CHILDREN:
        spans = [(start, min(start + PART_SIZE, count)) for start in range(0, count, PART_SIZE)]
        group.children = [
            Group(f"{start + 1:,} to {stop:,}", "part", group.children[start:stop], group.scope)
            for start, stop in spans
        ]
    return group


def _stem(label: str) -> str:
    """A label without its number: "layer" for "layer.3"."""
    return re.sub(r"[\s._-]*\d+$", "", label[:100]) or "block"


def _alike(groups: list[Group]) -> list[list[Group]]:
    """Siblings such as layer.0 to layer.5 open together or not at all."""
    batches: dict[str, list[Group]] = {}
    for group in groups:
        batches.setdefault(_stem(group.label), []).append(group)
    return list(batches.values())
