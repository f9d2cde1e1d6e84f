"""Reading and writing ONNX. Each family's module holds its ops' readers beside their writers."""

from workbench.formats.onnx import (  # noqa: F401  (importing them registers their ops)
    activations,
    casts,
    control,
    convolutions,
    elementwise,
    extents,
    foreign,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
)
from workbench.formats.onnx.reader import read_onnx
from workbench.formats.onnx.writer import to_model, write_onnx

__all__ = ["read_onnx", "to_model", "write_onnx"]
