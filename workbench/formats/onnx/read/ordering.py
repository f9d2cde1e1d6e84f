"""What the names in a file imply: an order that can run, captured values, and the true size."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from workbench.ir import GraphError, postorder

FunctionKey = tuple[str, str, str]  # domain, name, overload


def free_names(graph: GraphProto) -> list[str]:
    """What a subgraph reads from the graphs around it."""
    own = {item.name for item in (*graph.input, *graph.initializer)}
    own.update(sparse.values.name for sparse in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in _needs(node)] + [y.name for y in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def _needs(node: NodeProto) -> list[str]:
    names = list(filter(None, node.input))
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            names += free_names(attribute.g)
    return names


def in_order(
    nodes: Sequence[NodeProto], defined: Container[str]
) -> tuple[list[NodeProto], set[str]]:
    """Each node after those that it reads, and all the names that are read."""
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index or name in defined:
                raise GraphError(f"The value {name!r} is produced twice.")
    needs = [_needs(node) for node in nodes]
    reached: list[int] = []

    def sources(index: int) -> list[int]:
        reached.append(index)
        return [producers[name] for name in needs[index] if name in producers]

    order: list[int] = []
    try:
        order.extend(postorder(range(len(nodes)), sources))
    except GraphError:
        done = set(order)
        node = nodes[next(index for index in reversed(reached) if index not in done)]
        name = node.name or node.output[0]
        raise GraphError(
            f"The graph has a cycle through the {node.op_type} node {name!r}."
        ) from None
    return [nodes[index] for index in order], {name for names in needs for name in names}


def inlined_size(nodes: Sequence[NodeProto], functions: Mapping[FunctionKey, FunctionProto]) -> int:
    """How many nodes there are once calls are inlined, found without inlining them."""
    if not functions:
        return len(nodes)

    def keys(inner: Sequence[NodeProto]) -> list[FunctionKey]:
        nested = (keys(a.g.node) for node in inner for a in node.attribute if a.g.node)
        own = [(node.domain, node.op_type, node.overload) for node in inner]
        return own + [key for found in nested for key in found]

    sizes: dict[FunctionKey, int] = {}
    calls = {key: keys(function.node) for key, function in functions.items()}
    try:
        for key in postorder(calls, lambda key: calls.get(key, ())):
            sizes[key] = sum(sizes[inner] for inner in calls.get(key, ())) or 1
    except GraphError:
        raise GraphError("A local function calls itself.") from None
    return sum(sizes.get(key, 1) for key in keys(nodes))
