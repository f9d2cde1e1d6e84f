"""Rewrites that take the copies out of grouped-query attention and RoPE."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import Value, constant
from workbench.passes.concats import whole_of
from workbench.passes.facts import same_shape
from workbench.passes.reshapes import in_shape, transpose_unmerged_axes, view_of
from workbench.rewrite import Label, RulePass, rule


def _can_cut(x: Value, axis: int, extent: int) -> bool:
    return x.rank < -axis or x.shape[axis] in (1, extent)


def _cut(x: Value, axis: int, count: int, size: int) -> Value:
    """`x` with its `axis` from the end as `count` runs of `size`, or as 1 by 1 if it broadcasts."""
    if x.rank < -axis:
        return x
    at = x.rank + axis
    runs = (1, 1) if x.shape[at] == 1 else (count, size)
    return in_shape(x, (*x.shape[:at], *runs, *x.shape[at + 1 :]))


def _repeated(name: str) -> Label:
    spread = Label(f"spread_{name}", ops.Broadcast.of(f"own_{name}", ...))
    return Label(name, view_of(spread))


@rule(ops.Attention.of("q", _repeated("k"), _repeated("v"), ..., bind="op"))
def share_heads(
    root: Value,
    q: Value,
    k: Value,
    v: Value,
    spread_k: Value,
    spread_v: Value,
    own_k: Value,
    own_v: Value,
    op: ops.Attention,
) -> Value | None:
    """Grouped-query attention reads the shared keys and values in place, without repeating them."""
    if spread_k.rank < 4 or q.shape[:-2] != root.shape[:-2]:
        return None
    *batch, groups, members, _, _ = spread_k.shape
    if not isinstance(groups, int) or not isinstance(members, int):
        return None
    for merged, spread, own in ((k, spread_k, own_k), (v, spread_v, own_v)):
        matrix = merged.shape[-2:]
        if spread.shape != (*batch, groups, members, *matrix) or own.shape[-2:] != matrix:
            return None
        if not merged.shape[:-2] == q.shape[:-2] == (*batch, groups * members):
            return None
    if not all(_can_cut(x, -3, groups * members) for x in root.inputs[3:]):
        return None
    queries, *masks = (_cut(x, -3, groups, members) for x in (q, *root.inputs[3:]))
    return in_shape(op(queries, own_k, own_v, *masks), root.shape)


_TURNED = ops.Concat.of(ops.Negative.of("second", single_use=True), "first", single_use=True)


@rule(
    ops.Add.of(
        ops.Multiply.of("x", "cosines", single_use=True),
        ops.Multiply.of(Label("turned", _TURNED), "sines", single_use=True),
    )
)
def rotate_in_place(
    root: Value, x: Value, cosines: Value, sines: Value, turned: Value, first: Value, second: Value
) -> Value | None:
    """RoPE reads the two halves of a head through a reversed view, and so becomes one kernel."""
    if not (same_shape(root, x) and same_shape(turned, x) and same_shape(first, second)):
        return None
    half = first.shape[-1]
    if not x.dtype.is_float or not isinstance(half, int) or whole_of([first, second], -1) != x:
        return None
    if not all(_can_cut(each, -1, 2 * half) for each in (cosines, sines)):
        return None
    halves, cosines, sines = (_cut(each, -1, 2, half) for each in (x, cosines, sines))
    signs = constant(np.array([[-1], [1]]), x.dtype)
    return in_shape(halves * cosines + ops.reverse(halves, -2) * signs * sines, root.shape)


read_heads_in_place = RulePass(
    "read_heads_in_place",
    [share_heads, rotate_in_place, transpose_unmerged_axes],
    "Takes the copies out of grouped-query attention and rotary embeddings (RoPE).",
)
