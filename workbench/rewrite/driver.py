"""Applying rules until none matches, in time linear in the graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache

from workbench.ir import Module, Node, Op, RewriteError, Step
from workbench.rewrite.patterns import may_match
from workbench.rewrite.rules import Rule

# Both are far above what any set of rules that settles needs.
_MOST_GENERATIONS = 1000  # rewrites of what a rewrite made, of what a rewrite made, ...
_STEPS_PER_NODE = 1000


class RuleSet:
    """Rules in order of precedence, indexed by the ops of a node and of its operands."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.reach = max((rule.depth for rule in rules), default=1)

        @cache
        def candidates(op: type[Op], *operands: type[Op]) -> list[Rule]:
            return [rule for rule in rules if may_match(rule.pattern, op, operands)]

        self._candidates: Callable[..., list[Rule]] = candidates

    def at(self, module: Module, node: Node) -> list[Rule]:
        operands = [type(module.nodes[ref.node].op) for ref in node.inputs]
        return self._candidates(type(node.op), *(operands if len(operands) < 5 else {*operands}))


def apply_rules(module: Module, rules: RuleSet) -> None:
    """Visit nodes from the inputs on. After a rewrite, revisit what it may have enabled."""
    worklist = deque(node.id for node in module.settled_order)
    queued = set(worklist)
    budget = module.position + _STEPS_PER_NODE * (len(queued) + 10)
    generations: dict[int, int] = {}
    while worklist:
        id = worklist.popleft()
        queued.discard(id)
        node = module.nodes.get(id)
        for rule in rules.at(module, node) if node and node.types else ():
            if step := apply_rule(module, rule, id):
                generation = generations[id] = generations.get(id, 0) + 1
                generations.update((new.id, generation) for new in step.added)
                if generation > _MOST_GENERATIONS or module.position > budget:
                    raise _endless(module.steps[-100:])
                # New nodes go first, so that users further down see them in their final form.
                worklist.extendleft(reversed(_affected(module, step, rules.reach, queued)))
                break


def apply_rule(module: Module, rule: Rule, id: int) -> Step | None:
    """Try one rule at one node."""
    call = module.call(id)
    try:
        replacements = rule.replacements(call)
        if replacements is None:
            return None
        with module.edit(rule.name, rule.description, rule.location) as edit:
            for old, new in replacements.items():
                edit.replace(old, new)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise RewriteError(
            f"Rule {rule.name} ({rule.location}) failed at {call.node}. {cause}"
        ) from error
    return edit.step


def _endless(recent: Sequence[Step]) -> RewriteError:
    names = sorted({f"{step.rule} ({step.location})" for step in recent})
    return RewriteError(
        f"These rules never settle, as they match what they make: {', '.join(names)}."
    )


def _affected(module: Module, step: Step, reach: int, queued: set[int]) -> list[int]:
    """The nodes, not yet queued, at which a match may now succeed. They are marked as queued."""
    frontier = [node.id for node in (*step.added, *step.changed)]
    # A value that is down to one user may now pass a single-use test.
    for node in step.removed:
        lone = (ref for ref in node.inputs if module.user_count(ref) == 1)
        frontier += [module.users(ref)[0].id for ref in lone]
    found = []
    for _ in range(max(reach, 2)):
        fresh = [id for id in dict.fromkeys(frontier) if id not in queued]
        queued.update(fresh)
        found += fresh
        frontier = [user.id for id in fresh for user in module.dependents(module.nodes[id])]
    return found
