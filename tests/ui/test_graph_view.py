import io
import json

import numpy as np
import onnx
import pytest
from PIL import Image

import workbench as wb
from tests.ui.models import branching, case, stacked
from tests.ui.test_inspector import facts
from workbench.ui import GraphView


def titles(view):
    return [box["title"] for box in view.scene["boxes"]]


def test_a_hit_inside_a_closed_group_opens_it():
    view = GraphView(stacked(6))
    assert "MatMul" not in titles(view)
    view.on_next_hit(1, "project_4")
    assert [node.name for node in view.nodes] == ["project_4"]
    assert view.opened == {"/layer.4"}
    assert view.highlight["keys"] == [f"n{view.selected}"]


def test_a_closed_group_stands_for_the_selection_inside_it():
    view = GraphView(stacked(6))
    view.select("project_1")
    view.opened = set()
    assert view.highlight["keys"] == ["/layer.1"]


def test_selecting_a_constant_lights_the_box_that_shows_it():
    graph = stacked(1)
    product = graph.node("project_0")
    assert GraphView(graph, selected=product.inputs[1].node).highlight["keys"] == [f"n{product.id}"]


def test_a_body_opens_and_its_boxes_select_their_owner():
    view = GraphView(branching())
    owner = view.graph.node("choose").id
    view.on_toggle(f"n{owner}")
    inner = [box for box in view.scene["boxes"] if box["title"] in ("Tanh", "Exp")]
    assert [box["node"] for box in inner] == [owner, owner]
    assert len({box["key"] for box in view.scene["boxes"]}) == len(view.scene["boxes"])


def test_neither_weights_nor_hidden_nodes_go_to_the_browser():
    def state_size(graph):
        state = GraphView(graph).get_state()
        return len(json.dumps({key: state[key] for key in state if not key.startswith("_")}))

    x = wb.parameter("x", "f32", (1, 1000))
    assert state_size(wb.Graph([x], [x @ np.ones((1000, 1000), "f4")])) < 3000
    assert state_size(stacked(500)) < 12_000


def test_the_still_is_a_small_picture():
    still = GraphView(wb.zoo.image_classifier()).still()
    assert len(still) < 40_000
    assert len(Image.open(io.BytesIO(still)).getcolors()) > 50


@pytest.mark.parametrize(
    ("act", "complaint"),
    [
        (lambda view: view.select("project_9"), "no node named 'project_9'"),
        (lambda view: setattr(view, "opened", {"/layr.1"}), "Did you mean '/layer.1'"),
        (lambda view: GraphView("model.onnx"), "got str"),
        (lambda view: GraphView(view.graph, colour="red"), "no option 'colour'"),
        (lambda view: GraphView(view.graph, theme="blue"), "'blue'"),
    ],
)
def test_bad_arguments(act, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        act(GraphView(stacked(2)))


def test_weights_that_are_also_inputs_are_drawn_as_weights():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 2] x, float[2, 4] w) => (float[1, 4] y)
        <float[2, 4] w = {1, 2, 3, 4, 5, 6, 7, 8}> { y = MatMul(x, w) }
    """)
    explorer = wb.explore(wb.load(model))
    assert titles(explorer.graph_view) == ["x", "MatMul", "y"]
    assert explorer.tree.totals().parameters == 8
    explorer.select("w")
    assert explorer.graph_view.highlight["keys"] == [f"n{explorer.graph_view.graph.node('y').id}"]
    explorer.select("y")
    assert facts(explorer.inspector, "Weights")["values"] == "[[1, 2, 3, 4], [5, 6, 7, 8]]"


def test_a_box_never_rounds_a_factor_to_a_whole_number():
    texts = {text[3] for box in GraphView(case("attrs")).scene["boxes"] for text in box["texts"]}
    assert {"1.000001", "123456", "alpha 0.9999999", str(2**62 + 5)} <= texts


def test_a_click_on_the_list_means_the_hits_that_it_showed():
    view = GraphView(stacked(3), query="tanh")
    shown = view.hit_list["query"]
    view.query = "relu"
    view.on_hit(1, shown)
    assert view.nodes[0].op.label == "Tanh"
