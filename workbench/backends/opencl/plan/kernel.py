"""A kernel of a plan: an assembled launch, with the node that it works for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import varies
from workbench.backends.opencl.codegen.source import KernelSource, assemble
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Selection
from workbench.ir import Location, Node
from workbench.ir.provenance import locations, source_names


@dataclass(eq=False, repr=False)
class Kernel:
    """One launch of a plan. `name` is that of the kernel function in `source`."""

    candidate: str
    family: str
    node: Node
    original: KernelSource
    parameters: Code
    """The tensors and the dynamic sizes that it takes, by name."""
    folded: tuple[Node, ...] = ()
    """The reshapes, transposes and slices that this kernel does as it reads."""
    selection: Selection | None = None
    """How it was chosen; None for a copy that no candidate asked for."""
    declined: dict[str, str] = field(default_factory=dict)
    """Why each other candidate does not run."""
    replacement: KernelSource | None = None
    """The user's edit, which runs in place of `original`."""
    ordinal: int = 0
    """Its place among the kernels of its node."""

    @property
    def name(self) -> str:
        return self.original.entry

    @property
    def index_type(self) -> type[np.integer]:
        return np.int64 if self.parameters.has_long_index else np.int32

    @property
    def parameter_count(self) -> int:
        """A fault takes two: the flag, and the number to write into it."""
        parameters = self.parameters
        return len(parameters.tensors) + len(parameters.sizes) + 2 * bool(parameters.fault)

    def with_tensors(self, change: Callable[[TensorView], TensorView]) -> Kernel:
        """A copy that reads and writes `change(tensor)` in place of each tensor."""
        reads = {name: change(tensor) for name, tensor in self.parameters.reads.items()}
        writes = {name: change(tensor) for name, tensor in self.parameters.writes.items()}
        return replace(self, parameters=replace(self.parameters, reads=reads, writes=writes))

    @property
    def locations(self) -> tuple[Location, ...]:
        """The lines of Python whose work it does."""
        return locations(node.origin for node in (*self.folded, self.node))

    @property
    def origins(self) -> tuple[str, ...]:
        """The names of the source nodes whose work it does."""
        return source_names(node.origin for node in (*self.folded, self.node))

    @property
    def source(self) -> str:
        """OpenCL C that builds on its own."""
        return self.version.source

    @property
    def work(self) -> tuple[int, ...]:
        return self.version.work

    @property
    def group(self) -> tuple[int, ...] | None:
        return self.version.group

    @property
    def version(self) -> KernelSource:
        """What runs: the user's edit if there is one, and else the original."""
        return self.replacement or self.original

    def __repr__(self) -> str:
        return f"Kernel {self.name} for {self.node}"


def assembled(candidate: str, family: str, launches: Sequence[Launch], node: Node) -> list[Kernel]:
    """A kernel for each of a candidate's launches that has any work."""
    # A kernel goes by its candidate's name, unless that launches several different ones.
    name = candidate if len({launch.entry_name for launch in launches}) == 1 else None
    # A dynamic size is left to each call, which skips the launch if it is zero.
    busy = (launch for launch in launches if all(varies(n) or n for n in launch.work))
    return [Kernel(candidate, family, node, *assemble(launch, name)) for launch in busy]
