"""A rule: a pattern, and a named function that builds the replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.common.wording import plural
from workbench.ir import InputError, StoredCall, UnknownRank, Value, suggest
from workbench.ir.pattern import Pattern
from workbench.rewrite.matching import Bindings, Matcher
from workbench.rewrite.patterns import depth, labels
from workbench.rewrite.registry import remember

Replacements = dict[Value, Value]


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

    A label that an alternative left unbound is None. The function returns the replacement (one
    for each output of the matched node), a dict from old values to new ones, or None or
    `Declined` to leave the match alone.
    """

    def __init__(self, pattern: Pattern, function: Callable[..., Any]) -> None:
        self.pattern, self.function = pattern, function
        self.name = function.__name__
        self.description, self.location = describe(function)
        self.depth = depth(pattern)
        self._parameters = tuple(inspect.signature(function).parameters)
        known = {"root", *labels(pattern)}
        for name in self._parameters:
            if name not in known:
                hint = suggest(name, known)
                raise InputError(f"The pattern of rule {self.name} has no label {name!r}. {hint}")

    @property
    def cache_key(self) -> Any:
        """If its module names it, the source that has its function has its pattern too."""
        return self.function if self.function.__globals__.get(self.name) is self else None

    def replacements(self, call: StoredCall) -> Replacements | None:
        """A dry run: the values that the rule would replace at `call`. The graph is not touched."""
        root = Value(call)
        try:
            for bound in Matcher().matches(self.pattern, root, {"root": root}):
                if isinstance(outcome := self.outcome(bound), dict):
                    return outcome
        except UnknownRank:  # rules fire only on what can be proved
            pass
        return None

    def outcome(self, bound: Bindings) -> Replacements | Declined | None:
        """What the function makes of one match."""
        result = self.function(*map(bound.get, self._parameters))
        if result is None or isinstance(result, Declined):
            return result
        if not isinstance(result, Mapping):
            outputs = bound["root"].call.outputs
            values = result if isinstance(result, list | tuple) else [result]
            if len(values) != len(outputs):
                gave, wanted = plural(len(values), "value"), plural(len(outputs), "output")
                raise InputError(f"it gave {gave} for {wanted}")
            result = dict(zip(outputs, values, strict=True))
        for value in result.values():
            if not isinstance(value, Value):
                raise InputError(f"it returned {value!r:.60}, which is not a value of a graph")
        return {old: new for old, new in result.items() if old != new} or None

    def __repr__(self) -> str:
        return f"Rule({self.name})"


def rule(pattern: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function a rule. Its docstring is the sentence that the stepper shows."""
    labels(pattern)  # so that a bare `@rule` fails here
    return lambda function: remember(function, Rule(pattern, function))
