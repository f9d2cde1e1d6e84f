"""Pictures as files, and as the stills that saved notebooks keep."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from workbench.analysis import Diff
from workbench.common.files import PathLike, as_path, atomic_write
from workbench.comparison import Comparison
from workbench.drawing.comparison import (
    PANEL_HEADING,
    beside,
    close_up,
    groups_with_changes,
    sides_of_diff,
    sides_of_rewrite,
)
from workbench.drawing.dot import to_dot
from workbench.drawing.errors import error_pictures
from workbench.drawing.figures import Scene
from workbench.drawing.heat import graph_accents
from workbench.drawing.picture import Picture, hierarchy_of
from workbench.drawing.png import to_png
from workbench.drawing.scopes import Group
from workbench.drawing.svg import to_svg
from workbench.drawing.theme import palette
from workbench.ir import FormatError, Graph, InputError, suggest
from workbench.rewrite import Trace
from workbench.runtime import Executable, Profile

ENDINGS = (".svg", ".png", ".dot")
STILL_WIDTH, STILL_HEIGHT = 900.0, 820.0
BOXES_FOR_CHANGES = 600


def draw(
    item: Any,
    path: PathLike,
    *,
    expand: bool | str | Iterable[str] = False,
    theme: str = "light",
    step: int | None = None,
    chart: str | None = None,
    baseline: Profile | None = None,
) -> None:
    """Write a graph, a trace's result, an executable, a profile's heat, a diff or a comparison.

    `expand` opens every group, or those named. `step` draws one rewrite of a trace instead,
    and `chart` a chart of a profile, compared with `baseline` if that is given.
    """
    target = as_path(path)
    ending = target.suffix.lower()
    if ending not in ENDINGS:
        raise FormatError(f"Cannot draw to {target}: its ending must be .svg, .png or .dot.")
    if theme not in ("light", "dark"):
        raise InputError(f"`theme` is 'light' or 'dark'; got {theme!r}.")
    if chart is not None or baseline is not None:
        from workbench.drawing.charts import draw_profile

        if not isinstance(item, Profile):
            raise InputError(f"A chart needs a profile; got {type(item).__name__}.")
        draw_profile(
            item, target, chart=chart or "summary", baseline=baseline, dark=theme == "dark"
        )
        return
    panels, colours = _pictures(item, step), palette(theme == "dark")
    for picture in panels.values():
        _expand(picture, expand)
    if ending == ".dot":
        data = to_dot([(t, p.hierarchy, p.accents) for t, p in panels.items()], colours).encode()
    else:
        scenes = {title: picture.scene() for title, picture in panels.items()}
        scene = scenes[""] if "" in scenes else beside(scenes)
        data = to_svg(scene, colours).encode() if ending == ".svg" else to_png(scene, colours, 2)
    with atomic_write(target) as file:
        file.write(data)


def _pictures(item: Any, step: int | None) -> dict[str, Picture]:
    """One untitled picture, or a titled one for each side of a comparison."""
    profile = item if isinstance(item, Profile) else None
    item = profile.executable if profile else item
    item = item.trace if isinstance(item, Executable) else item
    if step is not None:
        if not isinstance(item, Trace) or not 0 <= step < len(item.steps):
            raise InputError(f"There is no step {step} to draw in {item!r:.200}.")
        pair = close_up(*sides_of_rewrite(item.graph_at(step), item.graph_at(step + 1)))
        return dict(zip(("Before", "After"), pair, strict=True))
    graph = item.graph if isinstance(item, Trace) else item
    if isinstance(graph, Graph):
        return {
            "": Picture(hierarchy_of(graph), graph_accents(profile, graph) if profile else None)
        }
    if isinstance(item, Comparison):
        pictures, bad = error_pictures(item), item.first_bad
        for picture, nodes in zip(
            pictures, (bad.nodes, bad.reference_nodes) if bad else (), strict=False
        ):
            picture.open_around((node.id for node in nodes), BOXES_FOR_CHANGES)
        return dict(zip(("Model", "Reference"), pictures, strict=False))
    if not isinstance(item, Diff):
        kinds = "a graph, a trace, an executable, a profile, a diff or a comparison"
        raise InputError(f"Expected {kinds}; got {type(item).__name__}.")
    sides = sides_of_diff(item)
    before, after = (side.whole() for side in sides)
    after.opened = before.opened = groups_with_changes(*sides)
    for side, picture in zip(sides, (before, after), strict=True):
        picture.open_around(side.innermost(side.marks), BOXES_FOR_CHANGES)
    return {"Before": before, "After": after}


def _expand(picture: Picture, expand: bool | str | Iterable[str]) -> None:
    if expand is False:
        return
    levels = {
        group: level for level in picture.hierarchy.levels() for group in level.groups.values()
    }
    chosen = list(levels)
    if expand is not True:
        named = [_named(levels, name) for name in ([expand] if isinstance(expand, str) else expand)]
        chosen = [group for group in levels if any(each in named for each in group.lineage())]
    for group in chosen:
        picture.opened.update([group.key, *picture.hierarchy.covers_of(levels[group], group)])


def _named(groups: Collection[Group], name: str) -> Group:
    wanted = "/" + str(name).strip("/")
    for group in groups:
        if group.key.endswith(wanted) or "/".join(("", *group.scope)).endswith(wanted):
            return group
    known = (group.key for group in groups if group.parent)
    raise InputError(f"The graph has no group {name!r}. {suggest(wanted, known)}")


def still_of(scene: Scene) -> bytes:
    """A small PNG of a scene, or of its top if it is long."""
    scale = max(0.6, min(1.0, STILL_WIDTH / scene.width))
    width, height = min(scene.width, STILL_WIDTH / scale), min(scene.height, STILL_HEIGHT / scale)
    first = min((box for box in scene.boxes if box.y >= 0), key=lambda box: box.y, default=None)
    left = min(max(0.0, first.x - width / 2), scene.width - width) if first else 0.0
    return to_png(scene, palette(), scale, (left, 0.0, width, height))


def top_for_still(scene: Scene, keys: Collection[str]) -> float:
    """The height from which a still shows the first of these boxes."""
    first = min((box.y for box in scene.boxes if box.key in keys), default=0.0)
    if first < STILL_HEIGHT / 2:
        return 0.0
    return max(0.0, min(first - STILL_HEIGHT / 6, scene.height + PANEL_HEADING - STILL_HEIGHT))
