"""Attention over a KV cache, as one op. Tensors are (batch, heads, length, depth) here."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from workbench.ir import (
    Dim,
    DType,
    FusedOp,
    MultiOutputOp,
    TensorType,
    Types,
    Value,
    constant,
    dims,
    require,
)
from workbench.ir.op import Cost
from workbench.ir.types import may_equal, same_dim, same_dtype
from workbench.ops.arithmetic import maximum, minimum
from workbench.ops.arrangement import as_scalar, extent_of, positions
from workbench.ops.elementwise import FLOATS, require_kind
from workbench.ops.indexing import gather, gather_nd
from workbench.ops.linear import MatMul
from workbench.ops.logic import convert, is_nan, select, widened
from workbench.ops.movement import concat, transpose
from workbench.ops.nn.activation import tanh
from workbench.ops.nn.normalization import Attention, rms_norm, softmax
from workbench.ops.operands import optional
from workbench.ops.reduction import Max
from workbench.ops.shapes import Iota, broadcast_to, known_or_new, reshape

Operand = TypeVar("Operand")

_REQUIRED = ("q", "k", "v", "past_k", "past_v")
_OPTIONAL = ("total", "starts", "ends", "q_gain", "k_gain", "cosines", "sines", "mask", "sinks")
_TOGETHER = ({"total", "starts", "ends"}, {"cosines", "sines"})


class CachedAttention(MultiOutputOp, FusedOp):
    """Appends new keys and values to a KV cache, and attends over it with grouped queries.

    q is (batch, heads, length, depth). k, v, past_k and past_v have fewer heads, each shared by a
    run of the queries' heads. The outputs are the result, as (batch, length, heads, depth), and
    the present keys and values. `extras` names the optional operands that follow, in this order:

    - `total`, `starts` and `ends`: row b keeps its past up to `starts[b]`, then has the new entries
      and then zeros, `total` in all or as many as the past has. Keys from `ends[b]` on are hidden.
      If there are no new entries, the past is kept up to `ends[b]`. Without these three, the
      present is the whole past and then the new entries.
    - `q_gain`, `k_gain`: the gains of an RMSNorm over each head of q, and of k.
    - `cosines` and `sines`, for RoPE on q and k after those norms. See `rotated`.
    - `mask` is added to the scores, (batch, heads, length, keys), as in `Attention`.
    - `sinks` has one more score for each head, whose weight goes to no key.

    Query i stands in slot start + i. With `causal` it sees no later slot, and with a `window` no
    slot that many or more before its own. If that and `ends` leave it no key, it gives zeros. A
    `softcap` c turns each scaled score s into c * tanh(s / c), before the mask. Kernels skip hidden
    keys, so a NaN in one may not show.
    """

    family = "attention"
    compute_bound = True
    scale: float = 1.0
    causal: bool = False
    window: int = 0
    softcap: float = 0.0
    interleaved: bool = False
    q_epsilon: float = 1e-6
    k_epsilon: float = 1e-6
    zero_nan_weights: bool = False
    mask_overwrites: bool = False
    extras: tuple[str, ...] = ()

    @property
    def shape_operands(self) -> tuple[int, ...]:
        return (len(_REQUIRED),) if "total" in self.extras else ()

    @property
    def extends(self) -> Mapping[int, int]:
        return {1: 3, 2: 4}

    @property
    def overwrites(self) -> bool:
        return "starts" in self.extras

    def named(self, operands: Sequence[Operand]) -> dict[str, Operand]:
        names = (*_REQUIRED, *self.extras)
        require(len(operands) == len(names), f"its operands are {', '.join(names)}")
        return dict(zip(names, operands, strict=True))

    def on(self, operands: Mapping[str, Any]) -> tuple[Value, ...]:
        """Apply it to operands by name, which set `extras`. One that is None is left out."""
        extras = tuple(name for name in _OPTIONAL if operands.get(name) is not None)
        return replace(self, extras=extras)(*(operands[name] for name in (*_REQUIRED, *extras)))

    def output_dtypes(self, *inputs: TensorType) -> Sequence[DType]:
        return [inputs[0].dtype] * 3

    def infer(self, *inputs: TensorType) -> Types:
        self._check_attributes()
        given = self.named(inputs)
        q, k, v, past_k, past_v = inputs[: len(_REQUIRED)]
        dtype = same_dtype(q, k, v, past_k, past_v)
        require_kind(dtype, FLOATS)
        require(
            all(given[name].rank == 4 for name in _REQUIRED), "q, k, v and the past need 4 axes"
        )
        batch, heads, length, depth = q.shape
        groups, width = k.shape[1], same_dim(v.shape[3], past_v.shape[3], "the values' depths")
        for x in (k, v, past_k, past_v):
            batch = same_dim(batch, x.shape[0], "the batches")
            groups = same_dim(groups, x.shape[1], "the heads of keys and values")
        for x in (k, past_k):
            depth = same_dim(depth, x.shape[3], "the depths of queries and keys")
        if isinstance(heads, int) and isinstance(groups, int):
            require(
                groups > 0 and heads % groups == 0, f"{heads} heads do not make {groups} groups"
            )
        same_dim(k.shape[2], v.shape[2], "the numbers of new keys and values")
        same_dim(past_k.shape[2], past_v.shape[2], "the numbers of past keys and values")
        if "total" in given:
            require(len(given["total"].entries) == 1, "`total` must be one number")
            keys = values = dims.maximum(*known_or_new(given["total"].entries), past_k.shape[2])
        else:
            keys, values = past_k.shape[2] + k.shape[2], past_v.shape[2] + v.shape[2]
        _check_extras(given, batch, heads, length, depth, keys)
        return [
            TensorType(dtype, (batch, length, heads, width)),
            TensorType(dtype, (batch, groups, keys, depth)),
            TensorType(dtype, (batch, groups, values, width)),
        ]

    def _check_attributes(self) -> None:
        in_order = tuple(name for name in _OPTIONAL if name in self.extras)
        require(self.extras == in_order, f"`extras` must be some of {_OPTIONAL}, in that order")
        for names in _TOGETHER:
            is_whole = names.issubset(self.extras) or names.isdisjoint(self.extras)
            require(is_whole, f"it needs all of {sorted(names)}, or none")
        require(self.window >= 0 and self.softcap >= 0, "a window or a cap cannot be negative")

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        given = self.named(arrays)
        if "starts" in given:
            past = given["past_k"].shape[2]
            fits = np.all((given["starts"] >= 0) & (given["starts"] <= past))
            require(bool(fits), f"a sequence's start is outside the {past} slots of its past")
        return super().evaluate(*arrays)

    def decompose(self, *inputs: Value) -> Sequence[Value]:
        given = self.named(inputs)
        q, keys, values, is_seen = self._appended(given)
        wide_k, wide_v = (repeated_heads(widened(x), q.shape[1]) for x in (keys, values))
        if self.softcap or "sinks" in given:
            result = self._weighed(given, q, wide_k, is_seen)[1] @ wide_v
        else:
            mask = self._mask(given, keys)
            if is_seen is not None:
                mask = select(is_seen, 0.0 if mask is None else mask, constant(-np.inf, q.dtype))
            attend = Attention(self.scale, self.zero_nan_weights, self.mask_overwrites)
            result = attend(q, wide_k, wide_v, *optional(mask))
        if is_seen is not None and "ends" in given:
            result = select(Max((-1,), keep_dims=True)(is_seen), result, 0)
        return transpose(convert(result, keys.dtype), 0, 2, 1, 3), keys, values

    def scores_and_weights(self, *inputs: Value) -> tuple[Value, Value]:
        """What goes into the softmax, with 0 for the hidden keys, and what comes out of it."""
        given = self.named(inputs)
        q, keys, _, is_seen = self._appended(given)
        wide_k = repeated_heads(widened(keys), q.shape[1])
        scores, weights = self._weighed(given, q, wide_k, is_seen)
        return scores if is_seen is None else select(is_seen, scores, 0), weights

    def _appended(self, given: Mapping[str, Value]) -> tuple[Value, Value, Value, Value | None]:
        """The widened queries, the present keys and values, and which keys each query sees."""
        q, k, v, past_k, past_v = (given[name] for name in _REQUIRED)
        q = self._positioned(given, q, given.get("q_gain"), self.q_epsilon)
        if k.shape[2] != 0:
            k = convert(self._positioned(given, k, given.get("k_gain"), self.k_epsilon), k.dtype)
        if "total" in given:
            total = convert(as_scalar(given["total"]), DType.i64)
            slots = Iota()(maximum(total, extent_of(past_k, 2)))
            start, ends = given["starts"][:, None], given["ends"][:, None]
            kept = start if k.shape[2] == q.shape[2] else select(extent_of(k, 2) > 0, start, ends)
            keys, values = _inserted(past_k, k, slots, kept), _inserted(past_v, v, slots, kept)
            start, is_seen = start[:, None, None], slots < ends[:, None, None]
        else:
            keys, values = concat([past_k, k], 2), concat([past_v, v], 2)
            slots, start, is_seen = positions(keys, 2)[:, 0], extent_of(past_k, 2), None
        ages = start + positions(q, 2) - slots
        for applies, allowed in ((self.causal, ages >= 0), (self.window, ages < self.window)):
            if applies:
                is_seen = allowed if is_seen is None else allowed & is_seen
        return q, keys, values, is_seen

    def _positioned(
        self, given: Mapping[str, Value], x: Value, gain: Value | None, epsilon: float
    ) -> Value:
        x = widened(x)
        if gain is not None:
            x = rms_norm(x, gain, epsilon=epsilon)
        if "cosines" not in given:
            return x
        cosines, sines = (convert(given[name], x.dtype) for name in ("cosines", "sines"))
        return rotated(x, cosines, sines, self.interleaved)

    def _mask(self, given: Mapping[str, Value], keys: Value) -> Value | None:
        if "mask" not in given:
            return None
        mask = convert(given["mask"], keys.dtype.widened)
        if "total" not in given or mask.rank == 0:
            return mask
        # It needs no columns for the unused end of a long cache.
        return gather(mask, minimum(positions(keys, 2)[:, 0], extent_of(mask, -1) - 1), -1)

    def _weighed(
        self, given: Mapping[str, Value], q: Value, keys: Value, is_seen: Value | None
    ) -> tuple[Value, Value]:
        scores = MatMul(transpose_b=True)(q, keys) * self.scale
        if self.softcap:
            scores = tanh(scores / self.softcap) * self.softcap
        if (mask := self._mask(given, keys)) is not None:
            scores = scores + mask
            if self.mask_overwrites:
                scores = select(mask <= Attention.SWAMPING, mask, scores)
        seen = scores if is_seen is None else select(is_seen, scores, -np.inf)
        if "sinks" in given:
            column = convert(given["sinks"], seen.dtype).reshape(-1, 1, 1)
            column = broadcast_to(column, (*seen.shape[:3], 1), seen)
            weights = softmax(concat([column, seen], -1))[..., 1:]
        else:
            weights = softmax(seen)
        return scores, select(is_nan(weights), 0, weights) if self.zero_nan_weights else weights

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        batch, heads, length, depth = inputs[0].shape
        keys = self._keys_in_use(inputs, outputs)
        width = dims.minimum(keys, self.window) if self.window and self.causal else keys
        # A causal query sees fewer keys than the last one only while its window is not full.
        rising = dims.maximum(dims.minimum(length - 1 - (keys - width), width), 0)
        twice_the_pairs = 2 * length * width - (rising * (rising + 1) if self.causal else 0)
        return batch * heads * twice_the_pairs * (depth + inputs[2].shape[3])

    def cost(self, inputs: Types, outputs: Types) -> Cost:
        """With the cache updated in place: its visible slots are read, and the new ones written."""
        q, k, v, _, _, *extras = inputs
        past = dims.maximum(self._keys_in_use(inputs, outputs) - k.shape[2], 0)
        if self.window:
            past = dims.minimum(past, self.window - 1)
        slot = k.shape[0] * k.shape[1] * (k.shape[3] + v.shape[3]) * k.dtype.itemsize
        moved = sum((t.nbytes for t in (q, k, v, *extras, outputs[0], k, v)), start=past * slot)
        return Cost(self.flops(inputs, outputs), moved)

    def _keys_in_use(self, inputs: Types, outputs: Types) -> Dim:
        total = self.named(inputs)["total"].entries[0] if "total" in self.extras else None
        return outputs[1].shape[2] if total is None else total


def _check_extras(
    given: Mapping[str, TensorType], batch: Dim, heads: Dim, length: Dim, depth: Dim, keys: Dim
) -> None:
    for name, x in given.items():
        if name in ("starts", "ends"):
            fits = x.dtype is DType.i64 and x.rank == 1 and may_equal(x.shape[0], batch)
            require(fits, f"`{name}` needs an i64 for each row of the batch")
        elif name in ("q_gain", "k_gain", "sinks"):
            wanted = heads if name == "sinks" else depth
            require(x.rank == 1 and _stretches(x, (wanted,)), f"`{name}` needs {wanted} elements")
        elif name in ("cosines", "sines"):
            half = given["cosines"].shape[-1] if given["cosines"].rank else 0
            fits = x.rank == 4 and x.shape[3] == half and _stretches(x, (batch, length, 2, half))
            require(fits, f"`{name}` must broadcast to (batch, length, 2, pairs)")
            fits = isinstance(half, int) and dims.is_at_most(2 * half, depth) is not False
            require(fits, f"{half} pairs do not fit a depth of {depth}")
        elif name == "mask":
            columns = x.shape[-1] if x.rank and "total" in given else keys
            scores = (batch, heads, length, columns)
            require(_stretches(x, scores), f"the mask does not broadcast to {scores}")
        if name not in ("total", "starts", "ends"):
            require_kind(x.dtype, FLOATS)


def _stretches(x: TensorType, shape: Sequence[Dim]) -> bool:
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    return x.rank <= len(shape) and all(may_equal(a, 1) or may_equal(a, b) for a, b in pairs)


def _inserted(past: Value, new: Value, slots: Value, start: Value) -> Value:
    """Each row's past up to its `start`, then the new entries, then zeros."""
    is_past, is_used = slots < start, slots < start + extent_of(new, 2)
    source = select(is_past, slots, slots - start + extent_of(past, 2))
    entries = slots_of(concat([past, new], 2), select(is_used, source, 0))
    return select(is_used[:, None, :, None], entries, 0.0)


