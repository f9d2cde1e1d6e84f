"""Reads a graph into an outline: the words and figures that stand for each node."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from workbench.common.wording import exact_number, plural
from workbench.drawing.outline import Item, Kind, Outline
from workbench.drawing.theme import family_of
from workbench.ir import (
    Constant,
    Dim,
    FusedOp,
    Graph,
    Node,
    NodeTable,
    Op,
    SourceNode,
    Tensor,
    TensorType,
    dims,
)
from workbench.ir.paths import control_bodies
from workbench.ir.table import with_bodies
from workbench.ops.defaults import InputWithDefault
from workbench.ops.foreign import Foreign, fault_of
from workbench.ops.shapes import Dims

LONGEST_EXTENT = 18  # characters; a longer formula is left to the inspector
LONGEST_DETAIL = 34
LONGEST_LITERAL = 6  # elements

_KINDS: dict[str, Kind] = {"input": "input", "output": "output", "constant": "constant"}
# True of most nodes, or plain from the shapes on the edges.
_UNREMARKABLE = {"pads_before", "pads_after", "auto_pad", "epsilon", "keep_dims", "type"}


def outline_of(graph: Graph) -> Outline:
    return outline_of_nodes(graph.order)


def outline_of_nodes(nodes: Iterable[Node]) -> Outline:
    """Part of a graph, given producers first."""
    return Outline(map(_item, nodes))


def _item(node: Node) -> Item:
    op = node.op
    item = Item(node.id, op.label, node.name, _KINDS.get(op.family, "op"), family_of(op))
    item.inputs, item.after, item.operands = node.inputs, node.after, operand_names(op)
    item.shapes, item.fault = tuple(map(shape_text, node.types)), fault_of(op)
    if item.kind == "op" and node.types and all(map(_is_computed_shape, node.types)):
        item.family = "shape"  # so that the path of the data stands out
    if isinstance(op, Constant):
        item.shapes = (shape_text(node.type.plain()),)
        item.detail = literal_text(op.tensor)
    elif isinstance(op, InputWithDefault):  # some exporters list every weight as an input
        item.kind, item.name = "constant", op.name
    elif item.kind == "input" and (names := node.origin.tensor_names(0)):
        item.name = names[0] if re.fullmatch(r"input_\d+", node.name) else node.name  # of a body
    elif bodies := op.bodies:
        item.bodies = tuple((label, outline_of(body)) for label, body in bodies.items())
        if control_bodies(node):
            inside = (each for _, body in item.bodies for each in body.items.values())
            item.inner = tuple(
                x for each in inside if each.kind == "op" for x in (each, *each.inner)
            )
            item.detail = _body_summary(item.inner)
            item.weights = sum(map(element_count, weights_of([node])))
    elif op.attribute_names and not isinstance(op, Dims):  # whose edge shows its values better
        item.detail = _attribute_summary(op)
    if item.kind in ("constant", "input") and node.type.is_static:
        item.weights = math.prod(node.type.static_shape)
    if node.scope or node.name.startswith("/"):
        item.scope = _scope(node.scope)
    return item


@lru_cache(maxsize=4096)
def _scope(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split("/")))


def summary_of(kind: type[Op]) -> str:
    """The first paragraph of the op's docstring, unless `dataclass` made that up."""
    text = inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].replace("`", "")
    return "" if text.startswith(f"{kind.__name__}(") else " ".join(text.split())


def operand_names(op: Op) -> tuple[str, ...]:
    """What an op calls its operands. A fused kernel's are named by the ops that read them."""
    if not op.inlines_body:
        return _parameter_names(
            type(op).decompose if isinstance(op, FusedOp) else type(op).evaluate
        )
    (body,) = op.bodies.values()
    names = {
        ref.node: name
        for node in reversed(body.order)
        for ref, name in zip(node.inputs, operand_names(node.op), strict=False)
    }
    return tuple(names.get(node.id, f"#{i}") for i, node in enumerate(body.parameters))


@cache
def _parameter_names(method: Callable[..., Any]) -> tuple[str, ...]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)


