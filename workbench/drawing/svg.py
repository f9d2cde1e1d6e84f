"""Writes a scene as SVG. The same scene always gives the same text."""

from __future__ import annotations

from html import escape

from workbench.drawing.figures import Box, Edge, Scene
from workbench.drawing.layout.model import Point
from workbench.drawing.text import FONT_FAMILY


def to_svg(scene: Scene, colours: dict[str, str]) -> str:
    width, height = round(scene.width), round(scene.height)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{FONT_FAMILY}">',
            f'<rect width="{width}" height="{height}" fill="{colours["paper"]}"/>',
            *(_box(box, colours) for box in scene.boxes if box.kind == "frame"),
            f'<g fill="none" stroke="{colours["edge"]}" stroke-width="1.2">',
            *(_edge(edge, colours) for edge in scene.edges),
            "</g>",
            *(_box(box, colours) for box in scene.boxes if box.kind != "frame"),
            "</svg>\n",
        ]
    )


def _points(points: list[Point] | tuple[Point, ...]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _edge(edge: Edge, colours: dict[str, str]) -> str:
    curves = "".join(f"C{_points(curve[1:])}" for curve in edge.curves())
    dashes = ' stroke-dasharray="4 3"' * edge.dashed
    line = f'<path d="M{_points(edge.points[:1])}{curves}"{dashes}/>'
    head = f'<polygon points="{_points(edge.arrowhead())}" fill="{colours["edge"]}" stroke="none"/>'
    return line + head * edge.arrow


def _box(box: Box, colours: dict[str, str]) -> str:
    parts = [f'<g transform="translate({box.x:.1f} {box.y:.1f})">']
    if box.tip:
        parts.append(f"<title>{escape(box.tip)}</title>")
    for x, y, width, height, radius, fill, stroke in box.rects:
        parts.append(
            f'<rect x="{x:g}" y="{y:g}" width="{width:.1f}" height="{height:.1f}" rx="{radius:g}" '
            f'fill="{colours[fill]}" stroke="{colours.get(stroke, "none")}"/>'
        )
    for points, colour in box.strokes:
        parts.append(
            f'<polyline points="{_points(points)}" fill="none" stroke="{colours[colour]}" '
            'stroke-width="1.6"/>'
        )
    for x, y, width, text, size, bold, colour in box.texts:
        weight = ' font-weight="bold"' * bold
        parts.append(
            f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size:g}"{weight} fill="{colours[colour]}" '
            f'textLength="{width:.1f}" lengthAdjust="spacingAndGlyphs">{escape(text)}</text>'
        )
    return "".join([*parts, "</g>"])
