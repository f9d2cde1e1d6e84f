"""Kernels for Intel GPUs, in clDNN's manner: sub-groups of 16 on blocks of 16 features."""

from __future__ import annotations

from functools import partial

from workbench.backends.opencl.kernels.intel_gpu import (  # noqa: F401 (they register candidates)
    attention,
    block_quantized,
    convolutions,
    matmul,
    matrix_products,
    rows,
)
from workbench.backends.opencl.kernels.intel_gpu.matrix_units import why_no_bf16
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import FAMILY_NAME
from workbench.backends.opencl.passes.attention_heads import read_heads_in_place
from workbench.backends.opencl.passes.layouts import AssignLayouts
from workbench.backends.opencl.plan.family import Family

FAMILY = Family(
    FAMILY_NAME,
    extensions=("cl_intel_subgroups", "cl_intel_required_subgroup_size"),
    inherits=("gpu",),
    elides_concats=True,
    why_no_bf16=why_no_bf16,
    before_fusion=lambda device: [read_heads_in_place],
    after_fusion=lambda device: [
        AssignLayouts(partial(convolutions.layout_preference, device), [FAMILY_NAME, "gpu"])
    ],
)
