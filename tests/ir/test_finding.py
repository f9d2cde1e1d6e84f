import numpy as np
import onnx
import pytest

import workbench as wb
from tests.ui.models import deeply_nested, exported
from workbench import ops
from workbench.ir import InputError
from workbench.ir.tools import cut_subgraph, replace_node
from workbench.ui.search import SearchIndex


@pytest.fixture(scope="module")
def graph():
    return exported()


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("/block/conv", "/block/conv"),
        ("/block/conv_output_0", "/block/conv"),
        ("right", "/block/split"),
        ("logits", "/block/narrow"),
        ("filters", "filters"),
        ("x", "x"),
        ("LayerNormalization", "/block/norm"),
        ("Cast", "/block/narrow"),
        ("Convert", "/block/narrow"),
        ("group=4", "/block/conv"),
        ("Conv kernel_shape = [3, 3]", "/block/conv"),
        ("epsilon=1e-5", "/block/norm"),
    ],
)
def test_the_names_that_other_tools_print(graph, key, name):
    assert graph.node(key).name == name


def test_an_op_that_several_nodes_have_is_no_name(graph):
    with pytest.raises(InputError, match="'Relu' fits 2 nodes.*'/block/relu', '/block/relu_1'"):
        graph.node("Relu")
    assert [node.name for node in graph.find_all("Relu")] == ["/block/relu", "/block/relu_1"]
    assert graph.find_all("group=3") == graph.find_all("") == []


def test_a_slip_in_a_tensors_name_gets_a_hint(graph):
    with pytest.raises(InputError, match="Did you mean '/block/conv_output_0'"):
        graph.node("/block/conv_output_1")


def test_a_tensors_name_is_that_output(graph, rng):
    assert (graph["left"].index, graph["right"].index, graph["/block/split"].index) == (0, 1, 0)
    hidden = rng.normal(size=(1, 4, 6, 6)).astype("f4")
    part = cut_subgraph(graph, ["right"], ["hidden"])
    np.testing.assert_array_equal(wb.compile(part, "interpreter")(hidden)[0], hidden[:, 2:])


def test_a_tensor_that_was_fused_away_finds_its_node_but_is_no_value(graph):
    compiled = wb.compile(graph, target="portable").trace.graph
    assert compiled.node("/block/conv_output_0").op.label == "Convolution+Relu"
    assert compiled["hidden"].node is compiled.node("/block/conv_output_0")
    with pytest.raises(InputError, match="no longer in the graph: it became part of Convolution"):
        compiled["/block/conv_output_0"]


def test_a_node_in_a_body_is_found_and_never_taken_for_the_outer_one_with_its_id():
    graph = deeply_nested()
    path = graph.path("size")
    assert (path.node.op.label, path.role, path.owner.role) == ("Abs", "body", "then_body")
    assert graph.node("size") is path.node
    inner = graph.node("squash")
    assert inner.id in graph.nodes and graph.node(inner) is inner
    for key in ("squash", inner):
        with pytest.raises(InputError, match="'squash' in the then_body of If"):
            graph[key]
        with pytest.raises(InputError, match="from outside that body"):
            replace_node(graph, key, ops.relu(graph["x"]))


def test_a_pin_takes_a_tensors_name_or_an_op(graph):
    pins = {"gap": "interpreter#2", "Relu": "interpreter#2"}
    backend = wb.runtime.create_backend("hybrid", backends="interpreter,interpreter", pins=pins)
    placed = backend.assign(graph)
    second = {
        graph.nodes[id].name for id, each in placed.items() if each.place is backend.places[1]
    }
    assert second == {"/block/relu", "/block/relu_1", "/block/sub"}


def test_a_constant_that_became_an_attribute_finds_its_reader():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[2] x) => (float[1, 2] y) {
            where = Constant<value = int64[1] {0}>()
            y = Unsqueeze(x, where)
        }
    """)
    graph = wb.load(model)
    assert graph.node("where") is graph.node("y") is SearchIndex(graph).find("where")[0].node
    with pytest.raises(InputError, match="became part of Unsqueeze"):
        graph["where"]
