"""The sizes of a sliding window, under the names that `portable/window.cl` reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Site


def windowed(x: TensorView, site: Site) -> TensorView:
    """`x` with one stride for each spatial axis."""
    return site.dense(x) if x.block and x.block[0] >= 2 else x


def window_code(
    x: TensorView, window: Sequence[Any], data_dilations: Sequence[int] = ()
) -> list[Code]:
    """`window` holds the op's WindowAxis records, and `x` has been through `windowed`."""
    sizes: dict[str, int] = {}
    for number, axis in enumerate(window):
        by_name = {
            "EXTENT": axis.extent,
            "KERNEL": axis.kernel,
            "STRIDE": axis.stride,
            "DILATION": axis.dilation,
            "BEFORE": axis.before,
            "AFTER": axis.after,
            "POSITIONS": axis.positions,
            "DATA_DILATION": data_dilations[number] if data_dilations else 1,
            "X_STEP": x.strides[2 + number],
        }
        sizes |= {f"{name}{number}": size for name, size in by_name.items()}
    each = " ".join(f"DO({number})" for number in reversed(range(len(window))))
    return [
        Code(f"#define FOR_AXES_FROM_INNERMOST(DO) {each}\n", sizes=sizes),
        offset_macro("X_PLANE", x, {"image": [0], "channel": [1]}),
    ]
