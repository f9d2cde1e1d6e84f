"""Attention over a KV cache. The same two launches serve a prompt and a token, at any context."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_equal, ceil_div, computed
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.tasks import (
    FAMILY_NAME,
    FLOATS,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.kernels.cpu.tiles import vector_registers
from workbench.backends.opencl.kernels.portable.cached_attention import (
    APPENDING,
    POSITIONING,
    WEIGHING,
    check_heads,
    launch_fields,
    operands,
    present,
    refusal,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel
from workbench.ir import DType

_FEW_QUERIES = 3  # so many tokens go through the keys one by one; more share the lanes
_VECTORS = 3  # of queries in a panel of the prompt
_MOST_HEADS = 4  # of queries that share one load of a key
_LEAST_SAVED_BYTES = 24 << 10  # a core reads less in the time that a second launch takes
_LEAST_PART_BYTES = 16 << 10
_MOST_PRIVATE_ELEMENTS = 1 << 14  # in the queries of a group, which a task keeps on its stack


@kernel(
    ops.CachedAttention,
    family=FAMILY_NAME,
    priority=Priority.FAST,
    dtypes=FLOATS,
    check=check_heads,
    any_layout=True,
    takes_empty=True,
)
def flash_decoding(op: ops.CachedAttention, site: Site) -> list[Launch] | Declined:
    """Flash attention with RoPE and the append fused in. A long context is split over the cores."""
    if declined := refusal(site):
        return declined
    (batch, heads, length, _), k, v = site.inputs[0].shape, site.inputs[1], site.inputs[2]
    groups, depths = k.shape[1], (k.shape[3], v.shape[3])
    members, width = heads // groups, vector_width(site.device, min(depths))
    if min(depths) < width:
        return Declined(f"its heads are shorter than a vector of {width}")
    if members * max(depths) > _MOST_PRIVATE_ELEMENTS:
        return Declined("too many heads of queries share one of keys")
    if not all(map(_has_dense_rows, site.outputs)):
        return Declined("the elements of an output's heads are not adjacent")
    given = operands(op, site, (*APPENDING, *POSITIONING, *WEIGHING))
    for name in given.keys() & {"new_q", "new_k", "new_v", "past_k", "past_v"}:
        given[name] = given[name] if _has_dense_rows(given[name]) else site.dense(given[name])

    cores, slots = site.device.compute_units, site.outputs[1].shape[2]
    if op.window and site.is_in_place(1):
        slots = computed(min, slots, op.window + length)
    parts = computed(_parts, cores, batch * groups, slots * sum(depths) * k.dtype.itemsize)
    merged = computed(_merged_queries, length, parts)
    partial = site.scratch(
        DType.f32, (computed(max, batch * heads * merged * parts, 1), depths[1] + 2)
    )
    defines = _defines(site, given, members, width)

    def launch(name: str, tasks: int, reads: dict[str, TensorView], **writes: TensorView) -> Launch:
        own = {**defines, "APPENDS": "new_k" in reads}
        fields = launch_fields(op, site, reads, {"y": site.output, **writes}, {"PARTS": parts}, own)
        return task_launch(name, site.device, tasks, width, **fields)

    for_queries = {name: x for name, x in given.items() if name in (*POSITIONING, *WEIGHING)}
    panels = groups * ceil_div(length * members, _VECTORS * width)
    return [
        launch("decode_attention", batch * groups * parts, given, partial=partial, **present(site)),
        launch(
            "prefill_attention",
            batch * computed(_later_tasks, length, parts, panels),
            {**for_queries, **present(site), "partial": partial},
        ),
    ]


def _defines(site: Site, given: dict[str, TensorView], members: int, width: int) -> dict[str, int]:
    assert isinstance(site.op, ops.CachedAttention)
    registers, mask = vector_registers(site.device), given.get("mask")
    head_tile = ceil_div(members, ceil_div(members, _MOST_HEADS))
    tables = [given[name] for name in ("cosines", "sines") if name in given]
    has_wide_tables = bool(tables) and tables[0].shape[3] >= width and not site.op.interleaved
    return {
        "FEW_QUERIES": _FEW_QUERIES,
        "VECTORS": _VECTORS,
        "ROWS": registers // 4,
        "HEAD_TILE": head_tile,
        # Besides the sums, registers hold a weight for each head and a piece of a value.
        "PIECE_TILE": (registers - head_tile - 2) // head_tile,
        "ROTATES_VECTORS": has_wide_tables and all(map(_has_dense_rows, tables)),
        "MASK_IS_DENSE": mask is not None and _has_dense_rows(mask),
        "MASK_HAS_HEADS": mask is not None and not always_equal(mask.strides[1], 0),
        "LONG_SUM": True,
    }


def _has_dense_rows(x: TensorView) -> bool:
    return x.block is None and always_equal(x.strides[-1], 1)


def _parts(cores: int, heads: int, head_bytes: int) -> int:
    """How many runs to cut the slots of each of `heads` into, so that all cores have equal work."""
    parts = min(cores // math.gcd(cores, heads), max(head_bytes // _LEAST_PART_BYTES, 1))
    saved = ceil_div(heads, cores) - ceil_div(heads * parts, cores) / parts
    return parts if saved * head_bytes >= _LEAST_SAVED_BYTES else 1


def _merged_queries(length: int, parts: int) -> int:
    return length if length <= _FEW_QUERIES and parts > 1 else 0


def _later_tasks(length: int, parts: int, panels: int) -> int:
    """For each row of the batch, the tasks of the second launch. With none, it is left out."""
    return panels if length > _FEW_QUERIES else int(parts > 1)
