"""A kernel of a plan, as users and the explorer see it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.backends.opencl.codegen.sizes import round_up
from workbench.backends.opencl.codegen.source import Assembly, KernelSource, assemble
from workbench.backends.opencl.plan.selection import Lowered, Selection
from workbench.ir import Node
from workbench.ir.provenance import source_names


class Assembled(NamedTuple):
    """A launch with its source, which belongs to no node yet."""

    candidate: str
    family: str
    assembly: Assembly
    version: KernelSource


@dataclass(eq=False, repr=False)
class Kernel:
    """One launch. `name` is that of the kernel function in `source`."""

    candidate: str
    family: str
    node: Node
    folded: tuple[Node, ...]
    """The reshapes, transposes and slices that this kernel does as it reads."""
    assembly: Assembly
    original: KernelSource
    selection: Selection | None = None
    """How it was chosen; None for a copy that no candidate asked for."""
    declined: dict[str, str] = field(default_factory=dict)
    """Why each other candidate does not run."""
    replacement: KernelSource | None = None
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


def assembled(launches: Sequence[Lowered]) -> list[Assembled]:
    """The launches of one node with their sources, but for those that have no work."""
    # A kernel goes by its candidate's name, unless that launches several different ones.
    entries = Counter(name for name, _ in {(x.name, x.launch.entry_name) for x in launches})
    found = []
    for candidate, family, launch in launches:
        group = launch.group and tuple(map(int, launch.group))
        work = tuple(map(int, map(round_up, launch.work, group) if group else launch.work))
        if all(work):
            assembly = assemble(launch, candidate if entries[candidate] == 1 else None)
            version = assembly.source._replace(work=work, group=group)
            found.append(Assembled(candidate, family, assembly, version))
    return found


def as_kernels(
    launches: Sequence[Assembled],
    node: Node,
    folded: tuple[Node, ...],
    selection: Selection | None = None,
) -> list[Kernel]:
    """The launches as those of `node`."""
    declined = selection.declined if selection else {}
    return [
        Kernel(candidate, family, node, folded, assembly, version, selection, declined)
        for candidate, family, assembly, version in launches
    ]
