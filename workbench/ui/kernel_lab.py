"""The kernel lab: read a node's kernel, edit it, and see whether it is right and how fast."""

from __future__ import annotations

import re
from typing import Any

import traitlets

from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.intel_gpus import GPUS
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.tools.intel_compiler import IntelBuild, find_ocloc
from workbench.common.wording import plural
from workbench.drawing.listing import listing_png
from workbench.drawing.theme import family_of
from workbench.ir import InputError, Node
from workbench.ir.finding import find_path
from workbench.kernel_lab import Attempt, KernelEditor
from workbench.kernel_lab.editor import find_kernel, prepared
from workbench.kernel_lab.edits import Draft, KernelEdits, KernelWork, by_key, draft_of
from workbench.rewrite.lineage import counterpart_paths
from workbench.ui.node_view import Selecting
from workbench.ui.view import View, configure


class KernelLab(View, Selecting):
    """The kernels of an OpenCL executable. `editor` is the `KernelEditor` of the one on show.

    Drafts, verdicts and accepted edits are kept in `edits`, by the kernel's key, and each message
    from the browser names the kernel that it is about.
    """

    script = "kernel_lab.js"
    styles = ("code_editor.css", "kernel_lab.css")

    time_limit = traitlets.Float(10.0, help="How many seconds an edit may run.")
    edits = traitlets.Instance(KernelEdits, ())
    revision = traitlets.Int(help="Rises when the executable is made to run something else.")
    listing = traitlets.List[dict[str, Any]]().tag(sync=True)
    shown = traitlets.Dict().tag(sync=True)
    draft = traitlets.Dict(help="The text in the fields.").tag(sync=True)
    result = traitlets.Dict().tag(sync=True)
    registers = traitlets.List[dict[str, Any]]().tag(sync=True)
    assembly = traitlets.Dict(help="That of one of the `registers`, if it is open.").tag(sync=True)
    set_aside = traitlets.List[dict[str, Any]]().tag(sync=True)

    def __init__(self, executable: OpenCLExecutable, inputs: Any = None, **traits: Any) -> None:
        super().__init__(edits=traits.pop("edits", None) or KernelEdits())
        self._key = self._assembly_gpu = ""
        self._known: dict[str, Kernel] = {}  # all that the browser may still name
        self.show(executable, inputs)
        self.observe(self._follow_selection, "selection")
        configure(self, traits)

    def show(self, executable: OpenCLExecutable, inputs: Any = None) -> None:
        """Turn to another executable, or other inputs. Accepted edits that fit are put into it."""
        arrays = prepared(executable, inputs)
        self.edits.read(executable)
        self.edits.apply(executable, arrays)
        if not executable.kernels:
            raise InputError(f"{executable} launches no kernels.")
        with self.lock:
            self.executable, self._inputs = executable, arrays
            self._refresh()
            self._follow_selection()

    def select(self, kernel: Node | int | str) -> None:
        """Show a kernel: by its position, by its node, or by the name of either."""
        self.on_select(self._key_of(find_kernel(list(self._kernels.values()), kernel)))

    def attempt(self, source: str | None = None, work: Any = None, group: Any = None) -> Attempt:
        """As `KernelEditor.attempt`, and show the edit with what came of it."""
        key = self._key
        attempt = self._attempt(key, self.editor, source, work, group)
        with self.lock:
            self._replace_draft(key, draft_of(attempt.version))
        return attempt

    def accept(self, *, allow_wrong: bool = False) -> None:
        """Put the latest attempt into the executable."""
        self.editor.accept(allow_wrong=allow_wrong)
        self._refresh()

    def revert(self) -> None:
        """Give the executable its original kernel back, and take the edit out of the fields."""
        self.on_revert(self._key)

    def choose(self, name: str | None, **options: Any) -> None:
        """Run the node with another candidate, or other options."""
        self._choose(self._key, name, options)

    def count_registers(self, source: str | None = None) -> None:
        """Show the register use and spills on Intel GPUs."""
        self._count(self._key, self.editor, source)

    def show_assembly(self, gpu: str | None = None) -> None:
        """Open Intel's assembly beside the text: for `gpu`, or else for the first GPU."""
        if not self._work(self._key).builds:
            self.count_registers(self.draft["source"])
        built = [build.gpu for build in self._work(self._key).builds]
        if gpu not in (None, *built):
            raise InputError(f"The kernel is built for {', '.join(built)}, and not for {gpu!r}.")
        self.on_assembly(gpu or built[0])

    def on_assembly(self, gpu: str) -> None:
        with self.lock:
            self._assembly_gpu = gpu
            self._publish()

    def on_select(self, kernel: str) -> None:
        if kernel in self._kernels:
            self._open(kernel)
            self.select_path(find_path([self.executable.trace.graph], self.editor.kernel.node))

    def on_type(self, kernel: str, **fields: str) -> None:
        self._keep(kernel, self._draft(kernel) | fields)

    def on_try(self, kernel: str) -> None:
        editor, draft = self._editor_of(kernel), self._draft(kernel)
        work, group = _parsed("work", draft["work"]), _parsed("group", draft["group"])

        def try_and_count() -> None:
            attempt = self._attempt(kernel, editor, draft["source"], work, group)
            with self.lock:
                if self._draft(kernel) == draft:  # the launch sizes were rounded to whole groups
                    self._keep(kernel, draft_of(attempt.version))
            is_for_gpu = "gpu" in editor.kernel.family or editor.executable.device.emulates
            if attempt.seconds and find_ocloc() and is_for_gpu:
                self._count(kernel, editor, draft["source"])

        self.start("Trying", try_and_count)

    def on_accept(self, kernel: str) -> None:
        editor = self._editor_of(kernel)
        if editor.latest and draft_of(editor.latest.version) != self._draft(kernel):
            raise InputError("The text has changed since it was tried. Try it again.")
        editor.accept()
        self._refresh()

    def on_revert(self, kernel: str) -> None:
        editor, mine = self._editor_of(kernel), self._draft(kernel)
        editor.revert()
        self.edits.read(self.executable)
        work = self._work(kernel)
        if mine != draft_of(editor.kernel.original):
            work.replaced = mine
        work.draft, work.attempt, work.builds = {}, None, []
        self._refresh()

    def on_restore(self, kernel: str) -> None:
        work = self._work(kernel)
        if restored := work.replaced:
            work.replaced = None
            self._replace_draft(kernel, restored)

    def on_take(self, kernel: str, aside: str) -> None:
        """Put text that was set aside into the fields of `kernel`."""
        if (work := self.edits.work.get(aside)) and work.text is not None:
            self._replace_draft(kernel, self._draft(kernel) | {"source": work.text})

    def on_discard(self, aside: str) -> None:
        if aside not in self._kernels:
            self.edits.work.pop(aside, None)
            self._publish()

    def on_choose(self, kernel: str, name: str, options: dict[str, Any]) -> None:
        self.start("Building", lambda: self._choose(kernel, name, options))

    def on_count(self, kernel: str) -> None:
        editor, source = self._editor_of(kernel), self._draft(kernel)["source"]
        # With one GPU to build for, its assembly is what the user is after.
        self._assembly_gpu = self.executable.device.emulates or self._assembly_gpu
        self.start("Compiling for Intel GPUs", lambda: self._count(kernel, editor, source))

    def after_cell(self) -> None:
        if not (self.busy or self.executable.released):
            self.edits.read(self.executable)
            if self.edits.revision != self.revision:
                self._refresh()

    def still(self) -> bytes:
        source = self.draft["source"]
        start = _entry_line(self.editor.kernel, source)
        verdict = repr(self.editor.latest).splitlines() if self.editor.latest else []
        return listing_png(
            repr(self.editor.kernel), source.splitlines()[start - 1 :], start, verdict
        )

    def _attempt(
        self, key: str, editor: KernelEditor, source: str | None, work: Any, group: Any
    ) -> Attempt:
        """The verdict goes to the kernel that was tried, whichever is on show by then."""
        kept = self._work(key)
        with self.lock:
            kept.attempt, kept.builds = None, []
            self._publish()
        attempt = editor.attempt(
            source, work, group, time_limit=self.time_limit, report=self.report
        )
        with self.lock:
            kept.attempt = editor.kernel.original, attempt
            self._publish()
        return attempt

    def _count(self, key: str, editor: KernelEditor, source: str | None) -> None:
        self.report("Compiling for Intel GPUs")
        draft = self._draft(key)
        builds = editor.registers(source)
        with self.lock:
            if self._draft(key)["source"] == draft["source"]:
                self._work(key).builds = builds
                self._publish()

    def _choose(self, key: str, name: str | None, options: dict[str, Any]) -> None:
        editor = self._editor_of(key)
        try:
            editor.choose(name, **options)
            self.edits.read(editor.executable)
            self.edits.apply(editor.executable, self._inputs)  # earlier edits of that candidate
        finally:
            self._refresh()

    def _editor_of(self, key: str) -> KernelEditor:
        if key not in self._kernels:
            raise InputError("The executable no longer runs that kernel. Your text is set aside.")
        editor = KernelEditor(self.executable, self._kernels[key], self._inputs)
        editor.latest = self._work(key).attempt_on(editor.kernel)
        return editor

    def _key_of(self, kernel: Kernel) -> str:
        return next(key for key, each in self._kernels.items() if each is kernel)

    def _work(self, key: str) -> KernelWork:
        return self.edits.work_on(key, self._known[key])

    def _running(self, key: str) -> Draft:
        return draft_of(self._known[key].version)

    def _draft(self, key: str) -> Draft:
        return self._running(key) | self._work(key).draft

    def _keep(self, key: str, draft: Draft) -> None:
        work = self._work(key)
        if draft["source"] != self._draft(key)["source"]:
            work.builds = []
        work.draft = dict(draft.items() - self._running(key).items())
        self._publish()

    def _replace_draft(self, key: str, draft: Draft) -> None:
        """Text that the user typed and that is not in `draft` can be restored."""
        work = self._work(key)
        if work.draft.get("source", draft["source"]) != draft["source"]:
            work.replaced = self._draft(key)
        self._keep(key, draft)

    def _refresh(self) -> None:
        """The executable is another, or runs something else. Stay with the kernel or its node."""
        with self.lock:
            self.edits.read(self.executable)
            before = self._known.get(self._key)
            self._kernels = by_key(self.executable.kernels)
            self._known |= self._kernels
            self._rows = [_row(*pair) for pair in self._kernels.items()]
            for key in self._kernels.keys() & self.edits.work.keys():
                self._work(key).draft = dict(self._draft(key).items() - self._running(key).items())
            self._open(self._key if self._key in self._kernels else self._successor(before))
            self.revision = self.edits.revision

    def _successor(self, gone: Kernel | None) -> str:
        kernels = list(self._kernels.values())
        if heirs := [k for k in kernels if gone and set(gone.origins) & set(k.origins)]:
            return self._key_of(find_kernel(heirs, heirs[0].node))
        # The first kernel of a model is often a copy, which is a dull one to start with.
        return self._key_of(min(kernels, key=lambda each: family_of(each.node.op) != "linear"))

    def _open(self, key: str) -> None:
        self._key, self.editor = key, self._editor_of(key)
        self._publish()

    def _follow_selection(self, _: Any = None) -> None:
        trace = self.executable.trace
        paths = counterpart_paths(trace.graph, trace, self.selection)
        wanted = {(path.node.id, path.node.origin) for path in paths}  # a body has ids of its own

        def runs(*nodes: Node) -> bool:
            return any((node.id, node.origin) in wanted for node in nodes)

        running = [kernel for kernel in self._kernels.values() if runs(kernel.node, *kernel.folded)]
        if running and not runs(self.editor.kernel.node):
            self._open(self._key_of(find_kernel(running, running[0].node)))

    def _publish(self) -> None:
        key, kernel, work = self._key, self._kernels[self._key], self._work(self._key)
        self.editor.latest = attempt = work.attempt_on(kernel)
        with self.hold_sync():
            self.listing = [row | {"marks": self._marks(row["key"])} for row in self._rows]
            self.shown = _about(self.editor) | {
                "key": key,
                "running": self._running(key),
                "can_restore": work.replaced is not None,
            }
            self.draft = self._draft(key)
            self.result = _described(attempt) if attempt else {}
            self.registers = list(map(_summary, work.builds))
            opened = [build for build in work.builds if build.gpu == self._assembly_gpu]
            self.assembly = {"gpu": opened[0].gpu, "text": opened[0].listing} if opened else {}
            self.set_aside = [
                {"key": key, "name": work.name, "node": work.node, "text": work.text}
                for key, work in self.edits.work.items()
                if key not in self._kernels and work.text is not None
            ]

    def _marks(self, key: str) -> list[str]:
        kernel = self._kernels[key]
        marks = ["edited"] * (kernel.replacement is not None)
        if (work := self.edits.work.get(key)) and work.draft:
            attempt = work.attempt_on(kernel)
            is_tried = attempt is not None and draft_of(attempt.version) == self._draft(key)
            marks.append(attempt.verdict if attempt and is_tried else "draft")
        return marks

    def __repr__(self) -> str:
        return f"KernelLab({plural(len(self._kernels), 'kernel')}, at {self.editor.kernel.name})"


