"""The rewrites that suit our own kernels, but would make a saved file slower or larger."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from workbench.ir import Graph, Module, Node
from workbench.passes.guard import Guarded
from workbench.passes.library import BACKEND_ONLY, DEFAULT_PIPELINE, FULL_PIPELINE, WITHHELD
from workbench.rewrite import NearMiss, Pass, PassRecord, RulePass, run_passes
from workbench.runtime.backend import FollowUp

_DEFAULT = {each.name: each for each in DEFAULT_PIPELINE}
_HARMLESS = {"fold_defaults", "assume_defaults", *(each.name for each in BACKEND_ONLY)}
_FOLDING = {"fold_shapes", "fold_constants", "remove_no_ops", "merge_duplicates"}


class Specialize(FollowUp):
    """Runs the passes that are for a backend only, and between them the default ones again.

    This time no guard holds those back: an executable checks at each call that extents of one name
    are equal, and it is neither trained nor shipped. What the user left out stays left out.
    """

    name = "specialize"
    description = "Makes the rewrites that suit our own kernels, but not a saved file."
    enters_bodies = False

    def __init__(self, passes: Sequence[Pass] = ()) -> None:
        self._passes = tuple(passes)

    def after(self, earlier: Sequence[PassRecord]) -> Specialize:
        chosen: dict[str, Pass] = {}
        for record in earlier:
            if record.name in _DEFAULT and not record.skipped:
                found = record.definition or _DEFAULT[record.name]
                chosen[record.name] = found.inner if isinstance(found, Guarded) else found
            elif record.stop > record.start and not (
                record.changes_values or record.name in _HARMLESS
            ):
                # The others could undo this pass, as the fusions would undo `decompose`.
                chosen = {name: each for name, each in chosen.items() if name in _FOLDING}
        if not any(record.name in _DEFAULT for record in earlier):
            return Specialize()
        withheld = {record.name for record in earlier if record.skipped == WITHHELD}
        chosen |= {p.name: p.without(withheld) for p in BACKEND_ONLY if p.name not in withheld}
        return Specialize([chosen[each.name] for each in FULL_PIPELINE if each.name in chosen])

    def skip_reason(self, module: Module) -> str | None:
        return None if self._passes else "none of the default passes ran"

    def run(self, module: Module) -> None:
        for each in self._passes:
            each.run(module)
            if module.has_stale_types:
                module.refine_types()
        for node in [node for node in module.order if node.op.bodies]:
            traces = {role: run_passes(body, [self]) for role, body in node.op.bodies.items()}
            if bodies := {role: trace.graph for role, trace in traces.items() if trace.steps}:
                with module.edit("specialize_bodies", self.description) as edit:
                    edit.update(node.id, op=dataclasses.replace(node.op, **bodies))

    def explain(self, graph: Graph, node: Node) -> Iterable[NearMiss]:
        asked = (each for each in dict.fromkeys(self._passes) if isinstance(each, RulePass))
        return [miss for each in asked for miss in each.explain(graph, node)]
