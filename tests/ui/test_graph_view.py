import io
import json

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.ui.models import branching, stacked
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
