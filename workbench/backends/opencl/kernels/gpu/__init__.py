"""Kernels for any GPU: tiles in local memory, in plain OpenCL 1.2, on row-major tensors."""

from __future__ import annotations

from workbench.backends.opencl.kernels.gpu import (  # noqa: F401 (they register candidates)
    attention,
    block_quantized,
    integers,
    matmul,
    reorder,
    rows,
    scatters,
    sequences,
    sliding,
)
from workbench.backends.opencl.passes.attention_heads import read_heads_in_place
from workbench.backends.opencl.passes.layouts import AssignLayouts
from workbench.backends.opencl.plan.family import Family

FAMILY = Family(
    "gpu",
    elides_concats=True,
    before_fusion=lambda device: [read_heads_in_place],
    after_fusion=lambda device: [AssignLayouts(integers.layout_preference, ["gpu"])],
)
