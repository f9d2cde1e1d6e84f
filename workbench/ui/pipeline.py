"""The user's list of passes: their order, which are on, and the latest version of each."""

from __future__ import annotations

import copy
import inspect
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from workbench import passes
from workbench.passes.library import BACKEND_ONLY, WITHHELD
from workbench.rewrite import Pass, PassRecord, Rule, RulePass, Trace
from workbench.rewrite.passes import FunctionPass, as_pass
from workbench.rewrite.registry import USER_DEFINITIONS
from workbench.runtime import Executable
from workbench.runtime.defaults import ASSUME_DEFAULTS


@dataclass(frozen=True)
class Row:
    """`key` stays with the row wherever it moves. A loaded trace gives no `definition`."""

    key: int
    name: str
    about: str
    definition: Pass | None
    is_on: bool = False


@dataclass(frozen=True)
class PassList:
    """No change takes a row away: a pass that is off keeps its place."""

    rows: tuple[Row, ...] = ()
    withheld: frozenset[str] = frozenset()
    """The passes and rules that a backend would run by itself, and is told not to."""

    @staticmethod
    def default() -> PassList:
        return PassList().choosing(passes.DEFAULT_PIPELINE).refreshed()

    @property
    def chosen(self) -> list[Pass | str]:
        """What `optimize` is given, with `withheld` as its `skip`."""
        return [row.definition or row.name for row in self.rows if row.is_on]

    @property
    def effect(self) -> object:
        """Equal for two lists that run alike."""
        return self.chosen, self.withheld

    def is_like(self, other: PassList) -> bool:
        """By the names of the passes that are on, but for the one that compiling adds itself."""
        mine, theirs = (
            [r.name for r in each.rows if r.is_on and r.name != ASSUME_DEFAULTS.name]
            for each in (self, other)
        )
        return mine == theirs and self.withheld == other.withheld

    def switched(self, key: int | str, is_on: bool) -> PassList:
        """A row by its key, or one of the backend's optional passes by its name."""
        if isinstance(key, str):
            return replace(self, withheld=self.withheld - {key} if is_on else self.withheld | {key})
        rows = (replace(row, is_on=is_on) if row.key == key else row for row in self.rows)
        return replace(self, rows=tuple(rows))

    def shifted(self, key: int, by: int) -> PassList:
        rows = list(self.rows)
        here = [row.key for row in rows].index(key)
        rows.insert(max(here + by, 0), rows.pop(here))
        return replace(self, rows=tuple(rows))

    def choosing(self, wanted: Iterable[Pass | str]) -> PassList:
        """Just these on, in this order. Rows move only if ticks alone cannot give that order."""
        rows = [replace(row, is_on=False) for row in self.rows]
        next_key, place = max((row.key for row in rows), default=-1) + 1, 0
        for key, each in enumerate(wanted, next_key):
            name, definition = (each, None) if isinstance(each, str) else (each.name, each)
            free = [i for i, row in enumerate(rows) if row.name == name and not row.is_on]
            if (found := next((i for i in free if i >= place), None)) is not None:
                row, place = rows.pop(found), found
            elif free:
                row, place = rows.pop(free[0]), place - 1
            else:
                row = Row(key, name, "", None)
            definition = definition or row.definition
            about = definition.description if definition else ""
            rows.insert(place, Row(row.key, name, about, definition, is_on=True))
            place += 1
        return replace(self, rows=tuple(rows))

    def as_in(self, trace: Trace) -> PassList:
        """With just those on that ran in `trace`."""
        withheld = frozenset(record.name for record in trace.passes if record.skipped == WITHHELD)
        ran = (record.definition or record.name for record in _users_records(trace))
        return replace(self.choosing(ran), withheld=withheld)

    def refreshed(self) -> PassList:
        """With what cells have defined again since, and with the passes that it lacks, off."""
        own = {rule for row in self.rows for rule in _rules_of(row.definition)}
        # Rules of one name side by side came from a factory, and none is a version of another.
        twins = {name for name, n in Counter(rule.name for rule in own).items() if n > 1}
        rows = []
        for row in self.rows:
            if row.definition and (latest := _latest(row.definition, twins)) is not row.definition:
                row = replace(row, definition=latest, about=latest.description)
            rows.append(row)
        names = {row.name for row in rows} | {each.name for each in BACKEND_ONLY}
        offered = {**passes.LIBRARY, **USER_DEFINITIONS}
        missing = [as_pass(each) for name, each in offered.items() if name not in names]
        for key, each in enumerate(missing, max((row.key for row in rows), default=-1) + 1):
            rows.append(Row(key, each.name, each.description, each))
        return replace(self, rows=tuple(rows))

    def records_in(self, trace: Trace) -> dict[int, PassRecord]:
        """By the rows' keys, for a trace that is a run of this list."""
        records = iter(_users_records(trace))
        ran = (row for row in self.rows if row.is_on and row.name not in self.withheld)
        pairs = ((row.key, next(records, None)) for row in ran)
        return {key: record for key, record in pairs if record}


