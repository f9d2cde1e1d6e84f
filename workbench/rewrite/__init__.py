"""Patterns, rules, passes, and the trace that running them leaves."""

from workbench.rewrite.check import Check
from workbench.rewrite.legalize import legalize
from workbench.rewrite.manager import run_passes
from workbench.rewrite.near_misses import NearMiss
from workbench.rewrite.passes import Pass, RulePass, graph_pass
from workbench.rewrite.patterns import AnyOf, Label, Maybe, Recurrent, fixed
from workbench.rewrite.rules import Declined, Rule, rule
from workbench.rewrite.trace import PassRecord, Trace

__all__ = [
    "AnyOf",
    "Check",
    "Declined",
    "Label",
    "Maybe",
    "NearMiss",
    "Pass",
    "PassRecord",
    "Recurrent",
    "Rule",
    "RulePass",
    "Trace",
    "fixed",
    "graph_pass",
    "legalize",
    "rule",
    "run_passes",
]
