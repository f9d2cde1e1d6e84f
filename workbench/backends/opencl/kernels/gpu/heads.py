"""Attention, with or without a KV cache, as the flash attention kernels of the GPUs see it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, computed, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu.occupancy import items_to_fill, largest_group, typical
from workbench.backends.opencl.kernels.portable import cached_attention as cache
from workbench.backends.opencl.kernels.sums import LONGEST_PLAIN_SUM, summing
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import DType

WIDEST_HEAD = 256  # more sums than this would not fit in the registers of either family

_LEAST_SPLIT_KEYS = 64
_MOST_SPLITS = 32

AnyAttention = ops.Attention | ops.CachedAttention


def for_both_attentions(register: Callable[..., Any], *others: type, **options: Any) -> Any:
    """Registers one candidate for Attention, the `others` of its kind, and CachedAttention."""
    plain = register((ops.Attention, *others), **options)
    cached = register(ops.CachedAttention, check=cache.check_heads, takes_empty=True, **options)

    def both(lower: Any) -> Any:
        cached(lower)
        return plain(lower)

    return both


@dataclass(frozen=True)
class Heads:
    """Batches of queries, keys and values. Each is read as `Q_AT(batch, row, column)` is."""

    op: Any
    site: Site
    operands: dict[str, TensorView]
    batch_shape: tuple[int, ...]
    queries: int
    keys: int
    depth: int
    columns: int

    @staticmethod
    def of(op: AnyAttention, site: Site) -> Heads | Declined:
        depth, columns = site.inputs[0].shape[-1], site.inputs[2].shape[-1]
        if varies(depth, columns):
            return Declined("the size of a head changes from call to call")
        if max(depth, columns) > WIDEST_HEAD:
            return Declined(f"a head has more than {WIDEST_HEAD} features")
        if isinstance(op, ops.CachedAttention):
            return cache.refusal(site) or _CacheHeads.of_cache(op, site)
        *batch, queries, _ = site.output.shape
        keys = site.inputs[2].shape[-2]
        shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, columns)}
        named = zip((shapes | {"mask": (queries, keys)}).items(), site.inputs, strict=False)
        operands = {name: x.broadcast_to((*batch, *shape)) for (name, shape), x in named}
        return Heads(op, site, operands, tuple(batch), queries, keys, depth, columns)

    @property
    def summing(self) -> dict[str, int]:
        return summing(self.keys)

    def typical_tiles(self, tile_queries: int) -> int:
        return typical(self.batch_shape, 1) * ceil_div(typical([self.queries]), tile_queries)

    def launches(
        self,
        file: str,
        tile_queries: int,
        items: int,
        defines: Mapping[str, Any],
        staging: Mapping[str, Launch] = {},
        sizes: Mapping[str, int] = {},
        **fields: Any,
    ) -> list[Launch]:
        """With `items` work-items for each tile of queries.

        Each of `staging` runs first, and the kernel reads what it staged under that name.
        """
        batches = math.prod(self.batch_shape)
        launch = Launch(
            file,
            work=(batches * ceil_div(self.queries, tile_queries) * items,),
            reads=self.operands | {name: x.writes["staged"] for name, x in staging.items()},
            sizes={"BATCHES": batches, "QUERIES": self.queries, **sizes},
            defines={
                "COLUMNS": self.columns,
                "TILE_QUERIES": tile_queries,
                **self.summing,
                **defines,
            },
            code=[
                offset_macro(f"{name.upper()}_AT", x, self._coordinates(x))
                for name, x in self.operands.items()
            ],
            **fields,
        )
        return self._completed(list(staging.values()), launch)

    def _coordinates(self, x: TensorView) -> dict[str, Any]:
        batch_rank, last = len(self.batch_shape), x.rank - 1
        return {"batch": range(batch_rank), "row": range(batch_rank, last), "column": [last]}

    def _completed(self, staging: list[Launch], launch: Launch) -> list[Launch]:
        """Add what depends on the op to a launch."""
        op, site = self.op, self.site
        defines = {
            "DEPTH": self.depth,
            "SCALE": float(op.scale),
            "ZERO_NAN_WEIGHTS": op.zero_nan_weights,
            "MASK_OVERWRITES": op.mask_overwrites,
            "SWAMPING": op.SWAMPING,
        }
        store = site.store("STORE_RESULT", self._coordinates(site.output))
        code = [*launch.code, store, Code('#include "gpu/attention_operands.cl"\n')]
        sizes = {**launch.sizes, "KEYS": self.keys}
        return [
            *staging,
            replace(launch, sizes=sizes, defines={**launch.defines, **defines}, code=code),
        ]


@dataclass(frozen=True)
class _CacheHeads(Heads):
    """`gpu/cache_heads.cl` says what the batches and the queries are."""

    append: Launch

    @staticmethod
    def of_cache(op: ops.CachedAttention, site: Site) -> _CacheHeads:
        append, queries = cache.appended(op, site)
        _, keys, values = site.outputs
        (batch, heads, length, depth), groups = queries.shape, keys.shape[1]
        members = heads // groups
        grouped = queries.reshaped((batch, groups, members, length, depth))
        assert grouped
        operands = {"q": grouped.transposed((0, 1, 3, 2, 4)), "k": keys, "v": values}
        count = members if length == 1 else length * members  # a token gets tiles of its own
        shape = count, keys.shape[2], depth, values.shape[3]
        return _CacheHeads(op, site, operands, (batch, groups), *shape, append)

    @property
    def summing(self) -> dict[str, int]:
        return summing(0)  # The splits keep each sum short, so no length needs another kernel.

    def _completed(self, staging: list[Launch], launch: Launch) -> list[Launch]:
        op, site, sizes = self.op, self.site, launch.sizes
        splits = computed(_splits, self.keys, items_to_fill(site.device) // launch.work[0])
        queries = sizes["BATCHES"] * self.queries
        parts = {"parts": site.scratch(DType.f32, (splits, queries, self.columns + 2))}
        reads, sizes = cache.operands(op, site, cache.WEIGHING), {**sizes, "SPLITS": splits}
        shared = cache.launch_fields(op, site, reads, {}, sizes, launch.defines)
        shared["reads"] = {**launch.reads, **reads}
        shared["writes"] = parts
        shared["code"] += [*launch.code, Code('#include "gpu/cache_operands.cl"\n')]
        attend = replace(launch, work=(launch.work[0] * splits,), **shared)
        defines = {"COLUMNS": self.columns, **self.summing}
        merge = Launch(
            "gpu/merge_splits.cl",
            work=(queries * self.columns,),
            group=(min(64, largest_group(site.device)),),
            **cache.launch_fields(op, site, reads | parts, {"y": site.output}, sizes, defines),
        )
        return [self.append, *staging, attend, merge]


def _splits(keys: int, to_fill: int) -> int:
    worthwhile = min(to_fill, keys // _LEAST_SPLIT_KEYS, _MOST_SPLITS)
    return max(1, worthwhile, ceil_div(keys, LONGEST_PLAIN_SUM))
