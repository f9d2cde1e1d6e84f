"""The bytes of a .wbg file: a fixed preamble, a JSON header, then the tensors' data."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.formats.detection import WBG_MAGIC
from workbench.ir import FormatError, Tensor
from workbench.ir.files import atomic_write

VERSION = 1
_PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, header CRC-32, header size, data size
_ALIGNMENT = 64
_MAPPED_FROM = 16 * 2**20  # a smaller file is read whole, so nothing depends on it afterwards


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def write_container(path: Path, header: dict[str, Any], tensors: Sequence[Tensor]) -> None:
    """Each tensor starts at the next aligned offset of the data."""
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    data_size = sum(aligned(tensor.nbytes) for tensor in tensors)
    with atomic_write(path) as file:
        file.write(
            _PREAMBLE.pack(WBG_MAGIC, VERSION, zlib.crc32(text), len(text), data_size) + text
        )
        file.write(bytes(-file.tell() % _ALIGNMENT))
        for tensor in tensors:
            file.write(np.ascontiguousarray(tensor.array).reshape(-1).view(np.uint8).data)
            file.write(bytes(-file.tell() % _ALIGNMENT))


def read_container(path: Path) -> tuple[Any, np.ndarray]:
    """The header, and the data as bytes."""
    size = path.stat().st_size
    raw = np.memmap(path, np.uint8, "r") if size >= _MAPPED_FROM else np.fromfile(path, np.uint8)
    if size < _PREAMBLE.size:
        raise FormatError(f"it is truncated: it has only {size} bytes")
    magic, version, checksum, header_size, data_size = _PREAMBLE.unpack(raw[: _PREAMBLE.size].data)
    if magic != WBG_MAGIC:
        raise FormatError("it is not a .wbg file")
    if not 1 <= version <= VERSION:
        raise FormatError(
            f"it has format version {version}, and this release reads up to {VERSION}"
        )
    data_start = aligned(_PREAMBLE.size + header_size)
    if size < data_start + data_size:
        raise FormatError(f"it is truncated: it has {size} of {data_start + data_size} bytes")
    text = raw[_PREAMBLE.size : _PREAMBLE.size + header_size].tobytes()
    if zlib.crc32(text) != checksum:
        raise FormatError("it is damaged: its header fails its checksum")
    return json.loads(text), raw[data_start : data_start + data_size]
