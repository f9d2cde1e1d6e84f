"""What can be chosen for each layer, and the order in which it pays to widen them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from workbench.ir import Node
from workbench.rewrite import Pass

FLOAT = "f32"
Levels = tuple[int, ...]  # for each unit, the place of its option

_HUGE = 1e6  # for an overflow, so that errors can still be added and taken away
_PRICE_OF_A_LAYER = 1e-4  # among choices that cost next to nothing, that of fewer layers wins


class Option(NamedTuple):
    """`error` is the square of the relative error that it brings to the outputs, as estimated.

    `work` counts the multiplications that it does in the slower, wider type.
    """

    precision: str
    error: float
    nbytes: int
    work: float
    methods: tuple[str, ...] = ()


class Unit(NamedTuple):
    """A layer, or those that share their weights. Its options run from the narrowest to f32."""

    nodes: tuple[Node, ...]
    options: tuple[Option, ...]


class SharedError(NamedTuple):
    """That of rounding a tensor, which is needed while any of the `units` has its first option."""

    error: float
    units: frozenset[int]


class Choices(ABC):
    units: Sequence[Unit]
    shared: Sequence[SharedError] = ()
    notes: Sequence[str] = ()

    @abstractmethod
    def pass_for(self, levels: Levels, named: Collection[int]) -> Pass:
        """The pass that makes these choices, and leaves the `named` nodes between layers alone."""

    @abstractmethod
    def kept_units(self, named: Collection[int]) -> set[int]:
        """The units that must be f32 for the nodes with these ids to be."""

    def chosen(self, levels: Levels) -> list[Option]:
        return [unit.options[level] for unit, level in zip(self.units, levels, strict=True)]

    def nbytes(self, levels: Levels) -> int:
        return sum(option.nbytes for option in self.chosen(levels))

    def wide_share(self, levels: Levels) -> float:
        """The share of the layers' work that is done in the wider type."""
        work = sum(unit.options[-1].work for unit in self.units)
        return sum(option.work for option in self.chosen(levels)) / (work or 1)

    def estimate(self, levels: Levels) -> float:
        """The relative error of the outputs. The layers' errors are taken to be independent."""
        errors = [option.error for option in self.chosen(levels)]
        errors += [error for error, units in self.shared if not all(levels[i] for i in units)]
        return sum(min(error, _HUGE) for error in errors) ** 0.5

    def sensitivities(self) -> list[float]:
        """The error of the outputs if each unit alone had its first option."""
        errors = [unit.options[0].error for unit in self.units]
        for error, units in self.shared:
            for place in units:
                errors[place] += error
        return [error**0.5 for error in errors]

    def with_kept(self, levels: Levels, kept: Collection[int]) -> Levels:
        pairs = enumerate(zip(self.units, levels, strict=True))
        return tuple(len(unit.options) - 1 if i in kept else level for i, (unit, level) in pairs)


class Ladder:
    """Choices from the narrowest on. Each rung widens what takes away most error for its price.

    The price is the share by which size and time grow, as their product does.
    """

    def __init__(self, choices: Choices, kept: Collection[int]) -> None:
        self._choices, units = choices, choices.units
        narrowest = sum(unit.options[0].nbytes for unit in units) or 1
        work = sum(unit.options[-1].work for unit in units) or 1
        self._prices = [[o.nbytes / narrowest + o.work / work for o in u.options] for u in units]
        self._shared: dict[int, list[SharedError]] = defaultdict(list)
        for each in choices.shared:
            for place in each.units:
                self._shared[place].append(each)
        self._first = choices.with_kept((0,) * len(units), kept)
        self._moves: list[dict[int, int]] = []
        self.estimates, self.prices = [choices.estimate(self._first)], [0.0]
        self._climb()

    def __len__(self) -> int:
        return len(self.estimates)

    def levels(self, rung: int) -> Levels:
        levels = dict(enumerate(self._first))
        for move in self._moves[:rung]:
            levels.update(move)
        return tuple(levels.values())

    def _climb(self) -> None:
        units, levels = self._choices.units, list(self._first)
        moves = [{i: level} for i, u in enumerate(units) for level in range(1, len(u.options))]
        moves += [dict.fromkeys(each.units, 1) for each in self._choices.shared]
        touching = defaultdict(list)
        for number, move in enumerate(moves):
            for place in move:
                touching[place].append(number)
        worths = np.array([self._worth(move, levels) for move in moves])
        while len(moves) and worths.max() > -np.inf:
            move = {i: to for i, to in moves[worths.argmax()].items() if to > levels[i]}
            gain, price = self._effect(move, levels)
            for place, level in move.items():
                levels[place] = level
            self._moves.append(move)
            is_huge = gain >= _HUGE / 2  # taking it off would leave no digit of the rest
            rest = max(self.estimates[-1] ** 2 - gain, 0) ** 0.5
            self.estimates.append(self._choices.estimate(tuple(levels)) if is_huge else rest)
            self.prices.append(self.prices[-1] + price)
            near = {*move, *(j for i in move for each in self._shared[i] for j in each.units)}
            for number in {number for place in near for number in touching[place]}:
                worths[number] = self._worth(moves[number], levels)

    def _worth(self, move: dict[int, int], levels: Sequence[int]) -> float:
        move = {place: level for place, level in move.items() if level > levels[place]}
        gain, price = self._effect(move, levels)
        return gain / price if move else -np.inf

    def _effect(self, move: dict[int, int], levels: Sequence[int]) -> tuple[float, float]:
        """The squared error that a move takes away, and its price."""
        gain = price = 0.0
        for place, level in move.items():
            options, prices = self._choices.units[place].options, self._prices[place]
            gain += min(options[levels[place]].error, _HUGE) - min(options[level].error, _HUGE)
            price += max(prices[level] - prices[levels[place]], 0) + _PRICE_OF_A_LAYER
        ended = {id(each): each for i in move if not levels[i] for each in self._shared[i]}
        for error, units in ended.values():
            gain += min(error, _HUGE) * all(levels[place] or place in move for place in units)
        return gain, price
