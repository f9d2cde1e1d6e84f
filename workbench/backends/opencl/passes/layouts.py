"""Layout assignment: which way each activation lies in memory.

A family says which layout the outputs of its heavy kernels should have. Everything else follows
its operands, so one layout lasts across a network, and a `Reorder` stands wherever it must change.
Every kernel is right in any layout; this pass only decides where the copies are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from workbench import ops
from workbench.backends.opencl.codegen.expressions import is_elementwise
from workbench.backends.opencl.lowered_ops import FusedKernel, Reorder, anchor_of
from workbench.backends.opencl.plan.candidates import CANDIDATES, PORTABLE
from workbench.ir import (
    Constant,
    Dim,
    Edit,
    Layout,
    Module,
    Node,
    Op,
    Origin,
    Ref,
    Result,
    TensorType,
    Types,
)
from workbench.ir.dims import exact_quotient, is_at_most
from workbench.ops.quantization import DynamicQuantize
from workbench.rewrite import Pass

Order = tuple[int, ...]

_FOLLOWERS = (ops.Concat, ops.Pad, ops.MaxPool, ops.AvgPool, DynamicQuantize)
_KEEP_AXES = (ops.Slice, ops.Split, ops.Identity)


class LayoutPreference(NamedTuple):
    """The layouts that a node's kernel works best in. None is row-major."""

    output: Layout | None
    operands: Mapping[int, Layout | None]
    """By position. An operand that is not listed may lie in any way."""


LayoutPreferences = Callable[[Op, Types, TensorType], LayoutPreference | None]


def channels_last(rank: int) -> Layout:
    """For (batch, channel, space...) images: the channels of a pixel lie side by side."""
    return Layout("channels_last", (0, *range(2, rank), 1))


class AssignLayouts(Pass):
    """`preferences(op, input_types, output_type)` gives what the kernels of `families` prefer."""

    name = "assign_layouts"
    description = "Each tensor gets the layout that its kernels work best in."
    enters_bodies = False

    def __init__(self, preferences: LayoutPreferences, families: Iterable[str]) -> None:
        self._preferences, self._families = preferences, {*families, PORTABLE}

    def run(self, module: Module) -> None:
        reorders: dict[tuple[Ref, Layout | None], Ref] = {}
        for id in [node.id for node in module.order]:
            node = module.nodes[id]
            types = module.input_types(node)
            if not (types and node.types) or any(t.dims is None for t in (*node.types, *types)):
                preference = LayoutPreference(None, dict.fromkeys(range(len(types))))
            else:
                preference = self._preference(node, types)
            with module.edit(self.name, self.description) as edit:
                for position, layout in preference.operands.items():
                    self._arrange_operand(edit, id, position, layout, reorders)
                laid = tuple(
                    t.with_layout(preference.output if t.dims else None) for t in node.types
                )
                if laid != node.types:
                    edit.update(id, types=laid)

    def _preference(self, node: Node, types: Types) -> LayoutPreference:
        op, positions = anchor_of(node)
        if preference := self._preferences(
            op, [types[position] for position in positions], node.type
        ):
            return LayoutPreference(
                preference.output, {positions[at]: to for at, to in preference.operands.items()}
            )
        if isinstance(op, Reorder):
            return LayoutPreference(op.layout, {})
        if isinstance(op, ops.Concat) and _is_mostly_row_major(types, op.axis):
            return LayoutPreference(
                None, {} if self._takes_any_layout(op) else dict.fromkeys(positions)
            )
        if _is_pointwise(node) or (isinstance(op, _FOLLOWERS) and self._takes_any_layout(op)):
            return LayoutPreference(_followed(types, node.type, _is_pointwise(node)), {})
        source = types[0]
        if isinstance(op, (ops.Transpose, ops.Reshaping, *_KEEP_AXES)):
            if source.layout and source.layout.blocks:
                return LayoutPreference(None, {0: None})
            return _through_view(op, source, node.type)
        if op.reads_shapes_only or self._takes_any_layout(op):
            return LayoutPreference(None, {})
        return LayoutPreference(None, dict.fromkeys(positions))

    def _takes_any_layout(self, op: Op) -> bool:
        found = [each for each in CANDIDATES[type(op)].values() if each.family in self._families]
        return bool(found) and max(found, key=lambda each: each.priority).any_layout

    def _arrange_operand(
        self,
        edit: Edit,
        id: int,
        position: int,
        layout: Layout | None,
        reorders: dict[tuple[Ref, Layout | None], Ref],
    ) -> None:
        module = edit.module
        node = module.nodes[id]
        ref = node.inputs[position]
        if _lies_as(module.type_of(ref), layout) or isinstance(module.nodes[ref.node].op, Constant):
            return
        if self._produce_in(edit, ref, layout):
            return
        if (ref, layout) not in reorders:
            source = module.nodes[ref.node]
            reordered = Reorder(layout)(module.value(ref), name=f"{source.name}/reorder")
            if isinstance(node.op, Result):  # which does no work that a kernel could be part of
                reordered.call.origin = Origin(self.name, parents=(source.origin,))
            reorders[ref, layout] = edit.ref(reordered, node.scope)
        inputs = (*node.inputs[:position], reorders[ref, layout], *node.inputs[position + 1 :])
        edit.update(id, inputs=inputs, types=node.types)

    def _produce_in(self, edit: Edit, ref: Ref, layout: Layout | None) -> bool:
        """Fold a transposition into the kernel before it, if that keeps its innermost axis."""
        module = edit.module
        transpose = module.nodes[ref.node]
        if not isinstance(transpose.op, ops.Transpose) or (layout and layout.blocks):
            return False
        producer, permutation = module.nodes[transpose.inputs[0].node], transpose.op.perm
        if module.user_count(ref) > 1 or module.user_count(transpose.inputs[0]) > 1:
            return False
        wanted = _order(transpose.type.with_layout(layout))
        order = tuple(permutation[axis] for axis in wanted)
        stores_anyhow = _is_pointwise(producer) or isinstance(
            anchor_of(producer)[0], ops.MatMul | ops.Attention
        )
        if not stores_anyhow or order[-1] != _order(producer.type)[-1]:
            return False
        edit.update(producer.id, types=(producer.type.with_layout(_ordered(order, producer.type)),))
        edit.update(transpose.id, types=(transpose.type.with_layout(layout),))
        return True


