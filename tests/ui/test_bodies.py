"""Loops and branches in the graph view, the tree and the inspector."""

import re

import numpy as np
import pytest
import traitlets

import workbench as wb
from tests.ui.models import case, deeply_nested
from tests.ui.test_inspector import facts, rows
from tests.ui.test_view import send
from workbench.ui import GraphView, Inspector, Stepper, TreeView
from workbench.ui.node_view import Pick


def box(view, title):
    (found,) = (each for each in view.scene["boxes"] if each["title"] == title)
    return found


def current_row(tree):
    return next(row for row in tree.scopes["rows"] if row["key"] == tree.scopes["current"])


def test_totals_count_what_bodies_hold():
    graph = case("nested")
    inspector, totals = Inspector(graph), TreeView(graph).totals()
    assert facts(inspector, "Ops")["MatMul"] == "34"
    assert facts(inspector, "Totals")["weights"].startswith("141 k")
    assert totals.parameters // 1000 == 141
    assert str(totals.nodes) == facts(inspector, "Totals")["nodes"]


def test_a_loops_flops_are_its_bodys_for_each_iteration():
    x = wb.parameter("x", "f32", (2, 8))
    weights = wb.constant(np.ones((8, 8)), "f32")
    (y,) = wb.ops.loop(lambda i, going, y: (going, y @ weights @ weights), 5, [x])
    totals = TreeView(wb.Graph([x], [y])).totals()
    assert (totals.flops, totals.nodes) == (5 * 2 * (2 * 2 * 8 * 8), 3)
    assert totals.parameters == 64 + 2  # with the trip count and the condition


def test_search_opens_the_bodies_at_the_hit():
    view = GraphView(case("nested"))
    send(view, "next_hit", by=1, query="/then/layer.7/MatMul")
    assert [node.name for node in view.nodes] == ["/then/layer.7/MatMul"]
    (key,) = view.highlight["keys"]
    assert Pick(view.graph, key).path == view.graph.path("/then/layer.7/MatMul")
    assert key in [each["key"] for each in view.scene["boxes"]]
    assert view.selected == view.graph.path("/then/layer.7/MatMul").outermost.node.id


def test_a_click_in_a_body_reaches_the_other_views():
    graph = deeply_nested()
    view, tree, inspector = GraphView(graph), TreeView(graph), Inspector(graph)
    for other in (tree, inspector):
        traitlets.link((view, "selection"), (other, "selection"))
    send(view, "open_all")
    product = box(view, "MatMul")
    send(view, "pick", key=product["key"], node=product["node"])
    assert current_row(tree)["aside"] == inspector.details["name"] == "project"
    assert [row["label"] for row in tree.expression["rows"][:2]] == ["MatMul", "Multiply"]
    assert facts(inspector, "Inside") == {"Loop": "body", "If": "then_body"}
    assert facts(inspector, "Weights")["mean"] == "0.125"

    send(inspector, "node", id=list(rows(inspector, "Outputs")[-1]["node"]))
    assert view.highlight["keys"] == [box(view, "Abs")["key"]]
    tree.selected = graph.node("last").id
    assert [node.name for node in view.nodes] == ["last"]


def test_a_group_in_a_body_has_totals():
    graph = case("nested")
    view, inspector = GraphView(graph), Inspector(graph)
    key = next(key for key in view.groups if ":" in key and key.endswith("layer.7"))
    view.opened = {key}
    assert key in [each["key"] for each in view.scene["boxes"]]
    inspector.inspect(Pick(graph, key))
    assert facts(inspector, "Totals") == {"nodes": "4", "weights": "4.16 k (16.6 kB)"}
    assert TreeView(graph).totals(key).parameters == 64 * 64 + 64


@pytest.fixture(scope="module")
def compiled():
    return wb.compile(deeply_nested(), target="portable")


@pytest.mark.parametrize("kind", [GraphView, TreeView, Inspector])
def test_the_selection_in_a_body_survives_a_change_of_stage(compiled, kind):
    source, final = compiled.trace.source, compiled.trace.graph
    view = kind(source)
    view.select("size")
    view.show(compiled, final)
    (path,) = view.paths
    assert "Abs" in path.node.op.label and path.outermost.graph is final
    assert path.outermost.node.id != view.selected  # the passes did rebuild the branch
    view.select_path(path)
    view.show(compiled, source)
    assert "size" in [node.name for node in view.nodes]


def test_open_bodies_stay_open_in_another_stage(compiled):
    view, tree = GraphView(compiled.trace.source), TreeView(compiled.trace.source)
    for each in (view, tree):
        each.select("project")
        each.selected = None
    before = box(view, "Tanh")["key"]
    for each in (view, tree):
        each.show(compiled)
    assert any("MatMul" in each["title"] for each in view.scene["boxes"])
    assert any("MatMul" in row["label"] for row in tree.scopes["rows"])
    assert view.scene["renamed"][before] == box(view, "Tanh")["key"] != before


def test_a_node_in_a_body_leads_to_its_kernel_and_an_outer_node_to_no_inner_one(compiled):
    inspector = Inspector(compiled, compiled.trace.source)
    for name in ("project", "last"):
        inspector.select(name)
        own = [kernel.name for kernel in compiled.kernels if name in kernel.origins]
        assert own and list(facts(inspector, "Kernel")) == own


def test_the_stepper_shows_a_rewrite_inside_a_body():
    trace = wb.optimize(deeply_nested(), "simplify_algebra")
    before, _ = Stepper(trace).panels
    focus = [each for each in before["scene"]["boxes"] if each["key"] in before["scene"]["focus"]]
    assert [each["title"] for each in focus] == ["− Multiply"]
    assert before["ops"] == 10


def test_a_picture_opens_groups_in_bodies(tmp_path):
    for expand, count in ((False, 0), ("then/layer.7", 1), (True, 34)):
        wb.draw(case("nested"), tmp_path / "graph.svg", expand=expand)
        assert len(re.findall(">MatMul</text>", (tmp_path / "graph.svg").read_text())) == count


def test_the_explorer_keeps_its_place_in_a_body_through_run_and_every_stage():
    explorer = wb.explore(deeply_nested(), [np.ones((2, 8), "f4"), np.array(True)])
    explorer.select("size")
    explorer.run()
    assert explorer.inspector.details["name"] == "size"
    for stage in ("optimized", "compiled", "source"):
        explorer.stage = stage
        (key,) = explorer.graph_view.highlight["keys"]
        (shown,) = (each for each in explorer.graph_view.scene["boxes"] if each["key"] == key)
        assert "Abs" in shown["title"] and "Abs" in current_row(explorer.tree)["label"]
        assert explorer.inspector.details["title"] == current_row(explorer.tree)["label"]
    assert [node.name for node in explorer.nodes] == ["size"]
