"""Pictures of rows of text, which a saved notebook keeps of the tree and the inspector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.drawing.figures import Box, Rect, Scene, Text
from workbench.drawing.png import to_png
from workbench.drawing.text import shorten, text_width
from workbench.drawing.theme import palette

_MOST_HEIGHT = 820.0
_ROW, _BARS, _MARGIN, _CELL, _SIZE = 20.0, 44.0, 10.0, 70.0, 12.0


class Line(NamedTuple):
    """`cells` stand in columns on the right. With `bars`, the line is a histogram instead."""

    text: str = ""
    aside: str = ""
    cells: Sequence[str] = ()
    depth: int = 0
    swatch: str = ""
    colour: str = "ink"
    bold: bool = False
    background: str = ""
    bars: Sequence[int] = ()


def sheet_png(lines: Iterable[Line], width: float) -> bytes:
    """As many of the lines as fit a still."""
    sheet = Box("sheet", "node", "", width, 0.0, "paper")
    for line in lines:
        if sheet.height > _MOST_HEIGHT:
            _add_text(sheet, Line("…", colour="muted"))
            break
        (_add_bars if line.bars else _add_text)(sheet, line)
    height = sheet.height + _MARGIN / 2
    return to_png(Scene(width, height, [sheet]), palette(), 1.0, (0.0, 0.0, width, height))


def _add_text(sheet: Box, line: Line) -> None:
    top, left, right = sheet.height, _MARGIN + 14.0 * line.depth, sheet.width - _MARGIN
    sheet.height += _ROW

    def write(x: float, text: str, colour: str, bold: bool = False) -> float:
        length = text_width(text, _SIZE, bold)
        sheet.texts.append(Text(x, top + 14, length, text, _SIZE, bold, colour))
        return length

    if line.background:
        sheet.rects.append(Rect(0, top, sheet.width, _ROW, 0, line.background))
    if line.swatch:
        sheet.rects.append(Rect(left, top + 5, 9, 9, 2, line.swatch))
        left += 15
    room = right - left - min(text_width(line.text, _SIZE, line.bold), sheet.width / 3) - _MARGIN
    for cell in reversed(line.cells):
        text = shorten(cell, room, _SIZE)
        length = write(right - text_width(text, _SIZE), text, line.colour)
        right -= max(_CELL, length + _MARGIN)
    text = shorten(line.text, right - left, _SIZE, line.bold)
    left += write(left, text, line.colour, line.bold) + 6
    write(left, shorten(line.aside, max(0.0, right - left), _SIZE), "muted")


def _add_bars(sheet: Box, line: Line) -> None:
    """Heights are square roots, as in the widget."""
    sheet.height += _BARS
    step, tallest = (sheet.width - 2 * _MARGIN) / len(line.bars), max(line.bars)
    for index, count in enumerate(line.bars):
        if count:
            height = max(1.5, (_BARS - 4) * math.sqrt(count / tallest))
            x = _MARGIN + index * step
            sheet.rects.append(Rect(x, sheet.height - height, step - 2, height, 0, "linear"))
