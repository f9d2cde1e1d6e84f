"""Device buffers: constants, and the slots that temporaries take turns in."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.sizes import round_up
from workbench.backends.opencl.codegen.tensors import Storage
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.host_pool import ALIGNMENT, HOST_POOL
from workbench.backends.opencl.driver.packed_weights import has_room, packed_files
from workbench.cache.store import SealedFile
from workbench.common.threads import in_parallel
from workbench.ir import Tensor

_LEAST_BORROWED_ALIGNMENT = 16
_PAGE = 4096  # integrated GPUs share memory in whole pages
_HUGE_PAGE = 2 << 20
_LEAST_ARENA_BYTES = 64 << 10
_ARENA_CHUNK_BYTES = 32 << 20
_LEAST_BORROWED_CONSTANT_BYTES = 1 << 20
_MOST_SPARE_SHARE = 1 / 4  # of a device's memory
_MOST_POOLED_SHARE = 7 / 8  # of its largest buffer; the pool adds at most a sixteenth


@dataclass(eq=False)
class Allocation:
    """Memory for kernels. Where the device shares the host's, it is the dense array `host`."""

    device: Device
    nbytes: int
    host: np.ndarray | None = None
    address: int = 0
    """That of `host`."""
    _buffer: cl.Buffer | None = None

    @property
    def buffer(self) -> cl.Buffer:
        """Made on first use: a chain of kernels needs only the address."""
        if self._buffer is None:
            assert self.host is not None
            host, access = _bytes_of(self.host), cl.mem_flags.READ_WRITE
            lent = host.data
            if not host.flags.writeable and self.address % ALIGNMENT == 0:
                access = cl.mem_flags.READ_ONLY
            elif not host.flags.writeable:
                # Intel's runtime quietly copies a read-only buffer that is not fully aligned. No
                # kernel writes to this one, so it may pass for writable; `host` keeps it alive.
                lent = memoryview((ctypes.c_uint8 * host.size).from_address(self.address))
            flags = access | cl.mem_flags.USE_HOST_PTR
            self._buffer = cl.Buffer(self.device.session.context, flags, hostbuf=lent)
        return self._buffer


def allocate(device: Device, nbytes: int, arena: Arena | None = None) -> Allocation:
    """New memory of undefined content. What is in no `arena` is taken to be short-lived."""
    size = max(nbytes, 1)  # OpenCL has no empty buffers
    if not device.shares_host_memory:
        context, flags = device.session.context, cl.mem_flags.READ_WRITE
        # The pool rounds sizes up, which could take a large buffer past the device's limit.
        is_pooled = arena is None and size <= device.max_buffer_bytes * _MOST_POOLED_SHARE
        buffer = _recycled(device, size) if is_pooled else cl.Buffer(context, flags, size)
        return Allocation(device, nbytes, _buffer=buffer)
    if device.kind == "cpu" and not arena:
        return Allocation(device, nbytes, *HOST_POOL.take(size))
    alignment = ALIGNMENT if device.kind == "cpu" else _PAGE
    if device.kind != "cpu":
        size = max(size, min(round_up(size, ALIGNMENT), device.max_buffer_bytes))
    if arena and size >= _LEAST_ARENA_BYTES:
        host = arena.take(size, alignment)
    else:
        host = _aligned(np.empty(size + alignment, np.uint8), alignment)[:size]
    return Allocation(device, nbytes, host, host.ctypes.data)


def borrow(device: Device, array: np.ndarray) -> Allocation | None:
    """Memory for kernels that is the array's own, if the device and the array allow that."""
    if not (device.shares_host_memory and array.size and array.flags.c_contiguous):
        return None
    address = array.ctypes.data
    if device.kind == "cpu":
        can_share = address % _LEAST_BORROWED_ALIGNMENT == 0
    else:  # A GPU's driver pins whole pages, for writing, so it would refuse a read-only mapping.
        can_share = array.flags.writeable and address % _PAGE == 0
    return Allocation(device, array.nbytes, array, address) if can_share else None


def row_of(allocation: Allocation, number: int, nbytes: int) -> Allocation | None:
    """A row of new memory as an allocation of its own, if kernels can use each where it lies."""
    device, host, start = allocation.device, allocation.host, number * nbytes
    if device.kind != "cpu" or host is None or not nbytes or nbytes % _LEAST_BORROWED_ALIGNMENT:
        return None
    return Allocation(device, nbytes, host[start : start + nbytes], allocation.address + start)


def upload(device: Device, array: np.ndarray, arena: Arena | None = None) -> Allocation:
    """New memory that holds a copy of `array`."""
    allocation = allocate(device, array.nbytes, arena)
    write(device, allocation, array)
    return allocation


def write(device: Device, allocation: Allocation, array: np.ndarray) -> None:
    """Copy `array` to the start of `allocation`."""
    if device.kind == "cpu" and allocation.host is not None:
        np.ndarray(array.shape, array.dtype, allocation.host)[...] = array
    elif array.size:
        cl.enqueue_copy(device.session.queue, allocation.buffer, _bytes_of(array))


def read(device: Device, allocation: Allocation, nbytes: int) -> np.ndarray:
    """The first `nbytes` on the host. Where the device shares them, this is not a copy."""
    shared = allocation.host
    host = np.empty(nbytes, np.uint8) if shared is None else _bytes_of(shared)[:nbytes]
    # A GPU's driver may keep a copy of shared memory. If it does not, this copies nothing.
    if nbytes and (allocation.host is None or device.kind != "cpu"):
        cl.enqueue_copy(device.session.queue, host, allocation.buffer)
    return host


