"""What every family's kernels on packed weights share."""

from __future__ import annotations

from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.ir import DType


def packed_weights(
    op: ops.BlockQuantized,
    levels: TensorView,
    scales: TensorView,
    zeros: TensorView | None,
    length: int,
) -> tuple[dict[str, TensorView], dict[str, Any]]:
    """The reads and defines of `common/block_quantized.cl`, for dense operands."""
    reads = {"levels": levels, "scales": scales} | ({} if zeros is None else {"zeros": zeros})
    rows = max(int(levels.shape[0]), 1)
    defines = {
        "BITS": op.bits,
        "BLOCK_SIZE": op.block_size,
        "BLOCKS": -(-int(length) // op.block_size),
        "ROW_BYTES": int(levels.size) // rows,
        "HAS_ZEROS": zeros is not None,
        "ZEROS_ARE_PACKED": zeros is not None and zeros.dtype is DType.u8,
    }
    return reads, defines
