"""Cutting a subgraph out of a graph. Every tool that takes a part of a graph goes through here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from workbench.ir.node import CONTROL, Node, Ref
from workbench.ir.table import postorder
from workbench.ir.terminals import Result
from workbench.ir.value import Call, Value


def cut_values(
    nodes: Mapping[int, Node],
    ends: Sequence[Ref],
    given: Callable[[Ref], Value | None],
    *,
    keep_types: bool = False,
    control_dependencies: bool = False,
) -> list[Value]:
    """The values `ends`, as loose values that reach back no further than the cuts.

    A cut is a value for which `given` has a stand-in, usually a new parameter: `stand_ins.get`
    will do. Names, scopes and provenance carry over. Types are inferred again from the stand-ins,
    unless `keep_types`. With `control_dependencies`, the nodes that one waits for come along.
    """
    values: dict[Ref, Value] = {}
    calls: dict[int, Call] = {}

    def needs(refs: Iterable[Ref]) -> list[int]:
        found = []
        for ref in refs:
            wanted = Ref(ref.node) if ref.output == CONTROL else ref
            if wanted not in values and (value := given(wanted)) is not None:
                values[wanted] = value
            if wanted not in values:
                found.append(ref.node)
        return found

    def edges(id: int) -> list[int]:
        return needs(nodes[id].edges if control_dependencies else nodes[id].inputs)

    for id in postorder(needs(ends), edges):
        node = nodes[id]
        operands = tuple(values[ref] for ref in node.inputs)
        if isinstance(node.op, Result):
            values[Ref(id)] = operands[0]
            continue
        after = tuple(calls[earlier] for earlier in node.after if earlier in calls)
        if keep_types:
            types = tuple(type.with_layout(None) for type in node.types)
            call = Call(node.op, operands, types, node.name, node.scope, after)
        else:
            call = node.op.apply(*operands, name=node.name, scope=node.scope, after=after)
        call.origin, calls[id] = node.origin, call
        for ref, value in zip(node.outputs, call.outputs, strict=True):
            values.setdefault(ref, value)
    return [values[ref] for ref in ends]
