"""The cache's files: private to the user, whole or absent, and within one bound.

Entries hold the user's weights, and code that we run: built programs and pickles. So none is read
unless both it and the folder belong to this user and nobody else can write to them.

Nothing here raises for a fault of the disk. That only makes the workbench slower.
"""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import FileIO
from typing import Any, NamedTuple

from blake3 import blake3

from workbench.cache import settings

KINDS = ("graphs", "passes", "plans", "weights", "programs", "tuning", "peaks", "probes", "checks")
MEASURED_KINDS = ("tuning", "peaks", "probes", "checks")
"""These take minutes to make and a few kilobytes to keep, so they are the last to go."""

_HEADER = b"graph-workbench cache 1\n"
_SEAL_BYTES = len(_HEADER) + 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{20,}\.\w+(\.[0-9a-f]+\.partial)?")
_PIECE_BYTES = 512 << 10  # is hashed while it is still in the processor's cache
# Weights have a share of the bound to themselves, so as not to push out what is slower to make.
_PARTS = (({"weights"}, 3 / 4), ({*KINDS} - {"weights"}, 1 / 4))
_MOST_SHARE_OF_FREE_SPACE = 1 / 4


@dataclass
class Activity:
    """What this process has done with the entries of one kind."""

    hits: int = 0
    misses: int = 0
    not_stored: Counter[str] = field(default_factory=Counter)
    """How often a result was not stored, by reason."""


activity: defaultdict[str, Activity] = defaultdict(Activity)


class StoredFile(NamedTuple):
    kind: str
    path: str
    nbytes: int
    used_at: int


class CacheFile:
    """An entry of plain data, whose reader checks what it gets."""

    _forbidden_rights = stat.S_IWOTH  # the release left these open to the user's own group

    def __init__(self, kind: str, name: str) -> None:
        self.kind, self.path = kind, settings.cache_folder() / kind / name

    def read(self) -> bytes:
        """The content, which is empty if there is no such entry."""
        content = b""
        with contextlib.suppress(OSError), self._opened() as file:
            content = file.readall()
        self._count(bool(content))
        return content

    def write(self, content: Any) -> bool:
        """Store `content` whole or not at all, and keep the cache within its bound."""
        return make_room(self.kind, len(content) + _SEAL_BYTES) and self.put(content)

    def put(self, content: Any) -> bool:
        """As `write`, for a caller that has made room."""
        return self._replace(content)

    def _replace(self, *parts: Any) -> bool:
        # With no fsync, a crash may leave a damaged entry, which its reader then ignores.
        partial = f"{self.path}.{secrets.token_hex(4)}.partial"
        try:
            self.path.parent.mkdir(0o700, exist_ok=True)
            with open(
                partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)
            ) as file:
                file.writelines(parts)
            os.replace(partial, self.path)
        except OSError as error:
            activity[self.kind].not_stored[f"writing failed: {error.strerror}"] += 1
            return False
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial)
        return True

    @contextlib.contextmanager
    def _opened(self) -> Iterator[FileIO]:
        if reason := why_unusable():
            raise OSError(reason)
        # A link could lead to any file of the user's, and opening a pipe would wait.
        extra = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
        with FileIO(self.path, opener=lambda name, flags: os.open(name, flags | extra)) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status, self._forbidden_rights)):
                raise OSError("another user may have written it")
            yield file
        with contextlib.suppress(OSError):
            os.utime(self.path)  # `make_room` drops the entries with the oldest times

    def _count(self, is_hit: bool) -> None:
        activity[self.kind].hits += is_hit
        activity[self.kind].misses += not is_hit


