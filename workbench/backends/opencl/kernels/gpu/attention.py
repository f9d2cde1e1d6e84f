"""Flash attention: one pass over the keys, with no matrix of scores in memory."""

from __future__ import annotations

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, round_up
from workbench.backends.opencl.kernels.gpu.heads import AnyAttention, Heads, for_both_attentions
from workbench.backends.opencl.kernels.gpu.occupancy import (
    FLOATS_AND_BF16,
    beyond_limits,
    gpu_kernel,
    items_to_fill,
    largest_group,
    typical,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site

_ACROSS = 16
_DOWN = 8
_MOST_SUMS_AN_ITEM = 32


@for_both_attentions(gpu_kernel, priority=Priority.GOOD, dtypes=FLOATS_AND_BF16)
def attention_tiled(op: AnyAttention, site: Site) -> list[Launch] | Declined:
    """A work-group holds a tile of queries in local memory, and streams keys and values past it."""
    heads, device = Heads.of(op, site), site.device
    if isinstance(heads, Declined):
        return heads
    down = min(_DOWN, max(1, largest_group(device) // _ACROSS))
    group = down * _ACROSS

    def refusal(item_queries: int, keys: int) -> Declined | None:
        return beyond_limits(device, group, _local_floats(heads, down * item_queries, keys))

    def suits(item_queries: int, keys: int) -> bool:
        sums = item_queries * ceil_div(heads.columns, _ACROSS)
        fills = 2 * heads.typical_tiles(down * item_queries) * group >= items_to_fill(device)
        is_used = typical([heads.queries]) > down * item_queries // 2
        is_worthwhile = item_queries == 1 or (fills and is_used and sums <= _MOST_SUMS_AN_ITEM)
        return is_worthwhile and refusal(item_queries, keys) is None

    shapes = [(4, 64), (4, 32), (2, 64), (2, 32), (1, 64), (1, 32)]
    item_queries, keys = next((shape for shape in shapes if suits(*shape)), (1, 16))
    item_queries = site.option("queries", item_queries, (1, 2, 4))
    keys = site.option("keys", keys, (16, 32, 64))
    defines = {"ACROSS": _ACROSS, "ITEM_QUERIES": item_queries, "TILE_KEYS": keys}
    return refusal(item_queries, keys) or heads.launches(
        "gpu/attention_tiled.cl", down * item_queries, group, defines, group=(group,)
    )


def _local_floats(heads: Heads, queries: int, keys: int) -> int:
    """The sizes of the arrays in `gpu/attention_tiled.cl`."""
    pitch = 4 * (ceil_div(heads.depth, 4) | 1)
    stream = keys * max(pitch, round_up(heads.columns, _ACROSS))
    return stream + queries * (pitch + keys + 4 + _ACROSS)
