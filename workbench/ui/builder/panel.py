"""What the builder shows of a draft, as plain data: its picture and the form of one node."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from workbench.common.wording import printable
from workbench.drawing.accents import Accent
from workbench.drawing.describe import outline_of_nodes, summary_of
from workbench.drawing.groups import Hierarchy
from workbench.drawing.picture import Picture
from workbench.ir import Constant, DType, Node, Parameter, Ref, Result, Terminal
from workbench.ir.inference import operand_counts
from workbench.ui.builder import fields
from workbench.ui.builder.draft import OPEN, Draft, is_typed, operand_name
from workbench.ui.builder.editor import Editor, operand_slots

MOST_FLAT_NODES = 80  # beyond this, constants fold into their users and scopes into groups
_MOST_SUGGESTIONS = 200
_MOST_OPERANDS = 40
_LONGEST_TEXT = 2000
_DTYPES = [name for name in DType.__members__ if name != "unknown"]

Field = dict[str, Any]


class Refusal(NamedTuple):
    """Text that was typed into the field `name`, and why it could not be taken."""

    name: str
    text: str
    problem: str


def picture_of(draft: Draft, opened: Set[str] | None) -> Picture:
    """`opened` holds the groups that were open before, if there were groups."""
    outline = outline_of_nodes(draft.order)
    needed = draft.needed if draft.results else set(draft.nodes.values())
    accents = {id: Accent("error", problem) for id, problem in draft.problems.items()}
    for id, item in outline.items.items():
        item.inputs = tuple(ref for ref in item.inputs if ref != OPEN)
        if not is_typed(draft.nodes[id]):
            item.shapes = ("",) * len(item.shapes)
        elif draft.nodes[id] not in needed:
            accents[id] = Accent(note="no output needs this")
    is_flat = len(draft.nodes) <= MOST_FLAT_NODES
    picture = Picture(Hierarchy(outline, flat=is_flat, fold=not is_flat), accents)
    if opened is not None:
        picture.opened = set(opened) & picture.hierarchy.groups.keys()
    return picture


def form_of(
    editor: Editor, node: Node, refused: Mapping[tuple[int, str], Refusal]
) -> dict[str, Any]:
    def as_typed(field: Field) -> Field:
        refusal = refused.get((node.id, field["key"]))
        return field | {"value": refusal.text, "problem": refusal.problem} if refusal else field

    draft = editor.draft
    names = Counter(each.name for each in draft.nodes.values() if not isinstance(each.op, Result))
    types = [repr(type) for type in node.types[:_MOST_OPERANDS]] if is_typed(node) else []
    return {
        "node": node.id,
        "title": node.op.family.capitalize() if isinstance(node.op, Terminal) else node.op.label,
        "about": summary_of(type(node.op)).partition(". ")[0],
        "problem": printable(draft.problem(node) or ""),
        "types": types,
        "fields": list(map(as_typed, [_field("name", node.name), *_own_fields(editor, node)])),
        "operands": list(map(as_typed, _operands(draft, node, names))),
        "sources": [_label(draft, ref, names) for ref in _likely_sources(draft, node)],
    }


def operand_key(position: int) -> str:
    return f"operand {position}"


def field_keys(editor: Editor, node: Node) -> set[str]:
    own = (field["key"] for field in _own_fields(editor, node))
    return {"name", *own, *map(operand_key, range(operand_slots(node)))}


def _field(name: str, value: Any, hint: str = "", **more: Any) -> Field:
    """Text that was cut short must not be sent back as an edit."""
    is_long = isinstance(value, str) and len(value) > _LONGEST_TEXT
    shown = {"value": value[:_LONGEST_TEXT], "fixed": True} if is_long else {"value": value}
    return {"name": name, "key": name, "hint": hint, **more, **shown}


def _own_fields(editor: Editor, node: Node) -> Iterator[Field]:
    op = node.op
    if isinstance(op, Parameter | Constant):
        yield _field("dtype", str(node.type.dtype), options=_DTYPES)
        yield _field("shape", fields.shape_text(node.type.dims), "a scalar")
    if isinstance(op, Constant):
        fill = editor.fills.get(op.tensor)
        text = fill.kind if fill else fields.values_text(op.tensor)
        yield _field("values", text or "", "as loaded", suggestions=fields.FILLS)
    if isinstance(op, Terminal):
        return
    yield _field("op", type(op).__name__)
    for field in dataclasses.fields(op):
        value, annotation = getattr(op, field.name), fields.annotation_of(field)
        if not fields.is_editable(field):
            yield _field(field.name, f"{value!r:.200}", fixed=True)
        elif annotation == "bool":
            yield _field(field.name, bool(value))
        else:
            options = {"options": _DTYPES} if annotation == "DType" else {}
            yield _field(field.name, fields.attribute_text(value), "default", **options)


def _operands(draft: Draft, node: Node, names: Counter[str]) -> Iterator[Field]:
    fewest = operand_counts(type(node.op))[0]
    for position in range(min(operand_slots(node), _MOST_OPERANDS)):
        ref = node.inputs[position] if position < len(node.inputs) else OPEN
        source = draft.nodes.get(ref.node)
        is_optional = position >= max(fewest, len(node.inputs))
        yield _field(
            operand_name(node.op, position),
            _label(draft, ref, names) if source else "",
            "optional" if is_optional else "a node, or numbers",
            key=operand_key(position),
            position=position,
            source=source and source.id,
            type=repr(draft.type_of(ref)) if source and is_typed(source) else "",
            missing=not source and not is_optional,
        )


def _label(draft: Draft, ref: Ref, names: Counter[str]) -> str:
    """What `Editor.type_operand` reads back as this value."""
    node = draft.nodes[ref.node]
    name = printable(node.name[-200:])
    is_clear = names[node.name] == 1 and name == node.name.strip()
    return name + f" #{node.id}" * (not is_clear) + f"[{ref.output}]" * (len(node.types) > 1)


def _likely_sources(draft: Draft, node: Node) -> Iterable[Ref]:
    """The values that would make no cycle, those nearest by id first."""
    later = draft.below([node])
    others = (n for n in draft.nodes.values() if n not in later and not isinstance(n.op, Result))
    nearest = sorted(others, key=lambda other: abs(other.id - node.id))[:_MOST_SUGGESTIONS]
    return [ref for other in nearest for ref in other.outputs][:_MOST_SUGGESTIONS]
