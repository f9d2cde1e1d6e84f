"""Keeping a stage's plans on disk, so that the next process need not trace them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.plan.plan import Plan
from workbench.backends.opencl.plan.planner import Planner
from workbench.cache.keys import key_of
from workbench.cache.results import StoredResult, full_key, is_worth_caching, unless_uncacheable
from workbench.cache.snapshots import anchors_in
from workbench.ir import Graph

_KIND = "plans"
_MOST_PLANS = 4  # of one stage: each that does not fit a call is read in vain


class StoredPlans:
    """Stands in for `planner`, whose graph is a stage of `whole`."""

    def __init__(self, planner: Planner, whole: Graph) -> None:
        self._planner, self._whole = planner, whole
        self._key: bytes | None = None
        self._known: list[Plan] = []
        """Those of the first so many entries, for `_key`."""

    def plan(self, bindings: Bindings) -> Plan:
        """As `Planner.plan`."""
        if (key := self._current_key()) is None:
            return self._planner.plan(bindings)
        if key != self._key:
            self._key, self._known = key, []
        if fitting := next((plan for plan in self._known if plan.fits(bindings)), None):
            return fitting
        while len(self._known) < _MOST_PLANS:
            plan: Plan | None = self._entry(len(self._known)).read(lambda note: self._anchors)
            if plan is None:
                break
            self._known.append(plan)
            if plan.fits(bindings):
                return plan
        plan = self._planner.plan(bindings)
        if len(self._known) <= _MOST_PLANS:  # If all entries are taken, the last gives way, once.
            self._entry(min(len(self._known), _MOST_PLANS - 1)).write(plan, self._anchors)
            self._known.append(plan)
        return plan

    def _entry(self, number: int) -> StoredResult:
        return StoredResult(_KIND, key_of(self._key, number))

    def _current_key(self) -> bytes | None:
        """It changes with the user's choices, and with what the device has shown of the kernels."""
        stage, selector = self._planner.graph, self._planner.selector
        if not is_worth_caching(stage) or self._planner.edits:
            return None
        whole = self._whole.derived(_key_of_graph)
        cut = [(node.id, node.op.label, *map(tuple, node.inputs)) for node in stage.order]
        return whole and full_key(_KIND, whole, cut, selector)

    @cached_property
    def _anchors(self) -> list[Any]:
        stage = self._planner.graph
        return [*anchors_in(self._whole), *stage.order, self._planner.selector.device]


def _key_of_graph(graph: Graph) -> bytes | None:
    with unless_uncacheable(_KIND):
        return key_of(graph)
    return None
