"""Ops that move elements by a fixed rule. Most are copies between views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.elementwise import copy_launch, zero_launch
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import computed
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.portable.indexing import gather_launch
from workbench.backends.opencl.lowered_ops import ElidedConcat, Reorder
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import RunError


@kernel((ops.Concat, ElidedConcat), any_layout=True)
def concat(op: ops.Concat | ElidedConcat, site: Site) -> list[Launch]:
    """Copies each part into its slice of the output, unless it was written there."""
    output, axis = site.output, op.axis % site.output.rank
    counts = [part.shape[axis] for part in site.inputs]
    starts = list(itertools.accumulate(counts[:-1], initial=0))
    if any(output.sliced(axis, start, 1) is None for start in starts):
        output = site.scratch(output.dtype, output.shape)
    launches = [
        copy_launch(part, place, site.device)
        for part, start in zip(site.inputs, starts, strict=True)
        if part.size and part != (place := _box(output, [axis], [start], part.shape))
    ]
    if output is not site.output:
        launches.append(copy_launch(output, site.output, site.device))
    return launches


@kernel(ops.Tile)
def tile(op: ops.Tile, site: Site) -> Launch:
    """Broadcasts over a new axis before each of the operand's."""
    x, repeats = site.inputs
    source = x.reshaped([n for extent in x.shape for n in (1, extent)])
    target = site.output.reshaped(
        [n for p in zip(repeats.integers(), x.shape, strict=True) for n in p]
    )
    assert source and target
    return copy_launch(source, target, site.device)


@kernel(ops.Pad, any_layout=True)
def pad(op: ops.Pad, site: Site) -> list[Launch]:
    """Fills the output and copies the data in, or gathers along each axis that repeats data."""
    x, pads, *fill = site.inputs
    # With the axes in the order of memory, a channels-last image is padded as it lies.
    order = range(x.rank) if site.output.block else site.output.axis_order
    x, target = (site.dense(x) if x.block else x).transposed(order), site.output.transposed(order)
    amounts = pads.integers()
    before, after = ([amounts[side + axis] for axis in order] for side in (0, x.rank))
    output = target if target.is_dense else site.scratch(target.dtype, target.shape)
    launches = _padded(op, replace(site, inputs=(x, *fill), outputs=(output,)), before, after)
    return launches if output is target else [*launches, copy_launch(output, target, site.device)]


def _padded(op: ops.Pad, site: Site, before: Sequence[int], after: Sequence[int]) -> list[Launch]:
    (x, *fill), output, axes = site.inputs, site.output, range(site.output.rank)
    cropped = [computed(max, -amount, 0) for amount in before]
    kept = [
        computed(max, extent + computed(min, first, 0) + computed(min, last, 0), 0)
        for extent, first, last in zip(x.shape, before, after, strict=True)
    ]
    data = _box(x, axes, cropped, kept)
    if op.mode != "constant":
        return _padded_with_data(op.mode, data, before, after, site)
    if fill:
        scalar = fill[0].reshaped(())
        assert scalar
        launches = [copy_launch(scalar, output, site.device)]
    else:
        launches = [zero_launch(output, site.device)]
    if data.size:
        starts = [amount + crop for amount, crop in zip(before, cropped, strict=True)]
        launches.append(copy_launch(data, _box(output, axes, starts, kept), site.device))
    return launches


def _padded_with_data(
    mode: str, data: TensorView, before: Sequence[int], after: Sequence[int], site: Site
) -> list[Launch]:
    if data.size == 0:
        raise RunError(f"an empty axis cannot be padded in the mode {mode!r}")
    grown = [axis for axis in range(data.rank) if computed(max, before[axis], after[axis]) > 0]
    if not grown:
        return [copy_launch(data, site.output, site.device)]
    launches, data = [], site.dense(data)
    for axis in grown:
        shape = (*data.shape[:axis], site.output.shape[axis], *data.shape[axis + 1 :])
        target = site.output if axis == grown[-1] else site.scratch(data.dtype, shape)
        table = TensorView.of_table(
            _source_indices, mode, data.shape[axis], before[axis], after[axis]
        )
        launches.append(gather_launch(data, table, axis, target, site.device))
        data = target
    return launches


def _source_indices(mode: Any, extent: int, before: int, after: int) -> np.ndarray:
    indices: np.ndarray = np.pad(np.arange(extent), (max(before, 0), max(after, 0)), mode)
    return indices


@kernel(ops.Iota)
def iota(op: ops.Iota, site: Site) -> Launch:
    """Each work-item writes its own number."""
    y = site.output
    return Launch(
        "portable/iota.cl",
        writes={"y": y},
        sizes={"COUNT": y.size},
        **grid.items(y.size, site.device),
    )


def _box(
    tensor: TensorView, axes: Sequence[int], starts: Sequence[int], shape: Sequence[int]
) -> TensorView:
    """The part of `tensor` that has `shape` and begins at `starts` on `axes`."""
    for axis, start in zip(axes, starts, strict=True):
        part = tensor.sliced(axis, start, shape[axis])
        assert part
        tensor = part
    return tensor


@kernel(Reorder, any_layout=True)
def reorder(op: Reorder, site: Site) -> Launch:
    """Copies from one layout to another."""
    return copy_launch(site.inputs[0], site.output, site.device)
