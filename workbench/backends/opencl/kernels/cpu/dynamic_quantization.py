"""Quantizing a tensor over its own range."""

from __future__ import annotations

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.kernels.cpu.tasks import (
    FAMILY_NAME,
    even_shares,
    task_launch,
    vector_width,
)
from workbench.backends.opencl.plan.candidates import Priority, Site, kernel
from workbench.ir import DType, Layout
from workbench.ops.quantization import DynamicQuantize


@kernel(
    DynamicQuantize, family=FAMILY_NAME, priority=Priority.FAST, dtypes=[DType.f32], any_layout=True
)
def dynamic_quantize_vectors(op: DynamicQuantize, site: Site) -> list[Launch]:
    """Finds the range of each core's share, then combines the ranges and quantizes the shares."""
    quantized, scale, zero = site.outputs
    x = site.arranged(site.inputs[0], Layout("as the result", quantized.axis_order))
    width = vector_width(site.device)
    shares = even_shares(site.device, ceil_div(x.size, width), x.size)
    ranges = site.scratch(DType.f32, (shares, 2))
    sizes = {"SIZE": x.size}
    results = {"quantized": quantized, "scale": scale, "zero": zero}
    return [
        task_launch(
            "find_ranges",
            site.device,
            shares,
            width,
            {},
            reads={"input": x},
            writes={"ranges": ranges},
            sizes=sizes,
        ),
        task_launch(
            "quantize_by_ranges",
            site.device,
            shares,
            width,
            {},
            reads={"input": x, "ranges": ranges},
            writes=results,
            sizes=sizes,
        ),
    ]
