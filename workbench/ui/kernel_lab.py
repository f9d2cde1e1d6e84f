"""The kernel lab: read a node's kernel, edit it, and see whether it is right and how fast."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import traitlets

from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.intel_compiler import GPUS, find_ocloc
from workbench.backends.opencl.planned_kernel import Kernel
from workbench.drawing.listing import listing_png
from workbench.drawing.theme import family_of
from workbench.ir import InputError, Node
from workbench.kernel_lab import Attempt, KernelEditor
from workbench.kernel_lab.editor import find_kernel, prepared
from workbench.ui.lineage import counterparts
from workbench.ui.view import View, configure

Draft = dict[str, str]
"""The `source`, `work` and `group` in the browser's fields."""


class KernelLab(View):
    """The kernels of an OpenCL executable. `editor` is the `KernelEditor` of the one on show."""

    script = "kernel_lab.js"
    styles = ("code_editor.css", "kernel_lab.css")

    time_limit = traitlets.Float(10.0, help="How many seconds an edit may run.")
    listing = traitlets.List[dict[str, Any]]().tag(sync=True)
    shown = traitlets.Dict().tag(sync=True)
    result = traitlets.Dict().tag(sync=True)
    registers = traitlets.List[dict[str, Any]]().tag(sync=True)

    def __init__(self, executable: OpenCLExecutable, inputs: Any = None, **traits: Any) -> None:
        self.executable, self._inputs = executable, prepared(executable, inputs)
        executable.run(self._inputs)
        self._kernels = executable.kernels
        if not self._kernels:
            raise InputError(f"{executable} launches no kernels.")
        self._drafts: dict[tuple[int, int], Draft] = {}
        self._revision = 0
        super().__init__()
        # The first kernel of a model is often a copy, which is a dull one to start with.
        self._open(min(self._kernels, key=lambda each: family_of(each.node.op) != "linear"))
        self.observe(self._follow_selection, "selected")
        configure(self, traits)

    def select(self, kernel: Node | int | str) -> None:
        """Show a kernel: by its position, by its node, or by the name of either."""
        self._open(find_kernel(self._kernels, kernel))
        self.selected = self.editor.kernel.node.id

    def attempt(self, source: str | None = None, work: Any = None, group: Any = None) -> Attempt:
        """As `KernelEditor.attempt`, and show the edit with what came of it."""
        editor = self.editor
        self.result, self.registers = {}, []
        attempt = editor.attempt(
            source, work, group, time_limit=self.time_limit, report=self.report
        )
        draft = _draft(*attempt.version)
        if editor is self.editor:
            if not self.busy:  # in the browser, the user may have typed on since
                self._drafts[self._key] = draft
                self._show()
            self.result = _described(attempt) | {"draft": draft}
        return attempt

    def accept(self, *, allow_wrong: bool = False) -> None:
        """Put the latest attempt into the executable."""
        self.editor.accept(allow_wrong=allow_wrong)
        self._refresh()

    def revert(self) -> None:
        """Give the executable its original kernel back, and drop the edit."""
        self.editor.revert()
        self.editor.latest = None
        self.result, self.registers = {}, []
        self._refresh()

    def choose(self, name: str | None, **options: Any) -> None:
        """Run the node with another candidate, or other options."""
        self.editor.choose(name, **options)
        self.result, self.registers = {}, []
        self._refresh()

    def count_registers(self, source: str | None = None) -> None:
        """Show the register use and spills on Intel GPUs."""
        self.report("Compiling for Intel GPUs")
        editor = self.editor
        builds = editor.registers(source)
        if editor is self.editor:
            self.registers = [b._asdict() | {"assembly": "", "name": GPUS[b.gpu]} for b in builds]

    def on_select(self, position: int, draft: Draft) -> None:
        self.on_keep(draft)
        self.select(position)

    def on_keep(self, draft: Draft) -> None:
        self._drafts[self._key] = draft

    def on_try(self, draft: Draft) -> None:
        self.on_keep(draft)
        work, group = _parsed("work", draft["work"]), _parsed("group", draft["group"])

        def try_and_count() -> None:
            attempt = self.attempt(draft["source"], work, group)
            if attempt.seconds and find_ocloc() and "gpu" in self.editor.kernel.family:
                self.count_registers(draft["source"])

        self.start("Trying", try_and_count)

    def on_accept(self) -> None:
        self.accept()

    def on_revert(self) -> None:
        self.revert()

    def on_choose(self, name: str, options: dict[str, Any]) -> None:
        def choose() -> None:
            try:
                self.choose(name, **options)
            except InputError:
                self._show()  # puts the menus back
                raise

        self.start("Building", choose)

    def on_count(self, draft: Draft) -> None:
        self.on_keep(draft)
        self.start("Compiling for Intel GPUs", lambda: self.count_registers(draft["source"]))

    def still(self) -> bytes:
        source = self.shown["draft"]["source"]
        start = source.count("\n", 0, self.shown["entry_offset"])
        verdict = repr(self.editor.latest).splitlines() if self.editor.latest else []
        return listing_png(
            repr(self.editor.kernel), source.splitlines()[start:], start + 1, verdict
        )

    @property
    def _key(self) -> tuple[int, int]:
        return self.editor.kernel.node.id, self.editor.kernel.ordinal

    def _open(self, kernel: Kernel) -> None:
        self.editor = KernelEditor(self.executable, kernel, self._inputs)
        self.result, self.registers = {}, []
        self._show()

    def _refresh(self) -> None:
        """The executable has changed, and now runs what the fields should show."""
        self._drafts.pop(self._key, None)
        self._kernels = self.executable.kernels
        self._show()

    def _follow_selection(self, change: Any) -> None:
        trace = self.executable.trace
        ids = counterparts(trace.graph, trace, change.new)
        running = [k for k in self._kernels if any(n.id in ids for n in (k.node, *k.folded))]
        if running and self.editor.kernel.node.id not in ids:
            self._open(find_kernel(running, running[0].node))

    def _show(self) -> None:
        kernel, selection = self.editor.kernel, self.editor.kernel.selection
        running = _draft(kernel.source, kernel.work, kernel.group)
        draft = self._drafts.get(self._key, running)
        entry = re.search(rf"^.*\bvoid\s+{kernel.name}\s*\(", draft["source"], re.MULTILINE)
        chosen = selection.choice.options if selection and selection.choice else {}
        space = selection.space if selection else {}
        keys = [(each.node.id, each.ordinal) for each in self._kernels]
        self._revision += 1
        self.listing = [_row(each) for each in self._kernels]
        self.shown = {
            "revision": self._revision,
            "position": keys.index(self._key) if self._key in keys else -1,
            "op": kernel.node.op.label,
            "node": kernel.node.name,
            "type": ", ".join(map(str, kernel.node.types)),
            "candidate": selection.choice.name if selection and selection.choice else "",
            "alternatives": [each._asdict() for each in self.editor.alternatives],
            "options": {
                name: [chosen.get(name, values[0]), values] for name, values in space.items()
            },
            "running": running,
            "draft": draft,
            "entry_offset": entry.start() if entry else 0,
            "is_edited": self.editor.is_edited,
            "has_ocloc": find_ocloc() is not None,
        }

    def __repr__(self) -> str:
        return f"KernelLab({len(self._kernels)} kernels, at {self.editor.kernel.name})"


def _row(kernel: Kernel) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "node": kernel.node.name,
        "origins": kernel.origins[:20],
        "role": family_of(kernel.node.op),
        "is_edited": kernel.replacement is not None,
    }


def _draft(source: str, work: Sequence[int], group: Sequence[int] | None) -> Draft:
    work_text, group_text = (", ".join(map(str, sizes or ())) for sizes in (work, group))
    return {"source": source, "work": work_text, "group": group_text}


def _parsed(what: str, text: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,x×()]+", text)
    if not all(word.isdecimal() for word in words):
        raise InputError(f"The {what} size is up to three numbers, such as 256, 4; got {text!r}.")
    return tuple(map(int, words))


def _described(attempt: Attempt) -> dict[str, Any]:
    return {
        "verdict": attempt.verdict,
        "detail": attempt.detail,
        "diagnostics": [each._asdict() for each in attempt.diagnostics],
        "measurements": attempt.measurements,
        "log": attempt.log,
    }
