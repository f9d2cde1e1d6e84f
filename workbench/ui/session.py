"""Holds the one state of an explorer, and does the work that takes a model to a profile."""

from __future__ import annotations

import copy
import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import traitlets

from workbench import analysis, passes
from workbench.analysis.inputs import made_up_inputs
from workbench.backends.peers import PEERS
from workbench.ir import GraphError, InputError, WorkbenchError, suggest
from workbench.rewrite import Check, Trace
from workbench.rewrite.lineage import Selection, counterpart_paths, selection_of
from workbench.rewrite.manager import Progress
from workbench.runtime import Backend, Executable, Profile, create_backend
from workbench.runtime.inputs import given_inputs
from workbench.ui.inputs import extents_of, extents_text, inputs_for
from workbench.ui.node_view import Selecting, Subject
from workbench.ui.pipeline import PassList, before_backend, mark_backends_passes
from workbench.ui.state import Measurement, State
from workbench.ui.view import LOCK

if TYPE_CHECKING:
    from workbench.backends.opencl.executable import OpenCLExecutable
    from workbench.kernel_lab.edits import KernelEdits
    from workbench.ui.builder.editor import Editor


class Session(Selecting):
    """Views show `state` and the selection, and change them only through this.

    Long work reads a state, computes without the lock, and then stores its result only if what it
    read still holds. Otherwise it drops the result, and starts over if one is still wanted.
    """

    state = traitlets.Instance(State)

    def __init__(self, item: Any, inputs: Any = None) -> None:
        subject = Subject.of(item)
        extents_of(subject.source, inputs)  # refuses inputs that do not fit
        first = PassList() if subject.trace else PassList.default()
        super().__init__(state=State(Subject(subject.source), first, inputs=inputs))
        self.checked_on: WeakKeyDictionary[Check, str] = WeakKeyDictionary()
        """What each check that was made here ran on."""
        self._backends: dict[str, Backend] = {}  # with the device and options that the user gave
        self._taken = subject.source  # the draft's graph when it was last taken over
        self._checks: list[Check | None] = []
        self._arrays: tuple[State, list[np.ndarray]] | None = None
        self._profiling: threading.Thread | None = None
        self.adopt(subject)

    @cached_property
    def draft(self) -> Editor:
        """The graph under edit in the builder."""
        from workbench.ui.builder.editor import Editor

        self._taken = self.state.subject.source
        return Editor(self._taken, self.state.inputs)

    @cached_property
    def kernel_edits(self) -> KernelEdits:
        from workbench.kernel_lab.edits import KernelEdits

        return KernelEdits()

    @property
    def opencl_executable(self) -> OpenCLExecutable | None:
        return _if_opencl(self.state.subject.executable)

    @property
    def unused_kernel_edits(self) -> int:
        if not self.state.kernel_revision:
            return 0
        executable = self.opencl_executable
        return self.kernel_edits.unused(executable.kernels if executable else [])

    def change(self, **fields: Any) -> None:
        with LOCK:
            state = replace(self.state, **fields)
            self._checks = _checks_of(state.subject.trace)
            self.state = state

    def set_sizes(self, sizes: dict[str, int]) -> None:
        """The symbols that are left out get their usual extents."""
        known = extents_of(self.state.subject.source)
        for name, size in sizes.items():
            if name not in known:
                raise InputError(
                    f"The inputs have no symbolic dim {name!r}. {suggest(name, known)}"
                )
            if not hasattr(size, "__index__") or size < 0:
                raise InputError(f"The size of {name} is a whole number from 0 up; got {size!r}.")
        with LOCK:
            dormant = {name: n for name, n in self.state.sizes.items() if name not in known}
            self.change(sizes=dormant | {name: int(size) for name, size in sizes.items()})

    def set_backend(self, backend: str) -> None:
        """Another engine gets the user's own file, and ours the usual passes.

        A list of passes that the user has changed stays as it is.
        """
        with LOCK:
            listed, usual = self.state.passes, PassList.default()
            was_peer, is_peer = (
                name.partition(":")[0] in PEERS for name in (self.state.backend, backend)
            )
            if is_peer and not was_peer and listed.is_like(usual):
                listed = listed.choosing([])
            elif was_peer and not is_peer and listed.is_like(PassList()):
                listed = listed.choosing(usual.chosen)
            self.change(backend=backend, passes=listed)

    def compare_with(self, baseline: Profile) -> None:
        """Set a profile from elsewhere beside the present one, or beside the next."""
        if not isinstance(baseline, Profile):
            raise InputError(f"`baseline` is a profile, from `exe.profile`; got {baseline!r:.80}.")
        self.change(baseline=Measurement(baseline, None))

    def set_inputs(self, inputs: Any) -> None:
        extents_of(self.state.subject.source, inputs)
        with LOCK:
            if "draft" in vars(self):
                source = self.state.subject.source
                arrays = [] if inputs is None else given_inputs(source, inputs)
                self.draft.inputs = dict(zip(source.input_names, arrays, strict=False))
            self.change(inputs=inputs)

    def arrays_for(self, state: State) -> list[np.ndarray]:
        """What the model runs on. Making inputs up takes a run, so the last ones are kept."""
        kept = self._arrays
        if state.inputs is not None or not (kept and kept[0].has_same_inputs(state)):
            bare = State(Subject(state.subject.source), PassList(), sizes=state.sizes)
            arrays = inputs_for(state.subject.source, state.inputs, state.own_sizes)
            kept = self._arrays = replace(bare, inputs=state.inputs), arrays
        return kept[1]

    def adopt(self, item: Any) -> None:
        """Take over a trace, an executable or a profile that was made elsewhere."""
        subject = Subject.of(item)
        if subject.executable:
            mark_backends_passes(subject.executable)
        with LOCK:
            fields: dict[str, Any] = {}
            if subject.source is not self.state.subject.source:
                try:
                    extents_of(subject.source, self.state.inputs)
                except InputError:
                    fields["inputs"] = None
            if trace := subject.trace:
                ran = self.state.passes.as_in(trace)
                fields |= {"passes": ran.refreshed(), "ran": ran}
                fields["optimized"] = before_backend(trace)
                was_checked = bool(trace.steps) and all(_checks_of(trace))
                fields["checks_passes"] = self.state.checks_passes or was_checked
            if executable := subject.executable:
                fields["backend"] = fields["compiled_for"] = executable.backend.name
                self._backends[executable.backend.name] = _for_later_compiles(executable.backend)
            self._show(subject, **fields)
            self.refresh()
            if subject.profile:
                self._measured(subject.profile)

    def refresh(self) -> State:
        """Take in what a cell may have changed: rules, checks and the executable's kernels."""
        # Reading would wait for a run that is under way, and Run looks again when that ends.
        is_free = self._profiling in (None, threading.current_thread())
        if is_free and (executable := self.opencl_executable) and not executable.released:
            self.kernel_edits.read(executable)
        with LOCK:
            state, listed = self.state, self.state.passes.refreshed()
            revision = self.kernel_edits.revision if "kernel_edits" in vars(self) else 0
            before = state.passes, state.kernel_revision, self._checks
            if (listed, revision, _checks_of(state.subject.trace)) != before:
                self.change(passes=listed, kernel_revision=revision)
            return self.state

    def take_draft(self) -> None:
        """Go on with the builder's graph, if it was edited. Raises while that has errors."""
        with LOCK:
            if "draft" not in vars(self):
                return
            try:
                graph = self.draft.draft.graph
            except GraphError as error:
                if self.state.draft_problem != str(error):
                    self.change(draft_problem=str(error))
                raise
            if self.state.draft_problem:
                self.change(draft_problem="")
            if graph is not self._taken:
                self._taken = graph
                # After a cut, these are the values that reached it. Edits may leave none that fit.
                self._show(Subject(graph), inputs=self.draft.suitable_inputs() or None)

    def run_passes(self, progress: Progress) -> None:
        """Replace the trace with a run of the list as it is now."""
        state = self.refresh()
        source, chosen, skip = state.subject.source, state.passes.chosen, state.passes.withheld
        try:
            trace = passes.optimize(source, chosen, state.inputs, skip, progress)
        except WorkbenchError:
            with LOCK:  # the stepper needs a trace, and is where the pass can be switched off
                if self.state.optimized is None:
                    empty = Trace(self.state.subject.source)
                    self._show(Subject.of(empty), ran=PassList(), optimized=empty)
            raise
        with LOCK:
            now = self.state
            was_overtaken = now.optimized is not state.optimized and not now.has_pending_passes
            if now.subject.source is not source or was_overtaken:
                return
            self._show(Subject.of(trace), ran=state.passes, optimized=trace)

    def require_trace(self, progress: Progress) -> None:
        while self.state.optimized is None:
            self.run_passes(progress)

    def require_opencl(self, progress: Progress) -> State:
        """The state, once it has an executable whose kernels can be edited."""
        with LOCK:
            if self.opencl_executable and not self.opencl_executable.released:
                return self.state
            if not self.state.backend.startswith("opencl"):
                self.set_backend("opencl")
            backend = self.state.backend
        if self.state.has_pending_passes and self.state.ran and self.state.ran.is_like(PassList()):
            self.run_passes(progress)  # they were off for another engine
        return self._require_executable(backend, progress)

    def run(self, progress: Progress) -> Profile:
        """Optimize, compile and profile. If a setting changes meanwhile, it is done again."""
        while True:
            while self.refresh().has_pending_passes:
                self.run_passes(progress)
            state = self._require_executable(self.state.backend, progress)
            profile = self._profile(state, progress)
            self.refresh()
            with LOCK:
                now = self.state
                is_wanted = now.compiled_for == now.backend and not now.has_pending_passes
                is_same = now.subject.executable is profile.executable
                if is_wanted and is_same and not now.settings.differences(state.settings):
                    self._measured(profile)
                    return profile

    def check_new_steps(self, progress: Progress) -> None:
        """If the user wants every rewrite checked."""
        state = self.state
        if state.checks_passes and not all(_checks_of(state.subject.trace)):
            self.check(progress)

    def check(self, progress: Progress) -> None:
        """Check each step of the trace, on the user's inputs or at the user's sizes."""
        state = self.state
        if (trace := state.subject.trace) is None:
            return
        progress("Making up inputs" if state.inputs is None else "Running the model")
        if state.inputs is None and not state.own_sizes:
            # The usual batch of 1 would hide a rule that mixes up the rows.
            arrays = made_up_inputs(trace.source).arrays
        else:
            arrays = self.arrays_for(state)
        sizes = extents_text(extents_of(trace.source, arrays))
        on = f"{'made-up' if state.inputs is None else 'your'} inputs" + f" at {sizes}" * bool(
            sizes
        )
        before = _checks_of(trace)
        try:
            analysis.check_trace(trace, arrays, progress)
        finally:
            for record in trace.passes:  # made-up data would not suit a lossy pass's calibration
                if record.changes_values and state.inputs is None:
                    for index in range(record.start, record.stop):
                        trace.steps[index].check = before[index] or trace.steps[index].check
            made = set(_checks_of(trace)) - set(before)
            self.checked_on.update(dict.fromkeys(filter(None, made), on))
            self.change()

    def _require_executable(self, backend: str, progress: Progress) -> State:
        while not _is_compiled(state := self.state, backend):
            if (trace := state.optimized) is None:
                self.run_passes(progress)
                continue
            progress(f"Compiling for {backend}")
            executable = create_backend(self._backends.get(backend, backend)).compile(trace)
            compiled = Subject.of(executable)  # another engine takes time to list its kernels
            if edited := _if_opencl(executable):  # before the views, which would wait for it
                progress(f"Building the kernels on {executable.device_name}")
                self.kernel_edits.apply(edited, self.arrays_for(state))
            with LOCK:
                if self.state.optimized is trace and not _is_compiled(self.state, backend):
                    kept = {"ran": state.ran, "optimized": trace}
                    self._show(compiled, compiled_for=backend, **kept)
        return state

    def _profile(self, state: State, progress: Progress) -> Profile:
        executable, arrays = cast(Executable, state.subject.executable), self.arrays_for(state)
        progress(f"Timing the kernels on {executable.device_name}")
        try:
            self._profiling = threading.current_thread()
            if state.kernel_revision and (edited := _if_opencl(executable)):
                self.kernel_edits.apply(edited, arrays)  # other sizes may bring other kernels
            return executable.profile(*arrays)
        finally:
            self._profiling = None

    def _measured(self, profile: Profile) -> None:
        """The profile's extents may be others than the usual ones, if those did not work."""
        found = dict(profile.extents.items() - self.state.extents.items())
        state = replace(self.state, sizes={**self.state.sizes, **found})
        latest = Measurement(profile, state.settings)
        is_other = state.latest and (
            latest.changes_since(state.latest) or state.latest.profile.device != profile.device
        )
        baseline = state.latest if is_other else state.baseline
        subject = Subject.of(profile)
        self.change(subject=subject, sizes=state.sizes, latest=latest, baseline=baseline)

    def _show(self, subject: Subject, **fields: Any) -> None:
        """Turn to other results. The work on the old executable and the selection carry over."""
        old = self.refresh().subject
        if not _keeps_meaning(self.selected, old, subject):
            self.selection = _in_source(self.selection, old, subject)
        self.change(subject=subject, **dict.fromkeys(("ran", "optimized", "compiled_for")) | fields)


