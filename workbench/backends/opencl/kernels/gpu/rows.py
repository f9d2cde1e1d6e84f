"""Softmax, the normalisation layers and reductions. The Intel family runs the same kernels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import get_args

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu import workgroup_reduce
from workbench.backends.opencl.kernels.gpu.occupancy import gpu_kernel, items_to_fill, typical
from workbench.backends.opencl.kernels.gpu.workgroup_reduce import LOCAL_MEMORY, Cooperation
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

SOFTMAXES = (ops.Softmax, ops.LogSoftmax)
Norm = ops.LayerNorm | ops.RMSNorm | ops.InstanceNorm | ops.GroupNorm
NORMS = get_args(Norm)
FOLDS = {
    ops.Sum: "SUM",
    ops.Mean: "SUM",
    ops.Product: "PRODUCT",
    ops.Max: "MAXIMUM",
    ops.Min: "MINIMUM",
}

_LEAST_ELEMENTS_AN_ITEM = 32  # in a part of a row; fewer would not pay for the second launch
_MOST_PARTS = 1024


@gpu_kernel(SOFTMAXES, priority=Priority.GOOD)
def softmax_team(op: ops.Softmax | ops.LogSoftmax, site: Site) -> Launch:
    """A team of work-items keeps a row in registers, and sums through local memory."""
    return softmax_launch(op, site, LOCAL_MEMORY)


@gpu_kernel(NORMS, priority=Priority.GOOD)
def norm_team(op: Norm, site: Site) -> Launch | Declined:
    """A team of work-items keeps a row in registers, and sums through local memory."""
    return norm_launch(op, site, LOCAL_MEMORY)


@gpu_kernel(FOLDS, priority=Priority.GOOD)
def reduce_team(op: ops.Reduction, site: Site) -> list[Launch]:
    """A team of work-items folds each row through local memory. Few long rows are cut up."""
    return reduce_launches(op, site, LOCAL_MEMORY)


def softmax_launch(op: ops.Softmax | ops.LogSoftmax, site: Site, how: Cooperation) -> Launch:
    defines = {"LOGARITHM": isinstance(op, ops.LogSoftmax)}
    return row_launch("gpu/softmax.cl", {"data": site.inputs[0]}, op.axes, defines, site, how)


def norm_launch(op: Norm, site: Site, how: Cooperation) -> Launch | Declined:
    data, *factors = site.inputs
    if data.shape != site.output.shape:
        return Declined("the scale or the bias broadcasts the data")
    if isinstance(op, ops.GroupNorm | ops.InstanceNorm):
        factors = [vector.along_channels(data.rank) for vector in factors]
    named = zip(("data", "scale", "bias"), (data, *factors), strict=False)
    reads = {name: tensor.broadcast_to(data.shape) for name, tensor in named}
    defines = {"CENTRED": not isinstance(op, ops.RMSNorm), "EPSILON": float(op.epsilon)}
    if isinstance(op, ops.GroupNorm):
        return _group_norm_launch(op, reads, defines, site, how)
    first_axis = 2 if isinstance(op, ops.InstanceNorm) else op.axis % data.rank
    return row_launch("gpu/layer_norm.cl", reads, range(first_axis, data.rank), defines, site, how)


def _group_norm_launch(
    op: ops.GroupNorm,
    reads: dict[str, TensorView],
    defines: Mapping[str, int | float],
    site: Site,
    how: Cooperation,
) -> Launch:
    images, channels, *space = site.output.shape
    rows, length = images * op.groups, channels // op.groups * math.prod(space)
    team = workgroup_reduce.plan(site, TensorView.allocate(DType.f32, (rows, length)), [1], how)
    flat = {"index": range(site.output.rank)}
    addresses = (offset_macro(f"{name.upper()}_FLAT", t, flat) for name, t in reads.items())
    return team.launch(
        "gpu/layer_norm.cl",
        rows,
        {**defines, "KEPT": team.kept},
        reads=reads,
        sizes={"ROWS": rows, "LENGTH": length},
        code=[*addresses, site.store("STORE_FLAT", flat), Code('#include "gpu/flat_rows.cl"\n')],
    )


def reduce_launches(op: ops.Reduction, site: Site, how: Cooperation) -> list[Launch]:
    [data] = site.inputs
    coordinates = rows_along(data, op.axes)
    rows, length = extents_of(data, coordinates)
    divisor = length if isinstance(op, ops.Mean) else 1
    parts = site.option("parts", _parts(data, coordinates, site, how), (1, 4, 16, 64))
    if parts == 1:
        return [_reduce_launch(op, data, op.axes, site, how, divisor)]
    partial = site.scratch(DType.f32, (rows, parts))
    first = replace(site, outputs=(partial,), epilogue=Epilogue((DType.f32,)))
    second = replace(site, options={}, space={})
    return [
        _reduce_launch(op, data, op.axes, first, how, parts=parts),
        _reduce_launch(op, partial, [1], second, how, divisor),
    ]


def _parts(data: TensorView, rows: Mapping[str, list[int]], site: Site, how: Cooperation) -> int:
    """Into how many parts to cut each row, so that few long rows still fill the device."""
    count, length = (typical((data.shape[axis] for axis in axes), 1) for axes in rows.values())
    members = workgroup_reduce.plan(site, data, rows["at"], how).members
    wanted = items_to_fill(site.device) // (count * members)
    return max(1, min(wanted, length // (members * _LEAST_ELEMENTS_AN_ITEM), _MOST_PARTS))


def _reduce_launch(
    op: ops.Reduction,
    data: TensorView,
    axes: Iterable[int],
    site: Site,
    how: Cooperation,
    divisor: int = 1,
    parts: int = 1,
) -> Launch:
    coordinates = rows_along(data, axes)
    rows, length = extents_of(data, coordinates)
    result = (
        {"row": [0], "part": [1]} if parts > 1 else {"row": range(site.output.rank), "part": []}
    )
    return workgroup_reduce.plan(site, data, coordinates["at"], how).launch(
        "gpu/reduce.cl",
        rows * parts,
        {"HOW": FOLDS[type(op)], "PARTS": parts},
        reads={"data": data},
        sizes={"ROWS": rows, "LENGTH": length, "DIVISOR": divisor},
        code=[offset_macro("DATA_AT", data, coordinates), site.store("STORE_RESULT", result)],
    )


def row_launch(
    file: str,
    reads: dict[str, TensorView],
    axes: Iterable[int],
    defines: Mapping[str, int | float],
    site: Site,
    how: Cooperation,
) -> Launch:
    """A kernel with a team for each row, and a result for each element."""
    data = reads["data"]
    coordinates = rows_along(data, axes)
    rows, length = extents_of(data, coordinates)
    team = workgroup_reduce.plan(site, data, coordinates["at"], how)
    addresses = (offset_macro(f"{name.upper()}_AT", t, coordinates) for name, t in reads.items())
    return team.launch(
        file,
        rows,
        {**defines, "KEPT": team.kept},
        reads=reads,
        sizes={"ROWS": rows, "LENGTH": length},
        code=[*addresses, site.store("STORE_RESULT", coordinates)],
    )


def rows_along(data: TensorView, axes: Iterable[int]) -> dict[str, list[int]]:
    """The axes that pick a row, and those that pick an element in it."""
    along = sorted(axis % data.rank for axis in axes)
    return {"row": [axis for axis in range(data.rank) if axis not in along], "at": along}


def extents_of(data: TensorView, coordinates: Mapping[str, list[int]]) -> list[int]:
    """How many values each coordinate takes."""
    return [math.prod(data.shape[axis] for axis in axes) for axes in coordinates.values()]
