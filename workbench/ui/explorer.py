"""All the views of one model, joined by one selection."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ipywidgets
import traitlets

from workbench.ir import GraphError, InputError, Node, suggest
from workbench.rewrite import Trace
from workbench.runtime import Executable, Profile
from workbench.ui import session
from workbench.ui.graph_view import GraphView
from workbench.ui.inputs import extents_of, inputs_for
from workbench.ui.inspector import Inspector
from workbench.ui.node_view import NodeView, PickingView, Subject
from workbench.ui.stepper import Stepper
from workbench.ui.still import display_with_still
from workbench.ui.toolbar import Toolbar
from workbench.ui.tree_view import TreeView
from workbench.ui.view import View, configure

if TYPE_CHECKING:
    from workbench.ui.builder import Builder
    from workbench.ui.counters import Counters
    from workbench.ui.kernel_lab import KernelLab

# Each tab, and the property that gives its view.
TABS = {
    "graph": "graph_view",
    "tree": "tree",
    "passes": "stepper",
    "kernels": "kernel_lab",
    "build": "builder",
}
OFFERED_BACKENDS = ("opencl", "interpreter")

SomeView = TypeVar("SomeView", bound=View)


class Explorer(ipywidgets.VBox):
    """`stage` is the graph that the graph and tree tabs show. A view is made when first needed."""

    selected = traitlets.Int(None, allow_none=True, help="The selected node's id.")
    tab = traitlets.Enum(list(TABS), "graph")
    stage = traitlets.Unicode("source", help='"source", "optimized" or "compiled".')
    backend = traitlets.Unicode("opencl", help="What `run` compiles for.")
    extents = traitlets.Dict(help="The sizes of symbolic dims in generated inputs.")
    theme = traitlets.Enum(("auto", "light", "dark"), "auto")
    height = traitlets.Int(None, allow_none=True, min=100, help="Of the views, in pixels.")
    show_inspector = traitlets.Bool(True)

    def __init__(self, item: Any, inputs: Any = None, **traits: Any) -> None:
        self.subject, self.inputs = Subject.of(item), inputs
        extents = (
            self.subject.extents if inputs is None else extents_of(self.subject.source, inputs)
        )
        super().__init__()
        self._stages = session.stages_of(self.subject)
        self._views: dict[str, tuple[View, list[Any]]] = {}
        self.extents, self.stage = extents, list(self._stages)[-1]
        if self.executable:
            self.backend = self.executable.backend.name
        self.toolbar = Toolbar(self._choose, self.run)
        self.toolbar.has_inputs = inputs is not None
        self.toolbar.outcome = session.outcome_of(self.profile) if self.profile else ""
        for name in ("tab", "stage", "backend", "extents", "theme", "show_inspector"):
            traitlets.dlink((self, name), (self.toolbar, name))
        self.inspector.add_class("wb-side").observe(self._answer, "request")
        self._main = ipywidgets.VBox().add_class("wb-main")
        self._body = ipywidgets.HBox([self._main, self.inspector]).add_class("wb-body")
        self.add_class("wb-explorer")
        self.observe(lambda _: self._arrange(), ["tab", "show_inspector", "backend"])
        self.observe(self._on_stage, "stage")
        self._arrange()
        configure(self, traits)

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
    def nodes(self) -> list[Node]:
        """The nodes of the graph on show that stand for the selection."""
        return self.inspector.nodes

    def select(self, node: int | str | Node) -> None:
        """Select a node by id or name: of the graph on show, or else of another stage."""
        shown = self._stages[self.stage]
        key = node.id if isinstance(node, Node) else node
        graphs = (shown, *self._stages.values())
        holders = (g for g in graphs if any(key in (n.id, n.name) for n in g.nodes.values()))
        self.selected = next(holders, shown).node(key).id

    def run(self) -> Profile:
        """What the Run button does: optimize, compile and profile, then show the times."""
        self._take_built_graph()
        subject = session.compiled(self.subject, self.backend, self.toolbar.report)
        inputs = inputs_for(subject.source, self.inputs, self.extents)
        profile = session.profile(subject, inputs, self.toolbar.report)
        if self.tab == "build" or (self.tab == "kernels" and subject is not self.subject):
            self.tab = "graph"  # the times would not show there
        self.extents = self.extents | profile.extents
        self._adopt(Subject.of(profile))
        self.toolbar.outcome = session.outcome_of(profile)
        return profile

    def close(self) -> None:
        """Remove the explorer and its views from the page, and let go of the model."""
        if hasattr(self, "_body"):  # also called on an explorer whose constructor raised
            views = (view for view, _ in self._views.values())
            for widget in (*views, self.toolbar, self._main, self._body):
                widget.close()
        super().close()

    @property
    def inspector(self) -> Inspector:
        shown = self._stages[self.stage]
        options = {"inputs": self.inputs, "is_joined": True}
        return self._view("inspector", lambda: Inspector(self.subject, shown, **options))

    @property
    def graph_view(self) -> GraphView:
        return self._view("graph", lambda: GraphView(self.subject, self._stages[self.stage]))

    @property
    def tree(self) -> TreeView:
        return self._view("tree", lambda: TreeView(self.subject, self._stages[self.stage]))

    @property
    def stepper(self) -> Stepper:
        """Runs the default passes first, if none have run."""

        def make() -> Stepper:
            self._adopt(session.optimized(self.subject, self.toolbar.report))
            stepper = Stepper(self.subject, inputs=self.inputs)
            stepper.observe(self._on_new_trace, "trace")
            return stepper

        return self._view("passes", make)

    @property
    def kernel_lab(self) -> KernelLab:
        """Compiles for OpenCL first, if need be."""

        def make() -> KernelLab:
            from workbench.ui.kernel_lab import KernelLab

            if not (self.executable and self.executable.kernels):
                self._adopt(session.compiled(self.subject, "opencl", self.toolbar.report))
                self.backend = "opencl"
            inputs = inputs_for(self.subject.source, self.inputs, self.extents)
            return KernelLab(cast(Any, self.executable), inputs)

        return self._view("kernels", make)

    @property
    def builder(self) -> Builder:
        from workbench.ui.builder import Builder

        return self._view("build", lambda: Builder(self.subject.source, inputs=self.inputs))

    @property
    def counters(self) -> Counters | None:
        """None until there is a profile."""
        if (profile := self.profile) is None:
            return None
        from workbench.ui.counters import Counters

        return self._view("counters", lambda: Counters(profile))

    def _view(self, name: str, make: Callable[[], SomeView]) -> SomeView:
        if name not in self._views:
            view = make()
            shared = ["theme"] if name == "counters" else ["theme", "height"]
            shared += ["extents"] if isinstance(view, NodeView) else []
            links: list[Any] = [traitlets.dlink((self, each), (view, each)) for each in shared]
            links.append(traitlets.link((self, "selected"), (view, "selected")))
            if isinstance(view, PickingView):
                view.observe(self._on_pick, "picked")
            self._views[name] = view, links
        return cast(SomeView, self._views[name][0])

    def _choose(self, name: str, value: Any) -> None:
        """A choice on the toolbar. Tabs that must run passes first open in the background."""
        if name == "tab" and value in {"passes", "kernels"} - self._views.keys():
            self.toolbar.start("Preparing", partial(setattr, self, name, value))
        else:
            setattr(self, name, value)

    @traitlets.validate("tab")
    def _prepare_tab(self, proposal: Any) -> str:
        if self.tab == "build" and proposal["value"] != "build":
            try:
                self._take_built_graph()
            except GraphError as error:
                self.toolbar.error = f"This is the graph from before your edits. {error}"
        getattr(self, TABS[proposal["value"]])
        return proposal["value"]

    @traitlets.validate("extents")
    def _check_extents(self, proposal: Any) -> dict[str, int]:
        known = extents_of(self.subject.source)
        for name in proposal["value"].keys() - known.keys():
            raise InputError(f"The inputs have no symbolic dim {name!r}. {suggest(name, known)}")
        return known | proposal["value"]

    @traitlets.validate("stage")
    def _check_stage(self, proposal: Any) -> str:
        if proposal["value"] not in self._stages:
            known = ", ".join(map(repr, self._stages))
            raise InputError(f"There is no stage {proposal['value']!r}; so far there are {known}.")
        return proposal["value"]

    def _arrange(self) -> None:
        """Views that are out of sight stay in the page, and so keep the user's place."""
        front = getattr(self, TABS[self.tab])
        if front not in self._main.children:
            self._main.children += (front,)
        for view in self._main.children:
            view.layout.display = None if view is front else "none"
        has_side = self.tab not in ("kernels", "build")
        self.inspector.layout.display = None if has_side and self.show_inspector else "none"
        (self._body.add_class if self.tab == "passes" else self._body.remove_class)(
            "wb-two-pictures"
        )
        with self.toolbar.hold_sync():
            self.toolbar.stages = list(self._stages)
            self.toolbar.backends = list(dict.fromkeys([*OFFERED_BACKENDS, self.backend]))
            if self.profile is None:
                self.toolbar.outcome = ""
        self.children = [self.toolbar, self._body, *filter(None, [self.counters])]

    def _on_stage(self, _: Any) -> None:
        """A selected node that this graph lacks gives way to the one that stands for it."""
        self._show_stage()
        if len(nodes := self.nodes) == 1:
            self.selected = nodes[0].id

    def _show_stage(self) -> None:
        for view, _ in list(self._views.values()):
            if isinstance(view, NodeView):
                view.show(self.subject, self._stages[self.stage])

    def _adopt(self, subject: Subject) -> None:
        """Point the views at more knowledge of the model, or at other knowledge."""
        old, self.subject = self.subject, subject
        if subject.trace is not old.trace or subject.source is not old.source:
            self._stages = session.stages_of(subject)
            if not session.keeps_meaning(self.selected, old, subject):
                self.selected = None
        stale = {
            "counters": subject.profile is not old.profile,
            "kernels": subject.executable is not old.executable,
            "passes": subject.trace is None,
        }
        for name in [name for name in self._views if stale.get(name)]:
            self._discard(name)
        if "passes" in self._views:
            self.stepper.show(subject)
        if self.stage not in self._stages:
            self.stage = list(self._stages)[-1]
        elif subject != old:
            self._show_stage()
        self._arrange()

    def _discard(self, name: str) -> None:
        view, links = self._views.pop(name)
        for link in links:
            link.unlink()
        for box in (self, self._main):
            box.children = [child for child in box.children if child is not view]
        view.close()

    def _on_pick(self, change: Any) -> None:
        if change.new is not None:
            self.inspector.inspect(change.new)

    def _on_new_trace(self, change: Any) -> None:
        if change.new is not self.trace:
            self._adopt(Subject.of(change.new))

    def _take_built_graph(self) -> None:
        if "build" in self._views and (graph := self.builder.graph) is not self.subject.source:
            # After a cut, these are the values that reached it. Edits may leave none that fit.
            self.inputs = self.builder.suitable_inputs() or None
            self.toolbar.has_inputs = self.inputs is not None
            self._adopt(Subject(graph))
            self.inspector.inputs = self.inputs
            extents = extents_of(graph, self.inputs)
            kept = {} if self.inputs else self.extents
            self.extents = {name: kept.get(name, extent) for name, extent in extents.items()}

    def _answer(self, change: Any) -> None:
        """Follow one of the inspector's links into another tab."""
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
