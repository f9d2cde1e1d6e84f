"""Values for a graph's symbolic extents: those that its ops force, and low ones for the rest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from workbench.ir import FusedOp, Graph, Op, TensorType, WorkbenchError, dims, infer_types

_USUAL_SIDE, _USUAL_CHANNELS, _USUAL_LENGTH = 224, 3, 16
_MOST_ELEMENTS = 2**18  # in an input whose extents are guessed; a usual image has fewer
_LONGEST_TRIED = 1024
_MOST_MOVED = 3  # symbols at once
_MOST_TRIALS = 20_000  # type inferences, so that an unsolvable graph is given up quickly

Extents = dict[str, int]


def usual_extents(graph: Graph) -> Extents:
    """A likely value for each symbol, by where it stands: a batch, an image's side, a length."""
    extents: Extents = {}
    for node in graph.parameters:
        shape = node.type.dims or ()
        is_image = len(shape) == 4 and (shape[1] in (1, 3) or not isinstance(shape[3], int))
        image = (1, _USUAL_CHANNELS, _USUAL_SIDE, _USUAL_SIDE)
        usual = image if is_image else (1, *[_USUAL_LENGTH] * len(shape))
        for dim, extent in zip(shape, usual, strict=False):
            for name in sorted(dims.symbols_of([dim])):
                extents.setdefault(name, extent)
    for node in graph.parameters:
        names = sorted(dims.symbols_of(node.type.dims or ()))
        while names and _size(node.type, extents) > _MOST_ELEMENTS:
            longest = max(names, key=extents.__getitem__)
            if extents[longest] <= 2:
                break
            extents[longest] = max(extents[longest] // 2, 2)
    return extents


def _size(type: TensorType, extents: Extents) -> int:
    return math.prod(type.substitute(extents).static_shape)


class _Constraint(NamedTuple):
    """An op and its operands' types, which hold the symbols `names`."""

    op: Op
    operands: tuple[TensorType, ...]
    names: frozenset[str]

    def holds(self, extents: Extents) -> bool:
        """The op takes its operands, and makes nothing empty of operands that are not."""
        try:
            operands = [type.substitute(extents) for type in self.operands]
            outputs = infer_types(self.op, operands)
        except (WorkbenchError, ZeroDivisionError):
            return False
        return any(map(_is_empty, operands)) or not any(map(_is_empty, outputs))


def _is_empty(type: TensorType) -> bool:
    return any(isinstance(dim, int) and dim <= 0 for dim in type.dims or ())


def solve_extents(graph: Graph, start: Mapping[str, int], given: Mapping[str, int]) -> Extents:
    """`start` with the fewest changes that make every op take its operands. `given` ones stay.

    The ops are visited in order. Where one refuses, its symbols are moved until it and all before
    it are content. An op that nothing satisfies is passed over: running the graph will name it.
    """
    extents = {**start, **given}
    free = extents.keys() - given.keys()
    met: list[_Constraint] = []
    trials = itertools.count()
    for constraint in _constraints(graph, frozenset(free), set()) if free else ():
        if not constraint.holds(extents):
            moves = itertools.takewhile(
                lambda _: next(trials) < _MOST_TRIALS, _moves(constraint, extents)
            )
            fitting = (move for move in moves if _all_hold([constraint, *met], extents, move))
            if (move := _most_general(fitting, constraint, extents)) is None:
                continue
            extents |= move
        met.append(constraint)
    return extents


def _most_general(
    moves: Iterator[Extents], constraint: _Constraint, extents: Extents
) -> Extents | None:
    """The first move that shrinks no axis to 1, which would broadcast with anything; else any."""
    axes = [dim for type in constraint.operands for dim in type.dims or ()]
    longer = [dim for dim in axes if dims.substitute(dim, extents) != 1]
    first = None
    for move in moves:
        if all(dims.substitute(dim, extents | move) != 1 for dim in longer):
            return move
        first = first or move
    return first


def _all_hold(constraints: Sequence[_Constraint], extents: Extents, move: Extents) -> bool:
    moved = extents | move
    return all(each.holds(moved) for each in constraints if not each.names.isdisjoint(move))


def _constraints(
    graph: Graph, free: frozenset[str], seen: set[_Constraint]
) -> Iterator[_Constraint]:
    """Each once. A fused op's parts come first, as they ask for one thing at a time."""
    for node in graph.order:
        operands = tuple(graph.input_types(node))
        names = free & frozenset().union(*(type.symbols for type in operands))
        if not names or node.op.bodies:  # a body may guard its ops against these extents
            continue
        if (constraint := _Constraint(node.op, operands, names)) in seen:
            continue
        seen.add(constraint)
        if isinstance(node.op, FusedOp):
            with suppress(WorkbenchError):
                yield from _constraints(node.op.expansion(operands), free, seen)
        yield constraint


def _moves(constraint: _Constraint, extents: Extents) -> Iterator[Extents]:
    """Changes to try, the likeliest first."""
    names = sorted(constraint.names)
    # An extent is most often forced to equal one that stands beside it, such as a weight's.
    beside: set[int] = set()
    for type in constraint.operands:
        for dim in (*(type.dims or ()), *(type.content or ())):
            with suppress(WorkbenchError, ZeroDivisionError):
                value = dim and dims.substitute(dim, extents)
                beside |= {value} if isinstance(value, int) and 1 < value < 2**20 else set()
    hints = sorted(beside)
    for count in range(1, _MOST_MOVED + 1):
        for chosen in itertools.combinations(names, count):
            for values in itertools.product(hints, repeat=count):
                yield dict(zip(chosen, values, strict=True))
    # Symbols that have one value, as an image's sides do, move together before they part.
    alike = ([name for name in names if extents[name] == n] for n in {extents[n] for n in names})
    groups = [*(group for group in alike if len(group) > 1), *([name] for name in names)]
    for group in groups:
        yield from (dict.fromkeys(group, value) for value in range(1, _LONGEST_TRIED + 1))
