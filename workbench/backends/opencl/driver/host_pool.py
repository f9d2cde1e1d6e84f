"""Host memory that is used again once the arrays in it are gone.

The system allocator gives a large block back at once, and each page of the next costs a fault. A
KV cache that a caller passes in and out would spend more time on those than on being copied.
"""

from __future__ import annotations

import weakref

import numpy as np

ALIGNMENT = 128
_LEAST_POOLED_BYTES = 32 << 10
_SIZES_AN_OCTAVE = 8
_MOST_IDLE_BYTES = 1 << 30


class HostPool:
    """It never holds more, idle and in use, than was once in use at the same time.

    Blocks come back whenever an array is collected, on any thread. So it takes no lock, and only
    makes changes that are each one step.
    """

    def __init__(self) -> None:
        self._idle: dict[int, list[tuple[memoryview, int]]] = {}
        """Blocks with their addresses, by size. The size asked for longest ago is first."""
        self._leases: dict[int, _Lease] = {}
        self._idle_bytes = 0

    def take(self, nbytes: int) -> tuple[np.ndarray, int]:
        """Aligned bytes of undefined content, and their address."""
        if nbytes < _LEAST_POOLED_BYTES:
            return _new_block(nbytes)
        step = (1 << nbytes.bit_length() - 1) // _SIZES_AN_OCTAVE
        size = -(-nbytes // step) * step
        self._idle[size] = blocks = self._idle.pop(size, [])
        try:
            block, address = blocks.pop()
            self._idle_bytes -= size
        except IndexError:
            self.free(size)
            array, address = _new_block(size)
            block = array.data
        # Every view of this array keeps it alive, because its own base is no array.
        leased = np.frombuffer(block, np.uint8, nbytes)
        lease = self._leases[address] = _Lease(leased, self._give_back)
        lease.block = block, address
        return leased, address

    def free(self, nbytes: float = np.inf) -> None:
        """Give at least so many idle bytes back to the system, if there are."""
        for size, blocks in list(self._idle.items()):
            count = len(blocks) if nbytes >= size * len(blocks) else int(-(-nbytes // size))
            del blocks[:count]
            if (nbytes := nbytes - count * size) <= 0:
                break
        self._idle_bytes = sum(size * len(blocks) for size, blocks in list(self._idle.items()))

    def _give_back(self, lease: _Lease) -> None:
        block, address = lease.block
        del self._leases[address]
        if self._idle_bytes + len(block) <= _MOST_IDLE_BYTES:
            self._idle_bytes += len(block)
            self._idle.setdefault(len(block), []).append(lease.block)


class _Lease(weakref.ref[np.ndarray]):
    __slots__ = ("block",)
    block: tuple[memoryview, int]


def _new_block(nbytes: int) -> tuple[np.ndarray, int]:
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -(address := memory.ctypes.data) % ALIGNMENT
    return memory[start : start + nbytes], address + start


HOST_POOL = HostPool()
