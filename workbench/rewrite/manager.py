"""The pass manager."""

from __future__ import annotations

import time
from collections.abc import Iterable

from workbench.ir import Graph, GraphError, Module, RewriteError, WorkbenchError, verify
from workbench.ir.verify import verify_types
from workbench.rewrite.passes import Pass
from workbench.rewrite.trace import PassRecord, Trace


def run_passes(start: Graph | Trace, passes: Iterable[Pass]) -> Trace:
    """Run passes in order. Given a trace, carry on from its end; the argument is unchanged."""
    earlier = start if isinstance(start, Trace) else Trace(start)
    module = Module(earlier.graph)
    module.steps, module.position = list(earlier.steps), len(earlier.steps)
    records = [*earlier.passes, *(_run_pass(module, each) for each in passes)]
    return Trace(earlier.source, module.snapshot(), module.steps, records)


def _run_pass(module: Module, current: Pass) -> PassRecord:
    start, began = module.position, time.perf_counter()
    module.pass_name = current.name
    skipped = current.skip_reason(module)
    try:
        if skipped is None:
            current.run(module)
        if module.has_stale_types:
            module.refine_types()
        _verify_since(module, start)
    except GraphError as error:
        raise RewriteError(f"Pass {current.name} broke the graph. {error}") from error
    except WorkbenchError:
        raise
    except Exception as error:
        raise RewriteError(
            f"Pass {current.name} failed. {type(error).__name__}: {error}"
        ) from error
    seconds = time.perf_counter() - began
    return PassRecord(current.name, current.description, start, module.position, seconds, skipped)


def _verify_since(module: Module, start: int) -> None:
    touched = {change.id for step in module.steps[start:] for change in step.changes}
    if touched:
        verify(module, types=False)
    for id in sorted(touched & module.nodes.keys()):
        verify_types(module, module.nodes[id])
