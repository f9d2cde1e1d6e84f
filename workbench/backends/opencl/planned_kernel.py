"""A kernel of a plan, as users and the explorer see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.backends.opencl.programs import Source
from workbench.backends.opencl.selection import Selection
from workbench.backends.opencl.source import Assembly
from workbench.ir import Node
from workbench.ir.provenance import source_names


class Version(NamedTuple):
    """The text and the launch sizes of a kernel."""

    source: str
    work: tuple[int, ...]
    group: tuple[int, ...] | None


@dataclass(eq=False, repr=False)
class Kernel:
    """One launch. `name` is that of the kernel function in `source`."""

    candidate: str
    family: str
    node: Node
    folded: tuple[Node, ...]
    """The reshapes, transposes and slices that this kernel does as it reads."""
    assembly: Assembly
    original: Version
    selection: Selection | None = None
    """How it was chosen; None for a copy that no candidate asked for."""
    declined: dict[str, str] = field(default_factory=dict)
    """Why each other candidate does not run."""
    replacement: Version | None = None
    ordinal: int = 0
    """Its place among the kernels of its node."""

    @property
    def name(self) -> str:
        return self.assembly.source.entry

    @property
    def origins(self) -> tuple[str, ...]:
        """The names of the source nodes whose work it does."""
        return source_names(node.origin for node in (*self.folded, self.node))

    @property
    def source(self) -> str:
        """OpenCL C that builds on its own."""
        return (self.replacement or self.original).source

    @property
    def work(self) -> tuple[int, ...]:
        return (self.replacement or self.original).work

    @property
    def group(self) -> tuple[int, ...] | None:
        return (self.replacement or self.original).group

    @property
    def program_source(self) -> Source:
        return Source(self.source, self.name)

    def __repr__(self) -> str:
        return f"Kernel {self.name} for {self.node}"
