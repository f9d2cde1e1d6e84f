"""Other work on images that would else break the channels-last layout: resizing, group norms."""

from __future__ import annotations

import functools
import math

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.operands import (
    finish_code,
    followed_by,
    pixel_rows,
    pixel_sizes,
)
from workbench.backends.opencl.kernels.cpu.staging import AXES, along_axes
from workbench.backends.opencl.kernels.cpu.tasks import (
    even_shares,
    task_kernel,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.kernels.cpu.windows import check_images
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType, Graph, Op, Parameter, TensorType, Types, constant, evaluate_graph
from workbench.ops.nn.normalization import GroupNorm, InstanceNorm
from workbench.ops.nn.resampling import Resize

_MOST_CHANNELS = 16384  # a task keeps two numbers for each in private memory


def _check_resize(op: Resize, inputs: Types) -> str | None:
    if op.antialias or op.coordinates == "tf_crop_and_resize":
        return "it does not antialias or crop"
    if reason := check_images(op, inputs):
        return reason
    x, sizes = inputs[0], [t.entries for t in inputs[1:] if t.is_static]
    for place, axis in enumerate(op.axes):
        is_kept = sizes[0][place] == x.shape[axis] if sizes else op.scales[place:][:1] == (1,)
        if axis % x.rank < 2 and not is_kept:
            return "it resizes only the axes past the second"
    return None


@task_kernel(Resize, check=_check_resize)
def resize_channels(op: Resize, site: Site) -> Launch:
    """Interpolates along all axes at once, from tables of places and weights."""
    images, output = site.inputs[0], site.output
    axes = [axis % images.rank for axis in op.axes]
    rows = pixel_rows(site, images)
    reads, taps = {"input": rows}, []
    for name, axis in zip(AXES.lower(), range(images.rank - len(AXES), images.rank), strict=True):
        before, after = (x.shape[axis] if axis >= 2 else 1 for x in (images, output))
        place = axes.index(axis) if axis >= 2 and axis in axes else None
        place = place if place is not None and op.changes(place, before == after) else None
        for number, table in enumerate(("places", "weights")):
            reads[f"{table}_{name}"] = TensorView.of_table(_table, number, op, place, before, after)
        taps.append(int(reads[f"places_{name}"].shape[1]))
    width = vector_width(site.device, images.shape[1])
    return task_launch(
        "resize",
        site.device,
        even_shares(site.device, output.size // images.shape[1], output.size),
        width,
        along_axes("TAPS", taps, 1),
        reads=reads,
        sizes={
            **pixel_sizes(rows),
            **along_axes("IN", images.shape[2:], 1),
            **along_axes("OUT", output.shape[2:], 1),
            "IMAGES": images.shape[0],
            "CHANNELS": images.shape[1],
        },
        code=finish_code(site, [1], width),
    )


def _table(number: int, op: Resize, place: int | None, before: int, after: int) -> np.ndarray:
    """One of the two arrays of `_samples`. With no `place`, the axis stays as it is."""
    if place is None:
        return (np.arange(after, dtype=np.int32)[:, None], np.ones((after, 1), "f4"))[number]
    return _samples(op, place, before, after)[number]


@functools.lru_cache(maxsize=256)
def _samples(op: Resize, place: int, before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
    """For each output position along `op.axes[place]`: the input positions and their weights.

    The op itself is asked, so its many rules stay in one place.
    """
    line = Parameter(TensorType(DType.f32, (before,)))()
    _, places, weights = op.samples(line, place, 0, constant(after))
    tables = Graph([line], [places, constant(1.0) if weights is None else weights])
    found = np.broadcast_arrays(*evaluate_graph(tables, [np.zeros(before, np.float32)]))
    return np.array(found[0], "i4").reshape(after, -1), np.array(found[1], "f4").reshape(after, -1)


def _check_group_norm(op: Op, inputs: Types) -> str | None:
    if reason := check_images(op, inputs):
        return reason
    if inputs[0].shape[1] not in range(_MOST_CHANNELS + 1):
        return f"it needs a fixed number of channels, up to {_MOST_CHANNELS}"
    return None


@task_kernel(GroupNorm, InstanceNorm, check=_check_group_norm)
def normalize_groups(op: GroupNorm | InstanceNorm, site: Site) -> list[Launch]:
    """Takes each channel's moments on vectors of channels, then combines them by group."""
    images, *factors = site.inputs
    count, channels = images.shape[:2]
    rows, width = pixel_rows(site, images), vector_width(site.device, channels)
    moments = {name: site.scratch(DType.f32, (count, channels)) for name in ("means", "variances")}
    sizes = {
        **pixel_sizes(rows),
        "IMAGES": count,
        "CHANNELS": channels,
        "PIXELS": math.prod(images.shape[2:]),
    }
    scale, bias = (vector.along_channels(images.rank) for vector in factors)
    scaled = followed_by(site, (ops.Multiply(), scale), (ops.Add(), bias))
    group_size = channels // op.groups if isinstance(op, GroupNorm) else 1
    return [
        task_launch(
            "channel_moments",
            site.device,
            even_shares(site.device, count * ceil_div(channels, width), images.size),
            width,
            {},
            reads={"input": rows},
            writes=moments,
            sizes=sizes,
        ),
        task_launch(
            "normalize_groups",
            site.device,
            even_shares(site.device, rows.shape[0], images.size),
            width,
            {"GROUP_SIZE": group_size, "EPSILON": float(op.epsilon)},
            reads={"input": rows, **moments},
            sizes=sizes,
            code=finish_code(scaled, [1], width),
        ),
    ]
