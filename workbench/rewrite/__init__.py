"""Patterns, rules, passes, and the trace that running them leaves."""

from workbench.rewrite.legalize import legalize
from workbench.rewrite.manager import run_passes
from workbench.rewrite.passes import Pass, RulePass, graph_pass
from workbench.rewrite.patterns import AnyOf, Label, Maybe, fixed
from workbench.rewrite.rules import Declined, Rule, rule
from workbench.rewrite.trace import PassRecord, Trace

__all__ = [
    "AnyOf",
    "Declined",
    "Label",
    "Maybe",
    "Pass",
    "PassRecord",
    "Rule",
    "RulePass",
    "Trace",
    "fixed",
    "graph_pass",
    "legalize",
    "rule",
    "run_passes",
]
