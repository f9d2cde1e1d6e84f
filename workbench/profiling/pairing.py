"""Two profiles of one model, layer by layer."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from workbench.common.wording import duration, printable
from workbench.ir import InputError
from workbench.runtime import Counter, Profile

_ROWS_SHOWN = 20
_LONGEST_NAME = 56


class Pair(NamedTuple):
    """The smallest set of source nodes that no kernel of either profile straddles.

    Work that has no source node, such as a transfer, pairs by its name.
    """

    counters: list[Counter]
    baseline_counters: list[Counter]

    @property
    def origins(self) -> tuple[str, ...]:
        both = (*self.counters, *self.baseline_counters)
        return tuple(dict.fromkeys(name for counter in both for name in counter.origins))

    @property
    def seconds(self) -> float:
        return sum(counter.time.median for counter in self.counters)

    @property
    def baseline_seconds(self) -> float:
        return sum(counter.time.median for counter in self.baseline_counters)


class Pairs(list[Pair]):
    """The largest difference in time comes first. `devices` names the two sides."""

    devices = ("profile", "baseline")

    def __repr__(self) -> str:
        lines = [("source nodes", *self.devices)]
        for pair in self[:_ROWS_SHOWN]:
            first, *others = pair.origins or [(pair.counters or pair.baseline_counters)[0].name]
            name = "…" * (len(first) > _LONGEST_NAME) + first[-_LONGEST_NAME:]
            label = name + f" +{len(others)}" * bool(others)
            lines.append((label, _cell(pair.counters), _cell(pair.baseline_counters)))
        cells = [list(map(printable, line)) for line in lines]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rows = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
        rest = len(self) - _ROWS_SHOWN
        return "\n".join(rows + [f"and {rest:,} more"] * (rest > 0))


def side_by_side(profile: Profile, baseline: Profile) -> Pairs:
    """Pair the counters of two profiles by source node, however each backend fused them."""
    for each in (profile, baseline):
        if not isinstance(each, Profile):
            raise InputError(f"Expected a profile, from `exe.profile`; got {each!r:.80}.")
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while (above := leaders.setdefault(name, name)) != name:
            leaders[name], name = leaders[above], above
        return name

    for counter in (*profile.counters, *baseline.counters):
        for name in counter.origins[1:]:
            leaders[leader(name)] = leader(counter.origins[0])
    found: dict[str, Pair] = defaultdict(lambda: Pair([], []))
    for side, counters in enumerate((profile.counters, baseline.counters)):
        for counter in counters:
            key = leader(counter.origins[0] if counter.origins else counter.name)
            found[key][side].append(counter)
    pairs = Pairs(sorted(found.values(), key=lambda p: -abs(p.seconds - p.baseline_seconds)))
    if profile.device != baseline.device:
        pairs.devices = profile.device, baseline.device
    return pairs


def _cell(counters: list[Counter]) -> str:
    if not counters:
        return "no kernel"
    slowest = max(counters, key=lambda counter: counter.time.median)
    time = duration(sum(counter.time.median for counter in counters))
    return f"{time:>8} {slowest.op}" + f" +{len(counters) - 1}" * (len(counters) > 1)
