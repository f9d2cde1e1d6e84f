"""Scatters with a work-item for each update. The portable kernels take the updates in turn."""

from __future__ import annotations

import math
from typing import NamedTuple

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.elementwise import zero_launch
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import computed
from workbench.backends.opencl.kernels.gpu.occupancy import typical
from workbench.backends.opencl.kernels.gpu.sorting import LONGEST_WALK, sort_rows
from workbench.backends.opencl.kernels.portable.indexing import (
    BAD_INDEX,
    combination,
    lines_code,
    tuples_code,
)
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel
from workbench.ir import DType, Types

Scatter = ops.ScatterElements | ops.ScatterND

_LEAST_TURNS = 32  # fewer would not pay for a third launch
_LEAST_CHUNK = 256  # a place with fewer updates takes each in turn, and so gets NumPy's very bits


class _Updates(NamedTuple):
    total: int
    turns: int
    """How many of them a work-item of the portable kernel would take."""
    depth: int
    """How many of the data's axes it takes to name a place."""
    addressing: Code

    @staticmethod
    def of(op: Scatter, site: Site) -> _Updates:
        x, indices, _ = site.inputs
        if isinstance(op, ops.ScatterND):
            depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
            return _Updates(count, count, depth, tuples_code(x.shape[:depth]))
        addressing = lines_code("Y_AT", site.output, indices, op.axis % x.rank)
        return _Updates(indices.size, indices.shape[op.axis], x.rank, addressing)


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
    count, turns, depth, addressing = _Updates.of(op, site)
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


@kernel((ops.ScatterElements, ops.ScatterND), family="gpu", priority=Priority.GOOD)
def scatter_by_sorting(op: Scatter, site: Site) -> list[Launch] | Declined:
    """The updates are sorted by place; then each place combines its own, in a fixed order."""
    (x, indices, updates), y, device = site.inputs, site.output, site.device
    count, turns, depth, addressing = _Updates.of(op, site)
    if turns <= LONGEST_WALK:
        return Declined("so few updates are as quickly taken in turn")
    defines: dict[str, int | str] = {
        "WIDE_KEYS": False,
        "COMBINED": combination(op.reduction, y.dtype),
    }
    key_code = [addressing, Code('#include "gpu/update_keys.cl"\n')]
    launches, keys, _ = sort_rows(
        site, 1, count, count, key_code, defines, reads={"indices": indices}, fault=BAD_INDEX
    )
    # With chunks of the root of the count, no work-item takes more than three times that many.
    inner, chunk = math.prod(x.shape[depth:]), computed(_chunk, count)
    chunks = site.scratch(y.dtype.widened, (count // chunk, inner))
    reads, sizes = {"sorted": keys, "updates": updates}, {"COUNT": count, "CHUNK": chunk}
    combine = Launch(
        "gpu/combine_chunks.cl",
        reads=reads,
        writes={"chunks": chunks},
        sizes={**sizes, "INNER": inner},
        defines=defines,
        **grid.items(chunks.size, device),
    )
    apply = Launch(
        "gpu/apply_updates.cl",
        reads={**reads, "x": x, "chunks": chunks},
        writes={"y": y},
        sizes={**sizes, "INNER": inner, "SIZE": y.size},
        defines=defines,
        **grid.items(y.size, device),
    )
    return [*launches, combine, apply]


def _chunk(count: int) -> int:
    return max(math.isqrt(count), _LEAST_CHUNK)