class SealedFile(CacheFile):
    """An entry that is used only if it starts with the hash of its key and its content."""

    _forbidden_rights = stat.S_IRWXG | stat.S_IRWXO

    def __init__(self, kind: str, key: bytes) -> None:
        super().__init__(kind, f"{key.hex()[:32]}.bin")
        self._key = key

    def stored_bytes(self) -> int:
        """The size of the content, for `read_into`. It is 0, and a miss, if there is no entry."""
        size = 0
        with contextlib.suppress(OSError):
            size = max(self.path.stat().st_size - _SEAL_BYTES, 0)
        activity[self.kind].misses += not size
        return size

    def read(self) -> bytes:
        content = b""
        with contextlib.suppress(OSError), self._opened() as file:
            seal, found = file.read(_SEAL_BYTES), file.readall()
            content = found if seal == self.seal(found) else b""
        self._count(bool(content))
        return content

    def read_into(self, memory: memoryview) -> bool:
        """Whether `memory` now holds the whole content."""
        is_intact = False
        with contextlib.suppress(OSError), self._opened() as file:
            seal, digest = file.read(_SEAL_BYTES), blake3(self._key)
            while count := file.readinto(memory[:_PIECE_BYTES]):
                digest.update(memory[:count])
                memory = memory[count:]
            is_intact = not memory and seal == _HEADER + digest.digest()
        self._count(is_intact)
        return is_intact

    def put(self, content: Any) -> bool:
        return self._replace(self.seal(content), content)

    def seal(self, content: Any) -> bytes:
        return _HEADER + blake3(self._key).update(content).digest()


def why_unusable() -> str | None:
    """Why nothing is read or written, if so. This makes the folder, and makes it private."""
    if not settings.most_bytes():
        return "it is turned off"
    folder, others = settings.cache_folder(), stat.S_IRWXG | stat.S_IRWXO
    try:
        if not folder.exists():
            folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if not _is_private(status, 0):
            return "its folder belongs to another user"
        if not _is_private(status, others):
            folder.chmod(status.st_mode & stat.S_IRWXU)
            if not _is_private(folder.stat(), others):
                return "its folder cannot be made private"
    except OSError as error:
        return f"its folder cannot be used: {error.strerror}"
    return None


def make_room(kind: str, nbytes: int) -> bool:
    """Drop the least recently used entries until `nbytes` more fit. False if they never will."""
    if reason := why_unusable():
        activity[kind].not_stored[reason] += 1
        return False
    for kinds, share in _PARTS:
        bound = int(settings.most_bytes() * share)
        if kind in kinds and nbytes > bound:
            reason = "the cache is too small for it"
        elif kind in kinds and nbytes > _free_bytes() * _MOST_SHARE_OF_FREE_SPACE:
            reason = "the disk is nearly full"
        elif kind in kinds:
            bound -= nbytes
        _trim(kinds, bound)  # the other part too, as the bound may have been lowered
    if reason:
        activity[kind].not_stored[reason] += 1
    return not reason


def _trim(kinds: Iterable[str], most_bytes: int) -> None:
    files = sorted(stored_files(kinds), key=lambda x: (x.kind in MEASURED_KINDS, x.used_at))
    total = sum(each.nbytes for each in files)
    for each in files:
        if total <= most_bytes:
            break
        with contextlib.suppress(OSError):  # Another process may have been first.
            os.unlink(each.path)
        total -= each.nbytes


def sealed_size(nbytes: int) -> int:
    return nbytes + _SEAL_BYTES


def stored_files(kinds: Iterable[str]) -> list[StoredFile]:
    """Only those with names like ours, as callers delete them."""
    found = []
    for kind in kinds:
        with contextlib.suppress(OSError), os.scandir(settings.cache_folder() / kind) as entries:
            for entry in (each for each in entries if _ENTRY_NAME.fullmatch(each.name)):
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    found.append(StoredFile(kind, entry.path, status.st_size, status.st_mtime_ns))
    return found


def _free_bytes() -> int:
    try:
        return shutil.disk_usage(settings.cache_folder()).free
    except OSError:
        return 0


def _is_private(status: os.stat_result, forbidden_rights: int) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps a user's local folders private.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & forbidden_rights
