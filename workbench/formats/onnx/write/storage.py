"""Putting a model and its weights into one file, or into two that change places as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from workbench.common.files import atomic_write
from workbench.formats.onnx.write.file_pair import replace_pair
from workbench.ir import Tensor

_SMALL = 1024  # bytes. Shape inference reads such constants, so they stay in the model.
_PAGE = 2**16  # a multiple of the granularity of memory mapping on every system

Weight = tuple[TensorProto, Tensor]  # a tensor's header, in its place in a model, and its data


def embed_weights(weights: Iterable[Weight]) -> None:
    """Put the data into the model in memory."""
    for header, tensor in weights:
        header.raw_data = bytes(_stored(tensor))


def save_model(
    model: ModelProto, weights: Sequence[Weight], path: Path, largest_single_file: int
) -> None:
    """Save `model` with the data of its `weights`, wholly or not at all.

    If that makes more than `largest_single_file` bytes, the weights go into a file beside it.
    `model` is used up.
    """
    if model.ByteSize() + sum(_size(data) for _, data in weights) <= largest_single_file:
        with atomic_write(path) as file:
            _stream(model, weights, file)
        return
    places = _place_outside(weights)

    def write_weights(file: BinaryIO) -> None:
        for _, offset, tensor in places:
            file.seek(offset)
            file.write(_stored(tensor))

    def serialize(location: str) -> bytes:
        for proto, offset, tensor in places:
            entries = {"location": location, "offset": offset, "length": _size(tensor)}
            del proto.external_data[:]
            for key, value in entries.items():
                proto.external_data.add(key=key, value=str(value))
        return model.SerializeToString()

    replace_pair(path, serialize, write_weights)


def _place_outside(weights: Sequence[Weight]) -> list[tuple[TensorProto, int, Tensor]]:
    """Embed the small tensors. Gives the others, each with its offset and its data."""
    places, offset = [], 0
    for header, tensor in weights:
        size = _size(tensor)
        if size <= _SMALL:
            embed_weights([(header, tensor)])
            continue
        header.data_location = TensorProto.EXTERNAL
        offset += -offset % (_PAGE if size > _PAGE else 64)
        places.append((header, offset, tensor))
        offset += size
    return places


def _size(tensor: Tensor) -> int:
    return (int(np.prod(tensor.type.static_shape, dtype=object)) * tensor.type.dtype.bits + 7) // 8


def _stored(tensor: Tensor) -> Any:
    """The tensor's bytes as ONNX stores them, without a copy where there need be none."""
    if tensor.type.dtype.bits < 8:
        return numpy_helper.from_array(tensor.array).raw_data
    array = np.ascontiguousarray(tensor.array, tensor.type.dtype.numpy.newbyteorder("<"))
    return array.reshape(-1).view(np.uint8).data


def _stream(model: ModelProto, weights: Sequence[Weight], file: BinaryIO) -> None:
    """Write the bytes that protobuf would, without two more copies of the weights in memory."""
    data = {id(header): (header, tensor) for header, tensor in weights}
    parts: list[tuple[bytes, Tensor | None]] = []
    for header in model.graph.initializer:
        start, tensor = header.SerializeToString(), data.pop(id(header), (header, None))[1]
        length = 0 if tensor is None else _size(tensor)
        start += b"" if tensor is None else _field(TensorProto.RAW_DATA_FIELD_NUMBER, length)
        whole = _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + length)
        parts.append((whole + start, tensor))
    embed_weights(data.values())  # those of subgraphs and Constant nodes
    model.graph.ClearField("initializer")
    nodes = model.graph.SerializeToString()
    size = len(nodes) + sum(len(start) + (_size(t) if t else 0) for start, t in parts)
    # The opsets come last, as usual, so that a truncated file never passes for a whole one.
    tail = ModelProto(opset_import=model.opset_import).SerializeToString()
    model.ClearField("graph")
    model.ClearField("opset_import")
    file.write(model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, size) + nodes)
    for start, tensor in parts:
        file.write(start)
        if tensor is not None:
            file.write(_stored(tensor))
    file.write(tail)


def _field(number: int, length: int) -> bytes:
    """What precedes the content of a length-delimited protobuf field."""
    encoded = [number << 3 | 2]
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length])
