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


def with_input_shapes(graph: Graph, shapes: Mapping[str, Any]) -> Graph:
    """Set inputs' shapes, or symbols, by name. A symbol that this fixes is fixed in all inputs."""
    types = {node.name: node.type for node in graph.parameters}
    symbols = sorted({symbol for type in types.values() for symbol in type.symbols})
    binding: dict[str, Dim] = {}
    given: dict[str, TensorType] = {}
    for name, shape in shapes.items():
        if name in symbols and (name not in types or not isinstance(shape, Iterable)):
            binding[name] = _extent_of(name, shape)
        elif name in types:
            given[name] = TensorType.of(types[name].dtype, shape)
        else:
            hint = suggest(name, [*types, *symbols])
            raise InputError(f"`shapes` names {name!r}, which is no input and no symbol. {hint}")
    given = {name: type.substitute(binding) for name, type in given.items()}
    for name, type in given.items():
        declared = types[name]
        if declared.dims is not None and len(declared.dims) != len(type.dims or ()):
            raise InputError(f"`shapes` gives {type} for input {name!r}, which is {declared}.")
        for was, now in zip(declared.dims or (), type.dims or (), strict=False):
            if (symbol := symbol_name(was)) and not may_equal(binding.setdefault(symbol, now), now):
                both = f"{binding[symbol]} and {now}"
                raise InputError(f"`shapes` sets the dimension {symbol!r} to both {both}.")
    return with_input_types(
        graph, [given.get(name) or type.substitute(binding) for name, type in types.items()]
    )


def _extent_of(symbol: str, extent: Any) -> Dim:
    """The command line cannot tell an extent from a shape of one axis, so both are taken."""
    extents = extent if isinstance(extent, tuple | list) else [extent]
    if len(extents) != 1:
        raise InputError(f"`shapes` gives {extent} for the symbol {symbol!r}, which is one extent.")
    return TensorType.of("i64", extents).shape[0]
