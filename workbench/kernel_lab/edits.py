"""The user's work on kernels, kept apart from any one executable so that it outlives a compile."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.plan.candidates import Choice
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.tools.intel_compiler import IntelBuild
from workbench.ir import InputError
from workbench.kernel_lab.attempt import Attempt

Draft = dict[str, str]
"""A kernel's `source`, `work` and `group` as the text of the lab's fields, or some of them."""

NodeKey = tuple[tuple[str, ...], str]
"""A node's source names and its op. Unlike its id, they are the same after another compile."""


def draft_of(version: KernelSource) -> Draft:
    work, group = (", ".join(map(str, sizes or ())) for sizes in (version.work, version.group))
    return {"source": version.source, "work": work, "group": group}


def by_key(kernels: Sequence[Kernel]) -> dict[str, Kernel]:
    """Names that hold in any executable which generates the same text for the same source nodes."""
    seen: Counter[str] = Counter()
    found = {}
    for kernel in kernels:
        identity = repr((_node_key(kernel), kernel.ordinal, kernel.original.source))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        found[f"{digest}.{seen[digest]}"] = kernel
        seen[digest] += 1
    return found


def _node_key(kernel: Kernel) -> NodeKey:
    return kernel.node.origins, kernel.node.op.label


@dataclass
class KernelWork:
    """What the user has done to one kernel. Launch sizes depend on the inputs' shapes, so the
    accepted edit and the attempt each come with the original that they were made for.
    """

    name: str
    node: str
    draft: Draft = field(default_factory=dict)
    """The fields that differ from what runs."""
    replaced: Draft | None = None
    """The user's text that Revert or a cell last took out of the fields."""
    accepted: tuple[KernelSource, KernelSource] | None = None
    attempt: tuple[KernelSource, Attempt] | None = None
    builds: list[IntelBuild] = field(default_factory=list)

    def replacement_for(self, kernel: Kernel) -> KernelSource | None:
        if self.accepted is None:
            return None
        original, edit = self.accepted
        return edit if original == kernel.original else kernel.original._replace(source=edit.source)

    def attempt_on(self, kernel: Kernel) -> Attempt | None:
        return self.attempt[1] if self.attempt and self.attempt[0] == kernel.original else None

    @property
    def text(self) -> str | None:
        """The latest source that the user wrote, if any."""
        return self.draft.get("source", self.accepted and self.accepted[1].source)


class KernelEdits:
    """`revision` counts the changes to what an executable should run. Drafts are not among them."""

    def __init__(self) -> None:
        self.work: dict[str, KernelWork] = {}
        self.choices: dict[NodeKey, Choice] = {}
        self.revision = 0
        # What each executable ran when last seen. Only a change from that is the user's doing.
        self._seen: WeakKeyDictionary[OpenCLExecutable, dict[Any, Any]] = WeakKeyDictionary()

    def work_on(self, key: str, kernel: Kernel) -> KernelWork:
        return self.work.setdefault(key, KernelWork(kernel.name, kernel.node.name))

    def read(self, executable: OpenCLExecutable) -> None:
        """Take in the edits and choices that were made in `executable`, by the lab or by a cell."""
        seen = self._seen.setdefault(executable, {})
        if not (executable.plan_count or executable.backend.kernel_choices):
            return  # nothing can have been edited, and listing the kernels would plan them
        kernels = executable.kernels
        if not (seen or any(kernel.replacement or _users_choice(kernel) for kernel in kernels)):
            return
        for key, kernel in by_key(kernels).items():
            work = self.work.get(key)
            if seen.get(key) != kernel.replacement:
                seen[key] = kernel.replacement
                if kernel.replacement != (work and work.replacement_for(kernel)):
                    self._note_edit(self.work_on(key, kernel), kernel)
        chosen = {kernel.node.id: choice for kernel in kernels if (choice := _users_choice(kernel))}
        for kernel in kernels:
            if seen.get(id := kernel.node.id) != chosen.get(id):
                seen[id] = chosen.get(id)
                self.choices.pop(_node_key(kernel), None)
                self.choices |= {_node_key(kernel): chosen[id]} if id in chosen else {}
                self.revision += 1

    def apply(self, executable: OpenCLExecutable, inputs: Sequence[Any]) -> None:
        """Make `executable` run the choices and accepted edits that fit it, on `inputs`."""
        seen = self._seen.setdefault(executable, {})
        executable.run(inputs)  # `kernels` are those for the shapes of the latest call
        for kernel in executable.kernels if self.choices else ():
            choice = self.choices.get(_node_key(kernel))
            if choice and kernel.selection and seen.get(kernel.node.id) != choice:
                with suppress(InputError):  # it declines the node as it now is; see `unused`
                    executable.choose_kernel(kernel.node, choice.name, **choice.options)
                    seen[kernel.node.id] = choice
        for key, kernel in by_key(executable.kernels).items() if self.work else ():
            wanted = self.work[key].replacement_for(kernel) if key in self.work else None
            if wanted != kernel.replacement:
                if wanted is None:
                    executable.revert_kernel(kernel)
                else:
                    executable.replace_kernel(
                        kernel, wanted.source, wanted.work, wanted.group or ()
                    )
                seen[key] = wanted

    def unused(self, kernels: Sequence[Kernel]) -> int:
        """How many accepted edits and choices have no place among `kernels`."""
        accepted = {key for key, work in self.work.items() if work.accepted}
        chosen = {_node_key(kernel) for kernel in kernels if _users_choice(kernel)}
        return len(accepted - by_key(kernels).keys()) + len(self.choices.keys() - chosen)

    def _note_edit(self, work: KernelWork, kernel: Kernel) -> None:
        if kernel.replacement is None and work.accepted:
            work.replaced = draft_of(work.accepted[1])
        work.accepted = (kernel.original, kernel.replacement) if kernel.replacement else None
        self.revision += 1


def _users_choice(kernel: Kernel) -> Choice | None:
    selection = kernel.selection
    return selection.choice if selection and selection.chosen_by == "user" else None
