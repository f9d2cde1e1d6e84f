"""Normalisations, softmax and reductions."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_equal, ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.operands import (
    arranged_f32,
    finish_code,
    followed_by,
)
from workbench.backends.opencl.kernels.cpu.tasks import (
    FAMILY_NAME,
    even_shares,
    task_kernel,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel
from workbench.ir import DType, Layout, Op
from workbench.ir.types import normalize_axes, normalize_axis

_COMBINATIONS: dict[type[Op], tuple[str, float]] = {
    ops.Sum: ("add", 0.0),
    ops.Mean: ("add", 0.0),
    ops.Max: ("maximum", -math.inf),
    ops.Min: ("minimum", math.inf),
}


@task_kernel(ops.LayerNorm, ops.RMSNorm)
def normalize_rows(op: ops.LayerNorm | ops.RMSNorm, site: Site) -> Launch | Declined:
    """A row at a time in vectors, read from memory once."""
    x, *factors = site.inputs
    if x.shape != site.output.shape:
        return Declined("the scale or the bias is larger than the data")
    first = normalize_axis(op.axis, x.rank)
    rows, length = math.prod(x.shape[:first]), math.prod(x.shape[first:])
    width = vector_width(site.device, length)
    scaled = followed_by(site, *zip((ops.Multiply(), ops.Add()), factors, strict=False))
    return task_launch(
        "normalize_rows",
        site.device,
        even_shares(site.device, rows, x.size),
        width,
        {"CENTRED": isinstance(op, ops.LayerNorm), "EPSILON": float(op.epsilon)},
        reads={"input": arranged_f32(site, x, None)},
        sizes={"ROW_COUNT": rows, "LENGTH": length},
        code=finish_code(scaled, range(first, x.rank), width),
    )


@kernel(
    (ops.Softmax, ops.LogSoftmax), family=FAMILY_NAME, priority=Priority.FAST, dtypes=[DType.f32]
)
def softmax_rows(op: ops.Softmax | ops.LogSoftmax, site: Site) -> Launch | Declined:
    """A row at a time in vectors, read from memory once."""
    (x,) = site.inputs
    first = x.rank - len(op.axes)
    if any(axis < first for axis in normalize_axes(op.axes, x.rank)):
        return Declined("the axes are not the last ones")
    rows, length = math.prod(x.shape[:first]), math.prod(x.shape[first:])
    return task_launch(
        "softmax_rows",
        site.device,
        even_shares(site.device, rows, 4 * x.size),
        vector_width(site.device, length),
        {"LOGARITHM": isinstance(op, ops.LogSoftmax)},
        reads={"input": x},
        writes={"output": site.output},
        sizes={"ROW_COUNT": rows, "LENGTH": length},
    )


@kernel(
    _COMBINATIONS, family=FAMILY_NAME, priority=Priority.FAST, dtypes=[DType.f32], any_layout=True
)
def reduce_vectors(op: ops.Reduction, site: Site) -> Launch | Declined:
    """Vectors along or across axes that lie next to each other in memory."""
    (x,) = site.inputs
    reduced = normalize_axes(op.axes, x.rank)
    extents = _outer_length_inner(x, reduced)
    if extents is None or not site.output.is_dense:
        return Declined("the reduced axes are apart in memory, or the others are out of order")
    outer, length, inner = extents
    along_rows = always_equal(inner, 1)
    width = vector_width(site.device, length if along_rows else inner)
    combine, identity = _COMBINATIONS[type(op)]
    return task_launch(
        "reduce",
        site.device,
        even_shares(site.device, outer * ceil_div(inner, width), x.size),
        width,
        {
            "ALONG_ROWS": along_rows,
            "COMBINE": combine,
            "ADDS": combine == "add",
            "IDENTITY": identity,
            "MEAN": isinstance(op, ops.Mean),
        },
        reads={"input": x},
        writes={"output": site.output},
        sizes={"OUTER": outer, "LENGTH": length, "INNER": inner},
    )


def _outer_length_inner(x: TensorView, reduced: tuple[int, ...]) -> tuple[int, int, int] | None:
    """`x` as three dense axes, of which the middle one is reduced, if it lies that way."""
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    by_stride = [axis for axis in x.axis_order if axis in reduced]
    for split in reversed(range(len(kept) + 1)):
        for middle in (sorted(reduced), by_stride):
            parts = kept[:split], middle, kept[split:]
            if x.lies_as(Layout("", tuple(axis for part in parts for axis in part))):
                outer, length, inner = (math.prod(x.shape[axis] for axis in part) for part in parts)
                return outer, length, inner
    return None
