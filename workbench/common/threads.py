"""Work on several cores, for functions that spend their time outside Python's lock.

No work outlives its call. `concurrent.futures` would refuse work once the main thread has ended.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # reading and hashing are bound by memory beyond that


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order."""
    pending, results = deque(enumerate(items)), {}

    def work() -> None:
        try:
            while True:
                try:
                    position, item = pending.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            pending.clear()  # After an error or an interrupt, the other threads stop too.

    side_by_side(*[work] * max(min(len(items), os.cpu_count() or 1, _MOST_THREADS), 1))
    return [results[position] for position in range(len(items))]


def side_by_side(here: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """What each call gives. The first runs on this thread, and its error goes before theirs."""
    results: list[Any] = [None] * len(others)
    errors: list[BaseException] = []

    def call(position: int, end: threading.Event) -> None:
        try:
            results[position] = others[position]()
        except BaseException as error:
            errors.append(error)
        finally:
            end.set()

    ended: list[threading.Event] = []
    try:
        for position in range(len(others)):
            threading.Thread(target=call, args=(position, end := threading.Event())).start()
            ended.append(end)
        first = here()
    finally:
        _wait_for(ended)
    if errors:
        raise errors[0]
    return [first, *results]


def _wait_for(events: Sequence[threading.Event]) -> None:
    """An interrupt has to wait too, or the caller's next try would race with the old threads."""
    interrupt = None
    while not all(event.is_set() for event in events):
        try:
            for event in events:
                event.wait()
        except KeyboardInterrupt as error:
            interrupt = error
    if interrupt:
        raise interrupt
