"""Pooling in any number of spatial dimensions."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen import element_types, grid
from workbench.backends.opencl.codegen.addressing import lane_stride
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.kernels.portable.window import window_code, windowed
from workbench.backends.opencl.kernels.windows import window_axes
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import DType


@kernel([ops.MaxPool, ops.AvgPool], any_layout=True)
def pool(op: ops.MaxPool | ops.AvgPool, site: Site) -> Launch:
    """One work-item a window, over a vector of channels where those are adjacent."""
    x, y = windowed(site.inputs[0], site), site.output
    width = grid.dividing_width(x.shape[1], site.device, x.dtype)
    channels_are_adjacent = lane_stride(x, [1], width, aligned=True) == 1
    width = width if channels_are_adjacent else 1
    is_mean = isinstance(op, ops.AvgPool)
    result = {"image": [0], "channel": [1], "position": range(2, y.rank)}
    total = DType.i64 if is_mean and not x.dtype.is_float else x.dtype
    return Launch(
        "portable/pool.cl",
        reads={"x": x},
        sizes={
            "CHANNELS": y.shape[1],
            "POSITIONS": math.prod(y.shape[2:]),
            "TAPS": math.prod(op.kernel),
            "COUNT": y.size // width,
        },
        defines={
            "IS_MEAN": is_mean,
            "IS_F32": total.widened is DType.f32,
            "COUNTS_PADDING": isinstance(op, ops.AvgPool) and op.count_padding,
            "CHANNELS_ARE_ADJACENT": channels_are_adjacent,
            "START": "0" if is_mean else element_types.extremes(x.dtype)[0],
            "TOTAL": element_types.computing_type(total),
        },
        code=[
            *window_code(x, window_axes(op, x.shape)),
            site.store("STORE_VECTOR", result, "channel", width, aligned=True),
        ],
        width=width,
        **grid.items(y.size // width, site.device),
    )
