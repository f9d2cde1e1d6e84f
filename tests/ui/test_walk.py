"""A seeded random walk over all of the explorer's tabs, with work held in mid-air.

`User` keeps its own record of what it did, and holds the explorer to that after each action.
"""

import random

import pytest

import workbench as wb
from tests.ui.models import tanh_is_identity
from tests.ui.test_kernel_lab import judge_by_text
from tests.ui.test_view import send
from workbench import ops
from workbench.kernel_lab.edits import by_key
from workbench.ui.explorer import TABS
from workbench.ui.view import View


@wb.rule(ops.Sigmoid.of("x"))
def sigmoid_by_exp(x):
    return 1 / (1 + ops.exp(-x))


def walkers_model():
    passes = [sigmoid_by_exp, "remove_no_ops", "simplify_algebra", "remove_no_ops"]
    x = wb.parameter("x", "f32", ("n", 8))  # built by hand, so that the Source tab has lines
    gate = ops.sigmoid(ops.multiply(x, 1.0, name="same"), name="gate")
    shares = ops.Softmax((1,))(gate, name="shares")
    graph = wb.Graph([x], {"last": ops.tanh(shares, name="last")})
    return wb.compile(wb.optimize(graph, [*passes, tanh_is_identity]), target="portable")


class User:
    def __init__(self, seed, pauses):
        self.random, self.pauses = random.Random(seed), pauses
        self.explorer = wb.explore(walkers_model(), tab="passes")
        self.toolbar, self.views = self.explorer.toolbar, self.explorer._views
        rows = self.explorer.stepper.pipeline["rows"]
        self.passes = [[row["key"], row["name"], row["on"]] for row in rows]
        self.size = 1
        self.texts, self.accepted = {}, {}  # by the kernel's key
        self.ops, self.refused = ["Tanh"], None  # what the last node has been, in the builder
        self.versions = {}  # what each view showed when the user last looked
        self.fresh_runs = 0

    def act(self):
        """One action in the toolbar or in the tab on show. The page may lag behind Python."""
        choose = self.random.choice
        everywhere = [self.choose_tab, self.choose_tab, self.use_toolbar, self.wait, self.wait]
        here = getattr(self, f"use_{self.explorer.tab}")
        action = choose([*everywhere, *[here] * 5])
        action()
        self.pauses.settle()
        if self.random.random() < 0.7:
            self.versions = {view: view.version for view in self.views.values()}
        return action.__name__

    def send(self, view, action, **arguments):
        send(view, action, version=self.versions.get(view), **arguments)

    def wait(self):
        held = [v for v in (self.toolbar, *self.views.values()) if v in self.pauses.waiting]
        if not held:
            return self.send(self.toolbar, "run")
        view, luck = self.random.choice(held), self.random.random()
        if luck < 0.1:
            return self.pauses.stop(view)
        return self.pauses.advance(view, self.random.choice([1, 2, 5, 30, 30]))

    def choose_tab(self):
        self.send(self.toolbar, "choose", name="tab", value=self.random.choice(list(TABS)))

    def use_toolbar(self):
        match self.random.randrange(3):
            case 0:
                self.size = self.random.randint(1, 4)
                self.send(self.toolbar, "size", name="n", size=self.size)
            case 1:
                backend = self.random.choice(["opencl", "opencl", "interpreter"])
                self.send(self.toolbar, "choose", name="backend", value=backend)
            case 2:
                stage = self.random.choice(["source", "optimized", "compiled"])
                self.send(self.toolbar, "choose", name="stage", value=stage)

    def use_graph(self):
        view = self.explorer.graph_view
        box = self.random.choice(view.scene["boxes"])
        self.send(view, "pick", key=box["key"], node=box["node"])
        if self.random.random() < 0.3:
            self.send(self.explorer.inspector, "compute_values")

    def use_tree(self):
        row = self.random.choice(self.explorer.tree.scopes["rows"])
        self.send(self.explorer.tree, "pick", key=row["key"], node=row.get("node"))

    def use_source(self):
        view = self.explorer.source_view
        if view.lines:  # a graph that comes from the Build tab may have none
            self.send(view, "pick", line=self.random.choice(view.lines).location.line)

    def use_passes(self):
        stepper, place = self.views["passes"], self.random.randrange(5)
        row = self.passes[place]
        match self.random.randrange(6):
            case 0 | 1:
                row[2] = not row[2]
                self.send(stepper, "switch", row=row[0], is_on=row[2])
            case 2:
                self.passes.insert(by := self.random.randrange(5), self.passes.pop(place))
                self.send(stepper, "shift", row=row[0], by=by - place)
            case 3:
                self.send(stepper, "run_again")
            case 4:
                self.send(stepper, "check")
            case 5:
                step = self.random.randrange(stepper.track["steps"] or 1)
                self.send(stepper, "go", step=step, run=stepper.track["run"])

    def use_kernels(self):
        lab = self.views["kernels"]
        key, running = lab.shown["key"], lab.shown["running"]["source"]
        is_tried = lab.result.get("verdict") == "right" and lab.result["draft"] == lab.draft
        if is_tried and lab.draft["source"] != running:
            self.send(lab, "accept", kernel=key)
            self.accepted[key] = self.texts[key]
        elif self.random.random() < 0.3:
            self.send(lab, "select", kernel=self.random.choice(lab.listing)["key"])
        elif lab.draft["source"] == running or self.random.random() < 0.3:
            self.texts[key] = running + self.random.choice(["\n// one", "\n// two", "\n// wrong"])
            self.send(lab, "type", kernel=key, source=self.texts[key])
        else:
            self.send(lab, "try", kernel=key)
            self.pauses.advance(lab, self.random.choice([1, 9, 9]))

    def use_build(self):
        builder = self.views["build"]
        node, luck = builder.node("last").id, self.random.random()
        if self.refused:
            self.send(builder, "drop_text", node=node, key="op")
            self.refused = None
        elif luck < 0.2:
            self.refused = "Nonsense"
            self.send(builder, "edit", node=node, field="op", value=self.refused)
        elif luck < 0.6 and len(self.ops) > 1:
            self.ops.pop()
            self.send(builder, "undo")
        else:
            self.ops.append("Sin" if self.ops[-1] == "Tanh" else "Tanh")
            self.send(builder, "edit", node=node, field="op", value=self.ops[-1])

    def check_that_nothing_is_lost(self):
        session = self.explorer.session
        assert [[r.key, r.name, r.is_on] for r in session.state.passes.rows] == self.passes
        assert self.explorer.extents == self.toolbar.extents == {"n": self.size}
        if lab := self.views.get("kernels"):
            listed = {row["key"]: row["marks"] for row in lab.listing}
            aside = {each["key"]: each["text"] for each in lab.set_aside}
            for key, text in self.texts.items():
                assert session.kernel_edits.work[key].text == text
                assert listed.get(key) or aside[key] == text
            shown = self.texts.get(lab.shown["key"], lab.shown["running"]["source"])
            assert lab.draft["source"] == shown
        if builder := self.views.get("build"):
            assert builder.node("last").op.label == self.ops[-1]
            assert [each.text for each in builder._refused.values()] == [self.refused] * bool(
                self.refused
            )

    def check_that_the_views_show_the_state(self):
        explorer, state = self.explorer, self.explorer.session.state
        for view in (self.toolbar, *self.views.values()):
            assert "Error" not in view.error
            assert view is self.toolbar or view.selected == explorer.selected
        for name in {"graph", "tree", "inspector"} & self.views.keys():
            assert self.views[name].graph is state.stages[explorer.stage]
        assert (self.toolbar.tab, self.toolbar.backend) == (explorer.tab, state.backend)
        if explorer.trace:
            stepper = self.views["passes"]
            assert stepper.trace is explorer.trace
            rows = stepper.pipeline["rows"]
            assert [[row["key"], row["name"], row["on"]] for row in rows] == self.passes
            if not stepper.pipeline["is_pending"]:
                assert self.users_passes(explorer.trace) == self.ticked
        if not self.toolbar.busy:
            assert (
                explorer.tab != "kernels" or self.views["kernels"].executable is explorer.executable
            )
            assert explorer.tab != "passes" or explorer.trace

    def check_that_the_time_is_of_the_present_settings(self):
        profile = self.explorer.profile
        assert bool(self.toolbar.outcome) == bool(profile)
        if profile is None or self.toolbar.staleness:
            return
        self.fresh_runs += 1
        executable = profile.executable
        assert self.explorer.counters.profile is profile and profile.extents == {"n": self.size}
        assert executable.backend.name == self.toolbar.backend
        assert self.users_passes(executable.trace) == self.ticked
        for key, kernel in by_key(executable.kernels).items():
            assert kernel.source == self.accepted.get(key, kernel.original.source)

    def check_that_green_means_checked(self):
        steps = self.explorer.trace.steps if self.explorer.trace else ()
        for view in [self.toolbar, self.views["passes"]] if steps else [self.toolbar]:
            if view.verdicts.get("ok"):
                assert steps and all(step.check and step.check.ok for step in steps)
                assert "tanh_is_identity" not in [step.rule for step in steps]
            if view.verdicts and not self.pauses.waiting:
                right = sum(bool(step.check and step.check.ok) for step in steps)
                others = view.verdicts["wrong"] + view.verdicts["not_checked"]
                assert (view.verdicts["right"], others) == (right, len(steps) - right)

    @property
    def ticked(self):
        return [name for _, name, is_on in self.passes if is_on]

    @staticmethod
    def users_passes(trace):
        return [record.name for record in trace.passes if not record.backend]


LONG_WALKS = [pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 22)]


@pytest.mark.parametrize("seed", [1, *LONG_WALKS])
def test_no_walk_loses_work_or_shows_a_stale_answer(seed, pauses, monkeypatch):
    monkeypatch.setattr("workbench.kernel_lab.editor.try_version", judge_by_text)
    user, done, while_busy = User(seed, pauses), set(), 0
    for _ in range(400):
        while_busy += bool(pauses.waiting)
        done.add(user.act())
        with View.lock:
            user.check_that_nothing_is_lost()
            user.check_that_the_views_show_the_state()
            user.check_that_the_time_is_of_the_present_settings()
            user.check_that_green_means_checked()
    assert done >= {f"use_{tab}" for tab in TABS}
    assert while_busy > 50 and user.fresh_runs and user.texts
