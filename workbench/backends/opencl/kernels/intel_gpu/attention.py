"""Flash attention with no local memory and no barrier."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, round_up, varies
from workbench.backends.opencl.kernels.gpu.heads import AnyAttention, Heads, for_both_attentions
from workbench.backends.opencl.kernels.gpu.occupancy import beyond_limits, even_tile
from workbench.backends.opencl.kernels.gpu.steps import STEP_WORDS, Operand
from workbench.backends.opencl.kernels.intel_gpu.matrix_units import (
    FRAGMENT_ROWS,
    HALVES,
    MatrixUnit,
    dpas,
    unit_kernel,
)
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import (
    LANES,
    group_size,
    has_whole_blocks,
    intel_kernel,
)
from workbench.backends.opencl.lowered_ops import MixedAttention
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

_MOST_FRAGMENTS = 8
_LEAST_QUERIES = 16
_STEP = 16  # features of a key, or keys of a value
_MOST_QUERIES = 4
_MOST_SUMS_A_LANE = 16


@for_both_attentions(intel_kernel, priority=Priority.FAST)
def attention_sub_group(op: AnyAttention, site: Site) -> list[Launch] | Declined:
    """A sub-group keeps a few queries' results in registers, and scores 16 keys at a time."""
    heads = Heads.of(op, site)
    if isinstance(heads, Declined):
        return heads
    most = min(_MOST_QUERIES, _MOST_SUMS_A_LANE // ceil_div(heads.columns, LANES))
    queries = site.option("queries", even_tile(heads.queries, most), range(1, most + 1))
    group = group_size(site.device)
    defines = {
        "GROUP": group,
        "HALVES": site.inputs[0].dtype is DType.f16,
        "BLOCK_READS": all(has_whole_blocks(heads.operands[name]) for name in "qkv"),
    }
    file = "intel_gpu/attention_sub_group.cl"
    return heads.launches(file, queries, LANES, defines, group=(group,), width=4)


@for_both_attentions(partial(unit_kernel, dpas), MixedAttention, dtypes=HALVES)
def attention_dpas(op: AnyAttention, site: Site, unit: MatrixUnit) -> list[Launch] | Declined:
    """Both products run on the matrix units, with a query in each lane."""
    heads = Heads.of(op, site)
    if isinstance(heads, Declined):
        return heads
    if not varies(heads.queries) and heads.queries < _LEAST_QUERIES:
        return Declined(f"with under {_LEAST_QUERIES} queries, copying the keys would not pay")
    words = unit.group * ceil_div(heads.depth, _STEP) * STEP_WORDS
    if refusal := beyond_limits(site.device, unit.group, words):
        return refusal
    # A long sum has two of each fragment.
    most = _MOST_FRAGMENTS // 2 if heads.summing["LONG_SUM"] else _MOST_FRAGMENTS
    fitting = even_tile(ceil_div(heads.columns, FRAGMENT_ROWS), most)
    fragments = site.option("fragments", fitting, (1, 2, 4))
    columns = round_up(heads.columns, fragments * FRAGMENT_ROWS)
    keys, rank = round_up(heads.keys, _STEP), len(heads.batch_shape)
    others = dict(heads.operands)
    k, v = others.pop("k"), others.pop("v").transposed((*range(rank), rank + 1, rank))
    staging = {
        "keys": Operand.of_matrices(k, rank).staged(site, (), keys)[0],
        "values": Operand.of_matrices(v, rank).staged(site, (), columns)[0],
    }
    return replace(heads, operands=others).launches(
        "intel_gpu/attention_dpas.cl",
        unit.lanes,
        columns // (fragments * FRAGMENT_ROWS) * unit.lanes,
        unit.defines(k.dtype) | {"FRAGMENTS": fragments, "PADDED_COLUMNS": columns},
        staging,
        {"PADDED_KEYS": keys},
        group=(unit.group,),
    )
