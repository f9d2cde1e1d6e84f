"""Measures and shortens labels, so that boxes fit their text with no font at hand."""

from __future__ import annotations

import unicodedata
from functools import lru_cache

from workbench.common.wording import printable

FONT_FAMILY = "Helvetica, Arial, 'Liberation Sans', sans-serif"

# Advances of the printable ASCII characters in those fonts, in hundredths of the font size.
_REGULAR = """
28 28 35 56 56 89 67 19 33 33 39 58 28 33 28 28 56 56 56 56 56 56 56 56 56 56 28 28 58 58 58 56
102 67 67 72 72 67 61 78 72 28 50 67 56 83 72 78 67 78 72 67 61 72 67 94 67 67 61 28 28 28 47 56
33 56 56 50 56 56 28 56 56 22 22 50 22 83 56 56 56 56 33 50 28 56 50 72 50 50 50 33 26 33 58"""
_BOLD = """
28 33 47 56 56 89 72 24 33 33 39 58 28 33 28 28 56 56 56 56 56 56 56 56 56 56 33 33 58 58 58 61
98 72 72 72 72 67 61 78 72 28 56 72 61 83 72 78 67 78 72 67 61 72 67 94 67 67 61 33 28 33 58 56
33 56 61 56 61 56 33 61 61 28 28 56 28 89 61 61 61 61 39 56 33 61 56 78 56 56 50 39 28 39 58"""
_SIGNS = {"×": 58, "−": 58, "µ": 58, "·": 33, "…": 100, "→": 100, "↑": 50, "↓": 50}
_ADVANCES = [
    {chr(code): int(advance) for code, advance in enumerate(table.split(), 32)} | _SIGNS
    for table in (_REGULAR, _BOLD)
]


@lru_cache(maxsize=1 << 14)
def text_width(text: str, size: float, bold: bool = False) -> float:
    advances = _ADVANCES[bold]
    return sum(advances.get(letter) or _guess(letter) for letter in text) * size / 100


def _guess(letter: str) -> int:
    return 100 if unicodedata.east_asian_width(letter) in "WF" else 64


def shorten(text: str, width: float, size: float, bold: bool = False) -> str:
    """`text`, with its middle left out if that is needed to fit `width`."""
    text = printable(text)
    keep = min(len(text), int(width / size * 5))
    shown = text if keep == len(text) else ""
    while keep > 0 and (not shown or text_width(shown, size, bold) > width):
        keep -= 1
        head, tail = text[: keep - keep // 2], text[len(text) - keep // 2 :]
        shown = f"{head.rstrip('… ')}…{tail.lstrip('… ')}"
    return shown
