"""Why a node was not fused or simplified."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir import Graph, InputError, Node, Result, Step, Value
from workbench.ir.finding import find_path
from workbench.rewrite import NearMiss, PassRecord, Trace
from workbench.rewrite.lineage import successor
from workbench.rewrite.near_misses import MATCHED
from workbench.runtime import Executable

_MOST_FAINT = 3  # rules that matched the node itself and nothing beside it


class NearMisses(list[NearMiss]):
    """The nearest first. `node` is what the node in question had become by the end."""

    node: Node | None = None
    has_backend = False

    def __repr__(self) -> str:
        if self.node is None:
            return "The passes removed this node."
        lines = [f"At {self.node}:", *(f"  {miss}" for miss in self or ["No rule came near."])]
        if not self.has_backend and all(miss.closeness < MATCHED for miss in self):
            lines.append("Fusing ops into one kernel is a backend's work: ask about an executable.")
        return "\n".join(lines)


def why_not(item: Graph | Trace | Executable, node: int | str | Node | Value) -> NearMisses:
    """The rules that nearly applied at a node, given by name or id, and what stopped each.

    A graph is asked about the default passes. A trace or an executable is asked about its own,
    the backend's fusions included; the node may then be of any of its stages.
    """
    from workbench.passes import LIBRARY  # here, so that `import workbench` stays quick

    subject = item.trace if isinstance(item, Executable) else item
    if isinstance(subject, Graph):
        subject = Trace(subject, *subject.derived(_by_default_passes))
    if not isinstance(subject, Trace):
        raise InputError(f"Expected a graph, a trace or an executable; got {type(item).__name__}.")
    passes = [record.definition or LIBRARY.get(record.name) for record in subject.passes]
    found = NearMisses()
    found.has_backend = isinstance(item, Executable)
    found.node = successor(subject, _find(subject, node))
    if found.node is not None:
        asked = filter(None, dict.fromkeys(passes))
        misses = {
            (m.rule, m.reason): m for each in asked for m in each.explain(subject.graph, found.node)
        }
        ranked = sorted(misses.values(), key=lambda miss: -miss.closeness)
        found += [miss for miss in ranked if miss.closeness > 1] or ranked[:_MOST_FAINT]
    return found


def _by_default_passes(graph: Graph) -> tuple[Graph, Sequence[Step], Sequence[PassRecord]]:
    from workbench.passes import optimize

    trace = optimize(graph)
    return trace.graph, trace.steps, trace.passes


def _find(trace: Trace, key: int | str | Node | Value) -> int:
    """The id of a node of any stage. An output's name stands for the node that gives it."""
    between = [node for step in trace.steps for node in step.added]
    try:
        path = find_path([trace.source, trace.graph], key)
    except InputError:
        if not (found := [node for node in between if key in (node, node.id, node.name)]):
            raise
        return found[0].id
    if path.owner:
        raise InputError(f"Rules are explained only outside bodies, and this is the {path}.")
    return path.node.inputs[0].node if isinstance(path.node.op, Result) else path.node.id
