"""ONNX nodes as the writer plans them, before they have names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.ir import TensorType
from workbench.ir.provenance import SourceNode

# These two stand for what is not a node in ONNX.
INPUT, DATA = "<input>", "<data>"


@dataclass(eq=False)
class Scope:
    """One graph of the saved model."""

    outer: Scope | None = None

    def holds(self, inner: Scope | None) -> bool:
        while inner is not None and inner is not self:
            inner = inner.outer
        return inner is self


@dataclass(eq=False)
class Planned:
    """An ONNX node. `outputs` tells which of its outputs get names.

    A node has the `home` that it was planned in. Inputs and data have none, and data is stored in
    `stored_in`, which may move outwards as more graphs read it.
    """

    op_type: str
    inputs: Sequence[Wire | None] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[bool] = (True,)
    domain: str = ""
    name: str = ""
    scope: str = ""
    home: Scope | None = None
    stored_in: Scope | None = None
    source: SourceNode | None = None  # whose doc string and properties it has
    locations: str = ""  # the lines behind it, as text, unless `source` has them all
    is_untouched: bool = False  # it is that very node
    is_input: bool = False  # of data: it is the default of an input
    is_opaque: bool = False  # ONNX cannot infer its types
    tensor_names: dict[int, str] = field(default_factory=dict)  # as in the source, by output
    types: dict[int, TensorType] = field(default_factory=dict)  # of the graph's values, by output
    captures: dict[str, Wire] = field(default_factory=dict)  # of subgraphs that we cannot read

    @property
    def wires(self) -> list[Wire]:
        return [Wire(self, index) for index, wanted in enumerate(self.outputs) if wanted]

    @property
    def needs(self) -> list[Planned]:
        bodies = (body for body in self.attributes.values() if isinstance(body, Body))
        direct = [wire.node for wire in (*self.inputs, *self.captures.values()) if wire]
        return direct + [node for body in bodies for node in body.borrowed]


class Wire(NamedTuple):
    node: Planned
    output: int = 0


class Body(NamedTuple):
    """A graph of planned nodes. `borrowed` is the data that it reads, and the nodes outside it."""

    name: str
    home: Scope
    inputs: list[Planned]
    nodes: list[Planned]
    outputs: list[tuple[Wire, TensorType]]
    borrowed: list[Planned]


class NeedsOpset(Exception):
    def __init__(self, version: int, what: str) -> None:
        self.version, self.what = version, what
