"""Figures and names as text for people, the same in commands, messages and pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def exact_number(value: Any, dtype: Any = None) -> str:
    """The fewest digits that tell a number from its neighbours in `dtype`, a NumPy type.

    With no `dtype`, a float that f32 holds exactly is taken for one, as ONNX's attributes are.
    """
    if not isinstance(value, float):
        return str(value)
    with np.errstate(over="ignore"):
        if dtype is None:
            dtype = np.float32 if float(np.float32(value)) == value else np.float64
        if abs(value) < 1e16 and value.is_integer():
            return f"{value:.0f}"
        texts = (f"{value:.{digits}g}" for digits in range(1, 18))
        return next((t for t in texts if float(np.array(float(t)).astype(dtype)) == value), "nan")


def exact_elements(array: np.ndarray) -> str:
    """A scalar, or the nested lists of a small array, with no digit lost."""
    if array.ndim:
        return f"[{', '.join(exact_elements(np.asarray(row)) for row in array)}]"
    return exact_number(array.item(), array.dtype)


def printable(text: str) -> str:
    """One line, without the control characters that XML forbids or that reorder text."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def amount(number: float, unit: str = "") -> str:
    """A count to three figures: 23.5 M, or with a unit 94.1 MB."""
    prefixes = ["", *"kMGTP"]
    while abs(number) >= 999.5 and len(prefixes) > 1:
        number /= 1000
        prefixes.pop(0)
    return f"{number:.3g} {prefixes[0]}{unit}".strip()


def duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("es" if noun.endswith("s") else "s") * (count != 1)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Names on the left and figures on the right. Columns with nothing in them are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip()
        for name, *figures in zip(*columns, strict=True)
    ]
