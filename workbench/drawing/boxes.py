"""How nodes, groups, frames and stubs look."""

from __future__ import annotations

import math
import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from workbench.common.wording import amount, duration, plural, printable
from workbench.drawing.accents import SIGNS, Accent, Accents, marks_of, seconds_of, shade_of
from workbench.drawing.figures import Box, Rect, Stroke, Text
from workbench.drawing.groups import Hierarchy
from workbench.drawing.outline import Item
from workbench.drawing.scopes import Group
from workbench.drawing.text import shorten, text_width
from workbench.drawing.theme import FAMILIES, heat_roles

HEADER = 24.0
ROW = 15.0
PADDING = 9.0
CHEVRON = 14.0
MOST_ROWS = 6
LABEL_SIZE = 10.0
LABEL_INSET = 5.0


class Row(NamedTuple):
    left: str
    right: str = ""
    colour: str = "muted"


def _text(x: float, y: float, text: str, size: float, colour: str, bold: bool = False) -> Text:
    return Text(x, y, text_width(text, size, bold), text, size, bold, colour)


def _chevron(x: float, y: float, colour: str, is_open: bool) -> Stroke:
    if is_open:
        return Stroke(((x, y - 2), (x + 4, y + 2), (x + 8, y - 2)), colour)
    return Stroke(((x + 1.5, y - 4), (x + 5.5, y), (x + 1.5, y + 4)), colour)


def _even(width: float) -> float:
    """So that centred boxes lie on whole pixels."""
    return 2.0 * math.ceil(width / 2)