def _users_records(trace: Trace) -> list[PassRecord]:
    return [each for each in trace.passes if each.backend is None and each.skipped != WITHHELD]


def mark_backends_passes(executable: Executable) -> None:
    """A file does not say which of its passes were the backend's, but their names do."""
    trace, backend = executable.trace, executable.backend
    if not any(record.backend for record in trace.passes):
        names = {each.name for each in backend.passes()}
        added = list(takewhile(lambda record: record.name in names, reversed(trace.passes)))
        marked = (replace(record, backend=backend.name) for record in reversed(added))
        trace.passes = (*trace.passes[: len(trace.passes) - len(added)], *marked)


def before_backend(trace: Trace) -> Trace:
    """The trace without the passes that a backend added at its end."""
    added = list(takewhile(lambda record: record.backend, reversed(trace.passes)))
    if not added:
        return trace
    stop, own = added[-1].start, trace.passes[: -len(added)]
    return Trace(trace.source, trace.graph_at(stop), trace.steps[:stop], own)


def _rules_of(definition: Pass | None) -> Iterable[Rule]:
    return definition.rules if isinstance(definition, RulePass) else ()


def _latest(definition: Pass, twins: set[str]) -> Pass:
    """The pass as the user's cells now define it. It is the same object if nothing changed."""
    if isinstance(definition, RulePass):
        rules = tuple(r if r.name in twins else _latest_rule(r) for r in definition.rules)
        if rules == definition.rules:
            return definition
        is_one_rule = [rule.name for rule in rules] == [definition.name]
        RulePass.__init__(
            renewed := copy.copy(definition),
            definition.name,
            rules,
            rules[0].description if is_one_rule else definition.description,
            needs_static_shapes=definition.needs_static_shapes,
            changes_values=definition.changes_values,
        )
        return renewed
    if isinstance(definition, FunctionPass):
        old = definition.function
        new = USER_DEFINITIONS.get(old.__name__) or _in_its_module(old)
        function = new.function if isinstance(new, FunctionPass) else new
        return as_pass(new) if _is_redefinition(old, function) else definition
    kind = _in_its_module(type(definition))
    if not (isinstance(kind, type) and issubclass(kind, Pass)) or kind is type(definition):
        return definition
    instance = copy.copy(definition)  # with the arguments that the user gave it
    instance.__class__ = kind
    return instance


def _latest_rule(rule: Rule) -> Rule:
    new = USER_DEFINITIONS.get(rule.name)
    return new if isinstance(new, Rule) and _is_redefinition(rule.function, new.function) else rule


def _in_its_module(defined: Any) -> Any:
    return getattr(sys.modules.get(defined.__module__), defined.__qualname__, None)


def _is_redefinition(old: Any, new: Any) -> bool:
    """Running a cell again compiles new code. Calling a factory again does not."""
    return (
        inspect.isfunction(new)
        and (new.__module__, new.__qualname__) == (old.__module__, old.__qualname__)
        and new.__code__ is not old.__code__
    )
