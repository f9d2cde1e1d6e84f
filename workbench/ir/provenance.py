"""Where a node came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.ir.locations import Location, stated_locations, stated_modules


@dataclass(frozen=True, eq=False, slots=True)
class SourceNode:
    """A node as its ONNX file has it. Several of our nodes may stand for one.

    `attributes` holds numbers, text, tuples and tensors, and bytes for any other kind. The graph
    has a Constant's data and a subgraph's nodes, so they are not here. `properties` are its
    `metadata_props`. A weight has the op type "Initializer" or "SparseInitializer".

    A node inside a local function has the `caller` that it was inlined for. `expansion` is the
    reader's record of the ops that it made, by which the writer knows that they are untouched.
    `remainder` is a message with what else the node states, such as its attributes' doc strings.
    """

    op_type: str
    name: str = ""
    domain: str = ""
    opset: int = 0
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    doc_string: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)
    overload: str = ""
    remainder: bytes = b""
    caller: SourceNode | None = None
    expansion: tuple[Any, ...] | None = None

    @property
    def is_data(self) -> bool:
        return not self.domain and self.op_type in ("Constant", "Initializer", "SparseInitializer")

    @property
    def is_sparse(self) -> bool:
        return self.op_type == "SparseInitializer" or "sparse_value" in self.attributes

    def __repr__(self) -> str:
        return f"SourceNode({self.op_type} {self.name!r})"


@dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """A source node (`node` is its id in the graph as loaded or built), or a rewrite of others.

    Rewrites link to their parents and are flattened on demand: a set on every node would grow
    quadratically along a fused chain.

    `source` is the file's node that this one was read from. `tensors` has, for each output, the
    names that the file gives that value: its own first, then those of nodes that only hand it on.
    A node that takes a value over in a rewrite takes over its names.

    `location` is the line that built it by hand. A file's lines are in `source`.
    """

    name: str
    node: int | None = None
    parents: tuple[Origin, ...] = ()
    is_constant: bool = False
    source: SourceNode | None = None
    tensors: tuple[tuple[str, ...], ...] = ()
    location: Location | None = None

    def tensor_names(self, output: int) -> tuple[str, ...]:
        return self.tensors[output] if output < len(self.tensors) else ()

    def __repr__(self) -> str:
        return f"Origin({self.name!r})"


def ancestry(origins: Iterable[Origin]) -> Iterator[Origin]:
    """These origins and all that they derive from, each once."""
    pending = list(origins)
    seen: set[Origin] = set()
    while pending:
        origin = pending.pop()
        if origin not in seen:
            seen.add(origin)
            pending.extend(origin.parents)
            yield origin


def sources(origins: Iterable[Origin]) -> list[Origin]:
    """The source nodes behind these origins, in order. Constants count only when alone."""
    found = [origin for origin in ancestry(origins) if origin.node is not None]
    working = [origin for origin in found if not origin.is_constant]
    return sorted(working or found, key=lambda origin: (origin.node, origin.name))


def source_names(origins: Iterable[Origin]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin.name for origin in sources(origins)))


def source_nodes(origins: Iterable[Origin]) -> list[SourceNode]:
    """The file's nodes behind these origins, in order, each once."""
    return list(dict.fromkeys(origin.source for origin in sources(origins) if origin.source))


def locations(origins: Iterable[Origin]) -> tuple[Location, ...]:
    """The lines behind these origins, in order, each once."""
    return tuple(dict.fromkeys(x for origin in sources(origins) for x in own_locations(origin)))


def own_locations(origin: Origin) -> tuple[Location, ...]:
    """A node of a local function that states no line has that of the call."""
    source = origin.source
    while source is not None:
        if found := stated_locations(source.properties):
            return found
        source = source.caller
    return (origin.location,) if origin.location else ()


def module_path(origins: Iterable[Origin]) -> str:
    """The torch module of the first source node that has one, such as "layers.3.mlp.fc1"."""
    listed = (stated_modules(source.properties) for source in source_nodes(origins))
    return next((paths[-1] for paths in listed if paths), "")


def with_tensor_names(origin: Origin, output: int, names: Iterable[str]) -> Origin:
    """A copy of `origin` in which an output has these names too."""
    tensors = [*origin.tensors, *[()] * (output + 1 - len(origin.tensors))]
    tensors[output] = tuple(dict.fromkeys((*tensors[output], *names)))
    fields = origin.name, origin.node, origin.parents, origin.is_constant, origin.source
    return Origin(*fields, tuple(tensors), origin.location)