def _is_pointwise(node: Node) -> bool:
    op = node.op
    return op.anchor is None if isinstance(op, FusedKernel) else is_elementwise(op)


def _followed(types: Types, output: TensorType, broadcasts: bool) -> Layout | None:
    """The layout of the first operand that has one and is not broadcast."""
    full = (t for t in types if (t.dims == output.dims if broadcasts else t.rank == output.rank))
    return next((t.layout for t in full if t.layout), None)


def _is_mostly_row_major(parts: Types, axis: int) -> bool:
    """Whether the row-major parts outweigh the others, or grow as a KV cache does."""
    plain = sum(part.shape[axis] for part in parts if part.layout is None)
    others = sum(part.shape[axis] for part in parts if part.layout)
    return not isinstance(plain, int) or (isinstance(others, int) and plain > others)


def _order(of: TensorType) -> Order:
    return of.layout.order if of.layout else tuple(range(of.rank))


def _spanning(order: Iterable[int], of: TensorType) -> Order:
    """`order` without the axes of extent 1, whose place makes no difference."""
    return tuple(axis for axis in order if of.shape[axis] != 1)


def _lies_as(of: TensorType, layout: Layout | None) -> bool:
    if of.layout == layout:
        return True
    if any(each and each.blocks for each in (of.layout, layout)):
        return False
    return _spanning(_order(of), of) == _spanning(_order(of.with_layout(layout)), of)


def _ordered(order: Order, of: TensorType) -> Layout | None:
    """The layout that has the axes in this order, by its usual name if it has one."""
    for known in (None, channels_last(of.rank)):
        if _spanning(order, of) == _spanning(_order(of.with_layout(known)), of):
            return known
    return Layout(f"order({','.join(map(str, order))})", order)


def _through_view(op: Op, source: TensorType, result: TensorType) -> LayoutPreference:
    """A view leaves the elements where they are, unless it merges axes that lie apart."""
    order = _order(source)
    if isinstance(op, _KEEP_AXES):
        return LayoutPreference(source.layout, {})
    if isinstance(op, ops.Transpose):
        return LayoutPreference(_ordered(tuple(map(op.perm.index, order)), result), {})
    groups = _reshape_groups(source, result) if source.layout else None
    if not groups:
        return LayoutPreference(None, {0: None})
    groups.sort(key=lambda group: order.index(_longest(group[0], source)))
    before, after = (
        (
            *(axis for axis in range(of.rank) if of.shape[axis] == 1),
            *(axis for group in groups for axis in group[side]),
        )
        for side, of in enumerate((source, result))
    )
    return LayoutPreference(_ordered(after, result), {0: _ordered(before, source)})


def _longest(axes: Order, of: TensorType) -> int:
    """The axis whose place in memory matters most. One that varies is taken to be long."""
    return max(axes, key=lambda axis: n if isinstance(n := of.shape[axis], int) else math.inf)


def _reshape_groups(source: TensorType, result: TensorType) -> list[tuple[Order, Order]] | None:
    """The shortest runs of axes on the two sides of a reshape that hold the same elements."""
    sides = (source, result)
    pending = [list(_spanning(range(of.rank), of)) for of in sides]
    groups = []
    while pending[0] and pending[1]:
        taken = [[axes.pop(0)] for axes in pending]
        sizes: list[Dim] = [of.shape[axes[0]] for of, axes in zip(sides, taken, strict=True)]
        while sizes[0] != sizes[1]:
            side = 0 if _is_factor(sizes[0], sizes[1]) else 1
            if not pending[side]:
                return None
            taken[side].append(pending[side].pop(0))
            sizes[side] *= sides[side].shape[taken[side][-1]]
        groups.append((tuple(taken[0]), tuple(taken[1])))
    return None if any(pending) else groups


def _is_factor(part: Dim, whole: Dim) -> bool:
    return bool(is_at_most(part, whole)) or (part != 0 and exact_quotient(whole, part) is not None)
