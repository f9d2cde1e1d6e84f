"""bf16 operands as *pairs*: two steps of the depth in a word. See kernels_cl/cpu/bf16.cl."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.cpu.tasks import even_shares, task_launch, vector_width
from workbench.backends.opencl.kernels.cpu.tiles import in_words, packed_panels
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType

PAIR = DType.f32  # as which kernels move a pair


def why_no_bf16(device: DeviceInfo) -> str | None:
    return device.why_no_instruction("bf16", vector_width(device))


def on_pairs(launch: Launch, device: DeviceInfo) -> Launch:
    """`launch` with a microkernel that multiplies pairs, by the instruction if there is one."""
    defines = {**launch.defines, "BF16": True, "NATIVE_BF16": why_no_bf16(device) is None}
    return replace(launch, defines=defines, code=[*launch.code, Code('#include "cpu/bf16.cl"\n')])


def pair_panels(weights: np.ndarray, panel_width: int, depth_axes: int = 1) -> np.ndarray:
    """As `packed_panels`, of bf16 weights that are paired along the last axis of the depth."""
    words = in_words(weights.view(np.int16), 2)
    return packed_panels(words, panel_width, depth_axes).view(np.float32)


def pack_pairs(site: Site, matrices: TensorView, panel_width: int) -> tuple[Launch, TensorView]:
    """The launch that does the same in each call, to [..., depth, columns], and its result."""
    *batch, depth, columns = matrices.shape
    panels = ceil_div(columns, panel_width)
    packed = site.scratch(PAIR, (*batch, panels, ceil_div(depth, 2) * panel_width))
    launch = task_launch(
        "pack_pairs",
        site.device,
        even_shares(site.device, math.prod(batch) * panels, packed.size),
        vector_width(site.device),
        {"COLUMN_RUN": panel_width},
        reads={"bits": matrices.as_bits()},
        writes={"packed": packed},
        sizes={
            "MATRICES": math.prod(batch),
            "DEPTH": depth,
            "COLUMNS": columns,
            "DEPTH_STRIDE": matrices.strides[-2],
            "COLUMN_STRIDE": matrices.strides[-1],
        },
        code=[offset_macro("MATRIX_OFFSET", matrices, {"index": range(len(batch))})],
    )
    return launch, packed
