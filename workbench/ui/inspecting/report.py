"""The plain data that the inspector shows: a report of sections of rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.drawing.theme import family_of
from workbench.ir import Node, NodePath, Terminal
from workbench.ir.paths import Address

MOST_ROWS = 500
FIRST_ROWS = 30  # the others are behind a button
FIRST_FEW = 5
LONGEST_VALUE = 1000

Row = dict[str, Any]  # label, value and note; `node` or `step` makes it a link
Section = dict[str, Any]  # title, rows and how many show at first; perhaps a histogram or a button
Report = dict[str, Any]  # title, name, about, family and sections


def row(label: str, value: object = "", note: str = "", **links: Any) -> Row:
    shown = {"label": label, "value": str(value), "note": note}
    return {key: text[:LONGEST_VALUE] for key, text in shown.items()} | links


def remark(text: str, **extras: Any) -> Row:
    return row("", "", text, **extras)


def link(path: NodePath, value: object = "") -> Row:
    node = path.node
    return row(node.op.label, value, node.name, node=target(path), family=colour_of(node))


def target(path: NodePath) -> int | Address:
    """What a link to a node sends back."""
    return path.address if path.owner else path.node.id


def colour_of(node: Node) -> str:
    return "border" if isinstance(node.op, Terminal) else family_of(node.op)


def section(
    title: str, rows: Iterable[Row] = (), first: int = FIRST_ROWS, **extras: Any
) -> Section:
    listed = list(rows)
    if len(listed) > MOST_ROWS + 1:
        listed[MOST_ROWS:] = [row(f"and {len(listed) - MOST_ROWS:,} more")]
    return {"title": title, "rows": listed, "first": first} | extras


def report(title: str, name: str, sections: Iterable[Section], **extras: str) -> Report:
    filled = [
        each for each in sections if each["rows"] or "button" in each or each.get("histogram")
    ]
    return {"title": title[:200], "name": name[:LONGEST_VALUE], "sections": filled} | extras
