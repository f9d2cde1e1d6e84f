"""Which layer of a decoder each node belongs to, told by the caches and the residual stream.

Names cannot tell it: exporters differ in them, and a graph built by hand may have none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from workbench.decoding.signature import Signature
from workbench.ir import Graph, Node, Terminal

INPUTS, LOGITS = "inputs", "logits"


def layers_of(graph: Graph, signature: Signature) -> dict[int, str]:
    """By node id: `INPUTS` for the embedding, masks and positions, "layer N", or `LOGITS`."""
    depths = _depths(graph, signature)
    levels: defaultdict[int, list[Node]] = defaultdict(list)
    for id, depth in depths.items():
        levels[depth].append(graph.nodes[id])
    layers = dict(depths)
    for depth, nodes in levels.items():
        layers |= dict.fromkeys(_leading_to_attention(graph, nodes, depths), depth + 1)
    labels = {id: f"layer {layer - 1}" if layer else INPUTS for id, layer in layers.items()}
    labels |= dict.fromkeys(_head(graph, signature, depths), LOGITS)
    for node in reversed(graph.order):  # what a single layer alone needs is its own
        if node.id not in labels:
            needed_by = {labels[user.id] for user in graph.dependents(node)}
            labels[node.id] = needed_by.pop() if len(needed_by) == 1 else INPUTS
    return labels


def _operands(graph: Graph, node: Node, among: Collection[int]) -> set[int]:
    """Those whose elements it reads. A value with known content is only a shape."""
    refs = () if node.op.reads_shapes_only else node.inputs
    return {r.node for r in refs if r.node in among and graph.type_of(r).content is None}


def _depths(graph: Graph, signature: Signature) -> dict[int, int]:
    """For each node that depends on the tokens: through how many layers' caches."""
    depths = {graph.parameters[signature.tokens.position].id: 0}
    from_cache = {graph.parameters[cache.input].id for cache in signature.caches}
    for node in graph.order:
        reads_cache = bool(_operands(graph, node, from_cache))
        if operands := _operands(graph, node, depths):
            depths[node.id] = max(depths[id] for id in operands) + reads_cache
        elif reads_cache:
            from_cache.add(node.id)
    return depths


def _leading_to_attention(
    graph: Graph, nodes: list[Node], depths: Mapping[int, int]
) -> Iterable[int]:
    """The next layer's norm and projections, which come after the residual stream branches off.

    Unlike the nodes before that point, they lead to only some of what the next layer reads.
    """
    depth = depths[nodes[0].id]
    reached: dict[int, set[int]] = {}
    for node in reversed(nodes):
        users = [user.id for user in graph.dependents(node) if _operands(graph, user, [node.id])]
        is_read_later = any(depths[id] > depth for id in users)
        reached[node.id] = {node.id} if is_read_later else set()
        reached[node.id].update(*(reached[id] for id in users if id in reached))
    most = max(map(len, reached.values()))
    branch = next(node for node in reversed(nodes) if len(reached[node.id]) == most)
    after = {branch.id}
    for node in nodes:
        if reached[node.id] and _operands(graph, node, after):
            after.add(node.id)
    return after - {branch.id}


def _head(graph: Graph, signature: Signature, depths: Mapping[int, int]) -> Iterable[int]:
    """The nodes from the logits back to the last residual sum."""
    node = graph.results[signature.logits]
    while True:
        yield node.id
        operands = _operands(graph, node, depths)
        if len(operands) != 1:
            return
        is_result, node = isinstance(node.op, Terminal), graph.nodes[operands.pop()]
        if not is_result and len(_operands(graph, node, depths)) != 1:
            return
