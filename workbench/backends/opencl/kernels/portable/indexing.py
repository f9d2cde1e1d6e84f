"""Ops that move elements where a tensor of indices says. A bad index raises the fault flag."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench import ops
from workbench.backends.opencl.codegen import element_types, grid
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.elementwise import copy_launch
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, computed, round_up
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import DType

BAD_INDEX = "an index is out of range"
_CACHE_LINE_ELEMENTS = 16  # and a multiple of every vector's width
_COMBINED = {
    "none": "update",
    "add": "old + update",
    "mul": "old * update",
    "max": "old > update || old != old ? old : update",
    "min": "old < update || old != old ? old : update",
}


@kernel(ops.Gather)
def gather(op: ops.Gather, site: Site) -> Launch:
    """Each work-item copies a stretch of the output: one vector, or many on a CPU."""
    x, indices = site.inputs
    return gather_launch(x, indices, op.axis % x.rank, site.output, site.device)


def gather_launch(
    x: TensorView, indices: TensorView, axis: int, y: TensorView, device: DeviceInfo
) -> Launch:
    """`numpy.take` on dense tensors."""
    inner = math.prod(x.shape[axis + 1 :])
    width = grid.dividing_width(inner, device, x.dtype)
    span = grid.ELEMENTS_IN_A_TASK if device.kind == "cpu" else width
    return Launch(
        "portable/gather.cl",
        reads={"x": x.as_bits(), "indices": indices},
        writes={"y": y.as_bits()},
        sizes={"EXTENT": x.shape[axis], "PICKS": indices.size, "INNER": inner, "COUNT": y.size},
        defines={"SPAN": span},
        width=width,
        fault=BAD_INDEX,
        **grid.items(ceil_div(y.size, span), device, heavy=True),
    )


@kernel(ops.GatherElements)
def gather_elements(op: ops.GatherElements, site: Site) -> Launch:
    """One work-item an element."""
    (x, indices), y = site.inputs, site.output
    return Launch(
        "portable/gather_elements.cl",
        reads={"x": x.as_bits(), "indices": indices},
        writes={"y": y.as_bits()},
        sizes={"COUNT": y.size},
        code=[lines_code("X_AT", x, indices, op.axis % x.rank)],
        fault=BAD_INDEX,
        **grid.items(y.size, site.device),
    )


@kernel(ops.ScatterElements)
def scatter_elements(op: ops.ScatterElements, site: Site) -> list[Launch]:
    """Copies the data; then one work-item applies each line's updates in order."""
    (x, indices, updates), y = site.inputs, _accumulator(op.reduction, site)
    axis = op.axis % x.rank
    outer, inner = math.prod(indices.shape[:axis]), math.prod(indices.shape[axis + 1 :])
    span = _span(inner, 1, site.device)
    scatter = Launch(
        "portable/scatter_elements.cl",
        reads={"indices": indices, "updates": updates},
        writes={"y": y},
        sizes={"OUTER": outer, "SPAN": span},
        defines={"COMBINED": combination(op.reduction, y.dtype)},
        code=[lines_code("Y_AT", y, indices, axis)],
        fault=BAD_INDEX,
        **grid.items(outer * ceil_div(inner, span), site.device, heavy=True),
    )
    return _between_copies(x, y, scatter, site)


def _accumulator(reduction: str, site: Site) -> TensorView:
    """Where the updates meet. In a narrow float, each would be rounded: 2048 + 1 is 2048 in f16."""
    y = site.output
    is_rounded = reduction in ("add", "mul") and element_types.is_narrow_float(y.dtype)
    return site.scratch(DType.f32, y.shape) if is_rounded else y


def _between_copies(x: TensorView, y: TensorView, scatter: Launch, site: Site) -> list[Launch]:
    launches = [copy_launch(x, y, site.device), scatter]
    return launches if y is site.output else [*launches, copy_launch(y, site.output, site.device)]


def _span(columns: int, width: int, device: DeviceInfo) -> int:
    """How many neighbouring columns a work-item of a scatter owns. A core takes a whole share."""
    if device.kind != "cpu":
        return width
    share = ceil_div(columns, device.compute_units)
    return round_up(computed(max, share, 1), _CACHE_LINE_ELEMENTS)


def lines_code(macro: str, data: TensorView, indices: TensorView, axis: int) -> Code:
    """The indices as (outer, PICKS, INNER), and a macro for the same places in the data."""
    reached = replace(
        data, shape=(*indices.shape[:axis], data.shape[axis], *indices.shape[axis + 1 :])
    )
    coordinates = {"outer": range(axis), "index": [axis], "inner": range(axis + 1, data.rank)}
    inner = math.prod(indices.shape[axis + 1 :])
    code = offset_macro(macro, reached, coordinates)
    code.sizes |= {"EXTENT": data.shape[axis], "PICKS": indices.shape[axis], "INNER": inner}
    return code


@kernel(ops.GatherND)
def gather_slices(op: ops.GatherND, site: Site) -> Launch:
    """Each work-item copies one vector of one slice."""
    (x, indices), y = site.inputs, site.output
    end = op.batch_axes + indices.shape[-1]
    inner = math.prod(x.shape[end:])
    width = grid.dividing_width(inner, site.device, x.dtype)
    return Launch(
        "portable/gather_slices.cl",
        reads={"x": x.as_bits(), "indices": indices},
        writes={"y": y.as_bits()},
        sizes={
            "SLICES": math.prod(x.shape[op.batch_axes : end]),
            "TUPLES": math.prod(indices.shape[op.batch_axes : -1]),
            "INNER": inner,
            "COUNT": y.size,
        },
        code=[tuples_code(x.shape[op.batch_axes : end])],
        width=width,
        fault=BAD_INDEX,
        **grid.items(y.size // width, site.device),
    )


@kernel(ops.ScatterND)
def scatter_slices(op: ops.ScatterND, site: Site) -> list[Launch]:
    """Copies the data; then each work-item applies all updates, in order, to its own columns."""
    (x, indices, updates), y = site.inputs, _accumulator(op.reduction, site)
    depth = indices.shape[-1]
    inner = math.prod(x.shape[depth:])
    width = grid.dividing_width(inner, site.device, x.dtype)
    span = _span(inner, width, site.device)
    scatter = Launch(
        "portable/scatter_slices.cl",
        reads={"indices": indices, "updates": updates},
        writes={"y": y},
        sizes={"TUPLES": math.prod(indices.shape[:-1]), "INNER": inner, "SPAN": span},
        defines={"COMBINED": combination(op.reduction, y.dtype)},
        code=[tuples_code(x.shape[:depth])],
        width=width,
        fault=BAD_INDEX,
        **grid.items(ceil_div(inner, span), site.device, heavy=True),
    )
    return _between_copies(x, y, scatter, site)


def tuples_code(extents: Sequence[int]) -> Code:
    """What `portable/tuples.cl` reads."""
    sizes = {f"EXTENT{axis}": extent for axis, extent in enumerate(extents)}
    each = " ".join(f"DO({name})" for name in sizes)
    return Code(f"#define DEPTH {len(extents)}\n#define FOR_EXTENTS(DO) {each}\n", sizes=sizes)


def combination(reduction: str, dtype: DType) -> str:
    """A C expression of `old` and `update`."""
    return "old | update" if (reduction, dtype) == ("add", DType.bool) else _COMBINED[reduction]
