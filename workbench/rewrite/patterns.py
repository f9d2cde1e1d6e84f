"""The pattern language. `Op.of(...)` describes an op; the classes here describe the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.ir import Constant, InputError, Op, Value
from workbench.ir.pattern import OpPattern, Pattern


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


@dataclass(frozen=True)
class Recurrent(Pattern):
    """The longest run of `cell`, where each cell's label `through` is the cell before it.

    The cell's labels each bind a tuple, earliest cell first. Those in `shared` bind one thing,
    which must be the same in every cell.
    """

    cell: Pattern
    through: str
    shared: Sequence[str] = ()
    at_least: int = 2


def fixed(name: str, where: Callable[[Value], object] | None = None) -> Label:
    """A label for a constant."""
    return Label(name, Constant.of(), where)


def root_ops(pattern: Pattern | str) -> tuple[type[Op], ...]:
    """The op classes that a match can start at."""
    match pattern:
        case OpPattern():
            return (pattern.op,)
        case Label(_, inner) | Recurrent(inner) if inner is not None:
            return root_ops(inner)
        case AnyOf():
            return tuple(op for item in pattern.alternatives for op in root_ops(item))
        case Maybe(inner):
            return (inner.op, *root_ops(inner.operands[0]))
    return (Op,)


def may_match(pattern: Pattern | str, op: type[Op], operands: Sequence[type[Op]]) -> bool:
    """A quick test on the classes of a node's op and of its operands' ops alone."""
    match pattern:
        case OpPattern():
            return issubclass(op, pattern.op) and all(
                any(issubclass(operand, root_ops(wanted)) for operand in operands)
                for wanted in pattern.operands
                if wanted is not ...
            )
        case Label(_, inner) | Recurrent(inner) if inner is not None:
            return may_match(inner, op, operands)
        case AnyOf():
            return any(may_match(item, op, operands) for item in pattern.alternatives)
        case Maybe(inner):
            return may_match(inner, op, operands) or may_match(inner.operands[0], op, operands)
    return True


def depth(pattern: Pattern | str | None) -> int:
    """How many nodes long a match can be; for a recurrent pattern, two cells."""
    match pattern:
        case OpPattern():
            return 1 + max(map(depth, pattern.operands), default=0)
        case Label(_, inner) | Maybe(inner):
            return depth(inner)
        case Recurrent(cell):
            return 2 * depth(cell)
        case AnyOf():
            return max(map(depth, pattern.alternatives))
    return 0


def labels(pattern: object) -> set[str]:
    """The names that a pattern can bind. Raises if a part of it is no pattern."""
    match pattern:
        case str(name):
            return {name}
        case Label(name, inner):
            return {name} if inner is None else {name, *labels(inner)}
        case Maybe(inner) | Recurrent(inner):
            return labels(inner)
        case AnyOf():
            return set().union(*map(labels, pattern.alternatives))
        case OpPattern(_, operands, bind):
            parts = operands[:-1] if operands and operands[-1] is ... else operands
            return set().union(*map(labels, parts), [bind] if bind else [])
    raise InputError(
        f"{pattern!r:.60} is not a pattern. Write an op as `ops.Relu.of('x')`, any value as a "
        "label such as 'x', and a constant as `fixed('c')`."
    )
