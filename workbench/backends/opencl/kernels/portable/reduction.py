"""Reductions over any axes of a tensor in any layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen import element_types, grid
from workbench.backends.opencl.codegen.addressing import lane_stride, offset_macro, split_innermost
from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import DType

_LEAST_ELEMENTS_IN_A_PART = {"cpu": 16384, "gpu": 64}
_ITEMS_FOR_A_COMPUTE_UNIT = {"cpu": 4, "gpu": 256}
_LONG_WALK, _PARTS_OF_A_LONG_WALK = 1 << 18, 1024


@kernel([ops.Sum, ops.Mean, ops.Product, ops.Max, ops.Min], epilogue=True, any_layout=True)
def reduce(op: ops.Reduction, site: Site) -> list[Launch]:
    """Vectors run along whichever axis is adjacent. Few long reductions are cut into parts."""
    [x] = site.inputs
    reduced = [axis for axis in x.axis_order if axis in {a % x.rank for a in op.axes}]
    count = math.prod(x.shape[axis] for axis in reduced)
    parts = _parts(site.output.size, count, site)
    if parts == 1:
        return [_reduce_launch(op, x, reduced, count, site, parts=1)]
    partials = site.scratch(_total_type(op, x.dtype), (site.output.size, parts))
    first_half = replace(site, outputs=(partials,), epilogue=Epilogue((partials.dtype,)))
    return [
        _reduce_launch(op, x, reduced, count, first_half, parts),
        _reduce_launch(op, partials, [1], count, site, parts=1),
    ]


def _parts(results: int, count: int, site: Site) -> int:
    """Into how many parts to cut each reduction so that the whole device has work."""
    kind = "cpu" if site.device.kind == "cpu" else "gpu"
    wanted = site.device.compute_units * _ITEMS_FOR_A_COMPUTE_UNIT[kind]
    if varies(results):  # A GPU's watchdog would end a work-item that walks millions of elements.
        return _PARTS_OF_A_LONG_WALK if kind == "gpu" and count > _LONG_WALK else 1
    most = wanted if varies(count) else count // _LEAST_ELEMENTS_IN_A_PART[kind]
    return max(min(wanted // results, most), 1)


def _total_type(op: ops.Reduction, dtype: DType) -> DType:
    return DType.i64 if isinstance(op, ops.Mean) and not dtype.is_float else dtype.widened


def _reduce_launch(
    op: ops.Reduction, x: TensorView, reduced: Sequence[int], count: int, site: Site, parts: int
) -> Launch:
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    outer_axes, inner_axes = split_innermost(reduced, [x])
    results, outer, inner = (
        math.prod(x.shape[a] for a in of) for of in (kept, outer_axes, inner_axes)
    )
    # Lanes are either parts of one result, or as many neighbouring results.
    width, lanes_are_results = grid.vector_width(inner, site.device, x.dtype), False
    if lane_stride(x, inner_axes, width, aligned=False) != 1:
        width = grid.dividing_width(x.shape[kept[-1]] if kept else 1, site.device, x.dtype)
        lanes_are_results = lane_stride(x, kept, width, aligned=True) == 1
        width = width if lanes_are_results else 1
    step = width if lanes_are_results else 1
    y_axes = range(site.output.rank)
    result = {"result": [0], "part": [1]} if parts > 1 else {"result": y_axes, "part": []}
    total = _total_type(op, x.dtype)
    lowest, highest = element_types.extremes(x.dtype)
    identities = {ops.Product: "1", ops.Max: lowest, ops.Min: highest}
    return Launch(
        "portable/reduce.cl",
        reads={"x": x},
        sizes={"RESULTS": results, "OUTER": outer, "INNER": inner, "COUNT": count},
        defines={
            "OPERATION": "REDUCE_SUM" if isinstance(op, ops.Mean) else f"REDUCE_{op.label.upper()}",
            "IDENTITY": identities.get(type(op), "0"),
            "DIVIDES": isinstance(op, ops.Mean) and parts == 1,
            "IS_FLOAT": total.is_float,
            "IS_F32": total is DType.f32,
            "LANES_ARE_RESULTS": lanes_are_results,
            "PARTS": parts,
            "TOTAL": element_types.computing_type(total),
            "RESULT": element_types.computing_type(site.result.dtype),
        },
        code=[
            offset_macro("X_AT", x, {"result": kept, "outer": outer_axes, "inner": inner_axes}),
            site.store("STORE_RESULT", result, "result", step, aligned=True),
        ],
        width=width,
        **grid.items(results // step * parts, site.device, heavy=width > 1 or parts > 1),
    )


@kernel([ops.ArgMax, ops.ArgMin], any_layout=True)
def arg_reduce(op: ops.ArgMax | ops.ArgMin, site: Site) -> Launch:
    """One work-item searches for each result."""
    [x], y = site.inputs, site.output
    axis = op.axis % x.rank
    kept = [other for other in range(x.rank) if other != axis]
    return Launch(
        "portable/arg_reduce.cl",
        reads={"x": x},
        sizes={"RESULTS": y.size, "EXTENT": x.shape[axis]},
        defines={"BEATS": ">" if isinstance(op, ops.ArgMax) else "<", "LAST_WINS": op.last},
        code=[
            offset_macro("X_AT", x, {"result": kept, "index": [axis]}),
            site.store("STORE_RESULT", {"result": range(y.rank)}),
        ],
        **grid.items(y.size, site.device),
    )