@lru_cache(maxsize=4096)
def shape_text(type: TensorType) -> str:
    """The extents, and any element type but f32. A computed shape shows its content instead."""
    if type.dims is None:
        return ""
    extents = "×".join(map(_extent, type.dims))
    if _is_computed_shape(type) and type.rank < 2 and len(type.entries) <= LONGEST_LITERAL:
        entries = ", ".join("?" if x is None else _formula(x) for x in type.entries)
        return f"= [{entries}]" if type.rank else f"= {entries}"
    if str(type.dtype) in ("f32", "unknown"):
        text = extents or "scalar"
    else:
        text = f"{type.dtype}[{extents}]" if extents else f"{type.dtype} scalar"
    return f"{text} @{type.layout}" if type.layout else text


def _is_computed_shape(type: TensorType) -> bool:
    return any(entry is not None for entry in type.content or ())


def _extent(dim: Dim) -> str:
    text = _formula(dim)
    return text if isinstance(dim, int) or dims.symbol_name(dim) or text == "?" else f"({text})"


def _formula(dim: Dim) -> str:
    if isinstance(dim, int):
        return _number(dim)
    name = dims.symbol_name(dim)
    # "batch_size" and "sequence_length" would make every edge's label wider than its boxes.
    text = re.sub(r"(?<=[a-z])_(size|length|len)\b", "", name or str(dim).replace(" ", ""))
    return "?" if len(text) > LONGEST_EXTENT or "?" in text else text


def literal_text(tensor: Tensor) -> str:
    """A scalar or a short vector, rounded to fit a box. Anything else gives no text."""
    type = tensor.type
    if type.rank > 1 or element_count(tensor) > LONGEST_LITERAL:
        return ""
    array = tensor.array.astype(type.dtype.widened.numpy)
    text = ", ".join(map(_number, array.ravel().tolist()))
    return f"[{text}]" if type.rank else text


def _number(value: Any) -> str:
    if isinstance(value, int) and 2**63 - 1 <= abs(value) <= 2**63:  # a slice's "to the end"
        return "max" if value > 0 else "min"
    if not isinstance(value, float):
        return str(value)
    short = f"{value:.5g}"
    # Rounded to a whole number, a factor of 0.9999999 would look as if it did nothing.
    return exact_number(value) if float(short).is_integer() and abs(value) < 1e7 else short


def attributes_of(op: Op) -> dict[str, Any]:
    """All of an op's attributes. Of one kept as its file had it, those in the file."""
    return op.stated_attributes if isinstance(op, Foreign) else op.attributes


def file_attributes(source: SourceNode) -> dict[str, Any]:
    """Those attributes of a node in a file that can be written out."""
    plain = (int, float, str, tuple)
    return {name: value for name, value in source.attributes.items() if isinstance(value, plain)}


def attribute_text(value: Any, number: Callable[[Any], str] = _number) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(attribute_text(item, number) for item in value)}]"
    return number(value)


def _attribute_summary(op: Op) -> str:
    parts: list[str] = []
    for name, value in op.stated_attributes.items():
        is_window = name in ("strides", "dilations", "data_dilations", "kernel")
        if name in _UNREMARKABLE or (is_window and set(value) <= {1}):
            continue
        text = "×".join(map(str, value)) if is_window else attribute_text(value).replace(", ", ",")
        part = name if value is True else f"{name} {text}"
        if len(", ".join([*parts, part])) <= LONGEST_DETAIL:
            parts.append(part)
    return ", ".join(parts)


def _body_summary(inner: Sequence[Item]) -> str:
    text = " · ".join(item.op for item in inner)
    return text if len(text) <= LONGEST_DETAIL else f"{plural(len(inner), 'node')} inside"


def weights_of(nodes: Iterable[Node]) -> list[Tensor]:
    """The constants among these nodes and in their bodies. One that several share counts once."""
    ops = (node.op for node in with_bodies(nodes))
    return list({id(op.tensor): op.tensor for op in ops if isinstance(op, Constant)}.values())


def data_of(graph: NodeTable, node: Node) -> Tensor | None:
    """What a constant holds, or an input that has a default."""
    op = graph.nodes[node.inputs[0].node].op if isinstance(node.op, InputWithDefault) else node.op
    return op.tensor if isinstance(op, Constant) else None


def element_count(tensor: Tensor) -> int:
    return math.prod(tensor.type.static_shape)
