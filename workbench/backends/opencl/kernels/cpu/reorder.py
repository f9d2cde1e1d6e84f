"""Changes of layout that the portable copy would make one element at a time."""

from __future__ import annotations

import math

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_equal, varies
from workbench.backends.opencl.kernels.cpu.tasks import (
    FAMILY_NAME,
    even_shares,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.lowered_ops import Reorder
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel
from workbench.ir import DType

_MOST_RUNS = 8  # the shuffles are the square of their number


@kernel(Reorder, family=FAMILY_NAME, priority=Priority.FAST, dtypes=[DType.f32], any_layout=True)
def reorder_interleaving(op: Reorder, site: Site) -> Launch | Declined:
    """Interleaves a few runs in registers, as for a channel shuffle."""
    source, target = site.inputs[0], site.output
    refusal = Declined(f"it does not interleave up to {_MOST_RUNS} runs of adjacent elements")
    axes = [axis for axis in target.axis_order if not always_equal(target.shape[axis], 1)]
    if len(axes) < 2 or source.block or target.block:
        return refusal
    *rows, along, across = axes
    length, runs = target.shape[along], target.shape[across]
    steps = (source.strides[along], 1), (target.strides[along], runs), (target.strides[across], 1)
    if varies(length, runs) or not all(always_equal(*pair) for pair in steps):
        return refusal
    width = vector_width(site.device, length)
    if runs > _MOST_RUNS or length < width:
        return refusal
    count = math.prod(target.shape[axis] for axis in rows)
    return task_launch(
        "interleave",
        site.device,
        even_shares(site.device, count, target.size),
        width,
        {"RUNS": runs},
        reads={"input": source},
        writes={"result": target},
        sizes={"ROW_COUNT": count, "LENGTH": length},
        code=[
            offset_macro("INPUT_OFFSET", source, {"row": rows, "run": [across]}),
            offset_macro("RESULT_OFFSET", target, {"row": rows}),
        ],
    )