def _if_opencl(executable: Executable | None) -> OpenCLExecutable | None:
    """Told without importing pyopencl, which the other backends do not need."""
    return cast(Any, executable) if executable and executable.backend.name == "opencl" else None


def _is_compiled(state: State, backend: str) -> bool:
    executable = state.subject.executable
    return executable is not None and not executable.released and state.compiled_for == backend


def _for_later_compiles(backend: Backend) -> Backend:
    """Its choices of kernels name nodes that an edit may remove. `kernel_edits` carries them."""
    later = copy.copy(backend)
    if hasattr(later, "kernel_choices"):
        later.kernel_choices = {}
    return later


def _checks_of(trace: Trace | None) -> list[Check | None]:
    return [step.check for step in trace.steps] if trace else []


def _keeps_meaning(id: int | None, old: Subject, new: Subject) -> bool:
    """Whether a node id names the same node in both. Two runs of passes number theirs alike."""
    if id is None or id in new.source.nodes:
        return True
    makers = [
        next((s for s in trace.steps for change in s.changes if change.id == id), None)
        for trace in (old.trace, new.trace)
        if trace
    ]
    return len(makers) == 2 and makers[0] is not None and makers[0] is makers[1]


def _in_source(selection: Selection, old: Subject, new: Subject) -> Selection:
    """The source node that a node of the old trace was made from, if that is still there."""
    paths = counterpart_paths(old.source, old.trace, selection)
    return next((selection_of(p) for p in paths if p.outermost.node.id in new.source.nodes), None)
