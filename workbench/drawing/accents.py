"""What a view adds to a plain picture: the marks of a diff, errors, and measured time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workbench.drawing.outline import Outline

SIGNS = {"added": "+", "removed": "−", "changed": "~", "error": "!"}


@dataclass(frozen=True)
class Accent:
    """`mark` is one of `SIGNS`. `note` is a line of text for the node's box.

    `shade`, from 0 to 1, colours it as time would; a closed group takes its darkest.
    `bodies` has the accents within the node's bodies, by their position.
    """

    mark: str = ""
    note: str = ""
    seconds: float = 0.0
    bodies: Mapping[int, Accents] = field(default_factory=dict)
    shade: float | None = None


Accents = Mapping[int, Accent]


def with_faults(accents: Accents, outline: Outline) -> Accents:
    """An ill-typed node is marked in every picture, whatever else is."""
    faulty = (item for item in outline.items.values() if item.fault)
    faults = {item.id: Accent("error", item.fault) for item in faulty}
    return {**accents, **faults} if faults else accents


def seconds_of(accents: Accents, ids: Iterable[int]) -> float:
    return sum(accents[id].seconds for id in ids if id in accents)


def shade_of(accents: Accents, ids: Iterable[int]) -> float | None:
    shades = (accents[id].shade for id in ids if id in accents)
    return max((shade for shade in shades if shade is not None), default=None)


def marks_of(accents: Accents, ids: Iterable[int]) -> Counter[str]:
    return Counter(accents[id].mark for id in ids if id in accents and accents[id].mark)
