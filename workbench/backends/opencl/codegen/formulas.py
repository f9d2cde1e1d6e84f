"""Formulas of a call's input shapes, and the guards under which a plan holds.

A plan is traced once, on the shapes of one call. Whatever it computes from a symbolic extent is
recorded as a `Formula`. Whatever it decides from one is recorded as a guard: a formula that raises
unless the decision would come out the same. A later call evaluates the formulas, and reuses the
plan if no guard raises.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from workbench.ir import WorkbenchError, postorder


class Formula:
    """A pure `function` of other formulas and of constants. Make one with `formula`."""

    __slots__ = ("__weakref__", "arguments", "function")

    def __init__(self, function: Callable[..., Any], arguments: tuple[Hashable, ...] = ()) -> None:
        self.function, self.arguments = function, arguments

    @property
    def operands(self) -> list[Formula]:
        return [each for each in self.arguments if type(each) is Formula]


INPUT_SHAPES = Formula(tuple)
"""The shape of each input of a call, by position."""
INPUT_CONTENTS = Formula(dict)
"""The array of each input that decides shapes, by position."""
INPUT_RESERVES = Formula(tuple)
"""For each input, its `Reserve` if it has room to grow, and else None. Empty if none has."""
DONATED_OUTPUTS = Formula(tuple)
"""The positions of the outputs that may take over the buffer of the input that they extend."""
CALL = INPUT_SHAPES, INPUT_CONTENTS, INPUT_RESERVES, DONATED_OUTPUTS
"""All formulas follow from these."""

# Equal formulas are one object, so that the layers of a model share theirs.
_formulas: weakref.WeakValueDictionary[Hashable, Formula] = weakref.WeakValueDictionary()
_guard_sink: ContextVar[Callable[[Formula], None] | None] = ContextVar("guard_sink", default=None)


def formula(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`: a formula if an argument is one, and else simply its value."""
    if Formula not in map(type, arguments):
        return function(*arguments)
    key = function, arguments
    found = _formulas.get(key)
    if found is None:
        found = _formulas[key] = Formula(function, arguments)
    return found


def tuple_of(*items: Any) -> tuple[Any, ...]:
    """For `formula`, to gather several into one."""
    return items


def in_evaluation_order(roots: Iterable[Any]) -> list[Formula]:
    """The formulas among `roots`, each after its operands, and otherwise in the given order."""
    formulas = (root for root in roots if type(root) is Formula)
    return list(postorder(formulas, lambda each: each.operands))


class GuardFailure(Exception):
    """The call at hand would have been planned differently."""


MISFITS = GuardFailure, WorkbenchError, ArithmeticError, IndexError
"""What formulas raise on a call that they do not fit. Planning again names the node at fault."""


def guard(observed: Any, value: Hashable, is_for_text: bool = False) -> None:
    """Record that the plan being traced holds only while the formula `observed` equals `value`."""
    if type(observed) is Formula and (sink := _guard_sink.get()):
        sink(formula(require_same_text if is_for_text else require_equal, observed, value))


def add_guards(guards: Iterable[Formula]) -> None:
    """Record guards that an earlier trace collected."""
    if sink := _guard_sink.get():
        for each in guards:
            sink(each)


@contextmanager
def tracing(sink: Callable[[Formula], None]) -> Iterator[None]:
    """Hand `sink` each guard that the block records. An enclosing trace does not see them."""
    token = _guard_sink.set(sink)
    try:
        yield
    finally:
        _guard_sink.reset(token)


def require_equal(observed: Any, value: Any) -> None:
    """The function of a guard."""
    if observed != value:
        raise GuardFailure


def require_same_text(observed: Any, value: Any) -> None:
    """The function of a guard on a size that was spelled out, in a kernel or in a message."""
    require_equal(observed, value)


class Bindings:
    """The values that formulas have in one call. Each is computed once."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]] = (),
        contents: Mapping[int, np.ndarray] | None = None,
        reserves: Sequence[Any] = (),
        donated: tuple[int, ...] = (),
    ) -> None:
        self.call = shapes, contents, reserves, donated
        """The values of `CALL`."""
        self._values: dict[Formula, Any] = dict(zip(CALL, self.call, strict=True))

    def __getitem__(self, wanted: Any) -> Any:
        """The value of a formula. Anything else is its own value."""
        if type(wanted) is not Formula:
            return wanted
        values = self._values
        if wanted not in values:
            self._evaluate(
                postorder([wanted], lambda each: [x for x in each.operands if x not in values])
            )
        return values[wanted]

    def assume(self, wanted: Formula, value: Any) -> None:
        """Take the value of a formula as known."""
        self._values[wanted] = value

    def satisfy(self, steps: Iterable[Formula]) -> bool:
        """Evaluate `steps`, which are in evaluation order. False if a guard among them fails."""
        try:
            self._evaluate(steps)
        except MISFITS:
            return False
        return True

    def _evaluate(self, steps: Iterable[Formula]) -> None:
        values = self._values
        for step in steps:
            if step not in values:
                arguments = [values[x] if type(x) is Formula else x for x in step.arguments]
                values[step] = step.function(*arguments)
