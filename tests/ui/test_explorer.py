import gc
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.support import DATA
from tests.ui.models import stacked
from tests.ui.test_view import wait_until_idle


@pytest.fixture
def explorer():
    return wb.explore(wb.zoo.image_classifier(size=16), backend="interpreter")


def first(graph, op):
    return next(node for node in graph.order if node.op.label == op)


def test_one_selection_links_a_source_node_to_what_it_became(explorer):
    norm = first(explorer.subject.source, "BatchNorm")
    explorer.tree.select(norm)
    assert explorer.selected == explorer.graph_view.selected == explorer.stepper.selected == norm.id
    explorer.stage = "optimized"
    (convolution,) = explorer.graph_view.nodes
    assert convolution.op.label == "Convolution" and norm.name in convolution.origins
    explorer.select(convolution)
    explorer.stage = "source"
    assert "Convolution" in [node.op.label for node in explorer.nodes]


def test_run_puts_all_of_the_time_on_the_source_graph(explorer):
    profile = explorer.run()
    assert explorer.stage == "source" and explorer.counters in explorer.children
    assert explorer.tree.totals().seconds == pytest.approx(
        sum(c.time.median for c in profile.counters)
    )
    assert any(box["colour"].startswith("heat") for box in explorer.graph_view.scene["boxes"])


def test_new_passes_make_the_profile_stale(explorer):
    explorer.run()
    explorer.stage = "compiled"
    explorer.stepper.run_again([])
    assert (explorer.profile, explorer.counters, explorer.stage) == (None, None, "optimized")
    assert not explorer.run().executable.trace.steps


def test_run_uses_the_sizes_set_for_symbolic_dims():
    explorer = wb.explore(stacked(1), backend="interpreter", extents={"batch": 7})
    assert all("[7, 8]" in counter.shapes for counter in explorer.run().counters)


def test_the_builders_graph_is_taken_over_only_once_it_is_edited(explorer):
    source = explorer.subject.source
    explorer.run()
    explorer.tab = "build"
    explorer.tab = "graph"
    assert explorer.subject.source is source and explorer.profile is not None
    explorer.tab = "build"
    explorer.builder.edit(first(source, "BatchNorm").id, epsilon=0.5)
    explorer.tab = "graph"
    assert explorer.graph_view.graph is explorer.builder.graph is not source
    assert explorer.profile is None


def test_the_kernel_tab_compiles_and_shares_the_selection():
    explorer = wb.explore(stacked(1))
    explorer.tab = "kernels"
    explorer.select("project_0")
    assert "project_0" in explorer.kernel_lab.editor.kernel.origins
    explorer.backend = "interpreter"
    assert explorer.run() is explorer.profile and explorer.tab == "graph"


def test_a_failed_run_is_told_in_the_widget():
    explorer = wb.explore(stacked(1), backend="abacus")
    explorer.toolbar.on_run()
    wait_until_idle(explorer.toolbar)
    assert "no backend 'abacus'" in explorer.toolbar.error


def test_wrong_inputs_are_refused_at_once():
    with pytest.raises(wb.WorkbenchError, match="'x' has shape"):
        wb.explore(stacked(1), [np.zeros((2, 3), "f4")] * 2)


@pytest.mark.parametrize("path", sorted((DATA / "onnx_cases").glob("*.onnx")), ids=lambda p: p.stem)
def test_every_node_and_step_of_every_case_can_be_shown(path):
    explorer = wb.explore(wb.load(path), tab="tree")
    stepper = explorer.stepper
    for index in range(len(stepper.trace.steps)):
        stepper.step = index
        assert stepper.caption["title"] == stepper.current.rule
    for stage, graph in (("source", explorer.trace.source), ("optimized", explorer.trace.graph)):
        explorer.stage = stage
        for node in graph.order:
            explorer.select(node)
            assert explorer.inspector.details["title"] == node.op.label
            assert explorer.graph_view.highlight["keys"]


def test_the_inspector_follows_a_change_of_stage_to_what_the_node_became(explorer):
    explorer.tab = "passes"
    explorer.select(first(explorer.subject.source, "BatchNorm"))
    explorer.stage = "optimized"
    assert explorer.inspector.details["title"] == "Convolution"


def test_a_profile_brings_its_own_sizes_and_a_misspelt_one_is_refused():
    graph = stacked(1)
    profile = wb.compile(graph, "interpreter").profile(*[np.ones((5, 8), "f4")] * 2)
    assert wb.explore(profile).extents == {"batch": 5}
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'batch'"):
        wb.explore(graph, extents={"bacth": 2})


def test_run_after_a_cut_takes_the_values_that_reached_it():
    graph = wb.parse("x: f32[n]\na = Exp(x)\nb = Negative(a)\nc = Relu(b)")
    explorer = wb.explore(graph, [np.zeros(3, "f4")], backend="interpreter", tab="build")
    explorer.builder.keep_only("b")
    assert explorer.run().extents == {"n": 3}
    assert explorer.inputs["a"].tolist() == [1, 1, 1]


def test_closing_lets_go_of_the_model():
    explorer = wb.explore(stacked(1), backend="interpreter", tab="tree")
    explorer.run()
    model = weakref.ref(explorer.subject.source)
    explorer.close()
    del explorer
    gc.collect()
    assert model() is None