@dataclass
class BoxMaker:
    """With `muted`, only marked nodes are coloured. With `hottest`, time is the colour."""

    hierarchy: Hierarchy
    accents: Accents
    muted: bool = False
    hottest: float = 0.0  # seconds of the slowest box in sight
    total: float = 0.0

    def node(self, item: Item) -> Box:
        accent = self.accents.get(item.id, Accent())
        fill, ink, faint = self._colours(item, accent)
        is_terminal = item.kind in ("input", "output")
        title = shorten((item.name or item.op) if is_terminal else item.op, 220, 12, True)
        if accent.mark:
            title = f"{SIGNS[accent.mark]} {title}"
        aside = "" if is_terminal else self.own_name(item)
        rows = self._rows(item, accent)
        start = PADDING + CHEVRON * bool(item.bodies) + 3 * is_terminal
        texts = [_text(start, 16.3, title, 12, ink, True)]
        if aside:
            texts.append(_text(start + texts[0].width + 7, 16.3, aside, 11, faint))
        needed = texts[-1].x + texts[-1].width + PADDING + 3 * is_terminal
        width = _even(max(56.0, needed, *map(_row_width, rows)))
        if not rows and not item.bodies:
            texts = [text._replace(x=text.x + (width - needed) / 2) for text in texts]
        height = HEADER + (len(rows) * ROW + 6 if rows else 0)
        outlined = "border" if fill in ("terminal", "heat0") else ""
        radius = HEADER / 2 if is_terminal and not rows else 5
        box = Box(self.hierarchy.key(item.id), "node", title, width, height, fill, self._tip(item))
        box.node, box.opens, box.texts = item.id, bool(item.bodies), texts
        box.rects.append(Rect(0, 0, width, height, radius, fill, outlined))
        if rows:
            box.rects.append(Rect(1, HEADER, width - 2, height - HEADER - 1, 4, "card"))
        for index, row in enumerate(rows):
            y = HEADER + 13.6 + index * ROW
            box.texts.append(_text(PADDING, y, row.left, 10.5, row.colour))
            if row.right:
                x = width - PADDING - text_width(row.right, 10.5)
                colour = "ink" if row.colour == "muted" else row.colour
                box.texts.append(_text(x, y, row.right, 10.5, colour))
        if item.bodies:
            box.strokes.append(_chevron(PADDING, HEADER / 2, ink, False))
        return box

    def group(self, group: Group) -> Box:
        items = [self.hierarchy.outline.items[id] for id in group.members]
        constants = self.hierarchy.constants_of(group)
        weights = sum(self.hierarchy.outline.items[id].weights for id in constants)
        for owner in [item for item in items if item.bodies]:
            items += owner.inner
            weights += owner.weights
        marks = marks_of(self.accents, [*group.members, *constants])
        seconds = seconds_of(self.accents, group.members)
        fill, ink, faint = "card", "ink", "muted"
        count = plural(len(items), "node")
        if self.hottest and seconds:
            fill, ink = heat_roles(seconds / self.hottest)
            faint, count = ink, self._time(seconds)
        elif not marks and (shade := shade_of(self.accents, group.members)) is not None:
            fill, ink = heat_roles(shade)
            faint = ink
        title = _text(PADDING + CHEVRON, 18, shorten(group.label, 220, 12.5, True), 12.5, ink, True)
        summary = _text(PADDING, 33, shorten(_main_ops(items), 250, 10.5), 10.5, faint)
        asides = [(f"{SIGNS[mark]}{n}", mark) for mark, n in sorted(marks.items())]
        asides = asides or [(count, faint)]
        aside_width = sum(text_width(text, 10.5, bool(marks)) + 6 for text, _ in asides)
        width = _even(max(190, title.x + title.width + 10 + aside_width, summary.width + 9) + 9)
        tip = [printable("/".join(group.scope) if group.kind == "scope" else group.label)]
        tip.append(plural(len(items), "node") + f", {amount(weights)} weights" * (weights > 1))
        tip.append("Double-click to open")
        stroke = next(iter(sorted(marks)), "border")
        colour = stroke if fill == "card" else fill
        box = Box(group.key, "group", group.label, width, 48, colour, "\n".join(tip), opens=True)
        if group.kind == "run":
            box.rects += [Rect(d, d, width, 48, 6, fill, stroke) for d in (6.0, 3.0)]
            box.width, box.height = width + 6, box.height + 6
        box.rects.append(Rect(0, 0, width, 48, 6, fill, stroke))
        box.texts = [title, summary]
        x = width - PADDING - aside_width + 6
        for text, role in asides:
            box.texts.append(_text(x, 18, text, 10.5, role, bool(marks)))
            x += box.texts[-1].width + 6
        box.strokes.append(_chevron(PADDING, 13.5, ink, False))
        if not self.muted and not self.hottest:
            box.rects += _family_strip(items, width)
        return box

    def _colours(self, item: Item, accent: Accent) -> tuple[str, str, str]:
        """The fill, the title's colour and the name's."""
        if accent.mark:
            return accent.mark, "white", "pale"
        if self.hottest and accent.seconds:
            fill, ink = heat_roles(accent.seconds / self.hottest)
            return fill, ink, ink
        if accent.shade is not None:
            fill, ink = heat_roles(accent.shade)
            return fill, ink, ink
        if self.muted or self.hottest or item.kind != "op":
            return "terminal", "ink", "muted"
        return item.family, "white", "pale"

    def _time(self, seconds: float) -> str:
        share = seconds / self.total
        return f"{duration(seconds)} · " + (f"{share:.0%}" if share >= 0.01 else "<1%")

    def own_name(self, item: Item) -> str:
        """The part of the node's name that its op and its frame do not already say."""
        return shorten(self._telling_name(item), 130, 11)

    def _telling_name(self, item: Item) -> str:
        around = self.hierarchy.home[item.id].scope
        scope = item.scope or ()
        inner = scope[len(around) :] if scope[: len(around)] == around else scope
        if inner and re.sub(r"[\W\d_]+$", "", inner[-1].lower()) in (item.op.lower(), item.family):
            inner = inner[:-1]
        if inner:
            return "/".join(inner[-2:]) if len(inner[-1]) < 8 else inner[-1]
        is_generated = re.search(r"(^n|_)\d+$|^\d+$", item.name) or item.op in item.name
        return "" if scope or is_generated or item.name.startswith("/") else item.name

    def _rows(self, item: Item, accent: Accent) -> list[Row]:
        rows = [Row(shorten(item.detail, 200, 10.5))] if item.detail else []
        folded = [
            self._folded_row(self.hierarchy.outline.items[source], item, position)
            for position, (source, _) in enumerate(item.inputs)
            if source in self.hierarchy.folded
        ]
        if len(folded) > MOST_ROWS:
            folded[MOST_ROWS - 1 :] = [Row(f"and {len(folded) - MOST_ROWS + 1} more")]
        rows += folded
        if accent.seconds:
            rows.append(Row("time", self._time(accent.seconds)))
        if accent.note:
            lines = textwrap.wrap(accent.note, 52, max_lines=4) if item.fault else [accent.note]
            rows += [Row(shorten(line, 300, 10.5), colour=accent.mark or "ink") for line in lines]
        return rows

    def _folded_row(self, source: Item, user: Item, position: int) -> Row:
        name = re.split(r"[./]", source.name)[-1]
        if source.kind == "constant" and not re.fullmatch(r"[a-z_]+|[A-Z]", name):
            # A generated name says less than which operand this is.
            name = user.operands[position] if position < len(user.operands) else f"#{position}"
        mark = self.accents.get(source.id, Accent()).mark
        name = shorten(f"{SIGNS[mark]} {name}" if mark else name, 110, 10.5)
        return Row(name, shorten(source.detail or source.shape(), 170, 10.5), mark or "muted")

    def _tip(self, item: Item) -> str:
        types = ", ".join(item.shapes[:4]) + ", …" * (len(item.shapes) > 4)
        lines = [item.op, item.name[:300], types]
        lines.append(self.accents.get(item.id, Accent()).note)
        return "\n".join(printable(line) for line in lines if line)


