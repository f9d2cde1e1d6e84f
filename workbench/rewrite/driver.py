"""Applying rules until none matches, in time linear in the graph."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from functools import cache

from workbench.ir import Module, RewriteError, Step
from workbench.rewrite.rules import Rule

_STEPS_PER_NODE = 50  # far above what any set of rules that settles needs


def apply_rules(module: Module, rules: Sequence[Rule]) -> None:
    """Visit nodes from the inputs on. After a rewrite, revisit what it may have enabled."""

    @cache
    def rules_for(op: type) -> list[Rule]:
        return [rule for rule in rules if issubclass(op, rule.root_ops)]

    reach = max((rule.depth for rule in rules), default=0)
    worklist = deque(node.id for node in module.order)
    queued = set(worklist)
    budget = module.position + 1000 + _STEPS_PER_NODE * len(queued)
    while worklist:
        id = worklist.popleft()
        queued.discard(id)
        node = module.nodes.get(id)
        for rule in rules_for(type(node.op)) if node else ():
            if step := apply_rule(module, rule, id):
                if module.position > budget:
                    recent = Counter(step.rule for step in module.steps[-100:])
                    raise RewriteError(f"These rules never settle: {', '.join(sorted(recent))}.")
                # New nodes go first, so that users further down see them in their final form.
                worklist.extendleft(reversed(_affected(module, step, reach, queued)))
                break


def apply_rule(module: Module, rule: Rule, id: int) -> Step | None:
    """Try one rule at one node."""
    call = module.call(id)
    try:
        replacement = rule.replacement(call)
        if replacement is None:
            return None
        with module.edit(rule.name, rule.description, rule.location) as edit:
            for old, new in zip(call.outputs, replacement, strict=True):
                edit.replace(old, new)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise RewriteError(
            f"Rule {rule.name} ({rule.location}) failed at {call.node}. {cause}"
        ) from error
    return edit.step


def _affected(module: Module, step: Step, reach: int, queued: set[int]) -> list[int]:
    """The nodes, not yet queued, at which a match may now succeed. They are marked as queued."""
    frontier = [node.id for node in (*step.added, *step.changed)]
    # A value that is down to one user may now pass a single-use test.
    for node in step.removed:
        lone = (ref for ref in node.inputs if module.user_count(ref) == 1)
        frontier += [module.users(ref)[0].id for ref in lone]
    found = []
    for _ in range(max(reach, 1)):
        fresh = [id for id in dict.fromkeys(frontier) if id not in queued]
        queued.update(fresh)
        found += fresh
        frontier = [user.id for id in fresh for user in module.dependents(module.nodes[id])]
    return found
