"""Lowering the fused ops that a backend or a file format declines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from workbench.ir import FusedOp, StoredCall, Value
from workbench.rewrite.passes import Pass, RulePass
from workbench.rewrite.rules import rule


def legalize(supports: Callable[[StoredCall], object]) -> Pass:
    """The pass that decomposes every fused op which `supports` is false for, level by level."""

    @rule(FusedOp.of(..., bind="op"))
    def decompose(root: Value, op: FusedOp) -> Sequence[Value] | None:
        """The target has no such fused op, so its parts take its place."""
        return None if supports(root.stored) else op.decomposed(root.inputs)

    return RulePass("legalize", [decompose], "Lowers the fused ops that the target declines.")
