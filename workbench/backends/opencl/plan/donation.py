"""Buffer donation: an output that begins with an input is written behind it, in its buffer.

That is how a KV cache grows without being copied. The graph stays pure: only the plan knows.
"""

from __future__ import annotations

from typing import NamedTuple

from workbench.ir import Graph, Node, Ref


class Reserve(NamedTuple):
    """A tensor lies as if `axis` had the extent `capacity`, which is more than it has."""

    axis: int
    capacity: int

    def padded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that the memory of a tensor of `shape` is laid out for."""
        return (*shape[: self.axis], self.capacity, *shape[self.axis + 1 :])

    def holds(self, before: tuple[int, ...], after: tuple[int, ...]) -> bool:
        """Whether a tensor can grow from one shape to the other where it lies."""
        return self.padded(before) == self.padded(after) and after[self.axis] < self.capacity


class Extension(NamedTuple):
    """An output of a graph, `value`, that begins with the input at the position `input`."""

    value: Ref
    input: int
    overwrites: bool


def find_extensions(graph: Graph) -> dict[int, Extension]:
    """The outputs that could take over an input's buffer, by position."""
    positions = {Ref(node.id): position for position, node in enumerate(graph.parameters)}
    found = {}
    for position, result in enumerate(graph.results):
        [value] = result.inputs
        node = graph.nodes[value.node]
        operand = node.op.extends.get(node.outputs.index(value))
        if operand is None or (past := node.inputs[operand]) not in positions:
            continue
        is_plain = graph.type_of(value).layout is None
        if is_plain and (not node.op.overwrites or _reads_alone(graph, node, past)):
            found[position] = Extension(value, positions[past], node.op.overwrites)
    return found


def _reads_alone(graph: Graph, node: Node, value: Ref) -> bool:
    readers = {user.id for user in graph.users(value) if not user.op.reads_shapes_only}
    return readers == {node.id} and node.inputs.count(value) == 1
