"""Where the cache is, and how large it may grow."""

from __future__ import annotations

import os
import re
from pathlib import Path

import platformdirs

from workbench.ir import InputError

SIZE_VARIABLE = "WORKBENCH_CACHE_SIZE"
_DEFAULT_SIZE = "4G"
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def cache_folder() -> Path:
    return platformdirs.user_cache_path("graph-workbench")


def most_bytes() -> int:
    """The bound on all entries together. At 0, nothing is read or written."""
    return _parsed(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE, SIZE_VARIABLE)


def configure(size: int | str | None) -> None:
    """Bound the cache, in bytes or as in "500M", for this process and those that it starts.

    0 turns it off, and None goes back to the default.
    """
    if size is None:
        os.environ.pop(SIZE_VARIABLE, None)
    else:
        os.environ[SIZE_VARIABLE] = str(_parsed(str(size), "The cache's size"))


def _parsed(text: str, what: str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise InputError(
            f"{what} is a size such as 500M or 8G, or 0 for no cache; got {text!r:.40}."
        )
    return int(float(match[1]) * _UNITS[match[2] or ""])
