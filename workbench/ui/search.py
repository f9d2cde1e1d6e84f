"""Finds nodes by name, op, shape or attribute, in our terms or their file's."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from workbench.common.wording import exact_number
from workbench.drawing.describe import attribute_text, attributes_of, file_attributes
from workbench.ir import Graph, Node, NodePath, TensorType, Terminal
from workbench.ir.finding import (
    all_lines,
    file_nodes,
    has_attribute,
    is_line,
    known_names,
    words_of,
)
from workbench.ir.paths import all_paths
from workbench.ir.table import with_bodies

FIELDS = ("op", "name", "shape", "attribute")


class _Entry(NamedTuple):
    """`titles` are the names and ops in full. Each of `fields` is all its texts, in lower case.

    `reads` has the file's names for the operands, among which are those that became attributes.
    """

    path: NodePath
    titles: set[str]
    fields: dict[str, str]
    reads: set[str]


class SearchIndex:
    """Every word of a query must match. `op:`, `name:` or `shape:` ties a word to one field.

    Shapes are written "128x384" or "[128, 384]", attributes "strides=2,2", and a line of Python
    "model.py:42". "model.py" finds the nodes of all its lines.
    """

    def __init__(self, graph: Graph) -> None:
        self._entries = list(map(_entry, all_paths(graph)))

    def find(self, query: str) -> list[NodePath]:
        """In the graph's order, but with nodes whose op or name is the query first."""
        typed, query = query.strip(), query.strip().lower()
        tests = list(map(_test, words_of(query)))
        found = [
            entry
            for entry in self._entries
            if query in entry.titles or (tests and all(test(entry) for test in tests))
        ]
        found.sort(key=lambda entry: query not in entry.titles)
        found = found or [entry for entry in self._entries if typed in entry.reads]
        return [entry.path for entry in found]


def _test(word: str) -> Callable[[_Entry], bool]:
    if is_line(word):
        return lambda entry: any(line.fits(word) for line in all_lines(entry.path.node))
    if word.endswith((".py", ".py:")):
        return lambda entry: any(
            line.fits(f"{word.rstrip(':')}:{line.line}") for line in all_lines(entry.path.node)
        )
    prefix, _, rest = word.partition(":")
    fields, word = ((prefix,), rest) if prefix in FIELDS and rest else (FIELDS, word)
    numbers = re.sub(r"×|(?<=\d)x|x(?=\d)", ",", re.sub(r"[\[\]()]", "", word))
    # 128 must not match 1280, nor group=1 match out_group=1.
    start = r"(?<!\w)" if "=" in word else r"(?<!\d)"
    end = r"(?![\d.])" if "=" in word else r"(?!\d)"
    whole = start + re.escape(numbers or word) + end * numbers[-1:].isdigit()
    patterns = [(f, re.compile(re.escape(word) if f in ("op", "name") else whole)) for f in fields]
    name = word.partition("=")[0] + "=" if "=" in word and "attribute" in fields else None

    def test(entry: _Entry) -> bool:
        if any(pattern.search(entry.fields[field]) for field, pattern in patterns):
            return True
        # A number has many spellings.
        return bool(
            name and name in entry.fields["attribute"] and has_attribute(entry.path.node, word)
        )

    return test


def _entry(path: NodePath) -> _Entry:
    node = path.node
    # A fused kernel answers for the ops in it. A loop or branch does not: they are hits themselves.
    parts = list(with_bodies([node])) if node.op.inlines_body else [node]
    parts[1:] = [part for part in parts[1:] if not isinstance(part.op, Terminal)]
    sources = list(file_nodes(node))
    ops = {part.op.label for part in parts} | {source.op_type for source in sources}
    names = {name for part in parts for name in known_names(part)}
    texts = {
        "op": ops,
        "name": [node.scope, node.scope.replace("/", "."), *names],
        "shape": map(_type_text, node.types),
        "attribute": (text for part in parts for text in _attribute_texts(part)),
    }
    # The helpers that an ONNX node became have its name and op too, but come after it.
    is_helper = node.origin.source is not None and not node.origin.tensors
    titles = {node.name, node.op.label} if is_helper else ops | names
    fields = {field: " ".join(each).lower() for field, each in texts.items()}
    reads = {name for source in sources for name in source.inputs if name}
    return _Entry(path, {title.lower() for title in titles if title}, fields, reads)


def _attribute_texts(node: Node) -> list[str]:
    own = {} if isinstance(node.op, Terminal) else attributes_of(node.op)
    tables = [own, *map(file_attributes, file_nodes(node))]
    return [
        f"{name}={re.sub(r'[][ ]', '', attribute_text(value, exact_number))}"
        for table in tables
        for name, value in table.items()
        if not isinstance(value, Graph)
    ]


@lru_cache(maxsize=4096)
def _type_text(type: TensorType) -> str:
    extents = ",".join(map(str, type.dims or ()))
    return f"{type.dtype} {extents} {type.dtype}{extents}"
