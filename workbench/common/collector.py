"""Keeps Python's garbage collector out of work that makes many objects and little garbage."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 20_000


@contextmanager
def collector_paused(*, for_imports: bool = False) -> Iterator[None]:
    """Many small objects would set off full collections, each longer than the work itself.

    What imports make lasts, so `for_imports` spares it the first collection too.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if for_imports and gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()  # These two count the new objects as old, without walking them.
                gc.unfreeze()
            gc.enable()
