"""A picture of a few lines of code, which a saved notebook keeps of the kernel lab."""

from __future__ import annotations

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from workbench.common.wording import printable
from workbench.drawing.theme import palette

_WIDTH, _LINE_HEIGHT, _MARGIN = 860, 17, 10
_MOST_LINES = 22


def listing_png(title: str, code: Sequence[str], first_line: int, notes: Sequence[str]) -> bytes:
    """The title, the start of `code` with its lines numbered, and the notes below."""
    from matplotlib.font_manager import findfont

    numbered = [f"{n:>4}  {text}" for n, text in enumerate(code[:_MOST_LINES], first_line)]
    sections = ([title], "accent"), (numbered, "ink"), (notes, "accent")
    colours, font = palette(), ImageFont.truetype(findfont("DejaVu Sans Mono"), 12)
    height = _LINE_HEIGHT * (1 + len(numbered) + len(notes)) + 4 * _MARGIN
    image = Image.new("RGB", (_WIDTH, height), colours["panel"])
    pen, y = ImageDraw.Draw(image), _MARGIN
    for lines, role in sections:
        for line in lines:
            pen.text((_MARGIN, y), printable(line[:200]), colours[role], font)
            y += _LINE_HEIGHT
        y += _MARGIN
    file = io.BytesIO()
    image.quantize(16).save(file, "PNG")
    return file.getvalue()
