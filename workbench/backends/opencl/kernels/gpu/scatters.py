"""Scatters with a work-item for each update. The portable kernels take the updates in turn."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.elementwise import zero_launch
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.kernels.gpu.occupancy import typical
from workbench.backends.opencl.kernels.portable.indexing import BAD_INDEX, lines_code, tuples_code
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel
from workbench.ir import DType, Types

Scatter = ops.ScatterElements | ops.ScatterND

_LEAST_TURNS = 32  # fewer would not pay for a third launch


def _check_replaces(op: Scatter, inputs: Types) -> str | None:
    return None if op.reduction == "none" else "updates that are combined must come in order"


@kernel(
    (ops.ScatterElements, ops.ScatterND),
    family="gpu",
    priority=Priority.GOOD,
    check=_check_replaces,
)
def scatter_by_claims(op: Scatter, site: Site) -> list[Launch] | Declined:
    """The updates claim their places all at once; then each place takes the last that did."""
    (x, indices, updates), y, device = site.inputs, site.output, site.device
    if isinstance(op, ops.ScatterND):
        depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
        turns, addressing = count, tuples_code(x.shape[:depth])
    else:
        depth, count = x.rank, indices.size
        turns, addressing = indices.shape[op.axis], lines_code("Y_AT", y, indices, op.axis % x.rank)
    if typical([turns]) < _LEAST_TURNS:
        return Declined("so few updates are as quickly taken in turn")
    winners = site.scratch(DType.i32, x.shape[:depth])
    claim = Launch(
        "gpu/claim_places.cl",
        reads={"indices": indices},
        writes={"winners": winners},
        sizes={"COUNT": count},
        code=[addressing],
        fault=BAD_INDEX,
        **grid.items(count, device),
    )
    fill = Launch(
        "gpu/fill_places.cl",
        reads={"x": x.as_bits(), "updates": updates.as_bits(), "winners": winners},
        writes={"y": y.as_bits()},
        sizes={"COUNT": y.size, "INNER": math.prod(x.shape[depth:])},
        **grid.items(y.size, device),
    )
    return [zero_launch(winners, device), claim, fill]
