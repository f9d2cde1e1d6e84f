"""One kernel of an executable, open for editing."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from workbench.analysis.inputs import given_or_valid_inputs
from workbench.backends.opencl.codegen.sizes import round_up
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.tools import intel_compiler
from workbench.backends.opencl.tools.intel_compiler import IntelBuild
from workbench.ir import InputError, Node, suggest
from workbench.ir.finding import best_matches, known_names
from workbench.kernel_lab.attempt import Attempt
from workbench.kernel_lab.sandbox import try_version

_LARGEST_WORK = 2**31 - 1
_LONGEST_TIME_LIMIT = 24 * 3600


class Alternative(NamedTuple):
    """A candidate for the node. `declined` says why it does not run; it is None if it does."""

    name: str
    family: str
    description: str
    declined: str | None


def prepared(executable: Any, inputs: Any) -> list[Any]:
    """The arrays to try edits on: `inputs`, checked, or else made-up ones."""
    if not isinstance(executable, OpenCLExecutable):
        raise InputError(
            f"Kernels are edited in an executable of the opencl backend; got {executable!r:.80}."
        )
    return given_or_valid_inputs(executable.graph, inputs)


class KernelEditor:
    """`kernel` is one of `executable.kernels`, its position there, a node, or a node's name.

    Edits are tried on what the kernel reads when the executable runs on `inputs`.
    """

    def __init__(
        self, executable: OpenCLExecutable, kernel: Kernel | Node | int | str, inputs: Any = None
    ) -> None:
        self.executable, self._inputs = executable, prepared(executable, inputs)
        if not isinstance(kernel, Kernel):
            executable.run(self._inputs)  # `kernels` are those for the shapes of the latest call
            kernel = find_kernel(executable.kernels, kernel)
        self.kernel = kernel
        self.latest: Attempt | None = None

    @property
    def source(self) -> str:
        """The OpenCL C that the executable runs now."""
        return self.kernel.source

    @property
    def work(self) -> tuple[int, ...]:
        return self.kernel.work

    @property
    def group(self) -> tuple[int, ...] | None:
        return self.kernel.group

    @property
    def is_edited(self) -> bool:
        """Whether the executable runs an accepted edit."""
        return self.kernel.replacement is not None

    def attempt(
        self,
        source: str | None = None,
        work: Sequence[int] | int | None = None,
        group: Sequence[int] | int | None = None,
        *,
        time_limit: float = 10.0,
        report: Callable[[str], None] = lambda progress: None,
    ) -> Attempt:
        """Build, run, check and time an edit in another process. The executable is unchanged.

        What is left out stays as it is; `group=()` leaves the group's size to the driver.
        """
        if not isinstance(source, str | None):
            raise InputError(f"`source` is OpenCL C in a string; got {type(source).__name__}.")
        if not (isinstance(time_limit, numbers.Real) and 0 < time_limit <= _LONGEST_TIME_LIMIT):
            raise InputError(f"`time_limit` is a positive number of seconds; got {time_limit!r}.")
        report("Running the model")
        captured = self.executable.capture(self.kernel, *self._inputs)
        self.kernel = captured.kernel
        text = self.source if source is None else source
        version = KernelSource(text, self.kernel.name, *self._launch(work, group))
        self.latest = try_version(captured, version, self.executable.device, time_limit, report)
        return self.latest

    def accept(self, *, allow_wrong: bool = False) -> None:
        """Put the latest attempt into the executable. One that did harm never goes in."""
        attempt = self.latest
        if attempt is None:
            raise InputError("There is nothing to accept: call `attempt` first.")
        is_harmless = attempt.verdict in ("wrong", "not checked")
        if not (attempt.is_right or (allow_wrong and is_harmless)):
            way = " Pass allow_wrong=True to accept it anyway." * is_harmless
            raise InputError(f"The verdict on the latest attempt is {attempt.verdict!r}.{way}")
        source, _, work, group = attempt.version
        self.kernel = self.executable.replace_kernel(self.kernel, source, work, group or ())

    def revert(self) -> None:
        """Give the executable its original kernel back."""
        self.kernel = self.executable.revert_kernel(self.kernel)

    def registers(
        self, source: str | None = None, gpus: Iterable[str] | None = None
    ) -> list[IntelBuild]:
        """The assembly, register use and spills on Intel GPUs, from `ocloc`. No GPU is needed.

        An executable that emulates a GPU is compiled for that one, unless `gpus` names others.
        """
        gpus = intel_compiler.gpus_like(self.executable.device) if gpus is None else gpus
        text = KernelSource(self.source if source is None else source, self.kernel.name)
        return [
            intel_compiler.build_for(gpu, text)
            for gpu in ([gpus] if isinstance(gpus, str) else gpus)
        ]

    @property
    def alternatives(self) -> list[Alternative]:
        """The candidates that competed for the node, best first."""
        selection, declined = self.kernel.selection, self.kernel.declined
        if selection is None:
            return []
        candidates = self.executable.backend.selector.candidates(selection.site.op)
        return [
            Alternative(c.name, c.family, c.description, declined.get(c.name)) for c in candidates
        ]

    def choose(self, name: str | None, **options: Any) -> None:
        """Run this node with another candidate, or other options. None goes back to the default."""
        self.executable.choose_kernel(self.kernel.node, name, **options)
        self.executable.run(self._inputs)
        self.kernel, self.latest = find_kernel(self.executable.kernels, self.kernel.node), None

    def _launch(self, work: Any, group: Any) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
        items = self.work if work is None else _sizes("work", work)
        sizes = self.group if group is None else _sizes("group", group)
        if not items or (sizes and len(sizes) != len(items)):
            raise InputError(f"The work {items} and the group {sizes} need the same 1 to 3 axes.")
        return (tuple(map(round_up, items, sizes)), sizes) if sizes else (items, None)

    def __repr__(self) -> str:
        return f"KernelEditor({self.kernel}{', edited' * self.is_edited})"


def find_kernel(kernels: Sequence[Kernel], key: Node | int | str) -> Kernel:
    """By position, by node, or by the name of a node or of a kernel. A copy comes last."""
    if isinstance(key, numbers.Integral):
        if not -len(kernels) <= int(key) < len(kernels):
            raise InputError(f"There is no kernel {key}: the executable has {len(kernels)}.")
        return kernels[int(key)]
    if isinstance(key, Node):
        found = [k for k in kernels if (k.node.id, k.node.origin) == (key.id, key.origin)]
        found = found or [k for k in kernels if set(key.origins) & set(k.origins)]
    else:
        found = [k for k in kernels if key in (k.name, k.candidate)]
        best = set(best_matches((k.node for k in kernels), key))
        found = [k for k in kernels if k.node in best] or found
    if not found:
        names = {name for kernel in kernels for name in (*known_names(kernel.node), kernel.name)}
        hint = suggest(key, names) if isinstance(key, str) else ""
        raise InputError(f"No kernel runs {key!r}. {hint}".strip())
    return min(found, key=lambda k: k.candidate == "copy" or k.node.op.moves_data)


def _sizes(what: str, given: Any) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Iterable) else (given,)
    are_counts = all(isinstance(size, numbers.Integral) and int(size) > 0 for size in sizes)
    if not are_counts or len(sizes) > 3 or math.prod(map(int, sizes)) > _LARGEST_WORK:
        raise InputError(
            f"`{what}` is up to 3 positive integers, with a product below 2^31; got {given!r:.80}."
        )
    return tuple(map(int, sizes))