def _row(key: str, kernel: Kernel) -> dict[str, Any]:
    return {
        "key": key,
        "name": kernel.name,
        "node": kernel.node.name,
        "origins": kernel.origins[:20],
        "role": family_of(kernel.node.op),
    }


def _summary(build: IntelBuild) -> dict[str, Any]:
    counts = {name: build.instruction_count(name) for name in ("dpas", "dp4a")}
    return build._asdict() | {
        "assembly": "",
        "name": GPUS[build.gpu].name,
        "options": GPUS[build.gpu].build_options,
        "instructions": build.instruction_count(),
        "notable": [f"{count:,} {name}" for name, count in counts.items() if count],
    }


def _about(editor: KernelEditor) -> dict[str, Any]:
    kernel, selection = editor.kernel, editor.kernel.selection
    choice = selection.choice if selection else None
    chosen, space = choice.options if choice else {}, selection.space if selection else {}
    return {
        "op": kernel.node.op.label,
        "node": kernel.node.name,
        "type": ", ".join(map(str, kernel.node.types)),
        "candidate": choice.name if choice else "",
        "alternatives": [each._asdict() for each in editor.alternatives],
        "options": {name: [chosen.get(name, values[0]), values] for name, values in space.items()},
        "entry_line": _entry_line(kernel, kernel.source),
        "is_edited": editor.is_edited,
        "has_ocloc": find_ocloc() is not None,
    }


def _entry_line(kernel: Kernel, source: str) -> int:
    entry = re.search(rf"\bvoid\s+{kernel.name}\s*\(", source)
    return source.count("\n", 0, entry.start() if entry else 0) + 1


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
        "draft": draft_of(attempt.version),
    }
