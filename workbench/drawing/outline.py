"""A graph as plain data: all that a picture needs, and no weights."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["op", "input", "output", "constant"]


@dataclass(slots=True)
class Item:
    """One node."""

    id: int
    op: str
    name: str = ""
    kind: Kind = "op"
    family: str = "other"
    inputs: tuple[tuple[int, int], ...] = ()
    operands: tuple[str, ...] = ()  # what the op calls its inputs
    after: tuple[int, ...] = ()
    shapes: tuple[str, ...] = ()  # a label for each output
    detail: str = ""  # the attributes worth a line in the box, or a small constant's value
    scope: tuple[str, ...] | None = None  # None when the model does not say
    weights: int = 0  # elements of a constant or an input, or of the constants in its bodies
    bodies: tuple[tuple[str, Outline], ...] = ()
    inner: tuple[Item, ...] = ()  # the ops in its branches or its loop, at any depth
    fault: str = ""  # why it is ill-typed

    @property
    def sources(self) -> list[int]:
        """The ids that must come before this one."""
        return [source for source, _ in self.inputs] + list(self.after)

    def shape(self, index: int = 0) -> str:
        return self.shapes[index] if index < len(self.shapes) else ""


class Outline:
    """Items by id, producers first. Inputs that name no item are ignored."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = {item.id: item for item in items}
        self.producers: dict[int, list[int]] = {}
        self.users: dict[int, list[int]] = {id: [] for id in self.items}
        for item in self.items.values():
            sources = [source for source in dict.fromkeys(item.sources) if source in self.items]
            self.producers[item.id] = sources
            for source in sources:
                self.users[source].append(item.id)
