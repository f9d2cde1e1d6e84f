"""Rotary position embeddings, in ONNX Runtime's own domain."""

from __future__ import annotations

from workbench import ops
from workbench.formats.onnx.contrib.layers import reads_contrib
from workbench.formats.onnx.ops.attention import heads_apart, heads_together
from workbench.formats.onnx.registry import fixed
from workbench.ir import Value
from workbench.ops.arrangement import positions
from workbench.ops.nn.cached_attention import rotated


def rows_at(table: Value, places: Value) -> Value:
    """A table's rows for `places`, (batch, length), in the shape that `rotated` takes."""
    fixed(table.shape[1:])
    return ops.gather(table, places[:, :, None])


@reads_contrib("RotaryEmbedding")
def read_rotary_embedding(
    x: Value,
    places: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Value:
    """In ONNX Runtime, neither `scale` nor `is_packed_batching` changes the result."""
    if rotary_embedding_dim:
        cosines, sines = (table[:, : rotary_embedding_dim // 2] for table in (cosines, sines))
    heads = x
    if x.rank == 3:
        width, half = fixed([x.shape[2], cosines.shape[1]])
        heads = heads_apart(x, num_heads if rotary_embedding_dim else width // (2 * half))
    if places.rank < 2:  # only the first one is given
        places = (positions(heads, 2)[:, 0] + places)[None]
    result = rotated(heads, rows_at(cosines, places), rows_at(sines, places), bool(interleaved))
    return heads_together(result) if x.rank == 3 else result
