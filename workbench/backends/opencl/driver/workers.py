"""Keeping a CPU runtime's worker threads on cores of their own.

Intel's runtime starts a worker for each core but one, and computes on the calling thread too. It
pins the workers, but in about one process out of eight it fails to. Linux then often wakes a
worker on the caller's core, and short kernels run at the speed of one core.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator

_SECONDS_BETWEEN_MOVES = 0.25  # if the scheduler undoes a move, the free core has other work
_worker_cores: set[int] = set()
_next_move = 0.0


@contextlib.contextmanager
def pinning_new_workers() -> Iterator[None]:
    """Give a core to each native thread that starts in the block without one."""
    before = _native_threads()
    yield
    with contextlib.suppress(OSError):  # A thread may end meanwhile.
        started = {id: os.sched_getaffinity(id) for id in sorted(_native_threads() - before)}
        loose = [id for id, cores in started.items() if len(cores) > 1]
        if loose:
            taken = {core for cores in started.values() if len(cores) == 1 for core in cores}
            free = sorted(os.sched_getaffinity(0) - taken)[1:]  # the first is left to the caller
            # With any other count, these are not the workers that we know.
            for id, core in zip(loose, free, strict=True) if len(loose) == len(free) else ():
                os.sched_setaffinity(id, {core})
        pinned = (cores for cores in map(os.sched_getaffinity, started) if len(cores) == 1)
        _worker_cores.update(*pinned)


def make_way_for_workers() -> None:
    """Move the calling thread off a pinned worker's core, where the two would take turns.

    Linux would do so too, but only after some milliseconds. The thread's affinity stays as it was.
    """
    global _next_move
    if _worker_cores and _core_finder()() in _worker_cores and time.monotonic() >= _next_move:
        _next_move = time.monotonic() + _SECONDS_BETWEEN_MOVES
        allowed = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):  # No other core may be allowed.
            try:
                os.sched_setaffinity(0, allowed - _worker_cores)
            finally:
                os.sched_setaffinity(0, allowed)


@functools.cache
def _core_finder() -> Callable[[], int]:
    return ctypes.PyDLL(None).sched_getcpu  # type: ignore[no-any-return, unused-ignore]


def _native_threads() -> set[int]:
    """The ids of this process's threads that are not Python's; none where Linux cannot tell."""
    try:
        ids = set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()
    return ids - {thread.native_id for thread in threading.enumerate()}
