"""Paints a scene as PNG."""

from __future__ import annotations

import importlib.util
import io
import math
from functools import cache, lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from workbench.drawing.figures import Box, Edge, Scene
from workbench.drawing.layout.model import Point

MOST_PIXELS = 40_000_000  # while painting; a larger picture is scaled down
_FONTS = (
    ("LiberationSans-Regular.ttf", "Arial.ttf", "arial.ttf"),
    ("LiberationSans-Bold.ttf", "Arial Bold.ttf", "arialbd.ttf"),
)
_FONTS_OF_MANY_SCRIPTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc")

Window = tuple[float, float, float, float]  # x, y, width, height


def to_png(
    scene: Scene, colours: dict[str, str], scale: float = 1.0, window: Window | None = None
) -> bytes:
    """The scene, or a window of it, at `scale` pixels to the unit."""
    window_only = window is not None
    window = window or (0, 0, scene.width, scene.height)
    largest = math.sqrt(MOST_PIXELS / max(1.0, window[2] * window[3]))
    # Pillow does not smooth shapes, so paint large and shrink.
    oversampling = 2 if 2 * scale <= largest else 1
    painter = _Painter(window, min(scale, largest) * oversampling, colours)
    boxes = [box for box in scene.boxes if painter.sees(box.y, box.y + box.height + 20)]
    for box in boxes:
        if box.kind == "frame":
            painter.box(box)
    for edge in scene.edges:
        if painter.sees(edge.points[0][1], edge.points[-1][1]):
            painter.edge(edge)
    for box in boxes:
        if box.kind != "frame":
            painter.box(box)
    image = painter.image.reduce(oversampling)
    file = io.BytesIO()
    if window_only:  # a third of the bytes, for notebooks
        image = image.quantize(128, dither=Image.Dither.NONE)
    image.save(file, "PNG")
    return file.getvalue()


@cache
def _font_file(bold: bool, is_latin: bool) -> str:
    for name in _FONTS[bold] if is_latin else _FONTS_OF_MANY_SCRIPTS:
        try:
            return str(ImageFont.truetype(name).path)
        except OSError:
            continue
    matplotlib = importlib.util.find_spec("matplotlib")  # its fonts are always there
    assert matplotlib and matplotlib.origin
    fonts = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    return str(fonts / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"))


@lru_cache(maxsize=256)
def _font(size: float, bold: bool, is_latin: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_font_file(bold, is_latin), max(size, 1.0))


class _Painter:
    def __init__(self, window: Window, scale: float, colours: dict[str, str]) -> None:
        self.left, self.top, width, self.height = window
        self.scale, self.colours = scale, colours
        size = (max(2, round(width * scale)), max(2, round(self.height * scale)))
        self.image = Image.new("RGB", size, colours["paper"])
        self.pen = ImageDraw.Draw(self.image)

    def sees(self, top: float, bottom: float) -> bool:
        return bottom >= self.top and top <= self.top + self.height

    def _at(self, x: float, y: float) -> Point:
        return (x - self.left) * self.scale, (y - self.top) * self.scale

    def _thickness(self, width: float) -> int:
        return max(1, round(width * self.scale))

    def edge(self, edge: Edge) -> None:
        colour = self.colours["edge"]
        for (x0, y0), _, _, (x1, y1) in edge.curves():
            steps = max(2, int((y1 - y0) / 3.5)) if edge.dashed else 1 if x0 == x1 else 20
            points = [
                self._at(
                    x0 + (x1 - x0) * t * t * (3 - 2 * t),
                    y0 + (y1 - y0) * t * (1.5 - 1.5 * t + t * t),
                )
                for t in (step / steps for step in range(steps + 1))
            ]
            lines = [points[i : i + 2] for i in range(0, steps, 2)] if edge.dashed else [points]
            for line in lines:
                self.pen.line(line, colour, self._thickness(1.2))
        if edge.arrow:
            self.pen.polygon([self._at(*point) for point in edge.arrowhead()], colour)

    def box(self, box: Box) -> None:
        def at(x: float, y: float) -> Point:
            return self._at(box.x + x, box.y + y)

        for x, y, width, height, radius, fill, stroke in box.rects:
            self.pen.rounded_rectangle(
                (*at(x, y), *at(x + width, y + height)),
                int(radius * self.scale),
                self.colours[fill],
                self.colours.get(stroke),
                self._thickness(1),
            )
        for points, colour in box.strokes:
            line = [at(*point) for point in points]
            self.pen.line(line, self.colours[colour], self._thickness(1.6), "curve")
        for x, y, width, text, size, bold, colour in box.texts if self.scale > 0.3 else ():
            is_latin = all(letter < "\u0530" or letter in "…−≈≥" for letter in text)
            font = _font(size * self.scale, bold, is_latin)
            if (excess := font.getlength(text) / max(1.0, width * self.scale)) > 1.04:
                font = _font(round(size * self.scale / excess, 1), bold, is_latin)
            self.pen.text(at(x, y), text, self.colours[colour], font, "ls")
