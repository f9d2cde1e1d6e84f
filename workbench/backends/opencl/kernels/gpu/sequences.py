"""Searching, ranking and summing along one axis, with many work-items on each row."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.kernels.gpu import workgroup_reduce
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    gpu_kernel,
    largest_group,
    power_of_two_above,
    typical,
)
from workbench.backends.opencl.kernels.gpu.rows import extents_of, row_launch, rows_along
from workbench.backends.opencl.kernels.gpu.workgroup_reduce import LOCAL_MEMORY
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site

_LONGEST_SEARCHED_ROW = 1 << 24  # the whole numbers that a float holds
_SHORTEST_RANKED_ROW = 128
_LARGEST_BATCH = 1024
_FLOATS_IN_A_KEY = 2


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
