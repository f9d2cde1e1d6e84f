"""Tensors whose data stays in a file until it is needed.

The file is read, never memory-mapped. A mapping would show other values once the file is
overwritten in place, as `cp` does, and would kill the process once it is cut short.
"""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from workbench.common.errors import FormatError
from workbench.common.threads import in_parallel
from workbench.ir.tensor import ArrayCache, Tensor
from workbench.ir.types import TensorType

EAGER_BYTES = 16 * 2**20  # So much of a model is read at once, and then depends on no file.
FILE_CACHE_BYTES = 2**30
_SMALL_TENSOR_BYTES = 1024  # A shape is part of its type, and a scalar is drawn.
_ALIGNMENT = 128  # at which a CPU device uses the memory without a copy
_HASHED_PIECE_BYTES = 2**19  # is hashed while it is still in the processor's cache
_HASHED_PART_BYTES = 2**24  # for one thread
_CLOCK_TICK_NS = 20_000_000  # more than a step of the clock that dates changes to files

_loaded = ArrayCache()
_kept_open: weakref.WeakSet[DataFile] = weakref.WeakSet()
_seek_lock = threading.Lock()


class DataFile:
    """A file as it was when it was opened. A read gives those bytes, or raises.

    One of up to `eager_bytes` is read at once. Any other stays open, so that it may be renamed,
    replaced or deleted. Where that would use up the process's descriptors, it is opened anew for
    each read. The constructor raises `OSError`.
    """

    def __init__(self, path: Path, eager_bytes: int) -> None:
        self.path = Path(os.path.realpath(path))
        self._name = path
        self._file: FileIO | None = None
        self._whole: np.ndarray | None = None
        self.ranges_read: set[tuple[int, int]] = set()
        """The offset and size of all that has been read: nothing else can have had an effect."""
        with self._opened() as file:
            self._status = os.fstat(file.fileno())
            self._was_in_place = True
            self.size = self._status.st_size
            if self.size <= eager_bytes:
                self._whole = self.read(0, self.size)
                return
            if len(_kept_open) < _most_open_files():
                self._file = FileIO(os.dup(file.fileno()))
                weakref.finalize(self, self._file.close)
                _kept_open.add(self)
        # A change within the same tick as the last one would leave the file's times as they are.
        age = time.time_ns() - self._status.st_ctime_ns
        if 0 <= age < _CLOCK_TICK_NS:
            time.sleep((_CLOCK_TICK_NS - age) / 1e9)

    @property
    def is_in_memory(self) -> bool:
        return self._whole is not None

    def tensor(self, type: TensorType, offset: int, checksum: int | None = None) -> Tensor:
        """The little-endian tensor at `offset`, which has to lie within the file."""
        lazy = FileTensor(self, type, offset, checksum)
        is_small = lazy.nbytes <= _SMALL_TENSOR_BYTES or type.can_carry_content
        return Tensor(lazy.read()) if is_small or self.is_in_memory else lazy

    def read(self, offset: int, size: int, checksum: int | None = None) -> np.ndarray:
        """Read-only bytes. Given their CRC-32, that decides, and not the file's times."""
        self.ranges_read.add((offset, size))
        if self._whole is not None:
            data = self._whole[offset : offset + size]
            is_intact = checksum is None or zlib.crc32(data.data) == checksum
            is_changed = False
        else:
            data = _aligned_bytes(size)
            with self._reading() as file:
                is_complete = _fill(data, file, offset)
                # A write dates the file before it changes a byte, so this has to come second.
                is_changed = self._has_changed(os.fstat(file.fileno()))
            data.flags.writeable = False
            is_intact = is_complete and (
                not is_changed if checksum is None else zlib.crc32(data.data) == checksum
            )
        if is_intact:
            return data
        if is_changed or checksum is None:
            raise self._changed()
        raise FormatError(
            f"{self._name} is damaged: the {size:,} bytes at {offset:,} fail their checksum."
        )

    def peek(self, offsets: range, size: int) -> bytes:
        """So many bytes at each offset, with no check that they are the right ones."""
        self.ranges_read.update((offset, size) for offset in offsets)
        pieces = np.zeros((len(offsets), size), np.uint8)
        with self._reading() as file:
            for piece, offset in zip(pieces, offsets, strict=True):
                _fill(piece, file, offset)
        return pieces.tobytes()

    @cached_property
    def cache_key(self) -> list[bytes]:
        """A hash of the whole content. Its name, size and times do not tell enough."""
        starts = range(0, self.size, _HASHED_PART_BYTES)
        parts = [[(start, min(_HASHED_PART_BYTES, self.size - start))] for start in starts]
        return in_parallel(self.digest, parts)

    def digest(self, ranges: Iterable[tuple[int, int]]) -> bytes:
        """A hash of the bytes at these offsets and sizes."""
        digest = blake3()
        if self._whole is not None:
            for offset, size in ranges:
                digest.update(self._whole[offset : offset + size].data)
            return digest.digest()
        memory, is_complete = np.empty(_HASHED_PIECE_BYTES, np.uint8), True
        with self._reading() as file:
            for offset, size in ranges:
                for start in range(offset, offset + size, len(memory)):
                    piece = memory[: offset + size - start]
                    is_complete &= _fill(piece, file, start)
                    digest.update(piece.data)
            if not is_complete or self._has_changed(os.fstat(file.fileno())):
                raise self._changed()
        return digest.digest()

    def _changed(self) -> FormatError:
        return FormatError(
            f"{self._name} has changed since it was opened, and the weights that had not "
            "been read yet are gone. Load the model again."
        )

    def _has_changed(self, now: os.stat_result) -> bool:
        before = self._status
        if _content_marks(now) != _content_marks(before):
            return True
        if now.st_ctime_ns == before.st_ctime_ns:
            return False
        # `cp -p` can restore the time of modification, but not ctime. A rename, a new link or
        # new permissions move ctime too, and only those excuse it.
        try:
            is_in_place = os.path.samestat(self.path.stat(), now)
        except OSError:
            is_in_place = False
        if (_access_marks(now), is_in_place) == (_access_marks(before), self._was_in_place):
            return True
        self._status, self._was_in_place = now, is_in_place
        return False

    @contextmanager
    def _opened(self) -> Iterator[FileIO]:
        if self._file:
            yield self._file
        else:
            with FileIO(self.path) as file:
                yield file

    @contextmanager
    def _reading(self) -> Iterator[FileIO]:
        try:
            with self._opened() as file:
                yield file
        except OSError as error:
            raise FormatError(f"Cannot read weights from {self._name}: {error.strerror}.") from None


