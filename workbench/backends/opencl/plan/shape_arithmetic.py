"""Telling shape arithmetic, which the host does, from tensor work, which kernels do."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir import Constant, Graph, Node, Parameter, Ref, TensorType, Terminal
from workbench.ir.types import CONTENT_LIMIT
from workbench.ops import Gather


@dataclass(frozen=True)
class ShapeArithmetic:
    """`nodes` are evaluated on the host when a plan is bound to a call.

    They start from constants, from extents and from the values in `needed`, which must therefore
    be on the host before the plan runs.
    """

    nodes: frozenset[int]
    needed: frozenset[Ref]


def find_shape_arithmetic(graph: Graph) -> ShapeArithmetic:
    """Small values that follow from extents, and small values that decide extents."""
    known = {node.id for node in graph.order if isinstance(node.op, Constant)}
    constants = frozenset(known)
    for node in graph.order:
        follows = all(ref.node in known for ref in node.inputs) and all(map(_is_small, node.types))
        if _is_pure(node) and (follows or reads_only_extents(node)):
            known.add(node.id)
    needed: set[Ref] = set()
    pending = [ref for node in graph.order for ref in shape_operands(node)]
    while pending:
        ref = pending.pop()
        node = graph.nodes[ref.node]
        if node.id in known:
            continue
        cheap = all(x.node in constants or _is_small(graph.type_of(x)) for x in node.inputs)
        if (
            (cheap or _looks_up_bounds(graph, node))
            and _is_pure(node)
            and not isinstance(node.op, Parameter)
        ):
            known.add(node.id)
            pending += node.inputs
        else:
            needed.add(ref)
    return ShapeArithmetic(frozenset(known - constants), frozenset(needed))


def shape_operands(node: Node) -> list[Ref]:
    """The operands whose contents decide the shapes of the node's outputs."""
    return [node.inputs[index] for index in node.op.shape_operands if index < len(node.inputs)]


def reads_only_extents(node: Node) -> bool:
    return node.op.reads_shapes_only and all(t.dtype.is_integer for t in node.types)


def _looks_up_bounds(graph: Graph, node: Node) -> bool:
    """Whether it picks a few numbers from an input of integers, as a loop does its offsets."""
    if not (isinstance(node.op, Gather) and _is_small(node.type)):
        return False
    table = graph.nodes[node.inputs[0].node]
    is_vector = table.types[0].dtype.is_integer and len(table.types[0].dims or ()) == 1
    return isinstance(table.op, Parameter) and is_vector


def _is_pure(node: Node) -> bool:
    op = node.op
    is_special = op.effectful or op.data_dependent or op.bodies or isinstance(op, Terminal)
    return op.can_evaluate and not is_special


def _is_small(type: TensorType) -> bool:
    return type.is_static and type.size <= CONTENT_LIMIT  # type: ignore[operator]
