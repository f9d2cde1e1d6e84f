"""Reading and writing ONNX.

Importing the modules of `ops`, `contrib` and `write` registers their readers and writers.
"""

from workbench.formats.onnx import contrib  # noqa: F401
from workbench.formats.onnx.ops import (  # noqa: F401
    activations,
    attention,
    casts,
    control,
    convolutions,
    elementwise,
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
from workbench.formats.onnx.write import (  # noqa: F401
    extents,
    foreign,
)
from workbench.formats.onnx.write.source_file import is_as_read
from workbench.formats.onnx.writer import to_model, write_onnx

__all__ = ["is_as_read", "read_onnx", "to_model", "write_onnx"]
