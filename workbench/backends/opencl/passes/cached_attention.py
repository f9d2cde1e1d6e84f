"""Rewrites that gather a decoder layer's attention into one CachedAttention.

They are the backend's: other engines fuse the forms that exporters write, so a file keeps those.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from workbench import ops
from workbench.ir import StoredCall, Value, dims, postorder
from workbench.ops.operands import permuted
from workbench.passes.facts import only_user
from workbench.passes.fusion.attention import SOFTMAX_OF_SCORES, narrow_source, read_attention
from workbench.passes.fusion.rotary import as_rotation
from workbench.passes.reshapes import VIEWS, in_shape
from workbench.rewrite import Declined, RulePass, rule

Replaced = dict[Value, Value] | Declined | None


@rule(ops.Attention.of(..., bind="op"))
def attend_over_cache(root: Value, op: ops.Attention) -> Replaced:
    """Attention over a past joined to new keys and values is CachedAttention, which joins them."""
    return _over_cache(root, op, root.inputs)


@rule(SOFTMAX_OF_SCORES)
def attend_over_cache_in_parts(
    root: Value,
    weights: Value,
    scores: Value,
    zero: Value | None,
    v: Value,
    softmax: ops.Softmax,
    op: ops.MatMul,
) -> Replaced:
    """CachedAttention also takes what Attention does not: capped scores, and mixed precision."""
    found = read_attention(root, weights, scores, zero, v, softmax, op)
    if found is None or isinstance(found, Declined):
        return found
    if found.batch is not None:
        return Declined("the scores are regrouped on their way to the softmax")
    return _over_cache(root, found.op, found.operands, found.cap)


def _over_cache(
    root: Value, op: ops.Attention, operands: Sequence[Value], cap: float = 0
) -> Replaced:
    q, keys, values, *masks = operands
    if any(x.rank != 4 for x in (q, keys, values, root)):
        return None
    q, keys, values = narrow_source(q), *(_unrepeated(narrow_source(x)) for x in (keys, values))
    if keys == values or not all(map(_is_appended, (keys, values))):
        return None
    # The op computes in f32 and rounds its result, so it can stand for the conversions around it.
    replaced = root if root.dtype is q.dtype else only_user(root)
    if replaced is None or not (replaced == root or isinstance(replaced.op, ops.Convert)):
        return Declined("the result is not rounded to the type of the cache")
    if any(x.dtype is not q.dtype for x in (keys, values, replaced)):
        return Declined("the queries, the cache and the result differ in type")
    (past_k, k), (past_v, v) = keys.inputs, values.inputs
    (batch, heads, length, _), groups = q.shape, k.shape[1]
    if not isinstance(heads, int) or not isinstance(groups, int) or not groups or heads % groups:
        return Declined("the heads of the queries do not fall into groups of a fixed size")
    if not k.shape[:3] == v.shape[:3] == (batch, groups, length):
        return Declined("there is not one new key and value for each query")
    if root.shape[:3] != q.shape[:3]:
        return Declined("the mask may broadcast the queries")
    if _feeds([keys, values], [q, k, v, past_k, past_v, *masks], root):
        return Declined("an operand is computed from the present keys or values")
    fused = ops.CachedAttention(
        op.scale,
        softcap=cap,
        zero_nan_weights=op.zero_nan_weights,
        mask_overwrites=op.mask_overwrites,
        extras=("mask",) * len(masks),
    )
    result, present_k, present_v = fused(q, k, v, past_k, past_v, *masks)
    return {replaced: ops.transpose(result, 0, 2, 1, 3), keys: present_k, values: present_v}


def _is_appended(x: Value) -> bool:
    return isinstance(x.op, ops.Concat) and x.op.axis % 4 == 2 and len(x.inputs) == 2


def _unrepeated(x: Value) -> Value:
    """The heads that `x` has a run of copies of each of, or else `x`."""
    spread = _behind_views(x)
    if not isinstance(spread.op, ops.Broadcast | ops.Tile):
        return x
    single, own = spread.inputs[0], _behind_views(spread.inputs[0])
    if own.rank != 4 or (own.shape[0], *own.shape[2:]) != (x.shape[0], *x.shape[2:]):
        return x
    batch, groups, *matrix = own.shape
    members = dims.exact_quotient(x.shape[1], groups) if groups != 0 else None
    in_runs = (batch, groups, 1, *matrix), (batch, groups, members, *matrix)
    is_one_head = groups == 1 and (single.shape, spread.shape) == (own.shape, x.shape)
    return own if is_one_head or (single.shape, spread.shape) == in_runs else x


def _behind_views(x: Value) -> Value:
    while isinstance(x.op, VIEWS):
        x = x.inputs[0]
    return x


def _feeds(sources: Sequence[Value], targets: Sequence[Value], barrier: Value) -> bool:
    """Whether one of `targets` is computed from one of `sources`, other than through `barrier`."""
    reached, pending = set(sources), list(sources)
    while pending:
        outputs = {y for user in pending.pop().users for y in user.outputs} - reached - {barrier}
        reached |= outputs
        pending += outputs
    return not reached.isdisjoint(postorder(targets, _loose_inputs))


def _loose_inputs(x: Value) -> Sequence[Value]:
    """A value that a rule has just built stands for what it was built from."""
    return () if isinstance(x.call, StoredCall) else x.inputs


class _Heads(NamedTuple):
    """Queries or keys, as reshapes and transposes of `source` that keep each head in one piece."""

    source: Value
    moves: tuple[Value, ...]

    @staticmethod
    def of(x: Value) -> _Heads:
        moves: tuple[Value, ...] = ()
        depth = x.shape[-1]
        while isinstance(x.op, VIEWS) or (
            isinstance(x.op, ops.Transpose) and x.op.perm[-1] == x.rank - 1
        ):
            before = x.inputs[0]
            if (
                not before.rank
                or depth == 0
                or dims.exact_quotient(before.shape[-1], depth) is None
            ):
                break
            moves, x = (x, *moves), before
        return _Heads(x, moves)

    def moved(self, x: Value) -> Value:
        """Another tensor of the source's shape, after the same moves."""
        for move in self.moves:
            x = move.op(x) if isinstance(move.op, ops.Transpose) else in_shape(x, move.shape)
        return x

    def order(self) -> list[int] | None:
        """The one transpose that the moves amount to, if they do."""
        order = list(range(self.source.rank))
        for move in self.moves:
            if isinstance(move.op, ops.Transpose):
                if move.inputs[0].shape != tuple(self.source.shape[axis] for axis in order):
                    return None
                order = [order[axis] for axis in move.op.perm]
        result = self.moves[-1] if self.moves else self.source
        return order if result.shape == tuple(self.source.shape[axis] for axis in order) else None