def slots_of(cache: Value, slots: Value) -> Value:
    """The entries of all heads that `slots`, (batch, count), lists for each row."""
    shape = (slots.shape[0], cache.shape[1], slots.shape[1], 1)
    return gather_nd(cache, broadcast_to(slots[:, None, :, None], shape, cache), 2)


def repeated_heads(x: Value, heads: Any) -> Value:
    """Each head of keys or values, once for each of the heads of queries that share it."""
    batch, own, *rest = x.shape
    if own in (1, heads):
        return x
    spread = broadcast_to(x[:, :, None], (batch, own, heads // own, *rest))
    return reshape(spread, batch, heads, *rest)


def rotated(x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """RoPE. The tables broadcast to (batch, length, 2, pairs): a factor for each member of a pair.

    Pair j is (a, b) = (x[j], x[j + pairs]), or (x[2j], x[2j + 1]) if `interleaved`. It becomes
    (a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]). Any further elements of a head stay.
    """
    half = cosines.shape[3]
    assert isinstance(half, int)
    (cos_a, cos_b), (sin_a, sin_b) = map(_for_members, (cosines, sines))
    if interleaved:
        a, b = x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2]
    else:
        a, b = x[..., :half], x[..., half : 2 * half]
    parts = [a * cos_a - b * sin_a, b * cos_b + a * sin_b]
    if interleaved:
        pairs = concat([part[..., None] for part in parts], -1)
        parts = [reshape(pairs, *pairs.shape[:3], 2 * half)]
    return concat(parts if x.shape[3] == 2 * half else [*parts, x[..., 2 * half :]], -1)


def _for_members(table: Value) -> tuple[Value, Value]:
    factors = transpose(table, 0, 2, 1, 3)  # the members now stand where x has its heads
    return (factors, factors) if table.shape[2] == 1 else (factors[:, :1], factors[:, -1:])


def cached_attention(
    q: Value,
    k: Value,
    v: Value,
    past_k: Value,
    past_v: Value,
    *,
    mask: Any = None,
    cosines: Any = None,
    sines: Any = None,
    scale: float | None = None,
    causal: bool = True,
    window: int = 0,
    softcap: float = 0.0,
    interleaved: bool = False,
) -> tuple[Value, ...]:
    """The result, and the present keys and values. `scale` defaults to 1 / sqrt(depth)."""
    if scale is None:
        depth = q.shape[-1]
        require(isinstance(depth, int), "attention needs a `scale` when the depth is symbolic")
        scale = 1 / math.sqrt(depth)  # type: ignore[arg-type]
    operands = dict(zip(_REQUIRED, (q, k, v, past_k, past_v), strict=True))
    op = CachedAttention(scale, causal, window, softcap, interleaved)
    return op.on(operands | {"mask": mask, "cosines": cosines, "sines": sines})
