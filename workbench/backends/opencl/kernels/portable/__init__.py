"""Plain OpenCL 1.2 kernels for every op, at any rank. Tuned families compete against these."""

from workbench.backends.opencl.kernels.portable import (  # noqa: F401 (they register candidates)
    block_quantized,
    cached_attention,
    convolution,
    elementwise,
    indexing,
    matrix,
    movement,
    normalization,
    pooling,
    random,
    reduction,
    sequences,
)
from workbench.backends.opencl.plan.candidates import PORTABLE
from workbench.backends.opencl.plan.family import Family

FAMILY = Family(PORTABLE)
