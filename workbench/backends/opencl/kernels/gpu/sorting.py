"""A merge sort over the whole device, for rows too long to leave to one work-group.

Each level is a launch, and all levels are one kernel. Nothing waits and nothing is atomic.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, computed, dynamic
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType

LONGEST_WALK = 4096
"""The most elements that one work-item should take in turn, each a wait for memory."""

_TILE = 8
_SPAN = 16


class Sorted(NamedTuple):
    """After `launches`, the least keys of row `n` start at key `n * row_pitch` of `keys`."""

    launches: list[Launch]
    keys: TensorView
    row_pitch: int


def sort_rows(
    site: Site,
    rows: int,
    length: int,
    kept: int,
    key_code: Sequence[Code],
    defines: Mapping[str, Any],
    **fields: Any,
) -> Sorted:
    """Find the `kept` least keys of each row, in order. Each level drops those that cannot be.

    `key_code` defines `key_at`, from `defines` and `fields`. Those include `WIDE_KEYS`.
    """
    device, run = site.device, computed(min, _TILE, kept)
    count = row_pitch = _after_merging(length, _TILE, run)
    shape = (rows, row_pitch, 2 if defines["WIDE_KEYS"] else 1)
    keys, spare = site.scratch(DType.u64, shape), site.scratch(DType.u64, shape)
    launches = [
        Launch(
            "gpu/sort_tiles.cl",
            writes={"runs": keys},
            sizes={"ROWS": rows, "LENGTH": length, "RUN": run, "ROW_PITCH": row_pitch},
            defines={**defines, "TILE": _TILE},
            code=key_code,
            **fields,
            **grid.items(rows * ceil_div(length, _TILE), device),
        )
    ]
    covered = _TILE
    while covered < length:
        pair = computed(min, 2 * run, count)
        merged, pairs = computed(min, pair, kept), ceil_div(count, pair)
        level = {"COUNT": count, "RUN": run, "PAIR": pair, "PAIRS": pairs, "MERGED": merged}
        launches.append(
            Launch(
                "gpu/merge_runs.cl",
                reads={"runs": keys},
                writes={"merged": spare},
                sizes={"ROWS": rows, "ROW_PITCH": row_pitch}
                | {name: dynamic(size) for name, size in level.items()},
                defines={"WIDE_KEYS": defines["WIDE_KEYS"], "SPAN": _SPAN},
                **grid.items(rows * pairs * ceil_div(merged, _SPAN), device),
            )
        )
        keys, spare, covered = spare, keys, 2 * covered
        count, run = _after_merging(count, pair, merged), merged
    return Sorted(launches, keys, row_pitch)


def _after_merging(count: int, taken: int, kept: int) -> int:
    """How many keys are left if at most `kept` stay of every `taken`."""
    return count // taken * kept + computed(min, count % taken, kept)
