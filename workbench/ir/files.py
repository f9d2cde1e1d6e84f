"""Paths as users give them, and saves that never leave half a file."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workbench.ir.errors import FormatError, InputError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file; got {type(path).__name__}.")
    if "\0" in os.fspath(path):
        raise InputError(f"{path!r} cannot be a path: it holds a NUL.")
    return Path(os.path.expanduser(path))  # which, unlike Path's, leaves an unknown ~name alone


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once all is on disk."""
    target = Path(os.path.realpath(as_path(path)))
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FormatError(f"Cannot write {path}: {error.strerror or error}.") from error