class Arena:
    """Host memory in huge pages where the system has them: weights then miss the TLB far less."""

    def __init__(self) -> None:
        self._free: np.ndarray = np.empty(0, np.uint8)

    def take(self, nbytes: int, alignment: int) -> np.ndarray:
        free = _aligned(self._free, alignment)
        if len(free) < nbytes:
            free = _huge_pages(max(nbytes, _ARENA_CHUNK_BYTES))
        taken, self._free = free[:nbytes], free[nbytes:]
        return taken


class Memory:
    """The constants and the slots that the plans of one executable share. One runs at a time."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.slots: list[Allocation] = []
        self.generation = 0
        """Counts how often `slots` was replaced by larger ones."""
        self._constants: weakref.WeakValueDictionary[Hashable, Allocation]
        self._constants = weakref.WeakValueDictionary()
        self._arena = Arena()

    @property
    def constant_bytes(self) -> int:
        return sum(allocation.nbytes for allocation in self._constants.values())

    def filled(self, storage: Storage) -> Allocation:
        """The buffer of a storage whose content is known. A constant's lasts while it is held."""
        assert storage.load is not None
        if storage.constant_key is None:
            return upload(self.device, storage.load())
        return self._constants.get(storage.constant_key) or self._constant(storage, storage.load())

    def all_filled(self, storages: Sequence[Storage]) -> dict[Storage, Allocation]:
        """`filled` for each, with packed weights from the disk cache."""
        new = {s.constant_key: s for s in storages if s.constant_key is not None}
        files = packed_files([s for key, s in new.items() if key not in self._constants])
        held = self._from_disk(files)
        missing = [storage for storage in files if storage not in held]
        for storage in missing if has_room(missing) else ():
            assert storage.load is not None
            array = storage.load()
            files[storage].put(_bytes_of(array).data)
            held[storage] = self._constant(storage, array)
        return {storage: held.get(storage) or self.filled(storage) for storage in storages}

    def _constant(self, storage: Storage, array: np.ndarray) -> Allocation:
        is_large = array.nbytes >= _LEAST_BORROWED_CONSTANT_BYTES
        # Kernels count on full alignment only in what was packed for them.
        can_borrow = isinstance(storage.constant_key, Tensor) or _is_aligned(array)
        allocation = borrow(self.device, array) if is_large and can_borrow else None
        allocation = allocation or upload(self.device, array, self._arena)
        _release(storage.constant_key)
        self._constants[storage.constant_key] = allocation
        return allocation

    def _from_disk(self, files: Mapping[Storage, SealedFile]) -> dict[Storage, Allocation]:
        """The constants whose entries are there and intact."""
        sizes = ((storage, file.stored_bytes()) for storage, file in files.items())
        found = {
            storage: allocate(self.device, nbytes, self._arena)
            for storage, nbytes in sizes
            if nbytes and nbytes <= self.device.max_buffer_bytes
        }

        def fill(storage: Storage) -> bool:
            allocation = found[storage]
            if self.device.kind == "cpu" and allocation.host is not None:
                return files[storage].read_into(allocation.host[: allocation.nbytes].data)
            array = np.empty(allocation.nbytes, np.uint8)
            if is_intact := files[storage].read_into(array.data):
                write(self.device, allocation, array)
            return is_intact

        verdicts = zip(found.items(), in_parallel(fill, list(found)), strict=True)
        intact = dict(pair for pair, is_intact in verdicts if is_intact)
        for storage, allocation in intact.items():
            _release(storage.constant_key)
            self._constants[storage.constant_key] = allocation
        return intact

    def reserve(self, sizes: Sequence[int]) -> None:
        """Make `slots` at least as many and as large as `sizes`."""
        held = [slot.nbytes for slot in self.slots] + [0] * (len(sizes) - len(self.slots))
        if len(sizes) <= len(self.slots) and all(map(int.__le__, sizes, held)):
            return
        for index, size in enumerate(sizes):
            if size > held[index]:
                # What has grown once, such as a KV cache, will likely grow again.
                held[index] = max(size, min(held[index] * 5 // 4, self.device.max_buffer_bytes))
        self.device.session.queue.finish()  # a loop's earlier turns may still need the old ones
        self.slots, self.generation = [], self.generation + 1
        arena = Arena()
        self.slots = [allocate(self.device, size, arena) for size in held]


def _release(key: Hashable) -> None:
    """Let the graph's weights go from memory, now that the device has what was made of them."""
    if isinstance(key, Tensor):
        key.release()
    for part in key if isinstance(key, tuple) else ():
        _release(part)


def _recycled(device: Device, nbytes: int) -> Any:
    recycler = device.session.recycler
    # It keeps buffers of every size that it has seen, and a KV cache goes through them all.
    if recycler.managed_bytes - recycler.active_bytes > device.memory_bytes * _MOST_SPARE_SHARE:
        recycler.free_held()
    return recycler(nbytes)


def _is_aligned(array: np.ndarray) -> bool:
    return array.ctypes.data % ALIGNMENT == 0


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _aligned(memory: np.ndarray, alignment: int) -> np.ndarray:
    return memory[-memory.ctypes.data % alignment :]


def _huge_pages(nbytes: int) -> np.ndarray:
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return _aligned(np.empty(nbytes + _PAGE, np.uint8), _PAGE)
    try:
        region = mmap.mmap(-1, nbytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot map {nbytes} bytes") from error
    with contextlib.suppress(OSError):  # The system may have been built without them.
        region.madvise(mmap.MADV_HUGEPAGE)
    return _aligned(np.frombuffer(region, np.uint8), _HUGE_PAGE)
