"""Dead code, and common subexpressions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from workbench.ir import Constant, Module, Node, Op
from workbench.passes.facts import is_pure
from workbench.rewrite import graph_pass
from workbench.rewrite.order import node_order


@graph_pass
def remove_dead_code(module: Module) -> None:
    """Removes the nodes that no output needs."""
    unused = [n for n in node_order(module) if not n.op.keep_alive and not module.is_used(n)]
    for node in unused:
        with module.edit("remove_unused", "Nothing reads this node.") as edit:
            edit.remove(node.id)


@graph_pass
def merge_duplicates(module: Module) -> None:
    """Computes each value once: common subexpression elimination."""
    order = node_order(module)
    constants: dict[Op, list[Node]] = defaultdict(list)
    for node in order:
        if isinstance(node.op, Constant) and not node.after:
            constants[node.op].append(node)
    with module.edit("merge_equal_constants", "These constants hold the same data.") as edit:
        for first, *copies in constants.values():
            for copy in copies:
                edit.replace(module.call(copy.id).output, module.call(first.id).output)

    seen: dict[Hashable, int] = {}
    for id in (node.id for node in order if node.inputs):
        node = module.nodes[id]
        if not is_pure(node.op) or (first_id := seen.setdefault(_identity(node), id)) == id:
            continue
        with module.edit("merge_duplicate", "An earlier node computes the same.") as edit:
            edit.merge_origins(first_id, [node])
            for old, new in zip(
                module.call(id).outputs, module.call(first_id).outputs, strict=True
            ):
                edit.replace(old, new)


def _identity(node: Node) -> tuple[Any, ...]:
    inputs = tuple(sorted(node.inputs)) if node.op.commutative else node.inputs
    attributes = tuple(map(_exactly, node.op.attributes.values()))
    layouts = tuple(type.layout for type in node.types)
    return type(node.op), attributes, inputs, node.after, layouts


def _exactly(attribute: Any) -> Any:
    return attribute.hex() if isinstance(attribute, float) else attribute  # 0.0 is not -0.0
