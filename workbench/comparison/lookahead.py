"""Pairing by effect: does the model come back into agreement after a tensor, and on which value?

A tensor that matches nothing is either one that the reference has no use for, or a faulty one.
In the first case the tensors after it match. In the second they match only when its partner's
value takes its place, which also shows who that partner is.
"""

from __future__ import annotations

import heapq
from collections import ChainMap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.comparison.forced_run import ForcedRun
from workbench.comparison.structure import is_layer_output, only_moves
from workbench.ir import Ref, Result, RunError
from workbench.ir.evaluation import Arrays

_HORIZON = 16  # nodes that compute something; an attention or a spelled-out GELU has fewer
_REACH = 200  # places in the graph's order, which bounds what their other operands cost


class Outcome(NamedTuple):
    """`is_closed` if every path that was followed ended in a match.

    `passed` has the tensors that did not match, and `delay` counts those before the first that did.
    """

    matches: int
    is_closed: bool
    passed: list[Ref]
    delay: int


class Lookahead:
    """From the tensor `start`, which the run has just computed."""

    def __init__(
        self, run: ForcedRun, start: Ref, matches: Callable[[Ref, np.ndarray, Arrays], bool]
    ) -> None:
        self._run, self._start, self._matches = run, start, matches
        self._shared = ChainMap({}, run.values)
        self.steps = 0

    def follow(self, value: np.ndarray, in_a_row: int) -> Outcome:
        """With `value` for the start. A path ends after so many matches `in_a_row`."""
        run = self._run
        graph, position, static = run.graph, run.structure.position, run.structure.static
        last = position[self._start.node] + _REACH
        known = {self._start: value}
        needed: dict[Ref, int] = {}
        queue: list[int] = []
        passed: list[Ref] = []
        values = ChainMap(known, self._shared)
        matches = delay = computed = 0

        def keep_following(ref: Ref, more: int) -> None:
            needed[ref] = more
            for user in graph.users(ref):
                # A shape says nothing about the values, unless it is the start itself.
                if position[user.id] <= last and (ref.node in static or user.id not in static):
                    heapq.heappush(queue, position[user.id])

        keep_following(self._start, in_a_row)
        latest = -1
        while queue and computed < _HORIZON:
            if (place := heapq.heappop(queue)) == latest:
                continue
            node, latest = graph.order[place], place
            more = max(needed.get(ref, 0) for ref in node.inputs)
            is_telling = node.id not in static and not only_moves(node)
            for ref in node.outputs:
                self.steps += 1
                try:
                    array = run.computed(ref, known, self._shared)
                except RunError:
                    return Outcome(matches, False, passed, delay)
                is_output = isinstance(node.op, Result)
                if not (is_output or (is_telling and is_layer_output(node, ref.output))):
                    keep_following(ref, more)
                elif self._matches(ref, array, [values[x] for x in node.inputs]):
                    matches += 1
                    if more > 1:
                        keep_following(ref, more - 1)
                elif is_output:
                    return Outcome(matches, False, passed, delay)
                else:
                    passed.append(ref)
                    delay += not matches
                    keep_following(ref, in_a_row)
            computed += is_telling and is_layer_output(node, 0)
        return Outcome(matches, matches > 0 and not queue, passed, delay)
