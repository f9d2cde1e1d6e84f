"""Searching, ranking and summing along one axis, with many work-items on each row."""

from __future__ import annotations

import math
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, computed
from workbench.backends.opencl.kernels.gpu import workgroup_reduce
from workbench.backends.opencl.kernels.gpu.occupancy import (
    FLOATS,
    beyond_limits,
    gpu_kernel,
    largest_group,
    power_of_two_above,
    typical,
)
from workbench.backends.opencl.kernels.gpu.rows import extents_of, row_launch, rows_along
from workbench.backends.opencl.kernels.gpu.sorting import LONGEST_WALK, sort_rows
from workbench.backends.opencl.kernels.gpu.workgroup_reduce import LOCAL_MEMORY
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

_LONGEST_SEARCHED_ROW = 1 << 24  # the whole numbers that a float holds
_SHORTEST_RANKED_ROW = 128
_LARGEST_BATCH = 1024
_FLOATS_IN_A_KEY = 2
_LONGEST_GROUP_WALK = 16 * LONGEST_WALK  # for the kernels with a work-group on each row
_SHORT_ROWS = Declined("the rows are so short that more launches would not pay")


@gpu_kernel((ops.ArgMax, ops.ArgMin), priority=Priority.GOOD)
def arg_reduce_team(op: ops.ArgMax | ops.ArgMin, site: Site) -> Launch | Declined:
    """A team of work-items finds a row's best element, and then the first that holds it."""
    [data] = site.inputs
    coordinates = rows_along(data, [op.axis])
    rows, length = extents_of(data, coordinates)
    if length > _LONGEST_SEARCHED_ROW:
        return Declined("a row has more than 2^24 elements")
    result = site.store("STORE_RESULT", {"row": range(site.output.rank)})
    return workgroup_reduce.plan(site, data, coordinates["at"], LOCAL_MEMORY).launch(
        "gpu/arg_reduce.cl",
        rows,
        {"HOW": "MAXIMUM" if isinstance(op, ops.ArgMax) else "MINIMUM", "LAST_WINS": op.last},
        reads={"data": data},
        sizes={"ROWS": rows, "LENGTH": length},
        code=[offset_macro("DATA_AT", data, coordinates), result],
    )


@gpu_kernel(ops.CumSum, priority=Priority.GOOD)
def running_sum_team(op: ops.CumSum, site: Site) -> Launch:
    """Each member of a team sums a stretch of a row, starting from the sum of those before it."""
    reads, defines = {"data": site.inputs[0]}, {"EXCLUSIVE": op.exclusive, "REVERSE": op.reverse}
    return row_launch("gpu/running_sum.cl", reads, [op.axis], defines, site, LOCAL_MEMORY)


@gpu_kernel(ops.TopK, priority=Priority.GOOD, epilogue=False)
def top_k_pooled(op: ops.TopK, site: Site) -> Launch | Declined:
    """A work-group gathers the best of a row in local memory, and sorts them there."""
    data, order = site.inputs[0], site.outputs[1]
    coordinates = rows_along(data, [op.axis])
    rows, length = extents_of(data, coordinates)
    if typical([length]) < _SHORTEST_RANKED_ROW:
        return Declined("the rows are so short that one work-item each is enough")
    kept, group = order.shape[op.axis], largest_group(site.device)
    batch = min(typical([kept], _LARGEST_BATCH), _LARGEST_BATCH)
    pool = 2 * max(power_of_two_above(batch), group)
    return beyond_limits(site.device, group, pool * _FLOATS_IN_A_KEY + 1) or Launch(
        "gpu/top_k.cl",
        work=(rows * group,),
        group=(group,),
        reads={"data": data},
        writes={"order": order},
        sizes={"LENGTH": length, "KEPT": kept},
        defines={"GROUP": group, "BATCH": batch, "POOL": pool, "LARGEST": op.largest},
        code=[
            offset_macro("DATA_AT", data, coordinates),
            offset_macro("ORDER_AT", order, coordinates),
            site.store("STORE_RESULT", coordinates),
        ],
    )


