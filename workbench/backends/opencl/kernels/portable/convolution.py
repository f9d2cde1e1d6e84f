"""Direct convolution in any number of spatial dimensions."""

from __future__ import annotations

import math

from workbench import ops
from workbench.backends.opencl.codegen import element_types, grid
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.kernels.portable.window import window_code, windowed
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.kernels.windows import window_axes
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import Layout

_TILE_POSITIONS = 8


@kernel(ops.Convolution, epilogue=True, any_layout=True)
def convolution(op: ops.Convolution, site: Site) -> Launch:
    """Each work-item keeps one vector of features at several positions in registers."""
    (x, filters, *bias), y, device = site.inputs, site.output, site.device
    features, positions = y.shape[1], math.prod(y.shape[2:])
    # A vector of features must not straddle two groups.
    choose = grid.vector_width if op.groups == 1 else grid.dividing_width
    width = choose(features // op.groups, device, x.dtype)
    in_blocks = Layout("feature blocks", tuple(range(x.rank)), ((0, width),))
    x, packed = windowed(x, site), site.arranged(filters, in_blocks)
    reads = {"x": x, "filters": packed}
    if bias:
        reads["bias"] = site.arranged(bias[0], Layout("whole blocks", (0,), ((0, width),)))
    # Positions one data dilation apart meet data at the same taps, and skip the others together.
    spacing = op.data_dilations[-1] if op.data_dilations else 1
    tile_positions = _TILE_POSITIONS if width > 1 or device.kind != "cpu" else 1
    strips = ceil_div(positions, tile_positions * spacing) * spacing
    tiles = y.shape[0] * ceil_div(features, width) * strips
    spatial_axes = range(2, x.rank)
    result = {"image": [0], "feature": [1], "position": spatial_axes}
    return Launch(
        "portable/convolution.cl",
        reads=reads,
        sizes={
            "FEATURES": features,
            "GROUP_FEATURES": features // op.groups,
            "GROUP_CHANNELS": filters.shape[1],
            "TAPS": math.prod(filters.shape[2:]),
            "POSITIONS": positions,
            "STRIPS": strips,
            "TILES": tiles,
        },
        defines={
            "TILE_POSITIONS": tile_positions,
            "SPACING": spacing,
            "HAS_BIAS": bool(bias),
            "SUM": element_types.computing_type(site.result.dtype),
            **summing(math.prod(filters.shape[1:]) if x.dtype.is_float else 0),
        },
        code=[
            *window_code(x, window_axes(op, x.shape, filters.shape), op.data_dilations),
            offset_macro(
                "FILTER_AT", packed, {"feature": [0], "channel": [1], "tap": spatial_axes}
            ),
            site.store("STORE_VECTOR", result, "feature", width, aligned=True, ragged=True),
        ],
        width=width,
        **grid.items(tiles, device, heavy=width > 1),
    )
