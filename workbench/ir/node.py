"""The record that a graph keeps for each node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from workbench.ir.locations import Location
from workbench.ir.provenance import (
    Origin,
    SourceNode,
    locations,
    module_path,
    source_names,
    source_nodes,
)
from workbench.ir.types import TensorType

if TYPE_CHECKING:
    from workbench.ir.op import Op

CONTROL = -1  # the output that a control edge is said to read


class Ref(NamedTuple):
    """One output of one node."""

    node: int
    output: int = 0


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """`after` holds ids of nodes that must run first. `scope` is a path such as "layer1/conv".

    Names are for people: they may repeat, and hold any text. Only `id` identifies a node.
    """

    id: int
    op: Op
    inputs: tuple[Ref, ...]
    types: tuple[TensorType, ...]
    name: str
    origin: Origin
    after: tuple[int, ...] = ()
    scope: str = ""

    @property
    def type(self) -> TensorType:
        return self.types[0]

    @property
    def outputs(self) -> tuple[Ref, ...]:
        return tuple(Ref(self.id, index) for index in range(len(self.types)))

    @property
    def edges(self) -> tuple[Ref, ...]:
        """What this node waits for: its inputs, then its control edges."""
        return (
            (*self.inputs, *(Ref(id, CONTROL) for id in self.after)) if self.after else self.inputs
        )

    @property
    def origins(self) -> tuple[str, ...]:
        """The names of the source nodes that this one came from."""
        return source_names([self.origin])

    @property
    def source_nodes(self) -> list[SourceNode]:
        """The nodes of the ONNX file that this one came from."""
        return source_nodes([self.origin])

    @property
    def locations(self) -> tuple[Location, ...]:
        """The lines of Python that made its source nodes."""
        return locations([self.origin])

    @property
    def module_path(self) -> str:
        """The torch module that it came from, such as "layers.3.mlp.fc1", if its file tells."""
        return module_path([self.origin])

    @property
    def tensor_names(self) -> tuple[tuple[str, ...], ...]:
        """For each output, the names that the ONNX file has for that value."""
        return tuple(map(self.origin.tensor_names, range(len(self.types))))

    def __repr__(self) -> str:
        inside = f" in {path!r}" if (path := self.module_path) else ""
        return f"{self.op.label} node {self.name!r}{inside}"
