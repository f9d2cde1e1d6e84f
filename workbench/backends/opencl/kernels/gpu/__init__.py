"""Kernels for any GPU: tiles in local memory, in plain OpenCL 1.2, on row-major tensors."""

from __future__ import annotations

from workbench.backends.opencl.families import Family
from workbench.backends.opencl.heads import read_heads_in_place
from workbench.backends.opencl.kernels.gpu import (  # noqa: F401 (they register candidates)
    attention,
    products,
    reorder,
    rows,
    scatters,
    sequences,
    sliding,
)
from workbench.backends.opencl.layouts import AssignLayouts

# No kernel wishes for a layout, but the pass also folds transposes into the kernels before them.
FAMILY = Family(
    "gpu",
    joins_in_place=True,
    before_fusion=lambda device: [read_heads_in_place],
    after_fusion=lambda device: [AssignLayouts(lambda *node: None, ["gpu"])],
)
