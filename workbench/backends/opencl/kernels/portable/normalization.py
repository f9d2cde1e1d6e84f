"""Softmax and the normalisation layers, in one kernel where their decompositions take several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen import element_types, grid
from workbench.backends.opencl.codegen.addressing import lane_stride, offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Declined, Site, kernel


@kernel([ops.Softmax, ops.LogSoftmax], any_layout=True)
def softmax(op: ops.Softmax | ops.LogSoftmax, site: Site) -> Launch:
    """One work-item takes the maximum, the sum and the quotients of a row."""
    [x] = site.inputs
    return _row_launch(
        "portable/softmax.cl",
        {"x": x},
        sorted(axis % x.rank for axis in op.axes),
        {"TAKES_LOG": isinstance(op, ops.LogSoftmax)},
        site,
    )


@kernel([ops.LayerNorm, ops.RMSNorm], any_layout=True)
def layer_norm(op: ops.LayerNorm | ops.RMSNorm, site: Site) -> Launch | Declined:
    """One work-item takes the mean, then the variance, of a row, and scales it."""
    x = site.inputs[0]
    if x.shape != site.output.shape:
        return Declined("the scale or the bias broadcasts the data")
    names = ("x", "scale", "bias")
    reads = {name: t.broadcast_to(x.shape) for name, t in zip(names, site.inputs, strict=False)}
    defines = {
        "CENTRES": isinstance(op, ops.LayerNorm),
        "HAS_BIAS": "bias" in reads,
        "EPSILON": element_types.literal(op.epsilon, x.dtype),
    }
    axes = range(op.axis % x.rank, x.rank)
    return _row_launch("portable/layer_norm.cl", reads, axes, defines, site)


def _row_launch(
    file: str,
    reads: dict[str, TensorView],
    axes: Sequence[int],
    defines: dict[str, Any],
    site: Site,
) -> Launch:
    y = site.output
    coordinates = {"row": [axis for axis in range(y.rank) if axis not in axes], "column": axes}
    rows, columns = (math.prod(y.shape[axis] for axis in of) for of in coordinates.values())
    width = grid.vector_width(columns, site.device, y.dtype)
    if any(lane_stride(tensor, axes, width, aligned=True) != 1 for tensor in reads.values()):
        width = 1
    code: list[Code] = [offset_macro(f"{n.upper()}_AT", t, coordinates) for n, t in reads.items()]
    code.append(site.store("STORE_VECTOR", coordinates, "column", width, aligned=True))
    code.append(site.store("STORE_ONE", coordinates))
    return Launch(
        file,
        reads=reads,
        sizes={"ROWS": rows, "COLUMNS": columns},
        defines=defines,
        code=code,
        width=width,
        **grid.items(rows, site.device, heavy=width > 1),
    )
