"""Generated index arithmetic: from a kernel's own coordinates to an offset in any tensor.

A coordinate is a flat index over some of a tensor's axes. Broadcasts, transposes, slices and
blocked layouts all reduce to the tensor's strides, so one kernel serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.sizes import (
    always_divides,
    always_equal,
    dynamic,
)
from workbench.backends.opencl.codegen.tensors import TensorView

Coordinates = Mapping[str, Iterable[int]]


def offset_macro(name: str, tensor: TensorView, coordinates: Coordinates) -> Code:
    """Define `name(coordinate, ...)` as an offset in `tensor`. Axes not listed stay at 0."""
    code = Code()
    spelt = {f"({coordinate})": axes for coordinate, axes in coordinates.items()}
    expression = offset_expression(code, name.lower(), tensor, spelt)
    code.text = f"#define {name}({', '.join(coordinates)}) ({expression})\n"
    return code


def offset_expression(code: Code, prefix: str, tensor: TensorView, coordinates: Coordinates) -> str:
    """The offset as C. Sizes that vary are added to `code`, named after `prefix`."""
    # As an argument, the start lets the kernels for all slices of a tensor be built as one.
    start = dynamic(tensor.offset)
    terms = [] if always_equal(tensor.offset, 0) else [code.size(f"{prefix}_start", start)]
    for number, (coordinate, axes) in enumerate(coordinates.items()):
        strided = tensor.strided_axes(axes)
        for position, axis in enumerate(strided):
            if always_equal(axis.stride, 0):
                continue
            label, index = f"{prefix}_{number}{position}", coordinate
            if inner := strided[position + 1 :]:
                index += f" / {code.size(label + '_inner', math.prod(r.size for r in inner))}"
            if position:
                index += f" % {code.size(label + '_size', axis.size)}"
            if axis.block > 1:
                terms.append(f"{index} % {axis.block}")
                index += f" / {axis.block}"
            if not always_equal(axis.stride, 1):
                index += f" * {code.size(label + '_stride', axis.stride)}"
            terms.append(index)
    return " + ".join(terms) or "0"


def lane_stride(tensor: TensorView, axes: Iterable[int], width: int, aligned: bool) -> int | None:
    """The distance between `width` successive elements along `axes`, or None if it is uneven.

    `aligned` promises that the first of them is at a multiple of `width`.
    """
    strided = tensor.strided_axes(axes)
    if not strided:
        return 0
    size, stride, block = strided[-1]
    stays_in_axis = len(strided) == 1 or (aligned and always_divides(width, size))
    if block > 1:
        return 1 if stays_in_axis and aligned and block % width == 0 else None
    return stride if stays_in_axis else None


def split_innermost(
    axes: Sequence[int], tensors: Iterable[TensorView]
) -> tuple[Sequence[int], Sequence[int]]:
    """Cut `axes` before the longest suffix that every tensor steps through with one stride."""
    cut = 0
    for tensor in tensors:
        while len(tensor.strided_axes(axes[cut:])) > 1:
            cut += 1
    return axes[:cut], axes[cut:]
