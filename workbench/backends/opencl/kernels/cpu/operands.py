"""Getting operands into the form that the kernels read, and results out through the epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.backends.opencl.codegen.addressing import offset_expression
from workbench.backends.opencl.codegen.epilogue import ElementwiseStep
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.sizes import always_divides, always_equal
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.functions import FUNCTIONS, VECTOR_EXPRESSIONS
from workbench.backends.opencl.passes.layouts import channels_last
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType, Layout, Op

_CACHE_LINE = 64


def as_f32(site: Site, tensor: TensorView) -> TensorView:
    """`tensor` as it lies if it is of f32, and else a widened copy."""
    return tensor if tensor.dtype is DType.f32 else arranged_f32(site, tensor, None)


def arranged_f32(site: Site, tensor: TensorView, layout: Layout | None) -> TensorView:
    """`tensor` as f32 in `layout`, copied only if it is not."""
    if tensor.dtype is DType.f32:
        return site.arranged(tensor, layout)
    copy = site.scratch(DType.f32, tensor.shape, layout)
    site.copies.append((tensor, copy))
    return copy


def as_words(tensor: TensorView, word: DType) -> TensorView | None:
    """Narrow elements as 32-bit words where they lie, if their last axis is whole words."""
    count = word.itemsize // tensor.dtype.itemsize
    *outer, (length, step) = zip(tensor.shape, tensor.strides, strict=True)
    strides = [0 if always_equal(extent, 1) else stride for extent, stride in outer]
    if tensor.block or not (always_divides(count, length) and always_equal(step, 1)):
        return None
    if any(n % count != 0 for n in (tensor.offset, *strides)):  # for a symbolic batch, a guard
        return None
    return TensorView(
        word,
        (*tensor.shape[:-1], length // count),
        (*(stride // count for stride in strides), 1),
        tensor.storage,
        tensor.offset // count,
    )


def pixel_rows(site: Site, images: TensorView) -> TensorView:
    """`images` as a matrix of f32 or integers, with a pixel's channels side by side in each row.

    A slice of the channels of a channels-last tensor is such a matrix as it lies.
    """
    pixels = images.strided_axes((0, *range(2, images.rank)))
    is_matrix = len(pixels) <= 1 and always_equal(images.strides[1], 1) and not images.block
    if images.dtype.is_float and not (is_matrix and images.dtype is DType.f32):
        images, pixels = arranged_f32(site, images, channels_last(images.rank)), []
    elif not is_matrix:
        images, pixels = site.arranged(images, channels_last(images.rank)), []
    channels = images.shape[1]
    pitch = pixels[0].stride if pixels else channels
    return replace(images, shape=(images.size // channels, channels), strides=(pitch, 1))


def pixel_sizes(rows: TensorView) -> dict[str, int]:
    """What INPUT_PIXEL in kernels_cl/cpu/window.cl needs to find one of `pixel_rows`."""
    return {"FIRST_PIXEL": rows.offset, "PIXEL_PITCH": rows.strides[0]}


def filled(count: int, value: float = 0) -> TensorView:
    """A constant vector, which kernels read in place of padding."""
    return TensorView.of_array(np.full(count, value, np.float32))


def followed_by(site: Site, *steps: tuple[Op, TensorView]) -> Site:
    """`site` with these binary steps, such as adding a bias, at the start of its epilogue."""
    operands, later = site.epilogue.operands, site.epilogue.steps
    passed, dtype = next((at, each) for at, each in enumerate(operands) if isinstance(each, DType))
    latest, first_step = passed, len(operands) + len(steps)
    added = []
    for number, (op, _) in enumerate(steps):
        added.append(ElementwiseStep(op, (latest, len(operands) + number), dtype))
        latest = first_step + number

    def moved(at: int) -> int:
        return latest if at == passed else at + 2 * len(steps) * (at >= len(operands))

    shifted = (step._replace(operands=tuple(map(moved, step.operands))) for step in later)
    epilogue = replace(
        site.epilogue,
        operands=(*operands, *(tensor for _, tensor in steps)),
        steps=(*added, *shifted),
    )
    return replace(site, epilogue=epilogue)


def finish_code(site: Site, column_axes: Sequence[int], width: int) -> list[Code]:
    """FINISH, FINISH_ONE and PREFETCH_FINISH, on a row and a column of the output.

    A row is a flat index over all other axes, in order.
    """
    row_axes = [axis for axis in range(site.output.rank) if axis not in column_axes]
    coordinates = {"row": row_axes, "column": column_axes}
    vector = site.store("FINISH", coordinates, "column", width, expressions=VECTOR_EXPRESSIONS)
    prefetch = Code()
    spelt = {"(row)": row_axes, "(column)": column_axes}
    fetched = {
        name: tensor
        for name, tensor in {**vector.reads, **vector.writes}.items()
        if tensor.shape == site.output.shape and _has_adjacent(tensor, column_axes)
    }
    fetches = [
        f"PREFETCH({name} + {offset_expression(prefetch, f'ahead_{name}', tensor, spelt)})"
        for name, tensor in fetched.items()
    ]
    widest = max((tensor.dtype.itemsize for tensor in fetched.values()), default=1)
    prefetch.text = f"#define PREFETCH_FINISH(row, column) {'; '.join(fetches)}\n"
    prefetch.text += f"#define PREFETCH_COLUMNS {_CACHE_LINE // widest}\n"
    is_long = any(type(step.op) in VECTOR_EXPRESSIONS for step in site.epilogue.steps)
    prefetch.text += f"#define LONG_EPILOGUE {int(is_long)}\n"
    return [FUNCTIONS, vector, site.store("FINISH_ONE", coordinates), prefetch]


def _has_adjacent(tensor: TensorView, axes: Sequence[int]) -> bool:
    return always_equal(math.prod(run.stride for run in tensor.strided_axes(axes)), 1)
