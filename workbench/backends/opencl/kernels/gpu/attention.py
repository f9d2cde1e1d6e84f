"""Flash attention: one pass over the keys, with no matrix of scores in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, round_up, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    gpu_kernel,
    items_to_fill,
    largest_group,
    typical,
)
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site

WIDEST_HEAD = 256  # more sums than this would not fit in the registers of either family

_ACROSS = 16
_DOWN = 8
_MOST_SUMS_AN_ITEM = 32


@dataclass(frozen=True)
class Heads:
    """The operands of an Attention, broadcast over all heads, as both GPU families read them."""

    op: ops.Attention
    site: Site
    operands: dict[str, TensorView]
    queries: int
    depth: int
    columns: int

    @staticmethod
    def of(op: ops.Attention, site: Site) -> Heads | Declined:
        *batch, queries, columns = site.output.shape
        keys, depth = site.inputs[2].shape[-2], site.inputs[0].shape[-1]
        if varies(depth, columns):
            return Declined("the size of a head changes from call to call")
        if max(depth, columns) > WIDEST_HEAD:
            return Declined(f"a head has more than {WIDEST_HEAD} features")
        shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, columns)}
        named = zip((shapes | {"mask": (queries, keys)}).items(), site.inputs, strict=False)
        operands = {name: x.broadcast_to((*batch, *shape)) for (name, shape), x in named}
        return Heads(op, site, operands, queries, depth, columns)

    @property
    def keys(self) -> int:
        return self.operands["v"].shape[-2]

    def typical_tiles(self, tile_queries: int) -> int:
        heads = typical(self.site.output.shape[:-2], 1)
        return heads * ceil_div(typical([self.queries]), tile_queries)

    def launch(
        self, file: str, tile_queries: int, items: int, defines: Mapping[str, int], **fields: Any
    ) -> Launch:
        """A launch with `items` work-items for each tile of queries."""
        output = self.site.output
        batches, rank = math.prod(output.shape[:-2]), output.rank
        coordinates = {"batch": range(rank - 2), "row": [rank - 2], "column": [rank - 1]}
        code = [offset_macro(f"{n.upper()}_AT", x, coordinates) for n, x in self.operands.items()]
        return Launch(
            file,
            work=(batches * ceil_div(self.queries, tile_queries) * items,),
            reads=self.operands,
            sizes={
                "BATCHES": batches,
                "QUERIES": self.queries,
                "KEYS": self.keys,
            },
            defines={
                "DEPTH": self.depth,
                "COLUMNS": self.columns,
                "SCALE": float(self.op.scale),
                "ZERO_NAN_WEIGHTS": self.op.zero_nan_weights,
                "MASK_OVERWRITES": self.op.mask_overwrites,
                "SWAMPING": self.op.SWAMPING,
                "TILE_QUERIES": tile_queries,
                **summing(self.keys),
                **defines,
            },
            code=[*code, self.site.store("STORE_RESULT", coordinates)],
            **fields,
        )


@gpu_kernel(ops.Attention, priority=Priority.GOOD)
def attention_tiled(op: ops.Attention, site: Site) -> Launch | Declined:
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
    return refusal(item_queries, keys) or heads.launch(
        "gpu/attention_tiled.cl", down * item_queries, group, defines, group=(group,)
    )


def _local_floats(heads: Heads, queries: int, keys: int) -> int:
    """The sizes of the arrays in `gpu/attention_tiled.cl`."""
    pitch = 4 * (ceil_div(heads.depth, 4) | 1)
    stream = keys * max(pitch, round_up(heads.columns, _ACROSS))
    return stream + queries * (pitch + keys + 4 + _ACROSS)