class FileTensor(Tensor):
    """Read on first use, and kept in a bounded cache. It equals any tensor of the same bits."""

    is_lazy = True

    def __init__(self, file: DataFile, type: TensorType, offset: int, checksum: int | None) -> None:
        self.type = type
        self._file, self._offset, self._checksum = file, offset, checksum
        self._in_use: weakref.ref[np.ndarray] | None = None

    @property
    def array(self) -> np.ndarray:
        return _loaded.get(self, self.read, FILE_CACHE_BYTES)

    def read(self) -> np.ndarray:
        """The data, past the cache. While some array shows it, that memory is used again."""
        if self._in_use and (memory := self._in_use()) is not None:
            data = _aligned(memory, self.nbytes)
            data.flags.writeable = False
        else:
            data = self._file.read(self._offset, self.nbytes, self._checksum)
            if not self._file.is_in_memory:
                self._in_use = weakref.ref(data.base)  # type: ignore[arg-type]
        return data.view(self.type.dtype.numpy.newbyteorder("<")).reshape(self.type.static_shape)

    def sample(self) -> bytes:
        size, count = self.type.dtype.itemsize, math.prod(self.type.static_shape)
        places = range(self._offset, self._offset + count * size, self._sample_step * size)
        return self._file.peek(places, size)

    def release(self) -> None:
        """Others go with it, as nothing releases the weights that a pass has read and replaced.

        Larger ones stay: one that is being sliced up would be read again for each slice.
        """
        _loaded.drop_up_to(self.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.array,)

    def __getstate__(self) -> dict[str, Any]:
        """For the disk cache, which refers to the file in place of copying the data."""
        return vars(FileTensor(self._file, self.type, self._offset, self._checksum))


def _content_marks(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _access_marks(status: os.stat_result) -> tuple[int, ...]:
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid


def _most_open_files() -> int:
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return limit // 4 if limit > 0 else 256


def _aligned_bytes(size: int) -> np.ndarray:
    return _aligned(np.empty(size + _ALIGNMENT, np.uint8), size)


def _aligned(memory: np.ndarray, size: int) -> np.ndarray:
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


def _fill(data: np.ndarray, file: FileIO, offset: int) -> bool:
    """Read from `offset` into all of `data`. False if the file ends first."""
    done = 0
    while done < len(data):
        part = data[done : done + 2**30].data  # Systems differ in what one call may take.
        if hasattr(os, "preadv"):  # A forked process shares the position, so that is not used.
            count = os.preadv(file.fileno(), [part], offset + done)
        else:
            with _seek_lock:
                file.seek(offset + done)
                count = file.readinto(part)
        if not count:
            return False
        done += count
    return True
