"""One generated kernel for any chain of elementwise ops, and for copies between layouts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.addressing import lane_stride, split_innermost
from workbench.backends.opencl.codegen.epilogue import ElementwiseStep, Epilogue
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import (
    always_divides,
    ceil_div,
    computed,
    varies,
)
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.ir import Op

_COLUMNS_IN_A_TRANSPOSING_TASK = 64
_SHORT_ROW, _LONG_ROW = 4, 16


def copy_launch(source: TensorView, target: TensorView, device: DeviceInfo) -> Launch:
    """Copy `source`, broadcast or converted if need be, into `target`. Both may lie in any way."""
    if source.dtype is not target.dtype:
        step = ElementwiseStep(ops.Convert(target.dtype), (0,), target.dtype)
        return elementwise_launch(Epilogue((source,), (step,)), target, device)
    return elementwise_launch(Epilogue((source.as_bits(),)), target.as_bits(), device)


def zero_launch(target: TensorView, device: DeviceInfo) -> Launch:
    """Set every bit of `target` to zero."""
    bits = target.as_bits()
    return elementwise_launch(Epilogue((np.zeros((), bits.dtype.numpy),)), bits, device)


def elementwise_launch(
    epilogue: Epilogue,
    output: TensorView,
    device: DeviceInfo,
    expressions: Mapping[type[Op], str] | None = None,
    code: Sequence[Code] = (),
) -> Launch:
    """Fill `output`. `expressions` replace those on vectors, and may call functions of `code`."""
    tensors = [output, *(tensor.broadcast_to(output.shape) for tensor in epilogue.tensors)]
    blocked = next((tensor.block for tensor in tensors if tensor.block), None)
    order = sorted(output.axis_order, key=lambda axis: blocked is not None and axis == blocked[0])
    row_axes, column_axes = split_innermost(order, tensors)
    if device.kind == "cpu" and not blocked:
        row_axes, column_axes = _with_long_rows(row_axes, column_axes, tensors)
    rows, columns = (math.prod(output.shape[a] for a in axes) for axes in (row_axes, column_axes))
    width = grid.vector_width(columns, device)
    # A last vector that overlaps the one before it spares the code for single elements.
    is_aligned = blocked is not None or always_divides(width, columns)
    has_singles = varies(columns) or (is_aligned and not always_divides(width, columns))
    coordinates = {"row": row_axes, "column": column_axes}
    options: dict[str, Any] = {"aligned": is_aligned, "expressions": width > 1 and expressions}
    stores = [epilogue.store("COMPUTE", output, coordinates, "column", width, **options)]
    if has_singles and width > 1:
        stores.append(epilogue.store("COMPUTE_ONE", output, coordinates))
    row_span, column_span = 1, 1
    if device.kind == "cpu":
        is_adjacent = all(lane_stride(t, column_axes, width, is_aligned) in (0, 1) for t in tensors)
        column_span = grid.ELEMENTS_IN_A_TASK if is_adjacent else _COLUMNS_IN_A_TRANSPOSING_TASK
        row_length = computed(max, computed(min, columns, column_span), 1)
        row_span = ceil_div(grid.ELEMENTS_IN_A_TASK, row_length)
    pieces = computed(max, columns // column_span, 1)
    return Launch(
        "portable/elementwise.cl",
        code=[*code, *stores],
        width=width,
        sizes={"ROWS": rows, "COLUMNS": columns, "ROW_SPAN": row_span, "PIECES": pieces},
        defines={"COLUMN_SPAN": column_span, "HAS_SINGLES": len(stores) > 1},
        **grid.items(pieces * ceil_div(rows, row_span), device, heavy=True),
    )


def _with_long_rows(
    row_axes: Sequence[int], column_axes: Sequence[int], tensors: Sequence[TensorView]
) -> tuple[Sequence[int], Sequence[int]]:
    """Where finding a short row takes divisions, as in a pixel shuffle, run along a longer axis."""
    shape = tensors[0].shape
    columns = math.prod(shape[axis] for axis in column_axes)
    long = [axis for axis in row_axes if varies(shape[axis]) or shape[axis] >= _LONG_ROW]
    divides = any(len(tensor.strided_axes(row_axes)) > 1 for tensor in tensors)
    if varies(columns) or columns > _SHORT_ROW or not (long and divides):
        return row_axes, column_axes
    return [axis for axis in (*row_axes, *column_axes) if axis != long[-1]], long[-1:]
