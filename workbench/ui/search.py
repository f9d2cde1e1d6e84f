"""Finds nodes by name, op, shape or attribute."""

from __future__ import annotations

import re
from functools import lru_cache

from workbench.drawing.describe import attribute_text, attributes_of
from workbench.ir import Graph, Node, TensorType

FIELDS = ("op", "name", "shape", "attribute")


class SearchIndex:
    """Every word of a query must match. `op:`, `name:` or `shape:` ties a word to one field.

    Shapes are written "128x384" or "[128, 384]", and attributes "strides=2,2".
    """

    def __init__(self, graph: Graph) -> None:
        self._entries = [(node, _fields(node)) for node in graph.order]

    def find(self, query: str) -> list[Node]:
        """In the graph's order, but with nodes whose op or name is the query first."""
        query = query.strip().lower()
        terms = [_term(word) for word in re.sub(r"\s*([,=])\s*", r"\1", query).split()]
        found = [
            (node, fields)
            for node, fields in self._entries
            if terms and all(any(test.search(fields[f]) for f, test in term) for term in terms)
        ]
        found.sort(key=lambda hit: query not in (hit[0].op.label.lower(), hit[0].name.lower()))
        return [node for node, _ in found]


def _term(word: str) -> list[tuple[str, re.Pattern[str]]]:
    """The ways for one word to match: a field, and what to look for in it."""
    prefix, _, rest = word.partition(":")
    fields, word = ((prefix,), rest) if prefix in FIELDS and rest else (FIELDS, word)
    numbers = re.sub(r"×|(?<=\d)x|x(?=\d)", ",", re.sub(r"[\[\]()]", "", word))
    # 128 must not match 1280.
    whole = r"(?<!\d)" + re.escape(numbers or word) + r"(?!\d)" * numbers[-1:].isdigit()
    return [(f, re.compile(re.escape(word) if f in ("op", "name") else whole)) for f in fields]


def _fields(node: Node) -> dict[str, str]:
    bodies = node.op.bodies
    inner = [inner for body in bodies.values() for inner in body.order]
    attributes = (
        f"{name}={re.sub(r'[][ ]', '', attribute_text(value))}"
        for name, value in attributes_of(node.op).items()
        if name not in bodies and node.op.family not in ("constant", "input")
    )
    return {
        "op": " ".join(n.op.label for n in (node, *inner)).lower(),
        "name": " ".join([node.scope, *(n.name for n in (node, *inner))]).lower(),
        "shape": " ".join(map(_type_text, node.types)).lower(),
        "attribute": " ".join(attributes).lower(),
    }


@lru_cache(maxsize=4096)
def _type_text(type: TensorType) -> str:
    extents = ",".join(map(str, type.dims or ()))
    return f"{type.dtype} {extents} {type.dtype}{extents}"
