"""The numerical verdict on one step. `workbench.analysis` reaches it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from workbench.ir import Graph
from workbench.numerics import Verdict


@dataclass(frozen=True, eq=False)
class Check:
    """`error` is the largest difference, relative to the element and to the tensor's typical size.

    `ok` means checked and right. `skipped` is the reason if the step was not checked.
    A failed check carries its evidence: `reproducer` is the few nodes that the step replaced,
    `rewritten` is what it made of them, and on `inputs` the two differ.
    """

    ok: bool
    error: float
    summary: str
    skipped: str | None = None
    details: tuple[str, ...] = ()
    reproducer: Graph | None = None
    rewritten: Graph | None = None
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.skipped is not None:  # version 1 of .wbg stored such a step as `ok`
            object.__setattr__(self, "ok", False)

    @staticmethod
    def not_checked(reason: str) -> Check:
        return Check(False, 0.0, f"not checked: {reason}", skipped=reason)

    @property
    def verdict(self) -> Verdict:
        if self.skipped is not None:
            return Verdict.NOT_CHECKED
        return Verdict.RIGHT if self.ok else Verdict.WRONG

    def report(self) -> str:
        """The verdict, and for a failure the rule, its source line and the nodes."""
        return "\n".join(f"  {line}" for line in (self.summary, *self.details))

    def __repr__(self) -> str:
        return self.summary
