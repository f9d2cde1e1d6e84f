"""All the views of one model, each derived from one session."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ipywidgets
import traitlets

from workbench.ir import Graph, GraphError, InputError, Node, NodePath
from workbench.ir.finding import NodeKey, find_path
from workbench.rewrite import Trace
from workbench.runtime import Executable, Profile
from workbench.ui.graph_view import GraphView
from workbench.ui.inspector import Inspector
from workbench.ui.node_view import NodeView, PickingView, Selecting, Subject
from workbench.ui.session import Session
from workbench.ui.source_view import SourceView
from workbench.ui.state import State
from workbench.ui.stepper import Stepper
from workbench.ui.still import display_with_still
from workbench.ui.toolbar import Toolbar
from workbench.ui.tree_view import TreeView
from workbench.ui.view import LOCK, View, configure

if TYPE_CHECKING:
    from workbench.ui.builder import Builder
    from workbench.ui.counters import Counters
    from workbench.ui.kernel_lab import KernelLab

# Each tab, and the property that gives its view.
TABS = {
    "graph": "graph_view",
    "tree": "tree",
    "source": "source_view",
    "passes": "stepper",
    "kernels": "kernel_lab",
    "build": "builder",
}

SomeView = TypeVar("SomeView", bound=View)


class Explorer(ipywidgets.VBox, Selecting):
    """`stage` is the graph that the graph and tree tabs show.

    A view is made when first needed, and then stays, so that no message to it is lost.
    """

    tab = traitlets.Enum(list(TABS), "graph")
    stage = traitlets.Unicode("source", help='"source", "optimized" or "compiled".')
    backend = traitlets.Unicode("opencl", help="What `run` compiles for.")
    extents = traitlets.Dict(help="The sizes of symbolic dims in generated inputs.")
    theme = traitlets.Enum(("auto", "light", "dark"), "auto")
    height = traitlets.Int(None, allow_none=True, min=100, help="Of the views, in pixels.")
    show_inspector = traitlets.Bool(True)
    comparison = traitlets.Any(help="A report of `compare`, for the errors in the Source tab.")

    def __init__(
        self, item: Any, inputs: Any = None, baseline: Profile | None = None, **traits: Any
    ) -> None:
        self.session = Session(item, inputs)
        if baseline is not None:
            self.session.compare_with(baseline)
        super().__init__()
        self._views: dict[str, View] = {}
        self._kernels_of: State | None = None  # the state that the kernel lab was set up for
        self._wanted_tab: str | None = None  # to open once its view is ready
        self.stage = self._wanted_stage = list(self.session.state.stages)[-1]
        self.toolbar = Toolbar(self.session, self._choose, self._start_run)
        self.toolbar.observe(lambda _: self._open_wanted_tab(), "busy")
        for name in ("tab", "stage", "theme", "show_inspector"):
            traitlets.dlink((self, name), (self.toolbar, name))
        traitlets.link((self.session, "selection"), (self, "selection"))
        self.inspector.add_class("wb-side").observe(self._answer, "request")
        self._main = ipywidgets.VBox().add_class("wb-main")
        self._body = ipywidgets.HBox([self._main, self.inspector]).add_class("wb-body")
        self.add_class("wb-explorer")
        self.observe(self._arrange, ["tab", "show_inspector"])
        self.observe(self._on_stage, "stage")
        self.session.observe(self._derive, "state")
        self._derive()
        configure(self, traits)

    @property
    def subject(self) -> Subject:
        return self.session.state.subject

    @property
    def trace(self) -> Trace | None:
        return self.subject.trace

    @property
    def executable(self) -> Executable | None:
        return self.subject.executable

    @property
    def profile(self) -> Profile | None:
        return self.subject.profile

    @property
    def inputs(self) -> Any:
        return self.session.state.inputs

    @inputs.setter
    def inputs(self, inputs: Any) -> None:
        self.session.set_inputs(inputs)

    @property
    def nodes(self) -> list[Node]:
        """The nodes of the graph on show that stand for the selection."""
        return self.inspector.nodes

    def select(self, node: NodeKey) -> None:
        """Select what `graph.node` finds: in the graph on show, or else in another stage."""
        graphs = [self._graph, *self.session.state.stages.values()]
        self.select_path(find_path(graphs, node, first=True))

    def run(self) -> Profile:
        """What the Run button does: optimize, compile and profile, then show the times."""
        self._before_run()
        return self.session.run(self.toolbar.report)

    def close(self) -> None:
        """Remove the explorer and its views from the page, and let go of the model."""
        if hasattr(self, "_body"):  # also called on an explorer whose constructor raised
            for widget in (*self._views.values(), self.toolbar, self._main, self._body):
                widget.close()
            self.session.unobserve_all()
        super().close()

    @property
    def inspector(self) -> Inspector:
        options = {"inputs": self.inputs, "is_joined": True}
        return self._view("inspector", lambda: Inspector(self.subject, self._graph, **options))

    @property
    def graph_view(self) -> GraphView:
        return self._view("graph", lambda: GraphView(self.subject, self._graph))

    @property
    def tree(self) -> TreeView:
        return self._view("tree", lambda: TreeView(self.subject, self._graph))

    @property
    def source_view(self) -> SourceView:
        def make() -> SourceView:
            view = SourceView(self.subject, self._graph)
            view.observe(self._answer, "request")
            traitlets.dlink((self, "comparison"), (view, "comparison"))
            return view

        return self._view("source", make)

    @property
    def stepper(self) -> Stepper:
        """Runs the passes first, if none have run."""
        while True:
            self.session.require_trace(self.toolbar.report)
            with LOCK:
                if self.trace is not None:
                    return self._view("passes", lambda: Stepper(self.session))

    @property
    def kernel_lab(self) -> KernelLab:
        """Compiles for OpenCL first, if need be."""
        while not self._is_ready("kernels"):
            self._set_up_kernel_lab()
        return cast("KernelLab", self._views["kernels"])

    @property
    def builder(self) -> Builder:
        from workbench.ui.builder import Builder

        return self._view("build", lambda: Builder(self.session.draft))

    @property
    def counters(self) -> Counters | None:
        """None until there is a profile."""
        if (profile := self.profile) is None:
            return None
        from workbench.ui.counters import Counters

        before = self.session.state.baseline
        return self._view("counters", lambda: Counters(profile, before and before.profile))

    @property
    def _graph(self) -> Graph:
        return self.session.state.stages[self.stage]

    def _view(self, name: str, make: Callable[[], SomeView]) -> SomeView:
        with LOCK:
            if name not in self._views:
                self._views[name] = view = make()
                shared = ["theme"] if name == "counters" else ["theme", "height"]
                for each in shared + ["extents"] * isinstance(view, NodeView):
                    traitlets.dlink((self, each), (view, each))
                selection = "selection" if isinstance(view, Selecting) else "selected"
                traitlets.link((self, selection), (view, selection))
                if isinstance(view, PickingView):
                    view.observe(self._on_pick, "picked")
            return cast(SomeView, self._views[name])

    def _set_up_kernel_lab(self) -> None:
        from workbench.ui.kernel_lab import KernelLab

        state = self.session.require_opencl(self.toolbar.report)
        executable = cast(Any, state.subject.executable)
        inputs = self.session.arrays_for(state)
        if "kernels" in self._views:
            cast(KernelLab, self._views["kernels"]).show(executable, inputs)
        else:
            lab = KernelLab(executable, inputs, edits=self.session.kernel_edits)
            lab.observe(self._on_kernel_work, ["revision", "set_aside"])
            self._view("kernels", lambda: lab)
        self._kernels_of = state

    def _on_kernel_work(self, _: Any) -> None:
        self.session.change(kernel_revision=self.session.kernel_edits.revision)

    def _is_ready(self, tab: str) -> bool:
        """Whether the tab can show the present state with no long work."""
        if tab != "kernels":
            return tab != "passes" or self.trace is not None
        if self._kernels_of is None:
            return False
        is_same = cast("KernelLab", self._views["kernels"]).executable is self.executable
        return is_same and self.session.state.has_same_inputs(self._kernels_of)

    def _choose(self, name: str, value: Any) -> None:
        """A choice on the toolbar. A tab that needs long work opens when that is done."""
        if name == "tab":
            self._wanted_tab = value
            self._open_wanted_tab()
        elif name != "stage" or value in self.session.state.stages:
            setattr(self, name, value)

    def _open_wanted_tab(self) -> None:
        if self._wanted_tab is not None:  # the user may have edited on while it was prepared
            self._leave_builder(self._wanted_tab)
        if (tab := self._wanted_tab) is None:
            return
        if self._is_ready(tab):
            self._wanted_tab, self.tab = None, tab
        elif not self.toolbar.busy:
            self._start("Preparing", lambda: getattr(self, TABS[tab]))

    def _start(self, label: str, work: Callable[[], object]) -> None:
        def attempt() -> None:
            try:
                work()
            except BaseException:  # it failed or was stopped, and must not be begun again
                with LOCK:
                    tabs = filter(None, (self._wanted_tab, self.tab, "graph"))
                    self._wanted_tab = next(filter(self._is_ready, tabs))
                raise

        self.toolbar.start(label, attempt)

    def _start_run(self) -> None:
        def run_and_check() -> None:
            self.session.run(self.toolbar.report)
            self.session.check_new_steps(self.toolbar.report)

        self._before_run()
        self._start("Running", run_and_check)

    def _before_run(self) -> None:
        with LOCK:
            if "build" in self._views:
                self.builder.require_fields_taken()
            self.session.take_draft()
            has_kernels = self.backend.startswith("opencl")
            if self.tab == "build" or (self.tab == "kernels" and not has_kernels):
                self._wanted_tab, self.tab = None, "graph"  # the times would not show there

    def _leave_builder(self, tab: str) -> None:
        if self.tab == "build" and tab != "build":
            with suppress(GraphError):  # the toolbar tells of it
                self.session.take_draft()

    @traitlets.validate("tab")
    def _prepare_tab(self, proposal: Any) -> str:
        self._leave_builder(proposal["value"])
        getattr(self, TABS[proposal["value"]])
        self._wanted_tab = None
        return proposal["value"]

    @traitlets.validate("extents")
    def _set_sizes(self, proposal: Any) -> dict[str, int]:
        if proposal["value"] is not self.session.state.extents:
            self.session.set_sizes(proposal["value"])
        return self.session.state.extents

    @traitlets.observe("backend")
    def _set_backend(self, change: Any) -> None:
        if change.new != self.session.state.backend:
            self.session.set_backend(change.new)

    @traitlets.validate("stage")
    def _check_stage(self, proposal: Any) -> str:
        if proposal["value"] not in (stages := self.session.state.stages):
            known = ", ".join(map(repr, stages))
            raise InputError(f"There is no stage {proposal['value']!r}; so far there are {known}.")
        self._wanted_stage = proposal["value"]
        return proposal["value"]

    def _derive(self, _: Any = None) -> None:
        """Bring all that is shown in line with the session. It does no long work."""
        state = self.session.state
        wanted = self._wanted_stage  # it is gone for a while each time that the passes run
        self.stage = wanted if wanted in state.stages else list(state.stages)[-1]
        self._wanted_stage = wanted
        self._show_stage()
        self.backend, self.extents = state.backend, state.extents
        if self.inspector.inputs is not state.inputs:
            self.inspector.inputs = state.inputs
        if (counters := self.counters) and state.subject.profile:
            profiles = state.subject.profile, state.baseline and state.baseline.profile
            if (counters.profile, counters.baseline) != profiles:
                counters.show(*profiles)
        self._arrange()
        if self.tab == "kernels" and self.executable and not self.session.opencl_executable:
            self._wanted_tab = "graph"
        elif not self._is_ready(self.tab):
            self._wanted_tab = self._wanted_tab or self.tab
        self._open_wanted_tab()

    def _arrange(self, _: Any = None) -> None:
        """Views that are out of sight stay in the page, and so keep the user's place."""
        front = self._views.get(self.tab) or getattr(self, TABS[self.tab])
        for view in self._main.children:  # the old one goes first, so that two never show
            view.layout.display = view.layout.display if view is front else "none"
        front.layout.display = None
        if front not in self._main.children:
            self._main.children += (front,)
        has_side = self.tab not in ("kernels", "build")
        self.inspector.layout.display = None if has_side and self.show_inspector else "none"
        (self._body.add_class if self.tab == "passes" else self._body.remove_class)(
            "wb-two-pictures"
        )
        if counters := self._views.get("counters"):
            counters.layout.display = None if self.profile else "none"
        self.children = [self.toolbar, self._body, *filter(None, [counters])]

    def _on_stage(self, _: Any) -> None:
        """A selected node that this graph lacks gives way to the one that stands for it."""
        self._show_stage()
        if not isinstance(self.selection, NodePath) and len(paths := self.inspector.paths) == 1:
            self.select_path(paths[0])

    def _show_stage(self) -> None:
        subject, graph = self.subject, self._graph
        for view in list(self._views.values()):
            if isinstance(view, NodeView) and (view.subject != subject or view.graph is not graph):
                view.show(subject, graph)

    def _on_pick(self, change: Any) -> None:
        if change.new is not None:
            self.inspector.inspect(change.new)

    def _answer(self, change: Any) -> None:
        """Follow one of a view's links into another tab."""
        kind, target = change.new or ("", 0)
        if kind == "step":
            self.stepper.show_rewrite(target)
            self.tab = "passes"
        elif kind == "kernel":
            self._choose("tab", "kernels")

    def _ipython_display_(self) -> None:
        display_with_still(self, getattr(self, TABS[self.tab]).still())

    def __repr__(self) -> str:
        return f"Explorer of {self.subject.source!r}"
