"""Chains of reshapes and transposes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from workbench import ops
from workbench.ir import Dim, GraphError, Shape, Value, dims
from workbench.ops.elementwise import Unary
from workbench.ops.operands import permuted
from workbench.ops.reduction import Reduction
from workbench.passes.facts import axes_of, is_pure, same_shape
from workbench.rewrite import AnyOf, Label, RulePass, rule

VIEWS = (ops.Reshape, ops.Squeeze, ops.Unsqueeze)


def view_of(operand: Any, single_use: bool = False) -> AnyOf:
    """A pattern for any op that changes the shape alone."""
    return AnyOf(*(op.of(operand, ..., single_use=single_use) for op in VIEWS))


def reshaped(x: Value, shape: Sequence[Dim]) -> Value | None:
    """`x` in this shape, by at most one node with no computed operand; None if there is none."""
    shape = tuple(shape)
    if x.type.dims == shape:
        return x
    if not dims.symbols_of(shape):
        return ops.reshape(x, shape)
    if x.type.dims is None or 0 in shape:
        return None
    if (added := _extra_ones(shape, x.shape)) is not None:
        return ops.unsqueeze(x, added)
    if (dropped := _extra_ones(x.shape, shape)) is not None:
        return ops.squeeze(x, dropped)
    entries = [
        dim if isinstance(dim, int) else 0 if x.shape[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(shape)
    ]
    # Beside a copied extent, which may be zero, -1 could stand for anything.
    if entries.count(-1) > (0 not in entries):
        return None
    result = ops.Reshape(copy_zeros=0 in entries)(x, entries)
    return result if result.shape == shape else None


def in_shape(x: Value, shape: Sequence[Dim], *like: Value) -> Value:
    """`x` in this shape, which is computed from those of `like`, or its own, if it has to be."""
    if (simple := reshaped(x, shape)) is not None:
        return simple
    return ops.Reshape()(x, ops.shape_tensor(shape, *like, x))


def reshaped_like(x: Value, view: Value) -> Value | None:
    """`x` in the shape that `view` gives, with that node's shape operand if it needs one."""
    result = None if view.type.dims is None else reshaped(x, view.shape)
    if result is None and isinstance(view.op, ops.Reshape):
        target = view.inputs[1]
        if not view.op.copy_zeros or not {0, None} & set(target.type.entries):
            return ops.Reshape()(x, target)
    return result


def _extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of extent 1 without which `longer` is `shorter`."""
    extra: list[int] = []
    for axis, dim in enumerate(longer):
        if shorter[axis - len(extra) :][:1] != (dim,):
            extra.append(axis)
    fits = len(longer) - len(extra) == len(shorter) and all(longer[axis] == 1 for axis in extra)
    return extra if fits else None


def keeps_order(y: Value) -> bool:
    """Whether a transpose moves only axes of extent 1."""
    assert isinstance(y.op, ops.Transpose)
    moved = [axis for axis, extent in zip(y.op.perm, y.shape, strict=True) if extent != 1]
    return moved == sorted(moved)


def _in_order(name: str, operand: Any) -> AnyOf:
    return AnyOf(view_of(operand), Label(name, ops.Transpose.of(operand), keeps_order))


@rule(_in_order("outer", _in_order("inner", "x")))
def merge_reshapes(root: Value, x: Value) -> Value | None:
    """Two reshapes in a row are one reshape."""
    return reshaped_like(x, root)


@rule(view_of(Unary.of(view_of("x"), bind="op", where=is_pure, single_use=True)))
def cancel_reshapes_around(root: Value, x: Value, op: Unary) -> Value | None:
    """An elementwise op works in any shape, so the reshapes around it cancel."""
    return op(x) if same_shape(root, x) else None


@rule(view_of(Reduction.of("x", bind="op", single_use=True)))
def keep_reduced_axes(root: Value, x: Value, op: Reduction) -> Value | None:
    """The reduction can keep or drop its axes by itself."""
    result = dataclasses.replace(op, keep_dims=not op.keep_dims)(x)
    return result if same_shape(result, root) else None


@rule(ops.Transpose.of(ops.Transpose.of("x", bind="inner"), bind="outer"))
def merge_transposes(x: Value, inner: ops.Transpose, outer: ops.Transpose) -> Value:
    """Two transposes in a row are one transpose."""
    return permuted(x, [inner.perm[axis] for axis in outer.perm])


@rule(ops.Transpose.of("x"))
def transpose_as_reshape(root: Value, x: Value) -> Value | None:
    """Only axes of extent 1 move, so the elements stay in order."""
    return reshaped(x, root.shape) if keeps_order(root) else None


@rule(view_of(ops.Transpose.of(Label("merged", view_of("x")), bind="op", single_use=True)))
def transpose_unmerged_axes(
    root: Value, merged: Value, x: Value, op: ops.Transpose
) -> Value | None:
    """Axes that are merged only to be transposed can be transposed as they are."""
    groups = _merged_groups(x.shape, merged.shape)
    if groups is None:
        return None
    return reshaped_like(permuted(x, [axis for at in op.perm for axis in groups[at]]), root)


_TURNED = Label("turned", ops.Transpose.of("x", bind="inner", single_use=True))


@rule(ops.Transpose.of(Label("merged", view_of(_TURNED, single_use=True)), bind="outer"))
def merge_transposes_across(
    root: Value, merged: Value, turned: Value, x: Value, inner: ops.Transpose, outer: ops.Transpose
) -> Value | None:
    """Two transposes with only a merging of axes between them are one transpose."""
    groups = _merged_groups(turned.shape, merged.shape)
    if groups is None:
        return None
    perm = [inner.perm[axis] for at in outer.perm for axis in groups[at]]
    try:
        return in_shape(permuted(x, perm), root.shape, x)
    except GraphError:  # no tensor at hand has one of the extents
        return None


def _merged_groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each axis of `coarse`, the run of axes of `fine` that it is made of."""
    groups: list[list[int]] = []
    axes = list(range(len(fine)))
    for extent in coarse:
        group = [axes.pop(0)] if axes and fine[axes[0]] == extent else []
        while dims.product(fine[axis] for axis in group) != extent:
            if not axes:
                return None
            group.append(axes.pop(0))
        groups.append(group)
    if not groups or 0 in fine or any(fine[axis] != 1 for axis in axes):
        return None
    groups[-1] += axes
    return groups


@rule(
    ops.Slice.of(ops.Slice.of("x", "a", "b", bind="inner", single_use=True), "c", "d", bind="outer")
)
def merge_slices(
    x: Value, a: Value, b: Value, c: Value, d: Value, inner: ops.Slice, outer: ops.Slice
) -> Value | None:
    """Slices of different axes are one slice."""
    axes = inner.axes + outer.axes
    if len(set(axes_of(axes, x.rank))) < len(axes) or not all(v.is_constant for v in (a, b, c, d)):
        return None
    starts, stops = ([*p.type.entries, *q.type.entries] for p, q in ((a, c), (b, d)))
    return ops.Slice(axes, inner.all_steps + outer.all_steps)(x, starts, stops)


simplify_reshapes = RulePass(
    "simplify_reshapes",
    [
        merge_reshapes,
        merge_transposes,
        transpose_unmerged_axes,
        merge_transposes_across,
        transpose_as_reshape,
        cancel_reshapes_around,
        keep_reduced_axes,
        merge_slices,
    ],
    "Merges chains of reshapes, transposes and slices.",
)
