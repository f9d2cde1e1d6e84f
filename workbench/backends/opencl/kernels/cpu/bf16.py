"""Products and direct convolution of bf16 operands: the kernels of f32, on pairs."""

from __future__ import annotations

import math
from dataclasses import replace

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_divides
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.convolutions import (
    direct_launch,
    in_groups,
    taps_first,
    with_bias,
)
from workbench.backends.opencl.kernels.cpu.matmul import as_matrices, packed_shape, product_launch
from workbench.backends.opencl.kernels.cpu.operands import as_words, pixel_rows
from workbench.backends.opencl.kernels.cpu.pairs import PAIR, on_pairs, pack_pairs, pair_panels
from workbench.backends.opencl.kernels.cpu.staging import stage
from workbench.backends.opencl.kernels.cpu.tasks import task_kernel
from workbench.backends.opencl.kernels.cpu.tiles import choose_tile
from workbench.backends.opencl.kernels.cpu.windows import Window, check_images
from workbench.backends.opencl.lowered_ops import MixedConvolution, MixedMatMul
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site


@task_kernel(MixedMatMul)
def matmul_bf16(op: MixedMatMul, site: Site) -> list[Launch]:
    """The GEMM microkernel on pairs of bf16, summed in f32."""
    a, b = site.inputs
    left, right = as_matrices(a, b, op.transpose_a, op.transpose_b)
    tile = choose_tile(site, left.shape[-2], right.shape[-1])
    launches, pairs = _paired_rows(site, left)
    if right.is_constant:
        packed = site.pack(
            right,
            ("pair panels", tile.panel_width),
            lambda weights: pair_panels(weights, tile.panel_width),
            PAIR,
            packed_shape((*right.shape[:-2], pairs.shape[-1], right.shape[-1]), tile),
        )
    else:
        packing, packed = pack_pairs(site, right, tile.panel_width)
        launches.append(packing)
    return [*launches, on_pairs(product_launch(site, pairs, packed, tile, True), site.device)]


def _paired_rows(site: Site, matrices: TensorView) -> tuple[list[Launch], TensorView]:
    """`matrices` with their last axis in pairs, and the copy that this takes, if any."""
    if (pairs := as_words(matrices, PAIR)) is not None:
        return [], pairs
    *rows, depth = matrices.shape
    shape = math.prod(rows), depth
    matrix = matrices.reshaped(shape) or site.dense(matrices).reshaped(shape)
    assert matrix
    staging, staged = stage(site, matrix.as_bits(), per_word=2)
    return [staging], replace(
        TensorView.allocate(PAIR, (*rows, staged.shape[1])), storage=staged.storage
    )


@task_kernel(MixedConvolution, priority=Priority.GOOD, check=check_images)
def conv_bf16(op: MixedConvolution, site: Site) -> list[Launch] | Declined:
    """Direct convolution on pairs of bf16 channels, summed in f32."""
    images, filters = site.inputs[:2]
    if not filters.is_constant:
        return Declined("the filters are not constant")
    window = Window.of_convolution(op, images.shape, filters.shape, site.output.shape)
    grouped = in_groups(site, filters, op.groups)
    tile = choose_tile(site, images.shape[0] * math.prod(window.outputs), grouped.shape[1])
    launches = []
    is_even = always_divides(2, grouped.shape[2])
    pixels = as_words(pixel_rows(site, images.as_bits()), PAIR) if is_even else None
    if pixels is None:
        staging, staged = stage(site, images.as_bits(), window.inputs, (), op.groups, per_word=2)
        launches.append(staging)
        pixels = replace(staged, dtype=PAIR)
    weights = site.pack(
        taps_first(grouped),
        ("filter pair panels", tile.panel_width),
        lambda array: pair_panels(array, tile.panel_width, depth_axes=array.ndim - 2),
        PAIR,
    )
    convolution = direct_launch(with_bias(site), pixels, weights, op.groups, window, tile)
    return [*launches, on_pairs(convolution, site.device)]
