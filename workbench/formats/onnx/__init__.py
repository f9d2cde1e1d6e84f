"""Reading and writing ONNX. Each family's module holds its ops' readers beside their writers."""

from workbench.formats.onnx import (  # noqa: F401  (importing them registers their ops)
    activations,
    attention,
    casts,
    contrib_attention,
    contrib_layers,
    contrib_quantization,
    control,
    convolutions,
    elementwise,
    extents,
    foreign,
    indexing,
    linear,
    movement,
    ngrams,
    normalization,
    packed,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resampling,
    retired,
    sampling,
    sequences,
    shapes,
    signals,
)
from workbench.formats.onnx.reader import read_onnx
from workbench.formats.onnx.write.source_file import is_as_read
from workbench.formats.onnx.writer import to_model, write_onnx

__all__ = ["is_as_read", "read_onnx", "to_model", "write_onnx"]
