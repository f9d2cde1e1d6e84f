"""Carries the user's place, in groups and in bodies, from one stage of a model to another."""

from __future__ import annotations

from collections.abc import Set

from workbench.drawing.groups import Hierarchy
from workbench.drawing.picture import hierarchy_of
from workbench.ir import Graph, NodePath
from workbench.ir.paths import control_bodies
from workbench.rewrite import Trace
from workbench.rewrite.lineage import counterpart_paths, selection_of


def carry_over(
    old: Graph, new: Graph, trace: Trace | None, opened: Set[str]
) -> tuple[set[str], dict[str, str]]:
    """What to open in `new`, given what was open in `old`; and the new keys of boxes in bodies."""
    before, after = hierarchy_of(old), hierarchy_of(new)
    is_untouched = opened == before.first_sight()
    kept = after.first_sight() if is_untouched else set(opened) & after.groups.keys()
    renamed = _renamed_keys(old, new, trace, opened)
    for key in opened & renamed.keys():
        if found := after.locate(renamed[key]):
            kept.update([renamed[key], *after.covers_of(*found)])
    return kept, renamed


def _renamed_keys(old: Graph, new: Graph, trace: Trace | None, opened: Set[str]) -> dict[str, str]:
    """The keys in `new` of the open loops and branches of `old`, and of the boxes in them.

    Such a key holds ids, and a pass that rebuilds a loop numbers it and its body afresh.
    """
    before, after = hierarchy_of(old), hierarchy_of(new)
    renamed = {}
    for level, id in filter(None, map(before.locate, opened)):
        if not isinstance(id, int) or not level.outline.items[id].inner:
            continue
        owner = NodePath.at(old, (*level.prefix, id))
        heirs = counterpart_paths(new, trace, selection_of(owner))
        for heir in [path for path in heirs if control_bodies(path.node)][:1]:
            home = after.level(heir.address[:-1])
            renamed[level.key(id)] = home.key(heir.node.id)
            bodies = zip(level.bodies(id), home.bodies(heir.node.id), strict=False)
            for (_, was), (_, now) in bodies:
                renamed = _within(was, now) | renamed
    return renamed


def _within(was: Hierarchy, now: Hierarchy) -> dict[str, str]:
    """Groups are known by their labels, and nodes by their names."""
    keys = {key: now.root.key + key.removeprefix(was.root.key) for key in was.groups}
    named = {item.name: now.key(id) for id, item in now.outline.items.items()}
    items = was.outline.items.values()
    return keys | {was.key(item.id): named[item.name] for item in items if item.name in named}
