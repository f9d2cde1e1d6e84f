"""Ops that walk along one axis in order. One work-item takes each line."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen import grid
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Site, kernel


@kernel([ops.CumSum, ops.CumProduct], any_layout=True)
def cumulative(op: ops.CumSum | ops.CumProduct, site: Site) -> Launch:
    """One work-item keeps the running total of a line."""
    [x] = site.inputs
    coordinates, lines = _lines(x, op.axis)
    operator, identity = ("+", 0) if isinstance(op, ops.CumSum) else ("*", 1)
    return Launch(
        "portable/cumulative.cl",
        reads={"x": x},
        sizes={"LINES": lines, "EXTENT": x.shape[op.axis]},
        defines={
            "OPERATOR": operator,
            "IDENTITY": identity,
            "ADDS_FLOATS": isinstance(op, ops.CumSum) and x.dtype.is_float,
            "EXCLUSIVE": op.exclusive,
            "REVERSE": op.reverse,
        },
        code=[offset_macro("X_AT", x, coordinates), site.store("STORE_RESULT", coordinates)],
        **grid.items(lines, site.device),
    )


@kernel(ops.TopK, any_layout=True)
def top_k(op: ops.TopK, site: Site) -> Launch:
    """One work-item keeps a heap of the best of a line."""
    x, order = site.inputs[0], site.outputs[1]
    coordinates, lines = _lines(x, op.axis)
    return Launch(
        "portable/top_k.cl",
        reads={"x": x},
        writes={"order": order},
        sizes={"LINES": lines, "EXTENT": x.shape[op.axis], "KEPT": order.shape[op.axis]},
        defines={"LARGEST": op.largest},
        code=[
            offset_macro("X_AT", x, coordinates),
            offset_macro("ORDER_AT", order, coordinates),
            site.store("STORE_RESULT", coordinates),
        ],
        **grid.items(lines, site.device, heavy=True),
    )


def _lines(x: TensorView, axis: int) -> tuple[dict[str, list[int]], int]:
    others = [other for other in range(x.rank) if other != axis % x.rank]
    return {"line": others, "index": [axis % x.rank]}, math.prod(x.shape[a] for a in others)
