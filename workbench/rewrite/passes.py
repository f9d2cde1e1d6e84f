"""A pass: a named unit of work on a module."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, overload

from workbench.ir import Graph, InputError, Module, Node
from workbench.rewrite.driver import RuleSet, apply_rules
from workbench.rewrite.near_misses import NearMiss, near_misses
from workbench.rewrite.registry import remember
from workbench.rewrite.rules import Rule, describe


class Pass:
    """Subclass and write `run`, making each change through `module.edit`."""

    name: str
    description: str = ""
    location: str = ""  # "file:line", for the steps that give none of their own
    needs_static_shapes: bool = False
    changes_values: bool = False  # its error is measured and reported, not held against it
    enters_bodies: bool = True  # `optimize` also runs it on the bodies of If and Loop

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def skip_reason(self, module: Module) -> str | None:
        """Why this pass cannot run on `module`, if it cannot. The trace records it."""
        for node in module.order if self.needs_static_shapes else ():
            for type in node.types:
                if not type.is_static:
                    return f"it needs static shapes, but {node} gives {type}"
        return None

    def with_inputs(self, inputs: Any) -> Pass:
        """The pass to run when `optimize` is given these `inputs`, which may be None."""
        return self

    def run(self, module: Module) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define `run`")

    def explain(self, graph: Graph, node: Node) -> Iterable[NearMiss]:
        """What this pass nearly did to `node`, and what stopped it."""
        return ()

    def __repr__(self) -> str:
        return f"Pass({self.name})"


class RulePass(Pass):
    """Applies its rules until none matches. At one node, the earlier rule wins."""

    def __init__(
        self,
        name: str,
        rules: Sequence[Rule],
        description: str = "",
        *,
        needs_static_shapes: bool = False,
        changes_values: bool = False,
    ) -> None:
        self.name, self.rules, self.description = name, tuple(rules), description
        self.needs_static_shapes, self.changes_values = needs_static_shapes, changes_values
        self._indexed = RuleSet(self.rules)

    def without(self, names: Collection[str]) -> RulePass:
        """This pass, less the rules of these names."""
        rules = tuple(rule for rule in self.rules if rule.name not in names)
        if rules == self.rules:
            return self
        rest = copy.copy(self)
        rest.rules, rest._indexed = rules, RuleSet(rules)
        return rest

    def run(self, module: Module) -> None:
        apply_rules(module, self._indexed)

    def explain(self, graph: Graph, node: Node) -> Iterable[NearMiss]:
        return near_misses(self.rules, graph, node)


PassFunction = Callable[[Module], None]


class FunctionPass(Pass):
    def __init__(self, function: PassFunction) -> None:
        self.name, self.function = function.__name__, function
        self.description, self.location = describe(function)

    def run(self, module: Module) -> None:
        if self.function(module) is not None:
            raise TypeError("it returned something, but a pass works through `module.edit`")


@overload
def graph_pass(function: PassFunction) -> Pass: ...
@overload
def graph_pass(
    *, needs_static_shapes: bool = False, changes_values: bool = False
) -> Callable[[PassFunction], Pass]: ...
def graph_pass(
    function: PassFunction | None = None,
    *,
    needs_static_shapes: bool = False,
    changes_values: bool = False,
) -> Any:
    """Make a function of a module a pass, for work that no local pattern describes."""

    def define(function: PassFunction) -> Pass:
        made = FunctionPass(function)
        made.needs_static_shapes, made.changes_values = needs_static_shapes, changes_values
        return remember(function, made)

    return define if function is None else define(function)


def as_pass(item: object) -> Pass:
    """A pass from a pass, a rule, or a function of a module."""
    if isinstance(item, Pass):
        return item
    if isinstance(item, Rule):
        return RulePass(item.name, [item], item.description)
    if inspect.isfunction(item):
        return FunctionPass(item)
    raise InputError(f"{item!r:.60} is not a pass, a rule or the name of one.")