def _row_width(row: Row) -> float:
    right = text_width(row.right, 10.5) + 12 if row.right else 0.0
    return text_width(row.left, 10.5) + right + 2 * PADDING


def _family_rank(family: str) -> int:
    return FAMILIES.index(family) if family in FAMILIES else len(FAMILIES)


def _main_ops(items: list[Item]) -> str:
    """As many of the most telling ops as fit a line: "8 MatMul · Softmax"."""
    counts = Counter((_family_rank(item.family), item.op) for item in items)
    line = ""
    for (_, op), count in sorted(counts.items(), key=lambda pair: (pair[0][0], -pair[1]))[:3]:
        longer = line + " · " * bool(line) + (f"{count:,} {op}" if count > 1 else op)
        if line and text_width(longer, 10.5) > 200:
            break
        line = longer
    return line


def _family_strip(items: list[Item], width: float) -> list[Rect]:
    counts = Counter(item.family if item.kind == "op" else "border" for item in items)
    spare = width - 2 * PADDING - 4 * len(counts)  # even a rare family gets a visible piece
    rects, x = [], PADDING
    for family in sorted(counts, key=_family_rank):
        length = 4 + spare * counts[family] / len(items)
        rects.append(Rect(x, 39, length - 1, 3.5, 1, family))
        x += length
    return rects


def frame_box(key: str, label: str, aside: str, depth: int, opens: bool = True) -> Box:
    """An open group, as yet only as large as its heading. See `resize_frame`."""
    start = PADDING + CHEVRON * opens
    texts = [_text(start, 17, shorten(label, 260, 12, True), 12, "ink", True)]
    if aside:
        texts.append(_text(start + texts[0].width + 7, 17, aside, 10.5, "muted"))
    width = texts[-1].x + texts[-1].width + PADDING
    box = Box(key, "frame", label, width, HEADER, f"frame{depth % 2}", opens=opens, texts=texts)
    if opens:
        box.strokes.append(_chevron(PADDING, 13, "muted", True))
    return box


def resize_frame(box: Box, width: float, height: float) -> None:
    box.width, box.height = _even(width), height
    box.rects = [Rect(0, 0, box.width, height, 8, box.colour, "line")]


def stub_box(key: str, label: str, tip: str, jumps: list[str]) -> Box:
    """One end of an edge that is too long to draw."""
    text = _text(8, 12.5, shorten(label, 130, 10), 10, "accent")
    width = _even(text.width + 16)
    box = Box(key, "stub", label, width, 18, "line", printable(tip), jumps=jumps, texts=[text])
    box.rects.append(Rect(0, 0, width, 18, 9, "card", "accent"))
    return box


def hang_label(box: Box, label: str) -> float:
    """Write a shape beside the edge that leaves `box`. Returns its reach from the centre."""
    x = box.width / 2 + LABEL_INSET
    y = box.height + 13
    box.texts.append(_text(x, y, shorten(label, 190, LABEL_SIZE), LABEL_SIZE, "muted"))
    return LABEL_INSET + box.texts[-1].width