@rule(ops.CachedAttention.of("q", "k", ..., bind="op"))
def absorb_rotation(
    root: Value, q: Value, k: Value, op: ops.CachedAttention
) -> Sequence[Value] | Declined | None:
    """CachedAttention applies RoPE to the queries and the new keys as it reads them."""
    if "cosines" in op.extras or q.shape[2] != k.shape[2]:
        return None
    queries, keys = _Heads.of(q), _Heads.of(k)
    for_q, for_k = as_rotation(queries.source), as_rotation(keys.source)
    if for_q is None or for_k is None:
        return None
    if "q_gain" in op.extras or "k_gain" in op.extras:
        return Declined("the rotation comes before the norm of the heads")
    order = queries.order()
    if order is None or order != keys.order():
        return Declined("the heads are regrouped after the rotation")
    if for_q[1:] != for_k[1:]:
        return Declined("the queries and the keys are rotated differently")
    operands = op.named(root.inputs)
    for name, factors in (("cosines", for_q.cosines), ("sines", for_q.sines)):
        table = permuted(for_q.table(factors), [*order, 4])
        if table.shape[1] != 1:
            return Declined("the angles differ from head to head")
        operands[name] = ops.squeeze(table, 1)
    operands |= {"q": queries.moved(for_q.operand), "k": keys.moved(for_k.operand)}
    return replace(op, interleaved=for_q.interleaved).on(operands)


@rule(ops.CachedAttention.of(..., bind="op"))
def absorb_head_norms(root: Value, op: ops.CachedAttention) -> Sequence[Value] | Declined | None:
    """CachedAttention normalizes each head of the queries and the new keys as it reads them."""
    operands, outcome = op.named(root.inputs), None
    epsilons: dict[str, Any] = {}
    for name in "qk":
        heads, depth = _Heads.of(operands[name]), operands[name].shape[3]
        norm = heads.source
        if not isinstance(norm.op, ops.RMSNorm) or f"{name}_gain" in operands:
            continue
        x, gain = norm.inputs
        is_of_heads = norm.op.axis % x.rank == x.rank - 1 and x.shape[-1] == depth
        if not is_of_heads or gain.shape != (depth,) or x.shape != norm.shape:
            outcome = Declined(f"{norm.node} is not a norm of each head with one gain for all")
            continue
        operands |= {name: heads.moved(x), f"{name}_gain": gain}
        epsilons[f"{name}_epsilon"] = norm.op.epsilon
    return replace(op, **epsilons).on(operands) if epsilons else outcome


fuse_cached_attention = RulePass(
    "fuse_cached_attention",
    [attend_over_cache, attend_over_cache_in_parts, absorb_rotation, absorb_head_norms],
    "Makes one op of attention over a KV cache, with its RoPE and the append to the cache.",
)
