"""Reading the Python file that a model names. The path is the model's word, and so untrusted."""

from __future__ import annotations

import ast
import linecache
import os
import tokenize
import warnings
from collections.abc import Mapping

_LARGEST_FILE = 2_000_000  # bytes


def verified_lines(file: str, stored: Mapping[int, str]) -> list[str] | None:
    """The file's lines, if it is Python source that has the `stored` code at those numbers."""
    try:
        text = _cell_text(file) or _file_text(file)
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
        return None
    lines = text.removesuffix("\n").split("\n")
    known = {number: code for number, code in stored.items() if code}
    fits = all(0 < n <= len(lines) and lines[n - 1].strip() == code for n, code in known.items())
    return lines if known and fits else None


def _cell_text(file: str) -> str:
    """IPython keeps a cell that has run as a cache entry with no time stamp, and no file."""
    match linecache.cache.get(file):
        case (_, None, list(lines), _) if file.endswith((".py", ">")):
            return "".join(lines)
    return ""


def _file_text(file: str) -> str:
    # On Windows, merely looking at \\host\share would send the user's credentials there.
    if file.replace("\\", "/").startswith(("//", "/??/")) or not file.endswith(".py"):
        return ""
    target = os.path.realpath(file)
    if not (target.endswith(".py") and os.path.isfile(target)):
        return ""
    if os.path.getsize(target) > _LARGEST_FILE:
        return ""
    with tokenize.open(target) as stream:
        return stream.read()
