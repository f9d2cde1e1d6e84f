"""A run of the model in which each paired tensor takes the reference's value.

So every layer works on the reference's operands, and a fault goes no further than its own layer.
"""

from __future__ import annotations

from collections.abc import MutableMapping

import numpy as np

from workbench.comparison.cursor import Evaluate
from workbench.comparison.forms import Pair
from workbench.comparison.structure import Structure
from workbench.ir import Node, Parameter, Ref, postorder

Values = dict[Ref, np.ndarray]


class ForcedRun:
    """`values` holds what is still to be read. `sources` holds, for each of those that is not
    paired, the paired values and the shapes that it was computed from: its layer's operands.
    """

    def __init__(self, structure: Structure, evaluate: Evaluate) -> None:
        self.structure, self.graph, self.evaluate = structure, structure.graph, evaluate
        self.values: Values = {}
        self.sources: dict[Ref, Values] = {}
        self.pairs: dict[Ref, Pair] = {}

    def is_paired(self, ref: Ref) -> bool:
        return ref in self.pairs

    def _is_operand(self, ref: Ref) -> bool:
        return ref in self.pairs or self.structure.is_by_product(ref, self.is_paired)

    def layer(self, ref: Ref) -> list[Node]:
        return self.structure.layer(ref, self._is_operand)

    def operands_behind(self, node: Node) -> Values:
        found: Values = {}
        for ref in node.inputs:
            is_input = isinstance(self.graph.nodes[ref.node].op, Parameter)
            if is_input or self._is_operand(ref) or self.structure.is_shape(ref):
                found[ref] = self.values[ref]
            else:
                found |= self.sources.get(ref, {})
        return found

    def force(self, ref: Ref, pair: Pair, expected: np.ndarray) -> None:
        self.pairs[ref] = pair
        self.values[ref] = pair.form.from_reference(expected)
        self.sources.pop(ref, None)

    def force_again(self, ref: Ref, pair: Pair, expected: np.ndarray) -> None:
        """For a tensor that was given the wrong partner. What has been computed from it follows."""
        self.pairs[ref] = pair
        value = pair.form.from_reference(expected)
        if ref in self.values:
            self.values[ref] = value
        for later, operands in self.sources.items():
            if ref in operands:
                operands[ref] = value
                self.values[later] = self.computed(later, dict(operands))

    def forget(self, ref: Ref) -> None:
        self.values.pop(ref, None)
        self.sources.pop(ref, None)

    def computed(
        self, end: Ref, known: Values, shared: MutableMapping[Ref, np.ndarray] | None = None
    ) -> np.ndarray:
        """The value of `end`, given those in `known`, which gains the ones on the way.

        What does not depend on `known` goes into `shared`, if that is given, and comes from it.
        """
        nodes, others = self.graph.nodes, {} if shared is None else shared

        def missing(refs: tuple[Ref, ...]) -> list[int]:
            return [ref.node for ref in refs if ref not in known and ref not in others]

        for id in list(postorder(missing((end,)), lambda id: missing(nodes[id].inputs))):
            node = nodes[id]
            operands = [known[ref] if ref in known else others[ref] for ref in node.inputs]
            home = known if any(ref in known for ref in node.inputs) else others
            for ref, value in zip(node.outputs, self.evaluate(node, operands), strict=True):
                home.setdefault(ref, value)
        return known[end] if end in known else others[end]
