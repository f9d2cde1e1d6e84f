"""The bytes of an ONNX model and of its weights files. This needs no protobuf and no `onnx`.

Protobuf would copy each embedded weight twice, and leave it unaligned. So the large initializers
are cut out of the message, and read straight into arrays.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from workbench.common.threads import in_parallel
from workbench.formats.detection import LFS_POINTER
from workbench.ir import FormatError
from workbench.ir.file_tensor import EAGER_BYTES, DataFile

_MOST_UNCUT_BYTES = 1 << 20
_LEAST_CUT_BYTES = 16 << 10
_WINDOW_BYTES = 64 << 10
_LONGEST_VARINT = 10
# From onnx.proto: fields of ModelProto, GraphProto and TensorProto, and TensorProto.FLOAT.
_GRAPH, _INITIALIZER = 7, 5
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA = 2, 4, 9
_FLOAT = 1
# Protobuf's wire types, and the sizes of the fixed ones.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_DIGEST_BYTES = 32


class OnnxFile:
    """`message` is the model, with the hash of each array of `cut` as that tensor's `raw_data`.

    So `message` alone tells one model from another, but for its weights files.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data_files: dict[str, DataFile] = {}
        """Those that are open, by the location that the model gives."""
        self._eager_bytes = EAGER_BYTES
        try:
            file = DataFile(path, _MOST_UNCUT_BYTES)
        except OSError as error:
            raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
        parts: _Parts = []
        with contextlib.suppress(_Malformed):  # It is for protobuf to say how.
            parts = [] if file.is_in_memory else _Cutter(file).model()
        parts = parts or [file.read(0, file.size).tobytes()]

        def hashed(cut: _Cut) -> tuple[bytes, np.ndarray]:
            array = file.read(*cut)
            return blake3(array.data).digest(), array

        cuts = [part for part in parts if isinstance(part, _Cut)]
        found = dict(zip(cuts, in_parallel(hashed, cuts), strict=True))
        self.cut: dict[bytes, np.ndarray] = dict(found.values())
        self.message = b"".join(found[x][0] if isinstance(x, _Cut) else x for x in parts)

    def data_file(self, location: str, tensor: str) -> DataFile:
        """The weights file in which the model says that `tensor` is."""
        if location not in self.data_files:
            self.data_files[location] = self._open(location, tensor)
        return self.data_files[location]

    def close_data_files(self) -> None:
        self.data_files, self._eager_bytes = {}, EAGER_BYTES

    def _open(self, location: str, tensor: str) -> DataFile:
        file = self.path.parent / location
        if "\0" in location or not self._is_beside_model(file):
            raise FormatError(
                f"Tensor {tensor!r} is in {location!r}, which is outside the model's folder."
            )
        if not file.is_file():
            raise FormatError(f"The weights file {file} is missing. Keep it beside the model.")
        try:
            opened = DataFile(file, self._eager_bytes)
        except OSError as error:
            raise FormatError(f"Cannot read the weights file {file}: {error.strerror}.") from None
        if opened.is_in_memory:
            self._eager_bytes -= opened.size
        if opened.read(0, min(len(LFS_POINTER), opened.size)).tobytes() == LFS_POINTER.encode():
            raise FormatError(
                f"The weights file {location!r} is a Git LFS pointer; fetch it with `git lfs pull`."
            )
        return opened

    def _is_beside_model(self, file: Path) -> bool:
        folder, target = Path(os.path.abspath(self.path.parent)), Path(os.path.realpath(file))
        if not Path(os.path.abspath(file)).is_relative_to(folder):
            return False
        # A download cache links the model and its weights alike into one folder of blobs.
        return (
            target.is_relative_to(folder.resolve()) or target.parent == self.path.resolve().parent
        )


class _Cut(NamedTuple):
    offset: int
    size: int


class _Field(NamedTuple):
    """It begins at `start`. A length-delimited one has its content from `content` to `end`."""

    number: int
    start: int
    content: int | None
    end: int
    value: int


class _Malformed(Exception):
    pass


_Parts = list[bytes | _Cut]


class _Cutter:
    """Walks protobuf's wire format down to the initializers of the main graph."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._window, self._window_start = b"", 0

    def model(self) -> _Parts:
        return self._message(0, self._file.size, (_GRAPH, _INITIALIZER))

    def _message(self, start: int, end: int, path: tuple[int, ...]) -> _Parts:
        if not path:
            return self._tensor(start, end)
        parts: _Parts = []
        for field in self._fields(start, end):
            is_large = field.content is not None and field.value >= _LEAST_CUT_BYTES
            if field.number == path[0] and is_large:
                inner = self._message(field.end - field.value, field.end, path[1:])
                parts += [self._bytes(start, field.start), *_delimited(field.number, inner)]
                start = field.end
        return [*parts, self._bytes(start, end)]

    def _tensor(self, start: int, end: int) -> _Parts:
        """A packed list of floats has the same bytes as raw data."""
        data, is_float = [], False
        for field in self._fields(start, end):
            if field.number == _DATA_TYPE:
                is_float = field.content is None and field.value == _FLOAT
            elif field.number in (_RAW_DATA, _FLOAT_DATA):
                data.append(field)
                if len(data) > 1:
                    break
        if len(data) != 1 or (field := data[0]).content is None or field.value < _LEAST_CUT_BYTES:
            return [self._bytes(start, end)]
        if field.number == _FLOAT_DATA and not is_float:
            return [self._bytes(start, end)]
        cut = _delimited(_RAW_DATA, [_Cut(field.content, field.value)])
        return [self._bytes(start, field.start), *cut, self._bytes(field.end, end)]

    def _fields(self, position: int, end: int) -> Iterator[_Field]:
        while position < end:
            tag, after = self._varint(position)
            wire_type, content, value = tag & 7, None, 0
            if wire_type in _FIXED_BYTES:
                after += _FIXED_BYTES[wire_type]
            elif wire_type == _VARINT:
                value, after = self._varint(after)
            elif wire_type == _LENGTH_DELIMITED:
                value, content = self._varint(after)
                after = content + value
            else:
                raise _Malformed
            if after > end:
                raise _Malformed
            yield _Field(tag >> 3, position, content, after, value)
            position = after

    def _varint(self, position: int) -> tuple[int, int]:
        """Its value, and the position after it."""
        value = 0
        for count, byte in enumerate(self._bytes(position, position + _LONGEST_VARINT)):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                return value, position + count + 1
        raise _Malformed

    def _bytes(self, start: int, end: int) -> bytes:
        offset, end = self._window_start, min(end, self._file.size)
        if not offset <= start <= end <= offset + len(self._window):
            size = max(end - start, min(_WINDOW_BYTES, self._file.size - start), 0)
            self._window = self._file.read(start, size).tobytes()
            offset = self._window_start = start
        return self._window[start - offset : end - offset]


def _delimited(number: int, parts: _Parts) -> _Parts:
    size = sum(_DIGEST_BYTES if isinstance(part, _Cut) else len(part) for part in parts)
    return [_encoded(number << 3 | _LENGTH_DELIMITED) + _encoded(size), *parts]


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
