"""Flash attention with no local memory and no barrier."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.kernels.gpu.attention import Heads
from workbench.backends.opencl.kernels.gpu.occupancy import even_tile
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import (
    LANES,
    group_size,
    has_whole_blocks,
    intel_kernel,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

_MOST_QUERIES = 4
_MOST_SUMS_A_LANE = 16


@intel_kernel(ops.Attention, priority=Priority.FAST)
def attention_sub_group(op: ops.Attention, site: Site) -> Launch | Declined:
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
    return heads.launch(file, queries, LANES, defines, group=(group,), width=4)
