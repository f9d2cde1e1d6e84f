"""The pass manager."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence

from workbench.ir import Graph, GraphError, Module, Node, RewriteError, Step, WorkbenchError
from workbench.ir.journal import BodySteps
from workbench.ir.module import REFINE_TYPES
from workbench.ir.verify import verify_types
from workbench.rewrite.passes import Pass
from workbench.rewrite.trace import PassRecord, Trace

Progress = Callable[[str], object]

# A step inside a body keeps a copy of the body's table. Past this many entries in all, a pass's
# work on one body becomes one step.
_MOST_BODY_ENTRIES = 100_000


def run_passes(
    start: Graph | Trace,
    passes: Iterable[Pass],
    progress: Progress | None = None,
    *,
    enter_bodies: bool = False,
) -> Trace:
    """Run passes in order. Given a trace, carry on from its end; the argument is unchanged."""
    earlier = start if isinstance(start, Trace) else Trace(start)
    module = Module(earlier.graph)
    module.steps, module.position = list(earlier.steps), len(earlier.steps)
    records = list(earlier.passes)
    for current in passes:
        if progress:
            progress(f"Running {current.name}")
        records.append(_run_pass(module, current, enter_bodies))
    return Trace(earlier.source, module.snapshot(), module.steps, records)


def _run_pass(module: Module, current: Pass, enter_bodies: bool) -> PassRecord:
    start, began = module.position, time.perf_counter()
    module.pass_name = current.name
    try:
        skipped = current.skip_reason(module)
        if skipped is None:
            current.run(module)
            # A backend lowers each body in one exact step, of which a lossy pass cannot be part.
            enters = current.enters_bodies and (enter_bodies or current.changes_values)
            for node in module.settled_order if enters else ():
                for role in node.op.bodies if enter_bodies or not node.op.inlines_body else ():
                    _run_in_body(module, node, role, current)
        if module.position > start:
            _settle_types(module, module.steps[start:])
    except GraphError as error:
        raise RewriteError(f"Pass {current.name} broke the graph. {error}") from error
    except WorkbenchError:
        raise
    except Exception as error:
        place = f" ({current.location})" if current.location else ""
        raise RewriteError(
            f"Pass {current.name}{place} failed. {type(error).__name__}: {error}"
        ) from error
    for step in module.steps[start:]:
        step.location = step.location or current.location
        step.description = step.description or current.description
    return PassRecord(
        current.name,
        current.description,
        start,
        module.position,
        seconds=time.perf_counter() - began,
        skipped=skipped,
        changes_values=current.changes_values,
        definition=current,
    )


def _run_in_body(module: Module, node: Node, role: str, current: Pass) -> None:
    inner = run_passes(node.op.bodies[role], [current], enter_bodies=True)
    stages = [(step, step.index + 1) for step in inner.steps]
    if len(stages) * len(inner.source.nodes) > _MOST_BODY_ENTRIES:
        stages = [(Step(current.name, current.description), len(stages))]
    done = 0
    for step, position in stages:
        op = dataclasses.replace(module.nodes[node.id].op, **{role: inner.graph_at(position)})
        with module.edit(step.rule, step.description, step.location) as edit:
            is_last = position == len(inner.steps)
            edit.update(node.id, op=op, **({} if is_last else {"types": node.types}))
        if edit.step:
            edit.step.inner = BodySteps(node.id, role, inner.steps[done:position])
        done = position


def _settle_types(module: Module, steps: Sequence[Step]) -> None:
    """Verify what a pass touched, and spread the sharper types that it brought."""
    order = module.settled_order  # which raises on a cycle
    first: dict[int, Node | None] = {}
    for step in steps:
        for change in step.changes:
            first.setdefault(change.id, change.before)
    if module.has_stale_types:
        stale = set(first)
        with module.edit(*REFINE_TYPES) as edit:
            for node in order:
                was = first.get(node.id)
                if node.id in stale and (
                    edit.reinfer(node.id) or (was and was.types != node.types)
                ):
                    stale.update(user.id for user in module.dependents(node))
        module.has_stale_types = False
    # New nodes were inferred as they were built, and `replace` checks what it rewires.
    for id, was in first.items():
        now = module.nodes.get(id)
        if was and now and (was.op is not now.op or was.types is not now.types):
            for each in (now, *module.dependents(now)):
                verify_types(module, each)
