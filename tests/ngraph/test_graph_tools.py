import numpy as np
import pytest

import workbench as wb
from tests.ngraph.cases import assert_same, run
from workbench import ops
from workbench.ir import tools, verify

X, Y = np.float32([1, -2, 3]), np.float32([4, 5, -6])


@pytest.fixture
def graph():
    return wb.parse("""
        x: f32[n]
        y: f32[n]
        total = Add(x, y)
        positive = Relu(total)
        wave = Sin(y)
        product = Multiply(positive, total)
        return product, wave
    """)


def names(items):
    return [item.name for item in items]


def test_a_plain_clone_is_the_same_graph(graph):
    assert wb.to_text(tools.clone(graph)) == wb.to_text(graph)


def test_a_clone_freezes_a_parameter_and_infers_again(graph):
    frozen = tools.clone(graph, {"y": Y})

    assert frozen.input_names == ("x",)
    assert frozen.output_types[0].shape == (3,)
    assert_same(run(frozen, X), [np.maximum(X + Y, 0) * (X + Y), np.sin(Y)])


def test_a_clone_takes_the_parameters_of_its_substitutes(graph):
    raw, gate = wb.parameter("raw", "u8", ("n",)), wb.parameter("gate", "f32", ("n",))
    changed = tools.clone(graph, {"x": raw.astype("f32") / 2, "positive": gate})

    assert changed.input_names == ("raw", "y", "gate")
    assert "Relu" not in changed.op_counts()
    assert_same(run(changed, np.uint8([2, 4, 6]), Y, X)[:1], [X * (np.float32([1, 2, 3]) + Y)])


def test_a_clone_refuses_substitutes_from_the_graph_itself(graph):
    with pytest.raises(wb.WorkbenchError, match="replace_node"):
        tools.clone(graph, {"positive": graph["total"] * 2})


def test_replacing_a_node_keeps_the_others_and_the_original(graph):
    before = wb.to_text(graph)
    changed = tools.replace_node(graph, "positive", ops.abs(graph["total"]))

    verify(changed)
    assert changed.op_counts() == {"Add": 1, "Abs": 1, "Sin": 1, "Multiply": 1}
    assert changed.node("product").id == graph.node("product").id
    assert_same(run(changed, X, Y)[:1], [abs(X + Y) * (X + Y)])
    assert wb.to_text(graph) == before


def test_a_replacement_may_wrap_the_node(graph):
    changed = tools.replace_node(graph, "wave", graph["wave"] * 2)
    assert_same(run(changed, X, Y)[1:], [2 * np.sin(Y)])


def test_bad_replacements_are_refused(graph):
    stranger = wb.parameter("z", "f32", ("n",))
    for old, new, complaint in [
        (graph.results[0], graph["x"], "is an output of the graph"),
        ("wave", [graph["x"], graph["y"]], "has 1 output, not 2"),
        ("wave", graph["x"].astype("i32"), "cannot replace"),
        ("wave", stranger + 1, "parameter that the graph lacks"),
        ("total", -graph["product"], "cycle"),
        ("wav", graph["x"], "Did you mean 'wave'"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=complaint):
            tools.replace_node(graph, old, new)


def test_control_dependencies_decide_the_order(graph):
    chosen = ["wave", "product", "total"]
    waiting = tools.add_control_dependency(graph, "total", after="wave")

    assert names(tools.topological_order(graph, chosen)) == ["total", "product", "wave"]
    assert names(tools.topological_order(waiting, chosen)) == ["wave", "total", "product"]
    assert names(tools.topological_order(waiting, chosen, control_dependencies=False))[0] == "total"
    assert tools.clone(waiting)["total"].call.after[0].name == "wave"
    assert not tools.remove_control_dependency(waiting, "total", after="wave").node("total").after
    with pytest.raises(wb.WorkbenchError, match="cycle"):
        tools.add_control_dependency(graph, "total", after="product")


def test_the_outputs_of_a_node_set(graph):
    assert names(tools.subgraph_outputs(graph, ["total", "positive"])) == ["total", "positive"]
    assert names(tools.subgraph_outputs(graph, ["total", "positive", "product"])) == ["product"]
    assert names(tools.subgraph_outputs(graph, ["total", "wave"], exclude=["total"])) == ["wave"]


def test_dead_readers_can_be_ignored():
    x = wb.parameter("x", "f32", (3,))
    inner = ops.exp(x, name="inner")
    graph = wb.Graph([x], [ops.sin(inner, name="outer")], keep=[ops.cos(inner)])
    members = ["inner", "outer"]

    assert names(tools.subgraph_outputs(graph, members)) == members
    assert names(tools.subgraph_outputs(graph, members, ignore_unused=True)) == ["outer"]


def test_cutting_out_a_subgraph(graph):
    middle = tools.cut_subgraph(graph, ["product"], inputs=["total"])
    head = tools.cut_subgraph(graph, ["wave", "positive"], inputs=["total"])

    assert (middle.input_names, middle.output_names) == (("total",), ("product",))
    assert_same(run(middle, X), [np.maximum(X, 0) * X])
    assert head.input_names == ("total", "y")
    assert_same(run(head, X, Y), [np.sin(Y), np.maximum(X, 0)])


def test_cutting_at_two_outputs_of_one_node():
    x = wb.parameter("x", "f32", (6,))
    left, right = ops.split(x, 2)
    graph = wb.Graph([x], [left - right])

    part = tools.cut_subgraph(graph, graph.outputs, inputs=graph.outputs[0].inputs)
    assert_same(run(part, X, Y), [X - Y])
