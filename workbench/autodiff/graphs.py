"""Differentiation from graph to graph. The forward nodes keep their ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from workbench import ops
from workbench.autodiff.lifting import with_weights_outside
from workbench.autodiff.reverse import backpropagate, carries_gradient
from workbench.autodiff.weights import find_sources
from workbench.ir import (
    Call,
    Graph,
    InputError,
    Module,
    Node,
    Origin,
    Parameter,
    Ref,
    Result,
    StoredCall,
    UnsupportedError,
    Value,
    postorder,
    replay,
    suggest,
)
from workbench.ir.graph import require_graph
from workbench.ops.operands import as_value


def grad(graph: Graph, wrt: Any, seeds: Mapping[str | int, Any] | None = None) -> Graph:
    """A graph with the same inputs, whose outputs are the gradients of the first output.

    `wrt` lists inputs, weights or other nodes. An output that is not a scalar counts as its sum.
    `seeds` maps outputs, by name or position, to their adjoints instead: each is an array, or
    None for a further input named "NAME.seed".
    """
    module, _, gradients = _differentiated(graph, wrt, {0: 1} if seeds is None else seeds)
    return with_outputs(module, gradients, f"{graph.name}.grad")


class SplitGraphs(NamedTuple):
    """`forward` gives the outputs and then `saved`. `backward` takes the seeds and then `saved`."""

    forward: Graph
    backward: Graph
    saved: tuple[str, ...]


def split_gradient(graph: Graph, wrt: Any, outputs: Sequence[str | int] = (0,)) -> SplitGraphs:
    """nGraph's fprop cache: two graphs that share only the values that the backward one reads."""
    module, seeds, gradients = _differentiated(graph, wrt, dict.fromkeys(outputs))
    joint = with_outputs(module, {**_outputs_of(module), **gradients}, graph.name)
    results = joint.outputs[len(graph.results) :]

    def is_forward(value: Value) -> bool:
        # Extents are cheaper to hand over than the tensors that have them.
        reads_forward = value.op.reads_shapes_only and all(map(is_forward, value.inputs))
        return reads_forward or (value.node.id in graph.nodes and not value.is_constant)

    reached = postorder(results, lambda value: () if is_forward(value) else value.inputs)
    saved = {
        f"{value.name}.saved.{n}": value for n, value in enumerate(filter(is_forward, reached))
    }
    stand_ins = {value.ref: _stand_in(name, value) for name, value in saved.items()}
    values = replay(joint, stand_ins)
    parameters = [*(values[seed.ref] for seed in seeds), *stand_ins.values()]
    backward = dict(zip(gradients, (values[y.ref] for y in results), strict=True))
    forward = dict(zip(graph.output_names, joint.outputs, strict=False)) | saved
    return SplitGraphs(
        Graph(joint.inputs[: len(graph.parameters)], forward, f"{graph.name}.forward"),
        Graph(parameters, backward, f"{graph.name}.backward"),
        tuple(saved),
    )


def gradients_in(
    seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]
) -> list[Value | None]:
    """`backpropagate` on stored values. Each new call is marked with its forward node."""
    marked: set[Call] = set()

    def unmarked(values: Iterable[Value]) -> list[Call]:
        calls = (value.call for value in values)
        return [call for call in calls if call not in marked and not isinstance(call, StoredCall)]

    def mark(forward: Call, values: Iterable[Value]) -> None:
        parents = (forward.origin,) if forward.origin else ()
        new = list(postorder(unmarked(values), lambda call: unmarked(call.inputs)))
        for number, call in enumerate(new):
            call.name = f"{forward.name}.grad.{number}"
            call.origin = Origin(f"gradient of {forward.name}", parents=parents)
            call.scope = f"backward/{forward.scope}".rstrip("/")
        marked.update(new)

    adjoints = backpropagate(seeds, sources, made_for=mark)
    for source, adjoint in zip(sources, adjoints, strict=True):
        mark(source.call, [] if adjoint is None else [adjoint])
    return adjoints


