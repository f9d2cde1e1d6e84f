"""A rule: a pattern, and a named function that builds the replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.ir import StoredCall, UnknownRank, Value
from workbench.ir.pattern import Pattern
from workbench.rewrite.patterns import depth, matches, root_ops


@dataclass(frozen=True)
class Declined:
    """Why a rule or a kernel does not apply."""

    reason: str


def describe(function: Callable[..., Any]) -> tuple[str, str]:
    """The first paragraph of a function's docstring, and its "file:line"."""
    sentence = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
    return sentence, f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"


class Rule:
    """The function takes bindings by name, and `root`, the matched value, if it asks for it.

    A label that an alternative left unbound is None. It returns the replacement (one for each
    output of the matched node), or None or `Declined` to leave the match alone.
    """

    def __init__(self, pattern: Pattern, function: Callable[..., Any]) -> None:
        self.pattern, self.function = pattern, function
        self.name = function.__name__
        self.description, self.location = describe(function)
        self.root_ops, self.depth = root_ops(pattern), depth(pattern)
        self._parameters = tuple(inspect.signature(function).parameters)

    def replacement(self, call: StoredCall) -> Sequence[Value] | None:
        """A dry run: what would replace the outputs of `call`. The graph is not touched."""
        root = call.outputs[0]
        try:
            for bound in matches(self.pattern, root, {"root": root}):
                result = self.function(*map(bound.get, self._parameters))
                if result is not None and not isinstance(result, Declined):
                    outputs = (result,) if isinstance(result, Value) else tuple(result)
                    if outputs != call.outputs:
                        return outputs
        except UnknownRank:  # rules fire only on what can be proved
            pass
        return None

    def __repr__(self) -> str:
        return f"Rule({self.name})"


def rule(pattern: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function a rule. Its docstring is the sentence that the stepper shows."""
    return lambda function: Rule(pattern, function)
