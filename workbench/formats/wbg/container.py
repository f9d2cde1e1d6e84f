"""The bytes of a .wbg file: a preamble, a JSON header, the tensors' data, and their checksums."""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.common.files import atomic_write
from workbench.formats.detection import WBG_MAGIC
from workbench.ir import FormatError, Tensor, TensorType
from workbench.ir.file_tensor import EAGER_BYTES, DataFile

VERSION = 2
_PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, header CRC-32, header size, data size
_TABLE_START = struct.Struct("<II")  # the number of entries, their CRC-32
_ENTRY = struct.Struct("<QI")  # a tensor's offset in the data, its CRC-32
_ALIGNMENT = 64


class Container(NamedTuple):
    """An open file. `checksums` are by offset in the data; version 1 has none."""

    version: int
    header: Any
    file: DataFile
    data_start: int
    data_size: int
    checksums: dict[int, int] | None

    def tensor(self, type: TensorType, offset: int) -> Tensor:
        size = math.prod(type.static_shape) * type.dtype.itemsize
        if not 0 <= offset <= offset + size <= self.data_size:
            raise FormatError(f"a tensor of {type} lies outside its data")
        checksum = self.checksums[offset] if size and self.checksums is not None else None
        return self.file.tensor(type, self.data_start + offset, checksum)


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def write_container(path: Path, header: dict[str, Any], tensors: Sequence[Tensor]) -> None:
    """Each tensor starts at the next aligned offset of the data."""
    header = {**header, "version": VERSION}
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    data_size, checksum = sum(aligned(tensor.nbytes) for tensor in tensors), zlib.crc32(text)
    start = _PREAMBLE.pack(WBG_MAGIC, VERSION, checksum, len(text), data_size) + text
    entries, offset = bytearray(), 0
    with atomic_write(path) as file:
        file.write(start.ljust(aligned(len(start)), b"\0"))
        for tensor in (tensor for tensor in tensors if tensor.nbytes):
            data = np.ascontiguousarray(tensor.array).reshape(-1).view(np.uint8).data
            file.write(data)
            file.write(bytes(-len(data) % _ALIGNMENT))
            entries += _ENTRY.pack(offset, zlib.crc32(data))
            offset += aligned(len(data))
        count = len(entries) // _ENTRY.size
        file.write(_TABLE_START.pack(count, zlib.crc32(entries, checksum)) + entries)


def read_container(path: Path) -> Container:
    file = DataFile(path, EAGER_BYTES)

    def read(offset: int, size: int) -> bytes:
        if file.size < offset + size:
            raise FormatError(f"it is truncated: it has {file.size} of {offset + size} bytes")
        return file.read(offset, size).tobytes()

    magic, version, checksum, header_size, data_size = _PREAMBLE.unpack(read(0, _PREAMBLE.size))
    if magic != WBG_MAGIC:
        raise FormatError("it is not a .wbg file")
    if not 1 <= version <= VERSION:
        raise FormatError(
            f"it has format version {version}, and this release reads up to {VERSION}"
        )
    data_start = aligned(_PREAMBLE.size + header_size)
    read(data_end := data_start + data_size, 0)
    text = read(_PREAMBLE.size, header_size)
    if zlib.crc32(text) != checksum:
        raise FormatError("it is damaged: its header fails its checksum")
    header, checksums = json.loads(text), None
    # The header says so again, so that one changed bit cannot turn the checksums off.
    if header.get("version", 1) != version:
        raise FormatError("it is damaged: its header is of another format version")
    if version > 1:
        count, table_checksum = _TABLE_START.unpack(read(data_end, _TABLE_START.size))
        entries = read(data_end + _TABLE_START.size, count * _ENTRY.size)
        if zlib.crc32(entries, checksum) != table_checksum:
            raise FormatError(
                "it is damaged: its end fails its checksum, as after an unfinished copy"
            )
        checksums = dict(_ENTRY.iter_unpack(entries))
    return Container(version, header, file, data_start, data_size, checksums)
