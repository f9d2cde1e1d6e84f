"""The matcher: a backtracking walk from a value towards the graph's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from workbench.common.wording import plural
from workbench.ir import Constant, Value
from workbench.ir.pattern import OpPattern, Pattern
from workbench.rewrite.patterns import AnyOf, Label, Maybe, Recurrent

Bindings = Mapping[str, Any]


class Matcher:
    """A subclass can learn why a match failed, by overriding `missed` and `shared`."""

    def __init__(self) -> None:
        self.trail: list[Value] = []  # the ops of the match so far

    def missed(self, value: Value, reason: Callable[[], str]) -> None:
        """The match so far cannot go on at `value`."""

    def shared(self, value: Value) -> Iterator[None]:
        """`value` should have one user and has more. Yield to carry on regardless."""
        return iter(())

    def matches(self, pattern: Pattern | str, value: Value, bound: Bindings) -> Iterator[Bindings]:
        """Every way in which `value` fits `pattern`, as extensions of `bound`."""
        match pattern:
            case str(name):
                yield from self._bind(name, value, bound, value)
            case OpPattern():
                yield from self._match_op(pattern, value, bound)
            case Label():
                yield from self._match_label(pattern, value, bound)
            case AnyOf():
                for alternative in pattern.alternatives:
                    yield from self.matches(alternative, value, bound)
            case Maybe(inner):
                yield from self.matches(inner, value, bound)
                yield from self.matches(inner.operands[0], value, bound)
            case Recurrent():
                yield from self._match_run(pattern, value, bound)

    def _bind(self, name: str | None, item: Any, bound: Bindings, at: Value) -> Iterator[Bindings]:
        if name is None or (name in bound and bound[name] == item):
            yield bound
        elif name not in bound:
            yield {**bound, name: item}
        else:
            self.missed(at, lambda: f"{item} and {bound[name]} would have to be the same")

    def _match_label(self, label: Label, value: Value, bound: Bindings) -> Iterator[Bindings]:
        inner, where = label.pattern, label.where
        for labelled in self._bind(label.name, value, bound, value):
            for found in [labelled] if inner is None else self.matches(inner, value, labelled):
                if where is None or where(value):
                    yield found
                else:
                    self.missed(value, lambda: f"{value} fails {_test(where)}")

    def _match_op(self, pattern: OpPattern, value: Value, bound: Bindings) -> Iterator[Bindings]:
        op, where = value.op, pattern.where
        if not isinstance(op, pattern.op):
            wanted = "a constant" if pattern.op is Constant else pattern.op.__name__
            self.missed(value, lambda: f"it needs {wanted} in place of {value.node}")
            return
        self.trail.append(value)
        if where and not where(op):
            self.missed(value, lambda: f"{value.node}, which is {op}, fails {_test(where)}")
        else:
            for _ in self.shared(value) if pattern.single_use and value.user_count > 1 else [0]:
                for labelled in self._bind(pattern.bind, op, bound, value):
                    yield from self._match_operands(pattern.operands, value, labelled)
        self.trail.pop()

    def _match_operands(
        self, wanted: Sequence[Any], value: Value, bound: Bindings
    ) -> Iterator[Bindings]:
        inputs = value.inputs
        is_open = bool(wanted) and wanted[-1] is ...
        wanted = wanted[:-1] if is_open else wanted
        if len(inputs) < len(wanted) or (len(inputs) > len(wanted) and not is_open):
            self.missed(value, lambda: f"{value.node} has {plural(len(inputs), 'operand')}")
            return
        yield from self._match_all(wanted, inputs, bound)
        if value.op.commutative and wanted and inputs[0] != inputs[-1]:
            yield from self._match_all(wanted, inputs[::-1], bound)

    def _match_all(
        self, patterns: Sequence[Any], values: Sequence[Value], bound: Bindings
    ) -> Iterator[Bindings]:
        if not patterns:
            yield bound
            return
        for found in self.matches(patterns[0], values[0], bound):
            yield from self._match_all(patterns[1:], values[1:], found)

    def _match_run(self, run: Recurrent, value: Value, bound: Bindings) -> Iterator[Bindings]:
        cells: list[Bindings] = []
        shared = {name: bound[name] for name in run.shared if name in bound}
        at: Value | None = value
        while at is not None and (cell := next(Matcher().matches(run.cell, at, shared), None)):
            cells.append(cell)
            shared = {name: cell[name] for name in run.shared if name in cell}
            earlier = cell.get(run.through)
            at = None if earlier == at else earlier
        if len(cells) < run.at_least:
            self.missed(value, lambda: f"it needs {run.at_least} cells and found {len(cells)}")
            return
        names = {name for cell in cells for name in cell}
        columns = {name: tuple(cell.get(name) for cell in reversed(cells)) for name in names}
        yield {**bound, **columns, **shared}


def _test(predicate: Any) -> str:
    name = getattr(predicate, "__name__", "<lambda>")
    return "the pattern's test" if name == "<lambda>" else f"the test `{name}`"
