"""What a kernel candidate asks the device to run."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from workbench.backends.opencl.codegen.sizes import varies
from workbench.backends.opencl.codegen.tensors import TensorView


@dataclass
class Code:
    """Generated OpenCL C, with the tensors and sizes that it names."""

    text: str = ""
    reads: dict[str, TensorView] = field(default_factory=dict)
    writes: dict[str, TensorView] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    fault: str | None = None
    has_long_index: bool = False
    """Whether `INDEX`, the type of the sizes, is `long`. Assembling a launch decides it."""

    @property
    def tensors(self) -> tuple[TensorView, ...]:
        return (*self.reads.values(), *self.writes.values())

    def size(self, name: str, value: int) -> str:
        """How the text spells `value`: as a number, or as the argument `name` if it varies."""
        if not varies(value):
            return str(value)
        self.sizes[name] = value
        return name

    def include(self, path: str) -> None:
        """Start the text with a file of `kernels_cl`."""
        line = f'#include "{path}"\n'
        self.text = self.text if line in self.text else line + self.text


@dataclass(frozen=True)
class Launch:
    """One run of one kernel. docs/kernels.md lists the macros that its file may use."""

    file: str | Path
    """A name inside `kernels_cl`, or the `Path` of a user's own file."""
    _: KW_ONLY
    work: tuple[int, ...]
    """The number of work-items in each dimension. It is rounded up to whole groups."""
    group: tuple[int, ...] | None = None
    """The size of a work-group; None leaves it to the driver."""
    reads: Mapping[str, TensorView] = field(default_factory=dict)
    writes: Mapping[str, TensorView] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Each becomes a define if it is fixed and a kernel argument if it varies."""
    defines: Mapping[str, int | float | str] = field(default_factory=dict)
    code: Sequence[Code] = ()
    """Stands between the defines and the file."""
    width: int | None = None
    """Defines `WIDTH`, and the macros that load and store vectors of that many lanes."""
    entry: str | None = None
    """The kernel function, if it is not named after the file."""
    fault: str | None = None
    """What `RAISE_FAULT()` means, as in "an index is out of range"."""

    @property
    def entry_name(self) -> str:
        return self.entry or _stem(self.file)


@functools.cache
def _stem(file: str | Path) -> str:
    return Path(file).stem
