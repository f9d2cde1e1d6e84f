"""Paths as users give them, and saves that never leave half a file."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from workbench.common.errors import FormatError, InputError

PathLike = str | os.PathLike[str]
_ACL = "system.posix_acl_access"


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file; got {type(path).__name__}.")
    if "\0" in os.fspath(path):
        raise InputError(f"{path!r} cannot be a path: it holds a NUL.")
    return Path(os.path.expanduser(path))  # which, unlike Path's, leaves an unknown ~name alone


@contextmanager
def atomic_write(path: PathLike, like: Sequence[Path] = ()) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once all is on disk.

    A symbolic link stays, and its target is replaced. The new file is open to nobody who could
    not read the old one, or any of the files in `like`.
    """
    given = as_path(path)
    target = Path(os.path.realpath(given))
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
    with reporting_write_errors(path):
        if given.exists() and not given.is_file():  # a pipe or a terminal cannot be replaced
            with given.open("wb") as file:
                yield file
            return
        models = [each for each in (target, *like) if each.is_file()]
        mode = 0o600 if models else 0o666
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if models:
                _copy_access(models, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def reporting_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(f"Cannot write {path}: {error.strerror or error}.") from error


def _copy_access(models: Sequence[Path], file: Path) -> None:
    """Give `file` the first model's owner, group and ACL, and the rights that all models grant."""
    first = models[0].stat()
    mode = stat.S_IMODE(first.st_mode)
    for other in models[1:]:
        mode &= other.stat().st_mode
    if hasattr(os, "chown"):
        for owner in (-1, first.st_uid):  # Only root may give a file away.
            with suppress(OSError):
                os.chown(file, owner, first.st_gid)
        if file.stat().st_gid != first.st_gid:  # Another group gets only what everyone has.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if hasattr(os, "getxattr"):
        with suppress(OSError):  # The folder may have handed one down.
            os.removexattr(file, _ACL)
        with suppress(OSError):  # Most files have no ACL.
            os.setxattr(file, _ACL, os.getxattr(models[0], _ACL))
    file.chmod(mode)
