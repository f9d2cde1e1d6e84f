"""Shrinking a failing model to a small one that fails in the same way. See docs/reducing.md."""

from workbench.reduction.predicates import command_fails, disagrees, gives_nan, refuses
from workbench.reduction.result import Reduction

__all__ = ["Reduction", "command_fails", "disagrees", "gives_nan", "refuses"]