@gpu_kernel((ops.CumSum, ops.CumProduct), priority=Priority.FAST, dtypes=None, epilogue=False)
def running_totals_in_stretches(
    op: ops.CumSum | ops.CumProduct, site: Site
) -> list[Launch] | Declined:
    """For long rows: one launch totals each stretch of a row, and the next walks them all."""
    [data] = site.inputs
    coordinates = rows_along(data, [op.axis])
    rows, length = extents_of(data, coordinates)
    has_team = isinstance(op, ops.CumSum) and data.dtype in FLOATS
    if length <= (_LONGEST_GROUP_WALK if has_team else LONGEST_WALK):
        return _SHORT_ROWS
    stretch = computed(math.isqrt, length)
    stretches = ceil_div(length, stretch)
    partial = {
        "totals": site.scratch(data.dtype.widened, (rows, stretches)),
        "powers": site.scratch(DType.i64, (rows, stretches)),
    }
    common: dict[str, Any] = {
        "sizes": {"ROWS": rows, "LENGTH": length, "STRETCH": stretch, "STRETCHES": stretches},
        "defines": {
            "MULTIPLIES": isinstance(op, ops.CumProduct),
            "IS_FLOAT": data.dtype.is_float,
            "EXCLUSIVE": op.exclusive,
            "REVERSE": op.reverse,
        },
        **grid.items(rows * stretches, site.device),
    }
    reads, at = {"data": data}, offset_macro("DATA_AT", data, coordinates)
    store = site.store("STORE_RESULT", coordinates)
    return [
        Launch("gpu/stretch_totals.cl", reads=reads, writes=partial, code=[at], **common),
        Launch("gpu/running_totals.cl", reads=reads | partial, code=[at, store], **common),
    ]


@gpu_kernel((ops.TopK, ops.ArgMax, ops.ArgMin), priority=Priority.FAST, dtypes=None, epilogue=False)
def best_by_merging(op: ops.TopK | ops.ArgMax | ops.ArgMin, site: Site) -> list[Launch] | Declined:
    """For long rows: a merge sort over the whole device, which keeps only the best of each run."""
    data, is_top_k = site.inputs[0], isinstance(op, ops.TopK)
    coordinates = rows_along(data, [op.axis])
    rows, length = extents_of(data, coordinates)
    kept = site.output.shape[op.axis] if is_top_k else 1
    if data.dtype not in FLOATS:
        is_short = length <= LONGEST_WALK
    elif is_top_k:  # `top_k_pooled` passes over the row once for each batch.
        is_short = length * ceil_div(kept, _LARGEST_BATCH) <= _LONGEST_GROUP_WALK
    else:  # `arg_reduce_team` does far less for each element.
        is_short = length <= 16 * _LONGEST_GROUP_WALK
    if is_short:
        return _SHORT_ROWS
    defines = {
        "WIDE_KEYS": data.dtype.itemsize == 8,
        "IS_FLOAT": data.dtype.is_float,
        "IS_SIGNED": not data.dtype.is_float and data.dtype.limits[0] < 0,
        "LARGEST": op.largest if isinstance(op, ops.TopK) else isinstance(op, ops.ArgMax),
        "NAN_WINS": not is_top_k,
        "LAST_WINS": not isinstance(op, ops.TopK) and op.last,
    }
    at = offset_macro("DATA_AT", data, coordinates)
    key_code = [at, Code('#include "gpu/element_keys.cl"\n')]
    found = sort_rows(site, rows, length, kept, key_code, defines, reads={"data": data})
    reads, writes = {"sorted": found.keys}, {}
    if is_top_k:
        reads["data"], writes["order"] = data, site.outputs[1]
        order_at = offset_macro("ORDER_AT", site.outputs[1], coordinates)
        code = [at, order_at, site.store("STORE_RESULT", coordinates)]
    else:
        code = [site.store("STORE_RESULT", {"row": range(site.output.rank)})]
    take = Launch(
        "gpu/take_best.cl",
        reads=reads,
        writes=writes,
        sizes={"ROWS": rows, "KEPT": kept, "ROW_PITCH": found.row_pitch},
        defines=defines,
        code=code,
        **grid.items(rows * kept, site.device),
    )
    return [*found.launches, take]
