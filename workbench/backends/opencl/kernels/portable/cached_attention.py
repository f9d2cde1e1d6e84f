"""Attention over a KV cache on any device, and what the tuned kernels for it share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen import element_types
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import computed
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Declined, Site, kernel
from workbench.ir import Types

_MOST_DEPTH = 1024  # a work-item keeps a head's sums in private memory

APPENDING = ("new_k", "new_v", "past_k", "past_v", "k_gain", "cosines", "sines", "starts", "ends")
"""The operands that filling the cache reads."""
POSITIONING = ("new_q", "q_gain", "cosines", "sines")
"""Those that make the queries ready."""
WEIGHING = ("starts", "ends", "mask", "sinks")
"""Those that attention reads besides the queries and the cache."""


def check_heads(op: ops.CachedAttention, inputs: Types) -> str | None:
    q, k, v = inputs[:3]
    if not all(isinstance(n, int) for n in (q.shape[1], k.shape[1], k.shape[3], v.shape[3])):
        return "the heads are not of a fixed number and size"
    if not all(n in range(1, _MOST_DEPTH + 1) for n in (k.shape[3], v.shape[3])):
        return f"it takes heads of up to {_MOST_DEPTH} elements"
    return None


def refusal(site: Site) -> Declined | None:
    """Why the kernels cannot run the op at these extents, if they cannot."""
    q, k = site.inputs[:2]
    if k.shape[2] != q.shape[2]:
        return Declined("there is not one new key for each query")
    others = site.inputs[5:]  # a past may be empty
    return Declined("an operand is empty") if any(x.size == 0 for x in (q, *others)) else None


def operands(op: ops.CachedAttention, site: Site, names: Sequence[str]) -> dict[str, TensorView]:
    """Those of `names` that the node has, broadcast in full, but for a past that is in place."""
    given = op.named(site.inputs)
    given |= {f"new_{name}": given[name] for name in "qkv"}  # kernels use these letters for indices
    batch, heads, length, _ = given["q"].shape
    gains, table = given["k"].shape[3:], (batch, length, 2)
    leading = {"cosines": table, "sines": table, "mask": (batch, heads, length)}
    shapes = {"q_gain": gains, "k_gain": gains, "sinks": (heads,)}
    in_place = {name for name, n in (("past_k", 1), ("past_v", 2)) if site.is_in_place(n)}
    found = {}
    for name in (name for name in names if name in given and name not in in_place):
        x = site.dense(given[name]) if given[name].block else given[name]
        shape = (*leading[name], *(x.shape[-1:] or (1,))) if name in leading else shapes.get(name)
        found[name] = x if shape is None else x.broadcast_to(shape)
    return found


def launch_fields(
    op: ops.CachedAttention,
    site: Site,
    reads: Mapping[str, TensorView],
    writes: Mapping[str, TensorView],
    sizes: Mapping[str, int] = {},
    defines: Mapping[str, int | float | str] = {},
) -> dict[str, Any]:
    """The arguments of `Launch` for a file that includes common/cached_attention.cl.

    A tensor `x` gets the macro `X_AT`, from an index on each of its axes to an offset. `reads` must
    have the op's `starts` and `ends`.
    """
    given, wide = op.named(site.inputs), site.output.dtype.widened
    q, k, v, past_k = site.inputs[:4]
    numbers = {
        "SCALE": op.scale,
        "SOFTCAP": op.softcap,
        "Q_EPSILON": op.q_epsilon,
        "K_EPSILON": op.k_epsilon,
        "SWAMPING": ops.Attention.SWAMPING,
    }
    optional = ("starts", "q_gain", "k_gain", "mask", "sinks")
    own_defines = {
        **{name: element_types.literal(number, wide) for name, number in numbers.items()},
        **{f"HAS_{name.upper()}": name in reads for name in optional},
        "HEADS": q.shape[1],
        "GROUPS": k.shape[1],
        "MEMBERS": q.shape[1] // k.shape[1],
        "DEPTH": k.shape[3],
        "VALUE_DEPTH": v.shape[3],
        "PAIRS": given["cosines"].shape[3] if "cosines" in reads else 0,
        "INTERLEAVED": op.interleaved,
        "CAUSAL": op.causal,
        "WINDOW": op.window,
        "ZERO_NAN_WEIGHTS": op.zero_nan_weights,
        "MASK_OVERWRITES": op.mask_overwrites,
        "K_IN_PLACE": site.is_in_place(1),
        "V_IN_PLACE": site.is_in_place(2),
    }
    own_sizes = {"LENGTH": q.shape[2], "PAST": past_k.shape[2], "SLOTS": site.outputs[1].shape[2]}
    if "mask" in reads:
        own_sizes["MASK_COLUMNS"] = reads["mask"].shape[3]
    return {
        "reads": reads,
        "writes": writes,
        "sizes": {**own_sizes, **sizes},
        "defines": {**own_defines, **defines},
        "code": [
            offset_macro(f"{name.upper()}_AT", x, {f"i{axis}": [axis] for axis in range(x.rank)})
            for name, x in {**reads, **writes}.items()
        ],
        "fault": "a sequence's start is outside the slots of its past" if op.overwrites else None,
    }


def present(site: Site) -> dict[str, TensorView]:
    return {"present_k": site.outputs[1], "present_v": site.outputs[2]}


def appended(op: ops.CachedAttention, site: Site) -> tuple[Launch, TensorView]:
    """A launch that fills the present keys and values, and the dense queries that it readies."""
    (batch, heads, length, _), k, v = site.inputs[0].shape, site.inputs[1], site.inputs[2]
    queries = site.scratch(site.output.dtype.widened, (batch, heads, length, k.shape[3]))
    reads = operands(op, site, (*APPENDING, *POSITIONING))
    is_in_place = site.is_in_place(1) and site.is_in_place(2)
    slots = length if is_in_place else computed(max, length, site.outputs[1].shape[2])
    work = (max(k.shape[3], v.shape[3]), slots, batch * (k.shape[1] + heads))
    fields = launch_fields(op, site, reads, {**present(site), "queries": queries})
    return Launch("portable/append_to_cache.cl", work=work, **fields), queries


@kernel(ops.CachedAttention, check=check_heads, any_layout=True, takes_empty=True)
def cached_attention(op: ops.CachedAttention, site: Site) -> list[Launch] | Declined:
    """One launch fills the cache, and in the next a work-item takes a query through the keys."""
    if declined := refusal(site):
        return declined
    append, queries = appended(op, site)
    reads = {"queries": queries, **present(site), **operands(op, site, WEIGHING)}
    fields = launch_fields(op, site, reads, {"y": site.output})
    return [append, Launch("portable/attend_to_cache.cl", work=queries.shape[2::-1], **fields)]
