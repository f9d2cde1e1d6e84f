"""Flash attention."""

from __future__ import annotations

import math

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
from workbench.backends.opencl.kernels.cpu.operands import as_f32, finish_code
from workbench.backends.opencl.kernels.cpu.tasks import task_kernel, task_launch
from workbench.backends.opencl.kernels.cpu.tiles import choose_tile
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Declined, Site

_MOST_DEPTH = 1024  # a task keeps a panel of queries and one of sums in private memory


@task_kernel(ops.Attention)
def attention_lanes(op: ops.Attention, site: Site) -> Launch | Declined:
    """Flash attention: one query a lane, and an online softmax, so no scores reach memory."""
    query, key, value, *masks = (as_f32(site, tensor) for tensor in site.inputs)
    depth, value_depth = query.shape[-1], value.shape[-1]
    if varies(depth, value_depth) or max(depth, value_depth) > _MOST_DEPTH:
        return Declined(f"it needs heads of a fixed size, up to {_MOST_DEPTH}")
    heads, queries, keys = site.output.shape[:-2], site.output.shape[-2], key.shape[-2]
    query = query.broadcast_to((*heads, queries, depth))
    # Left-over vectors of queries go one by one, so their number need not shape the tile.
    tile = choose_tile(site, dynamic(keys), dynamic(queries), most_vectors=4)
    reads = {"all_queries": query, "all_keys": key, "all_values": value}
    alone = _queries_alone(queries, tile.width, key, value)
    sizes = {"QUERIES": queries, "KEYS": keys, "ALONE": alone}
    code = finish_code(site, [site.output.rank - 1], tile.width)
    for name, tensor in (("QUERY", query), ("KEY", key), ("VALUE", value)):
        sizes[f"{name}_ROW_STRIDE"], sizes[f"{name}_COLUMN_STRIDE"] = tensor.strides[-2:]
        code.append(batch_offset(f"{name}_OFFSET", tensor, heads))
    if masks:
        reads["mask"] = mask = masks[0].broadcast_to((*heads, queries, keys))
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


def _queries_alone(queries: int, width: int, key: TensorView, value: TensorView) -> int:
    """How many of the last queries go one by one, because they would leave most lanes idle."""
    if not (always_equal(key.strides[-1], 1) and always_equal(value.strides[-1], 1)):
        return 0
    return computed(_few_left_over, queries, width)


def _few_left_over(queries: int, width: int) -> int:
    last = queries % width
    return last if last <= width // 4 else 0
