"""Where a node came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """A source node (`node` is its id in the graph as loaded or built), or a rewrite of others.

    Rewrites link to their parents and are flattened on demand: a set on every node would grow
    quadratically along a fused chain.
    """

    name: str
    node: int | None = None
    parents: tuple[Origin, ...] = ()
    is_constant: bool = False

    def __repr__(self) -> str:
        return f"Origin({self.name!r})"


def ancestry(origins: Iterable[Origin]) -> Iterator[Origin]:
    """These origins and all that they derive from, each once."""
    pending = list(origins)
    seen: set[Origin] = set()
    while pending:
        origin = pending.pop()
        if origin not in seen:
            seen.add(origin)
            pending.extend(origin.parents)
            yield origin


def sources(origins: Iterable[Origin]) -> list[Origin]:
    """The source nodes behind these origins, in order. Constants count only when alone."""
    found = [origin for origin in ancestry(origins) if origin.node is not None]
    working = [origin for origin in found if not origin.is_constant]
    return sorted(working or found, key=lambda origin: (origin.node, origin.name))


def source_names(origins: Iterable[Origin]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin.name for origin in sources(origins)))
