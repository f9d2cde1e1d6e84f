"""Why a rule does not apply: the matcher again, noting how far it gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from workbench.ir import Node, NodeTable, Op, Result, UnknownRank, Value
from workbench.rewrite.matching import Matcher
from workbench.rewrite.patterns import root_ops
from workbench.rewrite.rules import Declined, Rule

# How near a rule came. A match that broke off counts the ops that it had by then.
MATCHED = 100
ONLY_SHARED = 200


class NearMiss(NamedTuple):
    """`reason` is what stopped `rule`, and `node` is where."""

    rule: str
    reason: str
    node: Node
    closeness: int = MATCHED

    def __repr__(self) -> str:
        return f"{self.rule}: {self.reason}"


def near_misses(rules: Sequence[Rule], table: NodeTable, node: Node) -> Iterator[NearMiss]:
    """For each rule, the best of its failed matches that `node` is a part of."""
    for rule in rules:
        attempt = _Attempt(rule, node)
        for root in _downstream(table, node, rule.depth):
            attempt.try_at(Value(table.call(root.id)))
        if attempt.best:
            yield attempt.best


def second_consumer(value: Value, users: Sequence[Node]) -> str:
    """The reason for a value that cannot be absorbed, since `users` read it too."""
    other = users[0]
    reader = "it is an output of the graph" if isinstance(other.op, Result) else str(other)
    return f"the value of {value.node} has a second consumer: {reader}"


def _downstream(table: NodeTable, node: Node, depth: int, most: int = 200) -> list[Node]:
    found, frontier = {node: None}, [node]
    for _ in range(depth - 1):
        frontier = [user for n in frontier for user in table.dependents(n) if user not in found]
        found.update(dict.fromkeys(frontier := frontier[:most]))
    return [each for each in found if each.types]


class _Attempt(Matcher):
    def __init__(self, rule: Rule, subject: Node) -> None:
        super().__init__()
        self.rule, self.subject = rule, subject
        self.best: NearMiss | None = None
        self._shared: list[Value] = []

    def try_at(self, root: Value) -> None:
        self.trail, self._shared = [], []
        try:
            for bound in self.matches(self.rule.pattern, root, {"root": root}):
                self._judge(root, self.rule.outcome(bound))
        except UnknownRank:
            self._note(root, "the rank of a tensor is unknown", MATCHED)

    def missed(self, value: Value, reason: Callable[[], str]) -> None:
        # To a rule that starts at any op, one op is no sign of anything.
        if self._ops_matched() > (Op in root_ops(self.rule.pattern)):
            self._note(value, reason(), self._ops_matched())

    def shared(self, value: Value) -> Iterator[None]:
        self._shared.append(value)
        yield
        self._shared.pop()

    def _judge(self, root: Value, outcome: object) -> None:
        if isinstance(outcome, Declined):
            self._note(root, outcome.reason, MATCHED + self._ops_matched())
        elif outcome is None and self._ops_matched() > 1:
            self._note(root, "the pattern is there, but the rule passes it over", 2)
        elif outcome and self._shared:
            value, inside = self._shared[0], {step.node.id for step in self.trail}
            users = sorted((user.node for user in value.users), key=lambda n: n.id in inside)
            self._note(value, second_consumer(value, users), ONLY_SHARED)
        elif outcome:
            self._note(root, "nothing: it would apply if its pass ran now", ONLY_SHARED)

    def _ops_matched(self) -> int:
        return len({value for value in self.trail if not value.is_constant})

    def _note(self, value: Value, reason: str, closeness: int) -> None:
        involved = any(step.node.id == self.subject.id for step in self.trail)
        if involved and closeness > (self.best.closeness if self.best else 0):
            self.best = NearMiss(self.rule.name, reason, value.node, closeness)
