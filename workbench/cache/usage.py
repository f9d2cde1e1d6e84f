"""Looking at the cache, and emptying it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workbench.cache import settings, store
from workbench.common.wording import amount, table
from workbench.ir import FormatError, InputError, suggest


class KindInfo(NamedTuple):
    """`entries` and `nbytes` are on disk. The rest counts what this process has done."""

    entries: int
    nbytes: int
    hits: int
    misses: int
    not_stored: Mapping[str, int]


@dataclass(frozen=True)
class CacheInfo:
    """`unusable` says why nothing is read or written, if so."""

    folder: Path
    most_bytes: int
    unusable: str | None
    kinds: Mapping[str, KindInfo]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.kinds.values())

    def __repr__(self) -> str:
        state = f" of {amount(self.most_bytes, 'B')}"
        state = f", not in use, as {self.unusable}" if self.unusable else state
        columns = 5 if any(each.hits or each.misses for each in self.kinds.values()) else 3
        rows = [
            (kind, f"{x.entries:,}", amount(x.nbytes, "B"), f"{x.hits:,}", f"{x.misses:,}")
            for kind, x in self.kinds.items()
        ]
        header = ("kind", "entries", "size", "hits", "misses")[:columns]
        lines = [f"{self.folder}: {amount(self.nbytes, 'B')}{state}"]
        lines += table(header, [row[:columns] for row in rows])
        for kind, each in self.kinds.items():
            reasons = (why for why in each.not_stored if why != self.unusable)
            lines += [f"Not stored in {kind}: {why}." for why in reasons]
        return "\n".join(lines)


def info() -> CacheInfo:
    """What the cache holds, and what this process has found in it."""
    files, kinds = store.stored_files(store.KINDS), {}
    for kind in store.KINDS:
        sizes, done = [each.nbytes for each in files if each.kind == kind], store.activity[kind]
        kinds[kind] = KindInfo(len(sizes), sum(sizes), done.hits, done.misses, {**done.not_stored})
    return CacheInfo(settings.cache_folder(), settings.most_bytes(), store.why_unusable(), kinds)


def clear(*kinds: str) -> int:
    """Delete the entries of these kinds, or of all. Gives the number of bytes that it freed."""
    for kind in kinds:
        if kind not in store.KINDS:
            raise InputError(f"The cache holds no {kind!r}. {suggest(str(kind), store.KINDS)}")
    files = store.stored_files(dict.fromkeys(kinds or store.KINDS))
    for each in files:
        try:
            os.unlink(each.path)
        except FileNotFoundError:  # Another process was first.
            continue
        except OSError as error:
            raise FormatError(f"Cannot delete {each.path}: {error.strerror}.") from None
    return sum(each.nbytes for each in files)
