"""The order in which smaller cases are tried: bisection from both ends, then delta debugging."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from workbench.ir import WorkbenchError
from workbench.reduction.bodies import BodyPath, body_paths, droppable, lifted_bodies
from workbench.reduction.case import Case, Unit, node_count, unit_of
from workbench.reduction.cuts import Cut, keeping, without_output
from workbench.reduction.extents import Crop, axes_by_extent, cropped, subsets, with_fixed_shapes

_MOST_CROPS = 36  # tries. Each halving is a small gain, and a tensor has many.
# The interpreter runs the whole case to vet a crop, and most crops of a large case are impossible.
_MOST_NODES_TO_CROP, _MOST_VETTED = 100, 400


class Search:
    """`best` is always a case that failed, so the search can be stopped at any moment."""

    def __init__(self, start: Case, still_fails: Callable[[Case], bool]) -> None:
        self.best, self.stage = start, "checking"
        self._still_fails = still_fails
        self._tried: set[Hashable] = {start.fingerprint}

    def run(self, shrink_extents: bool) -> None:
        self._cut_nodes()
        while self._lift_a_body():
            self._cut_nodes()
        for path in list(body_paths(self.best.graph)):
            self._cut_inside(path)
        self._cut_middle()
        self.stage = "dropping outputs"
        for name in self.best.graph.output_names:
            self._attempt(partial(without_output, self.best, name))
        if shrink_extents and node_count(self.best.graph) <= _MOST_NODES_TO_CROP:
            self._shrink_extents()

    def _attempt(self, make: Callable[[], Case | None]) -> bool:
        try:
            case = make()
        except WorkbenchError:  # the ops that are left cannot take what the cut gives them
            return False
        if case is None or not case.graph.results or case.fingerprint in self._tried:
            return False
        self._tried.add(case.fingerprint)
        if fails := self._still_fails(case):
            self.best = case
        return fails

    def _keep(self, units: Collection[Unit], bridge: bool = False) -> bool:
        return self._attempt(partial(keeping, self.best, units, bridge))

    def _cut_nodes(self) -> None:
        self.stage = "cutting the end"
        order = self.best.units
        count = _least_failing(len(order), lambda count: self._keep(order[:count]))
        if count > 1:
            self.stage = "cutting the start"
            near = _nearest_first(self.best, order[count - 1])
            _least_failing(len(near), lambda count: self._keep(near[:count]), is_small=True)
        self._cut_middle()

    def _cut_middle(self) -> None:
        self.stage = "cutting the middle"

        def drop(units: Collection[Unit]) -> bool:
            rest = [unit for unit in self.best.units if unit not in units]
            return self._keep(rest) or self._keep(rest, bridge=True)

        _delta_debug(lambda: self.best.units, drop)

    def _lift_a_body(self) -> bool:
        self.stage = "lifting a body out"
        return any(map(self._attempt, lifted_bodies(self.best)))

    def _cut_inside(self, path: BodyPath) -> None:
        self.stage = "cutting inside a body"

        def units() -> list[Unit]:
            opened = path.open(self.best)
            return droppable(opened[0], opened[2]) if opened else []

        def without(dropped: Collection[Unit], bridge: bool) -> Case | None:
            if (opened := path.open(self.best)) is None:
                return None
            body, put, _ = opened
            return put(Cut(body, set(body.units) - set(dropped), bridge).as_body())

        def drop(dropped: Collection[Unit]) -> bool:
            return any(self._attempt(partial(without, dropped, way)) for way in (True, False))

        if not drop(units()):
            _delta_debug(units, drop)

    def _shrink_extents(self) -> None:
        self.stage = "shrinking extents"
        self._attempt(partial(with_fixed_shapes, self.best))
        limit = len(self._tried) + _MOST_CROPS
        vetted: set[Crop] = set()  # what the fault needed once, it still needs

        def crop(each: Crop) -> bool:
            if each in vetted or len(self._tried) >= limit or len(vetted) >= _MOST_VETTED:
                return False
            vetted.add(each)
            return self._attempt(partial(cropped, self.best, each))

        while any(map(crop, _crops(self.best))):
            pass


def _crops(case: Case) -> Iterator[Crop]:
    """To one element, or else to either half: a fault may lie in one element's value."""
    by_extent = axes_by_extent(case)
    whole = [Crop(axes, extent, 1) for extent, axes in by_extent.items()]
    apart = [Crop(some, extent, 1) for extent, axes in by_extent.items() for some in subsets(axes)]
    for crops in (whole, apart):
        yield from crops
        for crop in crops:
            half = -(-crop.extent // 2)
            yield replace(crop, length=half)
            yield replace(crop, length=half, start=crop.extent - half)


def _least_failing(most: int, fails: Callable[[int], bool], is_small: bool = False) -> int:
    """Bisects for a count that fails while one less does not, given that `most` fails.

    If it `is_small`, the count doubles from 1 until it first fails.
    """
    low, high = 0, most
    while high - low > 1:
        count = (low + high) // 2
        if is_small and high == most:
            count = min(max(2 * low, 1), count)
        low, high = (low, count) if fails(count) else (count, high)
    return high


def _nearest_first(case: Case, last: Unit) -> list[Unit]:
    """All units, by their distance upstream of `last`. Shape arithmetic is left for later."""
    graph = case.graph
    distance = {node.id: 0 for node in graph.order if unit_of(node) == last}
    for node in reversed(graph.order):
        for ref in node.inputs if node.id in distance else ():
            is_inner = unit_of(graph.nodes[ref.node]) == unit_of(node)
            steps = distance[node.id] + (
                0 if is_inner else 3 if ref.node in case.structure.static else 1
            )
            distance[ref.node] = min(steps, distance.get(ref.node, steps))
    upstream = (unit_of(graph.nodes[id]) for id in sorted(distance, key=distance.__getitem__))
    return [unit for unit in dict.fromkeys([*upstream, *case.units[::-1]]) if unit is not None]


def _delta_debug(
    units: Callable[[], Sequence[Unit]], drop: Callable[[Collection[Unit]], bool]
) -> None:
    """Drops ever shorter runs of units, until no single one can go."""
    size = len(units())
    while size:
        size, before = -(-size // 2), units()
        for start in reversed(range(0, len(before), size)):
            if run := set(before[start : start + size]).intersection(units()):
                drop(run)
        if size == 1 and len(units()) == len(before):
            return
        size = min(size, len(units()))
