"""Keeping what was computed from a graph, for the next process that would compute the same."""

from __future__ import annotations

import contextlib
import marshal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from workbench.cache import store
from workbench.cache.installation import installation_key, require_unchanged
from workbench.cache.keys import key_of
from workbench.cache.objects import Uncacheable
from workbench.cache.snapshots import anchors_in, restored, snapshot
from workbench.common.collector import collector_paused
from workbench.ir import Graph

# A smaller model takes less time than its entries would.
LEAST_NODES = 64
LEAST_WEIGHT_BYTES = 2 << 20


def is_worth_caching(graph: Graph) -> bool:
    return graph.node_count >= LEAST_NODES


@contextlib.contextmanager
def unless_uncacheable(kind: str) -> Iterator[None]:
    """Leave the block if it meets something that cannot be cached, and note why."""
    try:
        yield
    except (Uncacheable, OSError) as reason:
        store.activity[kind].not_stored[str(reason)] += 1


def full_key(kind: str, *parts: Any) -> bytes | None:
    """The key of `parts` under the code that is running. None if nothing may be stored for it."""
    with unless_uncacheable(kind):
        if reason := store.why_unusable():
            raise Uncacheable(reason)
        return key_of(kind, installation_key(), parts)
    return None


class StoredResult:
    """The entry for one key. Whatever is stored may refer to the caller's `anchors`."""

    def __init__(self, kind: str, key: bytes) -> None:
        self._file = store.SealedFile(kind, key)
        self.seal: bytes | None = None
        """Once it is read or written, this tells the result from any other, even of its key."""

    def read(self, anchors_for: Callable[[Any], Sequence[Any] | None]) -> Any:
        """None if there is no entry, or if `anchors_for` turns down its note by giving None."""
        if not (content := self._file.read()):
            return None
        note, body = marshal.loads(content)
        if (anchors := anchors_for(note)) is None:
            return None
        with unless_uncacheable(self._file.kind), collector_paused():
            result, self.seal = restored(body, anchors), self._file.seal(content)
            return result
        return None

    def write(self, result: Any, anchors: Sequence[Any], note: Any = None) -> None:
        """`note` is plain data on what else the result depends on, which no key could hold."""
        with unless_uncacheable(self._file.kind), collector_paused():
            require_unchanged()
            content = marshal.dumps((note, snapshot(result, anchors)))
            if self._file.write(content):
                self.seal = self._file.seal(content)


def cached_edit(edit: Callable[..., Graph], graph: Graph, *arguments: Any) -> Graph:
    """`edit(graph, *arguments)`, for a graph that is about to be compiled."""
    key = full_key("graphs", edit, graph, arguments) if is_worth_caching(graph) else None
    if key is None:
        return edit(graph, *arguments)
    entry, anchors = StoredResult("graphs", key), list(anchors_in(graph))
    edited: Graph | None = entry.read(lambda note: anchors)
    if edited is None:
        entry.write(edited := edit(graph, *arguments), anchors)
    if entry.seal and edited is not graph:
        edited.cache_key = entry.seal
    return edited
