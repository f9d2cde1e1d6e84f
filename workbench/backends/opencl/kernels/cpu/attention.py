"""Flash attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import (
    always_equal,
    ceil_div,
    computed,
    dynamic,
    varies,
)
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.matmul import batch_offset
from workbench.backends.opencl.kernels.cpu.operands import as_f32, as_words, finish_code
from workbench.backends.opencl.kernels.cpu.pairs import PAIR, on_pairs, pack_pairs
from workbench.backends.opencl.kernels.cpu.tasks import task_kernel, task_launch, vector_width
from workbench.backends.opencl.kernels.cpu.tiles import choose_tile
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.lowered_ops import MixedAttention
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import Layout

_FEW_VECTORS = 7
_MOST_DEPTH = 1024  # a task keeps a panel of queries and one of sums in private memory


@task_kernel(ops.Attention)
def attention_lanes(op: ops.Attention, site: Site) -> Launch | Declined:
    """Flash attention: one query a lane, and an online softmax, so no scores reach memory."""
    query, key, value, *masks = (as_f32(site, tensor) for tensor in site.inputs)
    return _unsuitable_heads(site) or _launch(op, site, query, key, value, masks, False)


@task_kernel(MixedAttention)
def attention_bf16(op: MixedAttention, site: Site) -> list[Launch] | Declined:
    """Flash attention on pairs of bf16. The softmax and the sums are in f32."""
    if declined := _unsuitable_heads(site):
        return declined
    query, key = (as_words(x, PAIR) or as_words(site.dense(x), PAIR) for x in site.inputs[:2])
    if query is None or key is None:
        return Declined("it needs heads of an even size")
    value, *masks = site.inputs[2:]
    *heads, keys, width = value.shape
    packing, packed = pack_pairs(site, value, width)
    value = TensorView.allocate(PAIR, (*heads, ceil_div(keys, 2), width))
    launch = _launch(op, site, query, key, replace(value, storage=packed.storage), masks, True)
    return [packing, on_pairs(launch, site.device)]


def _unsuitable_heads(site: Site) -> Declined | None:
    depths = site.inputs[0].shape[-1], site.inputs[2].shape[-1]
    if varies(*depths) or max(depths) > _MOST_DEPTH:
        return Declined(f"it needs heads of a fixed size, up to {_MOST_DEPTH}")
    return None


def _launch(
    op: ops.Attention,
    site: Site,
    query: TensorView,
    key: TensorView,
    value: TensorView,
    masks: Sequence[TensorView],
    has_pairs: bool,
) -> Launch:
    depth, value_depth = query.shape[-1], value.shape[-1]
    heads, queries, keys = site.output.shape[:-2], site.output.shape[-2], key.shape[-2]
    query = query.broadcast_to((*heads, queries, depth))
    width = vector_width(site.device)
    alone = 0 if has_pairs else _queries_alone(queries, width, key, value)
    # Left-over vectors of queries go one by one, which only among few costs much.
    is_few = not varies(queries) and width < queries - alone <= _FEW_VECTORS * width
    columns = queries - alone if is_few else dynamic(queries)
    tile = choose_tile(site, dynamic(keys), columns, most_vectors=4)
    reads = {"all_queries": query, "all_keys": key, "all_values": value}
    sizes = {"QUERIES": queries, "KEYS": keys, "ALONE": alone}
    code = finish_code(site, [site.output.rank - 1], tile.width)
    for name, tensor in (("QUERY", query), ("KEY", key), ("VALUE", value)):
        sizes[f"{name}_ROW_STRIDE"], sizes[f"{name}_COLUMN_STRIDE"] = tensor.strides[-2:]
        code.append(batch_offset(f"{name}_OFFSET", tensor, heads))
    if masks:
        reads["mask"] = mask = _by_query(site, masks[0]).broadcast_to((*heads, queries, keys))
        sizes["MASK_ROW_STRIDE"], sizes["MASK_COLUMN_STRIDE"] = mask.strides[-2:]
        code.append(batch_offset("MASK_OFFSET", mask, heads))
    panels, left_over = divmod(ceil_div(queries - alone, tile.width), tile.vectors)
    return task_launch(
        "attention",
        site.device,
        math.prod(heads) * (panels + left_over + alone),
        tile.width,
        {
            **tile.defines,
            **summing(keys),
            "PRIVATE_PANEL": True,
            "BF16": has_pairs,
            "DEPTH": depth,
            "VALUE_DEPTH": value_depth,
            "SCALE": float(op.scale),
            "MASKED": bool(masks),
            "ZERO_NAN_WEIGHTS": op.zero_nan_weights,
            "MASK_OVERWRITES": op.mask_overwrites,
            "SWAMPING": op.SWAMPING,
        },
        reads=reads,
        sizes=sizes,
        code=code,
    )


def _by_query(site: Site, mask: TensorView) -> TensorView:
    """A constant mask is packed with its queries side by side, as the lanes read it."""
    if not mask.is_constant or mask.rank < 2 or 0 in mask.strides[-2:] or 1 in mask.shape[-2:]:
        return mask
    order = (*range(mask.rank - 2), mask.rank - 1, mask.rank - 2)
    return site.arranged(mask, Layout("by query", order))


def _queries_alone(queries: int, width: int, key: TensorView, value: TensorView) -> int:
    """How many of the last queries go one by one, because they would leave most lanes idle."""
    if not (always_equal(key.strides[-1], 1) and always_equal(value.strides[-1], 1)):
        return 0
    return computed(_few_left_over, queries, width)


def _few_left_over(queries: int, width: int) -> int:
    last = queries % width
    return last if last <= width // 4 else 0