def required_gradient(adjoint: Value | None, source: Value, outputs: Sequence[Value]) -> Value:
    """Zeros where no gradient arrives, unless the outputs count integers made from `source`."""
    if adjoint is not None:
        return adjoint
    reached = {source}
    for value in postorder(outputs, _varies_with):
        for x in reached.intersection(_varies_with(value)):
            reached.add(value)
            if isinstance(value.op, ops.Convert) and value.dtype.is_float > x.dtype.is_float:
                raise UnsupportedError(
                    f"{source.name!r} reaches the output only through {x.node}, whose result is "
                    f"{x.dtype} and has no gradient."
                )
    return ops.full_like(source, 0)


def with_outputs(module: Module, outputs: Mapping[str, Value], name: str) -> Graph:
    """The module's graph, with these outputs in place of its own."""
    old = module.results
    with module.edit("gradient") as edit:
        refs = [edit.ref(value) for value in outputs.values()]
        for label, ref in zip(outputs, refs, strict=True):
            result = Result().apply(module.value(ref), name=label)
            result.origin = module.nodes[ref.node].origin
            edit.add(result)
        for node in old:
            edit.remove(node.id)
    module.name = name
    return module.snapshot()


def _varies_with(value: Value) -> Sequence[Value]:
    return (
        () if value.op.reads_shapes_only or isinstance(value.op, ops.StopGradient) else value.inputs
    )


def _differentiated(
    graph: Graph, wrt: Any, seeds: Mapping[str | int, Any]
) -> tuple[Module, list[Value], dict[str, Value]]:
    if not isinstance(seeds, Mapping):
        raise InputError(f"`seeds` maps outputs to their adjoints; got {seeds!r:.60}.")
    graph = with_weights_outside(require_graph(graph))
    module = Module(graph)
    sources = {name: module.value(ref) for name, ref in find_sources(graph, wrt).items()}
    pairs = [_seeded(module, _result(graph, key), seed) for key, seed in seeds.items()]
    outputs = [output for output, _ in pairs]
    adjoints = gradients_in(pairs, list(sources.values()))
    gradients = {
        f"{name}.grad": required_gradient(adjoint, source, outputs)
        for (name, source), adjoint in zip(sources.items(), adjoints, strict=True)
    }
    return module, [seed for _, seed in pairs], gradients


def _result(graph: Graph, key: str | int) -> Node:
    if isinstance(key, int) and -len(graph.results) <= key < len(graph.results):
        return graph.results[key]
    if key not in graph.output_names:
        raise InputError(
            f"The graph has no output {key!r}. {suggest(str(key), graph.output_names)}"
        )
    return graph.results[graph.output_names.index(key)]


def _seeded(module: Module, result: Node, seed: Any) -> tuple[Value, Value]:
    output = module.value(result.inputs[0])
    if not carries_gradient(output):
        raise InputError(
            f"The output {result.name!r} is {output.type}; only floats have gradients."
        )
    if seed is None:
        with module.edit("seed") as edit:
            node = edit.add(Parameter(output.type.plain())(name=f"{result.name}.seed"))
        return output, module.value(Ref(node.id))
    if output.type.dims is None:
        raise UnsupportedError(f"The output {result.name!r}, of {output.node}, has no known shape.")
    adjoint = ops.broadcast_to(as_value(seed, output), output.shape, output)
    if not adjoint.type.is_compatible(output.type):
        raise InputError(f"The seed for {result.name!r} is {adjoint.type}, not {output.type}.")
    return output, adjoint


def _outputs_of(module: Module) -> dict[str, Value]:
    return {f"{node.name}#{node.id}": module.value(node.inputs[0]) for node in module.results}


def _stand_in(name: str, value: Value) -> Value:
    declared = value.type.plain()
    if value.type.content is not None:  # symbols in it might be bound by no other input
        declared = declared.with_content(
            n if isinstance(n, int) else None for n in value.type.content
        )
    return Parameter(declared)(name=name)
