"""Dead code, and common subexpressions."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from workbench.ir import Constant, Module, Node, Tensor
from workbench.ir.module import Edit
from workbench.passes.facts import is_pure
from workbench.passes.guard import GuardedRules
from workbench.rewrite import RulePass, graph_pass


@graph_pass
def remove_dead_code(module: Module) -> None:
    """Removes the nodes that no output needs."""
    unused = [n for n in module.settled_order if not n.op.keep_alive and not module.is_used(n)]
    for node in unused:
        with module.edit("remove_unused", "Nothing reads this node.") as edit:
            edit.remove(node.id)


class _MergeDuplicates(GuardedRules):
    def run(self, module: Module) -> None:
        order, guard = module.settled_order, self.guard
        with module.edit("merge_equal_constants", "These constants hold the same data.") as edit:
            _merge_constants(edit, order, guard.is_weight if guard else lambda node: False)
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


class _MergeEqualWeights(RulePass):
    def run(self, module: Module) -> None:
        with module.edit(self.name, "These weights hold the same data.") as edit:
            _merge_constants(edit, module.settled_order, lambda node: False)


merge_duplicates = _MergeDuplicates(
    "merge_duplicates", [], "Computes each value once: common subexpression elimination."
)
merge_equal_weights = _MergeEqualWeights(
    "merge_equal_weights", [], "Stores equal weights once, which ties them in training."
)


def _merge_constants(edit: Edit, order: Sequence[Node], is_weight: Callable[[Node], bool]) -> None:
    """A weight merges only with another node of the very same tensor."""
    alike: dict[int, list[tuple[Node, Tensor]]] = defaultdict(list)
    for node in order:
        if isinstance(node.op, Constant) and not node.after:
            alike[hash(node.op.tensor)].append((node, node.op.tensor))
    # The hash reads a sample, which spares large weights but does not tell sparse ones apart.
    for group in (group for group in alike.values() if len(group) > 1):
        firsts: dict[Hashable, Node] = {}
        for node, tensor in group:
            key = id(tensor) if is_weight(node) else (_checksum(tensor), tensor)
            if (first := firsts.setdefault(key, node)) is not node:
                edit.replace(edit.module.call(node.id).output, edit.module.call(first.id).output)


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(np.ascontiguousarray(tensor.array).reshape(-1).view(np.uint8).data)


def _identity(node: Node) -> tuple[Any, ...]:
    inputs = tuple(sorted(node.inputs)) if node.op.commutative else node.inputs
    attributes = tuple(map(_exactly, node.op.attributes.values()))
    layouts = tuple(type.layout for type in node.types)
    return type(node.op), attributes, inputs, node.after, layouts


def _exactly(attribute: Any) -> Any:
    return attribute.hex() if isinstance(attribute, float) else attribute  # 0.0 is not -0.0
