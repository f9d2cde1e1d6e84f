"""Applying a graph's nodes again, to other values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.common.errors import InputError, suggest
from workbench.common.wording import plural
from workbench.ir.dims import Dim, symbol_name
from workbench.ir.graph import Graph
from workbench.ir.module import Module
from workbench.ir.node import Ref
from workbench.ir.terminals import Parameter, Result
from workbench.ir.types import TensorType, may_equal
from workbench.ir.value import Call, Value


def replay(graph: Graph, substitutions: Mapping[Ref, Value]) -> dict[Ref, Value]:
    """Apply every node afresh, with some values swapped; the map from old values to new ones.

    Types are inferred again. Names, scopes, control edges and provenance carry over.
    """
    values = dict(substitutions)
    calls: dict[int, Call] = {ref.node: value.call for ref, value in substitutions.items()}
    for node in graph.order:
        if isinstance(node.op, Result):
            values[Ref(node.id)] = values[node.inputs[0]]
        elif not all(ref in values for ref in node.outputs):
            inputs, after = [values[r] for r in node.inputs], [calls[id] for id in node.after]
            call = calls[node.id] = node.op.apply(
                *inputs, name=node.name, scope=node.scope, after=after
            )
            call.origin = node.origin
            for ref, value in zip(node.outputs, call.outputs, strict=True):
                values.setdefault(ref, value)
    return values


def inline(graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """The outputs of `graph` when its parameters are `arguments`."""
    if len(arguments) != len(graph.parameters):
        raise InputError(
            f"{graph.name!r} takes {plural(len(graph.parameters), 'input')}, not {len(arguments)}."
        )
    values = replay(graph, {Ref(p.id): x for p, x in zip(graph.parameters, arguments, strict=True)})
    return [values[Ref(node.id)] for node in graph.results]


def with_input_types(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """The same graph, with the same ids, inferred again from other input types."""
    module = Module(graph)
    with module.edit("set_input_types") as edit:
        for node, type in zip(graph.parameters, types, strict=True):
            (named,) = edit.named_types([type], node.id)
            edit.update(node.id, op=Parameter(named), types=(named,))
    module.refine_types()
    return module.snapshot()


def with_input_shapes(graph: Graph, shapes: Mapping[str, Iterable[Any]]) -> Graph:
    """Set the shapes of inputs by name. A symbol that this fixes is fixed in all inputs."""
    types = {node.name: node.type for node in graph.parameters}
    binding: dict[str, Dim] = {}
    for name, shape in shapes.items():
        if name not in types:
            raise InputError(f"`shapes` names {name!r}, which is no input. {suggest(name, types)}")
        declared, given = types[name], TensorType.of(types[name].dtype, shape)
        if declared.dims is not None and len(declared.dims) != len(given.dims or ()):
            raise InputError(f"`shapes` gives {given} for input {name!r}, which is {declared}.")
        for was, now in zip(declared.dims or (), given.dims or (), strict=False):
            if (symbol := symbol_name(was)) and not may_equal(binding.setdefault(symbol, now), now):
                both = f"{binding[symbol]} and {now}"
                raise InputError(f"`shapes` sets the dimension {symbol!r} to both {both}.")
        types[name] = given
    return with_input_types(
        graph, [t if name in shapes else t.substitute(binding) for name, t in types.items()]
    )
