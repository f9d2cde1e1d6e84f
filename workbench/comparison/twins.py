"""Pairing by structure: the reference's nodes that apply the same op to the same operands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from workbench.common.wording import exact_elements, exact_number
from workbench.comparison.reference import GraphReference
from workbench.comparison.structure import op_behind_default, op_type
from workbench.ir import Constant, Node, Op, Ref, Tensor

# What stands for an operand: its partner's number, a constant's data, or why it has neither.
Operand = int | Tensor | Literal["static", "unpaired"]
_MOST_SHOWN = 8  # elements of a constant


class Twin(NamedTuple):
    """`is_whole` if every operand that depends on the inputs has its partner there."""

    node: Node
    is_whole: bool


class Twins:
    def __init__(self, reference: GraphReference) -> None:
        self._reference, self._graph = reference, reference.graph

    def find(self, node: Node, operands: Sequence[Operand]) -> list[Twin]:
        """The nodes with this op that share an operand with `node`, the likeliest first."""
        graph, refs = self._graph, self._reference.refs
        partners = [refs[x] for x in operands if isinstance(x, int)]
        # The latest has the fewest readers: every layer may read a mask.
        anchors = sorted(partners, key=self._reference.index.__getitem__)[-2:]
        found = [user for ref in anchors for user in graph.users(ref)]
        weights = [x for x in operands if isinstance(x, Tensor)]
        if weights and not any(_is_same_kind(other, node) for other in found):
            found = self._readers.get(_fingerprint(max(weights, key=lambda x: x.nbytes)), [])
        ranked = []
        for other in dict.fromkeys(found):
            if _is_same_kind(other, node):
                fits = self._fits(other, operands)
                misfits = (x for fit, x in zip(fits, operands, strict=True) if not fit)
                is_whole = all(isinstance(x, Tensor) or x == "static" for x in misfits)
                place = self._reference.index[Ref(other.id)]
                key = (not is_whole, -sum(fits), other.op != node.op, other.name != node.name)
                ranked.append((key, place, Twin(other, is_whole)))
        return [twin for *_, twin in sorted(ranked)]

    def is_identical(self, node: Node, operands: Sequence[Operand], twin: Node) -> bool:
        """Whether the two must give the same, whatever the values are."""
        return len(operands) == len(twin.inputs) and not any(
            self._differences(node, operands, twin)
        )

    def cause(self, node: Node, operands: Sequence[Operand], twin: Node) -> str:
        """What sets `node` apart from the reference's node, as far as the two graphs show it."""
        if node.op.label != twin.op.label:
            return f"the reference's op is {op_type(twin)}" * (op_type(twin) != op_type(node))
        if len(operands) != len(twin.inputs):
            return f"it has {len(operands)} operands where the reference has {len(twin.inputs)}"
        return "; ".join(text for text in self._differences(node, operands, twin) if text.strip())

    def _differences(self, node: Node, operands: Sequence[Operand], twin: Node) -> Iterator[str]:
        """A blank is a difference that there are no words for."""
        if node.op != twin.op:
            yield "; ".join(_changed_attributes(node.op, twin.op)) or " "
        theirs = self._in_best_order(twin, operands)
        for place, (ours, ref) in enumerate(zip(operands, theirs, strict=True)):
            op, index = op_behind_default(self._graph, ref), self._reference.index[ref]
            if isinstance(ours, Tensor) and isinstance(op, Constant):
                if change := _changed_data(ours, op.tensor):
                    yield f"constant operand {place} {change}"
            elif not isinstance(ours, int) or isinstance(op, Constant):
                yield " "
            elif ours != index:
                read, wanted = map(self._reference.name, (ours, index))
                yield f"operand {place} is the reference's {read!r}, not its {wanted!r}"

    def _in_best_order(self, twin: Node, operands: Sequence[Operand]) -> Sequence[Ref]:
        orders = [twin.inputs, twin.inputs[::-1]] if twin.op.commutative else [twin.inputs]
        return max(orders, key=lambda refs: sum(map(self._is_operand, operands, refs)))

    def _fits(self, twin: Node, operands: Sequence[Operand]) -> list[bool]:
        fits = list(map(self._is_operand, operands, self._in_best_order(twin, operands)))
        return fits + [False] * (len(operands) - len(fits))

    def _is_operand(self, operand: Operand, ref: Ref) -> bool:
        if isinstance(operand, Tensor):
            op = op_behind_default(self._graph, ref)
            return isinstance(op, Constant) and _fingerprint(op.tensor) == _fingerprint(operand)
        return operand == self._reference.index[ref]

    @cached_property
    def _readers(self) -> dict[Hashable, list[Node]]:
        found: dict[Hashable, list[Node]] = defaultdict(list)
        for node in self._graph.order:
            if isinstance(node.op, Constant):
                found[_fingerprint(node.op.tensor)] += self._graph.users(Ref(node.id))
        return found


def _is_same_kind(a: Node, b: Node) -> bool:
    return a.op.label == b.op.label and len(a.types) == len(b.types)


def _fingerprint(tensor: Tensor) -> Hashable:
    return tensor.type.dtype, tensor.type.dims, tensor.sample()


def _changed_attributes(ours: Op, theirs: Op) -> Iterator[str]:
    now, was = (op.attributes | op.stated_attributes for op in (ours, theirs))
    for name in dict.fromkeys([*now, *was]):
        new, old = now.get(name), was.get(name)
        if new != old and name not in ("settings", "opset", *ours.bodies):
            new, old = ("unset" if x is None else exact_number(x)[:80] for x in (new, old))
            yield f"{name} is {new} where the reference has {old}"


def _changed_data(ours: Tensor, theirs: Tensor) -> str:
    if ours is theirs:
        return ""
    if (ours.type.dtype, ours.type.dims) != (theirs.type.dtype, theirs.type.dims):
        return f"is {ours.type.plain()} where the reference has {theirs.type.plain()}"
    new, old = ours.array, theirs.array
    bits = f"u{new.dtype.itemsize}"
    changed = np.count_nonzero(new.view(bits) != old.view(bits))
    if changed and new.size <= _MOST_SHOWN:
        return f"is {exact_elements(new)} where the reference has {exact_elements(old)}"
    return f"differs in {changed:,} of its {new.size:,} elements" if changed else ""
