"""The one way to find a node from what a person calls it. docs/finding.md has the rules."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from workbench.common.errors import InputError, suggest
from workbench.ir.locations import Location, stated_modules
from workbench.ir.node import Node
from workbench.ir.paths import NodePath, all_paths
from workbench.ir.provenance import SourceNode, ancestry, own_locations, sources
from workbench.ir.terminals import Result, Terminal
from workbench.ir.value import Value

if TYPE_CHECKING:
    from workbench.ir.table import NodeTable

NodeKey = int | str | Node | Value
_Rule = Callable[[Sequence[Node], str], list[Node]]

_NAMES_SHOWN = 3
_F32_ROUNDING = 2**-23  # `epsilon=1e-5` is to find the f32 that a file holds for it


def find_path(graphs: Sequence[NodeTable], key: NodeKey, *, first: bool = False) -> NodePath:
    """The node that `key` stands for, at any depth, in the earliest of `graphs` that has it.

    An op or an attribute that fits several nodes is an error, unless the `first` will do.
    """
    key = key.node if isinstance(key, Value) else key
    if not isinstance(key, str):
        return _by_id(graphs, key)
    found, rule = _search(graphs, key)
    if not found:
        raise no_such_node(key, (path.node for graph in graphs for path in all_paths(graph)))
    if len(found) > 1 and rule is _described and not first:
        names = ", ".join(repr(path.node.name) for path in found[:_NAMES_SHOWN])
        names += ", ..." * (len(found) > _NAMES_SHOWN)
        raise InputError(f"{key!r} fits {len(found):,} nodes; name one of them: {names}")
    return found[0]


def find_paths(graph: NodeTable, key: str) -> list[NodePath]:
    """Every node that fits `key` as well as the first does."""
    return _search([graph], key)[0]


def best_matches(nodes: Iterable[Node], key: int | str) -> list[Node]:
    """Those of `nodes` that `key` stands for, by the first rule that finds any."""
    nodes = list(nodes)
    if not isinstance(key, str):
        return [node for node in nodes if node.id == key]
    return next(filter(None, (rule(nodes, key) for rule in _RULES)), [])


def all_parts(nodes: Iterable[Node], key: int | str) -> list[Node]:
    """Those of `nodes` that do any of the work of what `key` stands for, as a setting needs."""
    nodes = list(nodes)
    if not isinstance(key, str):
        return [n for n in nodes if key in (n.id, *(each.node for each in ancestry([n.origin])))]
    found = [node for node in nodes if key in _own_names(node) or key in _inherited_names(node)]
    return found or [node for node in nodes if _fits(node, key)] or _of_python(nodes, key)[::-1]


def no_such_node(key: NodeKey, nodes: Iterable[Node], complaint: str = "") -> InputError:
    """The error for a key that finds nothing, with the nearest name among `nodes`."""
    if not isinstance(key, str):
        return InputError(complaint or f"The graph has no node with id {key!r}.")
    names = {name for node in nodes for name in known_names(node)}
    complaint = complaint or f"The graph has no node named {key!r}."
    return InputError(f"{complaint} {suggest(key, names)}")


def known_names(node: Node) -> set[str]:
    """The names of a node and its tensors, and those of all that it was made from."""
    return {*_own_names(node), *_inherited_names(node)}


def is_merged(node: Node, key: str) -> bool:
    """Whether `key` names only something that has become part of this node."""
    return key not in _own_names(node) and (
        key in _inherited_names(node) or _read_in_file(node, key)
    )


def file_nodes(node: Node) -> Iterator[SourceNode]:
    """The file's nodes behind a node, and the calls of local functions that those lie in."""
    for each in node.source_nodes:
        source: SourceNode | None = each
        while source is not None:
            yield source
            source = source.caller


def has_attribute(node: Node, statement: str) -> bool:
    """Whether "group=4" or "strides=2,2" is true of a node, in our terms or its file's."""
    name, _, text = statement.lower().partition("=")
    wanted = re.split(r"[,×]|(?<=\d)x(?=\d)", text.strip("[]()'\""))
    tables = [source.attributes for source in file_nodes(node)]
    tables += [] if isinstance(node.op, Terminal) else [node.op.attributes]
    for value in (v for table in tables for key, v in table.items() if key.lower() == name):
        items = value if isinstance(value, tuple) else (value,)
        if len(items) == len(wanted) and all(map(_reads_as, items, wanted)):
            return True
    return False


