"""The lines of the bar charts: counters by kernel, op type and scope, beside a baseline's."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.common.wording import plural
from workbench.drawing.charts import naming
from workbench.drawing.heat import heat
from workbench.drawing.picture import hierarchy_of
from workbench.drawing.scopes import Group
from workbench.profiling.breakdown import Row, group, op_of, row_of
from workbench.profiling.pairing import side_by_side
from workbench.runtime import Counter, Profile, Timing

NOTHING = Timing((0.0,))
ScopePath = tuple[str, ...]


@dataclass
class Bar:
    """`before` is the baseline's time. `aside` is a second, fainter label."""

    row: Row
    role: str
    aside: str = ""
    tip: str = ""
    before: Timing | None = None
    depth: int = 0

    @property
    def weight(self) -> float:
        return max(self.row.time.median, (self.before or NOTHING).median)


def kernel_bars(profile: Profile, baseline: Profile | None) -> list[Bar]:
    if baseline:
        return _ranked(
            [_compared(profile, baseline, *pair) for pair in side_by_side(profile, baseline)]
        )
    bars = []
    for counter in profile.counters:
        row, place = row_of(counter.name, [counter]), naming.place_of(profile, counter)
        # The interpreter and other engines name their work after nodes, which `place` shows.
        if counter.name in counter.origins or profile.executable.backend.is_peer:
            row = row._replace(label=counter.op)
        bars.append(Bar(row, naming.role_of(profile, row.nodes), place, naming.describe(counter)))
    return _ranked(bars)


def op_bars(profile: Profile, baseline: Profile | None) -> list[Bar]:
    now, before = (
        {row.label: row for row in group(p.counters, partial(naming.op_type, p))} if p else {}
        for p in (profile, baseline)
    )
    bars = []
    for label in now | before:
        row = now.get(label, _empty_row(label))
        bar = Bar(row, naming.role_of(profile, row.nodes), plural(row.calls, "call"))
        if baseline:
            earlier = before.get(label, _empty_row(label))
            bar.before, bar.aside = earlier.time, f"{earlier.calls:,} → {bar.aside}"
        bars.append(bar)
    return _ranked(bars)


def scope_bars(profile: Profile, baseline: Profile | None, most: int) -> tuple[list[Bar], int]:
    """A tree, with its slowest scopes opened while there is room; and the rows left out."""
    now, before = _scope_rows(profile), _scope_rows(baseline) if baseline else {}
    bars: dict[ScopePath, Bar] = {}
    children: dict[ScopePath, list[ScopePath]] = defaultdict(list)
    for path in now | before:
        row = now.get(path, _empty_row(path[-1]))
        tip = naming.describe_row(row._replace(label="/".join(path)))
        bars[path] = Bar(row, naming.role_of(profile, row.nodes), "", tip, depth=len(path) - 1)
        bars[path].before = before.get(path, _empty_row("")).time if baseline else None
        children[path[:-1]].append(path)
    shown: set[ScopePath] = set()
    waiting = sorted((-bars[path].weight, path) for path in children[()])
    while waiting and len(shown) < most:
        _, path = heapq.heappop(waiting)
        shown.add(path)
        for child in children[path]:
            heapq.heappush(waiting, (-bars[child].weight, child))

    def below(parent: ScopePath) -> Iterator[Bar]:
        for path in sorted(
            shown.intersection(children[parent]), key=lambda p: (-bars[p].weight, p)
        ):
            yield bars[path]
            yield from below(path)

    return list(below(())), len(bars) - len(shown)


def _scope_rows(profile: Profile) -> dict[ScopePath, Row]:
    """The groups and times of the graph view. A group's loose nodes are gathered by op type."""
    source = profile.executable.trace.source
    seconds = {id: accent.seconds for id, accent in heat(profile, source).items()}
    rows: dict[ScopePath, Row] = {}

    def add(path: ScopePath, ids: Sequence[int]) -> bool:
        if timed := sorted(seconds.keys() & ids, key=lambda id: (-seconds[id], id)):
            total = Timing((sum(seconds[id] for id in timed),))
            rows[path] = Row(path[-1], total, 0, 0, 0, tuple(timed))
        return bool(timed)

    def visit(scope: Group, path: ScopePath) -> None:
        loose: dict[str, list[int]] = defaultdict(list)
        for child in scope.children:
            if not isinstance(child, Group):
                loose[source.nodes[child].op.label].append(child)
            elif add(inner := _unused((*path, child.label), rows), child.members):
                visit(child, inner)
        for label, ids in loose.items():
            add(_unused((*path, label), rows), ids)

    visit(hierarchy_of(source).root, ())
    return rows


def _unused(path: ScopePath, taken: Mapping[ScopePath, Row]) -> ScopePath:
    label, count = path[-1], 1
    while path in taken:
        count += 1
        path = (*path[:-1], f"{label} ({count})")
    return path


def _compared(
    profile: Profile, baseline: Profile, now: list[Counter], before: list[Counter]
) -> Bar:
    owner = profile if now else baseline
    main = max(now or before, key=lambda counter: counter.time.median)
    row = row_of(op_of(main), now) if now else _empty_row(op_of(main))
    sources = list(dict.fromkeys(name for counter in (*now, *before) for name in counter.origins))
    is_same = profile.device == baseline.device
    sides = ("now", "before") if is_same else (profile.device, baseline.device)
    kernels = (
        f"{side}: {naming.listed(list(map(naming.title_of, counters))) or 'nothing'}"
        for side, counters in zip(sides, (now, before), strict=True)
    )
    tip = "\n".join([naming.describe_row(row), *kernels, f"from {naming.listed(sources)}"])
    earlier = row_of("", before).time if before else NOTHING
    return Bar(row, naming.role_of(profile, row.nodes), naming.place_of(owner, main), tip, earlier)


def _ranked(bars: list[Bar]) -> list[Bar]:
    return sorted(bars, key=lambda bar: -bar.weight)


def _empty_row(label: str) -> Row:
    return Row(label, NOTHING, 0, 0, 0, ())
