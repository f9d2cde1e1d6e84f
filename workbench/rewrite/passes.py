"""A pass: a named unit of work on a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from workbench.ir import Module
from workbench.rewrite.driver import apply_rules
from workbench.rewrite.rules import Rule, describe


class Pass:
    """Subclass and write `run`, making each change through `module.edit`."""

    name: str
    description: str = ""

    def skip_reason(self, module: Module) -> str | None:
        """Why this pass cannot run on `module`, if it cannot. The trace records it."""
        return None

    def run(self, module: Module) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"Pass({self.name})"


class RulePass(Pass):
    """Applies its rules until none matches."""

    def __init__(self, name: str, rules: Sequence[Rule], description: str = "") -> None:
        self.name, self.rules, self.description = name, tuple(rules), description

    def run(self, module: Module) -> None:
        apply_rules(module, self.rules)


class FunctionPass(Pass):
    def __init__(self, function: Callable[[Module], None]) -> None:
        self.name, self.function = function.__name__, function
        self.description, self.location = describe(function)

    def run(self, module: Module) -> None:
        self.function(module)


def graph_pass(function: Callable[[Module], None]) -> Pass:
    """Make a function of a module a pass, for work that no local pattern describes."""
    return FunctionPass(function)
