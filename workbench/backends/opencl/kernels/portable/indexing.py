"""Ops that move elements where a tensor of indices says. A bad index raises the fault flag."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.candidates import Site, kernel
from workbench.backends.opencl.device import Device
from workbench.backends.opencl.kernels.portable import grid
from workbench.backends.opencl.launch import Launch
from workbench.backends.opencl.tensors import TensorView

BAD_INDEX = "an index is out of range"


@kernel(ops.Gather)
def gather(op: ops.Gather, site: Site) -> Launch:
    """Each work-item copies one vector of one slice."""
    x, indices = site.inputs
    return gather_launch(x, indices, op.axis % x.rank, site.output, site.device)


def gather_launch(
    x: TensorView, indices: TensorView, axis: int, y: TensorView, device: Device
) -> Launch:
    """`numpy.take` on dense tensors."""
    inner = math.prod(x.shape[axis + 1 :])
    width = grid.dividing_width(inner, device, x.dtype)
    return Launch(
        "portable/gather.cl",
        reads={"x": x.as_bits(), "indices": indices},
        writes={"y": y.as_bits()},
        sizes={"EXTENT": x.shape[axis], "PICKS": indices.size, "INNER": inner, "COUNT": y.size},
        width=width,
        fault=BAD_INDEX,
        **grid.items(y.size // width, device),
    )
