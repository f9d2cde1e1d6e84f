"""The one least-recently-used cache, for where `functools.lru_cache` does not fit."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class LruCache(Generic[Key, Item]):
    """Drops the items that were used longest ago once their weights add up to over `capacity`.

    The newest item always stays. Callers that share a cache between threads bring their own lock.
    """

    def __init__(self, capacity: int, weigh: Callable[[Item], int] = lambda item: 1) -> None:
        self.capacity, self._weigh = capacity, weigh
        self._items: OrderedDict[Key, Item] = OrderedDict()
        self._weight = 0

    def get(self, key: Key) -> Item | None:
        """The item, which now counts as the most recently used; None if there is none."""
        item = self._items.get(key)
        if item is not None:
            self._items.move_to_end(key)
        return item

    def put(self, key: Key, item: Item) -> Item:
        self.discard(key)
        self._items[key] = item
        self._weight += self._weigh(item)
        while self._weight > self.capacity and len(self._items) > 1:
            _, oldest = self._items.popitem(last=False)
            self._weight -= self._weigh(oldest)
        return item

    def discard(self, key: Key) -> None:
        item = self._items.pop(key, None)
        if item is not None:
            self._weight -= self._weigh(item)

    def newest_first(self) -> Iterator[tuple[Key, Item]]:
        """The keys and items as they are now. Looking at them does not count as a use."""
        return reversed(list(self._items.items()))

    def __len__(self) -> int:
        return len(self._items)
