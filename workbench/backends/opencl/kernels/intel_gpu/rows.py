"""Softmax, the normalisation layers and reductions: the `gpu` family's kernels, with shuffles."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.kernels.gpu import rows
from workbench.backends.opencl.kernels.gpu.workgroup_reduce import SUB_GROUPS
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import intel_kernel
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site


@intel_kernel(rows.SOFTMAXES, priority=Priority.FAST)
def softmax_sub_group(op: ops.Softmax | ops.LogSoftmax, site: Site) -> Launch:
    """Sub-groups keep a row in registers, and sum by shuffles."""
    return rows.softmax_launch(op, site, SUB_GROUPS)


@intel_kernel(rows.NORMS, priority=Priority.FAST)
def norm_sub_group(op: rows.Norm, site: Site) -> Launch | Declined:
    """Sub-groups keep a row in registers, and sum by shuffles."""
    return rows.norm_launch(op, site, SUB_GROUPS)


@intel_kernel(rows.FOLDS, priority=Priority.FAST)
def reduce_sub_group(op: ops.Reduction, site: Site) -> list[Launch]:
    """Sub-groups fold a row by shuffles, or a block of 16 features with one in each lane."""
    return rows.reduce_launches(op, site, SUB_GROUPS)
