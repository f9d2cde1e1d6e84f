"""The record of an edit. One list of steps is the undo, the redo and the diff."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from workbench.ir.node import Node, Ref

if TYPE_CHECKING:
    from workbench.rewrite import Check


class Change(NamedTuple):
    """`before` is None for a node that was added, and `after` for one that was removed."""

    id: int
    before: Node | None
    after: Node | None


class BodySteps(NamedTuple):
    """The steps that a pass made inside the body `role` of the node `node`."""

    node: int
    role: str
    steps: tuple[Step, ...]


@dataclass(eq=False, slots=True)
class Step:
    """One rewrite.

    `replaced` pairs each value that lost its users with the value that took them over.
    `location` is the rule's "file:line". `check` is the numerical verdict, once there is one.
    `inner` tells what happened inside, if the step rewrote a body; a saved trace does not keep it.
    """

    rule: str
    description: str = ""
    pass_name: str = ""
    location: str = ""
    index: int = 0
    changes: tuple[Change, ...] = ()
    replaced: tuple[tuple[Ref, Ref], ...] = ()
    check: Check | None = None
    inner: BodySteps | None = None

    @property
    def is_wrong(self) -> bool:
        return self.check is not None and self.check.verdict == "wrong"

    @property
    def added(self) -> list[Node]:
        return [after for _, before, after in self.changes if after and not before]

    @property
    def removed(self) -> list[Node]:
        return [before for _, before, after in self.changes if before and not after]

    @property
    def changed(self) -> list[Node]:
        return [after for _, before, after in self.changes if before and after]

    def __repr__(self) -> str:
        counts = f"+{len(self.added)} -{len(self.removed)} ~{len(self.changed)}"
        title = f"Step {self.index}: {self.pass_name}/{self.rule} ({counts})"
        return f"{title}\n{self.check.report()}" if self.check and not self.check.ok else title
