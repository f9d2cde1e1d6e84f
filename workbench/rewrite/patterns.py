"""The matcher. `Op.of(...)` describes an op; the classes here describe the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.ir import Constant, Op, Value
from workbench.ir.pattern import OpPattern, Pattern

Bindings = Mapping[str, Any]


@dataclass(frozen=True)
class Label(Pattern):
    """Binds a value, the same one at each use. A bare string is a label with no conditions."""

    name: str
    pattern: Pattern | None = None
    where: Callable[[Value], object] | None = None


class AnyOf(Pattern):
    """The first of the alternatives that leads to a rewrite."""

    def __init__(self, *alternatives: Pattern | str) -> None:
        self.alternatives = alternatives


@dataclass(frozen=True)
class Maybe(Pattern):
    """An op that may be absent; its first operand's pattern then stands in its place."""

    pattern: OpPattern


def fixed(name: str, where: Callable[[Value], object] | None = None) -> Label:
    """A label for a constant."""
    return Label(name, Constant.of(), where)


def matches(pattern: Pattern | str, value: Value, bound: Bindings) -> Iterator[Bindings]:
    """Every way in which `value` fits `pattern`, as extensions of `bound`."""
    match pattern:
        case str(name):
            yield from _bind(name, value, bound)
        case Label(name, inner, where):
            for labelled in _bind(name, value, bound):
                for found in [labelled] if inner is None else matches(inner, value, labelled):
                    if where is None or where(value):
                        yield found
        case AnyOf():
            for alternative in pattern.alternatives:
                yield from matches(alternative, value, bound)
        case Maybe(inner):
            yield from matches(inner, value, bound)
            yield from matches(inner.operands[0], value, bound)
        case OpPattern():
            yield from _match_op(pattern, value, bound)


def root_ops(pattern: Pattern | str) -> tuple[type[Op], ...]:
    """The op classes that a match can start at."""
    match pattern:
        case OpPattern():
            return (pattern.op,)
        case Label(_, inner) if inner is not None:
            return root_ops(inner)
        case AnyOf():
            return tuple(op for item in pattern.alternatives for op in root_ops(item))
        case Maybe(inner):
            return (inner.op, *root_ops(inner.operands[0]))
    return (Op,)


def depth(pattern: Pattern | str | None) -> int:
    """How many nodes long a match can be."""
    match pattern:
        case OpPattern():
            return 1 + max(map(depth, pattern.operands), default=0)
        case Label(_, inner) | Maybe(inner):
            return depth(inner)
        case AnyOf():
            return max(map(depth, pattern.alternatives))
    return 0


def _bind(name: str | None, item: Any, bound: Bindings) -> Iterator[Bindings]:
    if name is None or (name in bound and bound[name] == item):
        yield bound
    elif name not in bound:
        yield {**bound, name: item}


def _match_op(pattern: OpPattern, value: Value, bound: Bindings) -> Iterator[Bindings]:
    op = value.op
    if not isinstance(op, pattern.op) or (pattern.where and not pattern.where(op)):
        return
    if pattern.single_use and value.user_count > 1:
        return
    wanted, inputs = pattern.operands, value.inputs
    if wanted and wanted[-1] is ...:
        wanted, inputs = wanted[:-1], inputs[: len(wanted) - 1]
    if len(wanted) != len(inputs):
        return
    for labelled in _bind(pattern.bind, op, bound):
        yield from _match_all(wanted, inputs, labelled)
        if op.commutative and wanted and value.inputs[0] != value.inputs[-1]:
            yield from _match_all(wanted, value.inputs[::-1], labelled)


def _match_all(
    patterns: Sequence[Any], values: Sequence[Value], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for found in matches(patterns[0], values[0], bound):
        yield from _match_all(patterns[1:], values[1:], found)