def all_lines(node: Node) -> Iterator[Location]:
    """Each line that was running when a source of this node was made, callers included."""
    for origin in sources([node.origin]):
        for location in own_locations(origin):
            yield from location.stack


def is_line(key: str) -> bool:
    """Whether it has the form of "model.py:42"."""
    return bool(re.fullmatch(r".+(\.py|>):\d+", key, re.IGNORECASE))


def words_of(query: str) -> list[str]:
    """The words of a query. "strides = [2, 2]" is one."""
    return re.sub(r"\s*([,=])\s*", r"\1", query).split()


def _by_id(graphs: Sequence[NodeTable], key: int | Node) -> NodePath:
    id = key.id if isinstance(key, Node) else key
    outer = [NodePath(graph.nodes[id], graph) for graph in graphs if id in graph.nodes]
    if isinstance(key, Node) and not any(path.node.origin is key.origin for path in outer):
        # The id of a node in a body means another node outside it.
        inner = [p for graph in graphs for p in all_paths(graph) if p.owner and p.node.id == id]
        same = [path for path in inner if path.node is key]
        outer = same or [path for path in inner if path.node.origin is key.origin] or outer
    if not outer:
        raise no_such_node(id, ())
    return outer[0]


def _search(graphs: Sequence[NodeTable], key: str) -> tuple[list[NodePath], _Rule]:
    for graph in graphs[:1]:  # the usual case, which needs no walk through the bodies
        if found := _named(graph.order, key):
            return [NodePath(node, graph) for node in found], _named
    everywhere = [{path.node: path for path in all_paths(graph)} for graph in graphs]
    for rule in _RULES:
        for paths in everywhere:
            outer = [node for node, path in paths.items() if not path.owner]
            found = rule(outer, key) if rule is _named else []
            if found := found or rule(list(paths), key):
                return [paths[node] for node in found], rule
    return [], _named


def _named(nodes: Sequence[Node], key: str) -> list[Node]:
    """A node's name, then a tensor's, then an output's."""
    named = [node for node in nodes if node.name == key]
    # A node that a rewrite built on the tensor's first maker has taken the name over.
    makers = (n for n in reversed(nodes) if any(key in names for names in n.origin.tensors))
    return [node for node in named if not isinstance(node.op, Result)] or list(makers) or named


def _made_from(nodes: Sequence[Node], key: str) -> list[Node]:
    found = [node for node in nodes if key in _inherited_names(node)]
    working = [node for node in found if not isinstance(node.op, Terminal)]
    return working or found or [node for node in nodes if _read_in_file(node, key)]


def _read_in_file(node: Node, key: str) -> bool:
    """A constant such as the axes of an Unsqueeze has no node: its reader took it in."""
    return bool(key) and any(key in source.inputs for source in node.source_nodes)


def _described(nodes: Sequence[Node], key: str) -> list[Node]:
    """Where one node of the file became several of ours, the last stands for it."""
    found = {node.origin.source or node: node for node in nodes if _fits(node, key)}
    return [node for node in found.values() if not isinstance(node.op, Terminal)] or [
        *found.values()
    ]


def _of_python(nodes: Sequence[Node], key: str) -> list[Node]:
    """The nodes of a line or of a torch module. The last comes first, since it gives the result."""

    def fits(node: Node) -> bool:
        if is_line(key):
            return any(location.fits(key) for location in all_lines(node))
        return any(key in stated_modules(source.properties) for source in node.source_nodes)

    return [node for node in reversed(nodes) if not isinstance(node.op, Terminal) and fits(node)]


_RULES = (_named, _made_from, _described, _of_python)


def _fits(node: Node, key: str) -> bool:
    ops = {node.op.label, *(source.op_type for source in file_nodes(node))}
    words = words_of(key)
    return bool(words) and all(has_attribute(node, w) if "=" in w else w in ops for w in words)


def _own_names(node: Node) -> tuple[str, ...]:
    return node.name, *(name for names in node.origin.tensors for name in names)


def _inherited_names(node: Node) -> Iterator[str]:
    for origin in ancestry([node.origin]):
        if origin.node is not None or origin.source:  # else its name is a rule's
            yield origin.name
            yield from (name for names in origin.tensors for name in names)
        source = origin.source
        while source and (source := source.caller):
            yield source.name


def _reads_as(value: Any, text: str) -> bool:
    if str(value).lower() == text.strip("'\""):
        return True
    try:
        if isinstance(value, int):
            return value == int(text)
        return isinstance(value, float) and math.isclose(value, float(text), rel_tol=_F32_ROUNDING)
    except ValueError:
        return False
