import ast

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.ui.models import branching, case, exported, stacked
from tests.ui.test_view import wait_until_idle
from workbench import ops
from workbench.ir import Constant, FormatError, LazyTensor, TensorType
from workbench.ui import Inspector
from workbench.ui.node_view import Pick


def rows(inspector, title):
    (found,) = (each for each in inspector.details["sections"] if each["title"] == title)
    return found["rows"]


def facts(inspector, title):
    return {row["label"]: row["value"] for row in rows(inspector, title)}


@pytest.fixture(scope="module")
def graph():
    x = wb.parameter("x", "f32", (1, 4, 8, 8))
    filters, ones = np.arange(144, dtype="f4").reshape(4, 4, 3, 3), np.ones(4, "f4")
    y = ops.Convolution(strides=(2, 2))(x, filters, name="conv")
    y = ops.BatchNorm()(y, ones * 2, ones, ones, ones, name="norm")
    return wb.Graph([x], [ops.Relu()(y, name="relu")])


def test_attributes_types_cost_and_weights(graph):
    inspector = Inspector(graph)
    inspector.select("conv")
    assert facts(inspector, "Attributes")["strides"] == "[2, 2]"
    assert facts(inspector, "Inputs") == {"x": "f32[1, 4, 8, 8]", "filters": "f32[4, 4, 3, 3]"}
    assert facts(inspector, "Cost")["modelled"].startswith("2.59 kFLOP")  # 2 * 36 outputs * 36 taps
    assert facts(inspector, "Weights")["mean"].startswith("71.5")


def test_values_come_from_the_users_inputs():
    graph = wb.parse("x: f32[4]\ny = Log(x)")
    inspector = Inspector(graph, inputs=[np.array([-1, 0, 1, 1], "f4")], selected=1)
    inspector.compute_values()
    found = facts(inspector, "Values")
    assert (found["NaN"], found["infinite"], found["zeros"]) == ("1 of 4", "1 of 4", "2 of 4")


def test_a_kernel_leads_back_to_its_source_nodes_and_rewrites(graph):
    executable = wb.compile(graph, target="portable")
    inspector = Inspector(executable, selected=executable.kernels[-1].node.id)
    assert {"conv", "norm", "relu"} <= {row["note"] for row in rows(inspector, "Source nodes")}
    steps = [executable.trace.steps[row["step"]] for row in rows(inspector, "Rewrites")]
    assert any(graph.node("norm").id in [node.id for node in step.removed] for step in steps)
    inspector.selected = graph.node("norm").id
    assert inspector.details["name"] == "norm"
    assert executable.kernels[-1].name in facts(inspector, "Kernel")


def test_why_not_fused():
    x, ones = wb.parameter("x", "f32", (1, 2, 4, 4)), np.ones(2, "f4")
    y = ops.convolution(x, np.ones((2, 2, 1, 1), "f4"))
    graph = wb.Graph([x], [ops.BatchNorm()(y, ones * 2, ones, ones, ones, name="norm"), y])
    trace = wb.optimize(graph)
    (shown,) = rows(Inspector(trace, selected=graph.node("norm").id), "Why not fused?")
    (miss,) = wb.why_not(trace, "norm")
    assert (shown["label"], shown["note"]) == ("fold_batch_norm", miss.reason)


def test_a_click_does_not_run_the_passes_unasked(monkeypatch):
    inspector = Inspector(stacked(2))
    with monkeypatch.context() as patch:
        patch.setattr("workbench.passes.optimize", None)
        inspector.select("project_0")
    assert rows(inspector, "Why not fused?") == []
    inspector.on_explain()
    wait_until_idle(inspector)
    assert rows(inspector, "Why not fused?")


def test_a_group_and_a_node_in_a_body():
    inspector = Inspector(stacked(6))
    inspector.inspect(Pick(inspector.graph, "/layer.2"))
    assert facts(inspector, "Totals") == {"nodes": "10", "weights": "64 (256 B)"}
    inspector = Inspector(branching())
    inspector.inspect(Pick(inspector.graph, f"n{inspector.graph.node('choose').id}:1:n1"))
    assert (inspector.details["title"], rows(inspector, "Inside")[0]["note"]) == ("Exp", "choose")


def test_a_compiled_gradient_leads_to_its_forward_node_and_not_the_other_way(graph):
    step = wb.grad(graph, ["x"])
    gradient = next(node for node in step.order if node.name.startswith("conv.grad"))
    trace = wb.compile(step, target="portable").trace
    inspector = Inspector(trace, selected=gradient.id)
    made = inspector.nodes
    inspector.select(made[0])
    assert "conv" in [row["note"] for row in rows(inspector, "Gradient of")]
    assert all(".grad." in row["note"] for row in rows(inspector, "Source nodes"))
    inspector.selected = step.node("conv").id
    assert inspector.nodes and set(inspector.nodes).isdisjoint(made)


def test_the_overview_names_where_infinity_arises_not_where_it_goes():
    graph = wb.parse("x: f32[2]\na = Relu(x)\nb = Log(a)\nc = Negative(b)")
    inspector = Inspector(graph, inputs=[np.array([-1, 1], "f4")])
    inspector.compute_values()
    assert [row["note"] for row in rows(inspector, "Infinity arises at")] == ["b"]


def test_short_constants_are_written_out_and_the_files_producer_is_named():
    x = wb.parameter("x", "f32", (8,))
    graph = wb.Graph([x], [x * wb.constant(np.arange(8), "f32", "ramp")])
    inspector = Inspector(graph, selected=graph.node("ramp").id)
    assert facts(inspector, "Values")["values"] == "[0, 1, 2, 3, 4, 5, 6, 7]"
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17], producer_name: "mill">'
        "g (float[2] x) => (float[2] y) { y = Relu(x) }"
    )
    found = facts(Inspector(wb.load(model)), "Metadata")
    assert (found["producer_name"], found["opsets"]) == ("mill", "17")


def test_constants_and_attributes_lose_no_digit():
    inspector = Inspector(case("attrs"))
    for name, text in (("k", "1.000001"), ("k2", "123456"), ("big", str(2**62 + 5))):
        inspector.select(name)
        assert facts(inspector, "Values") == {"value": text}
        (user,) = inspector.graph.users(inspector.nodes[0].outputs[0])
        inspector.select(user)
        assert rows(inspector, "Inputs")[1]["detail"] == f"= {text}"
    inspector.select("lr")
    assert facts(inspector, "Attributes") == {"alpha": "0.9999999"}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "f8e4m3fn"])
def test_a_written_constant_reads_back_as_itself(dtype, rng):
    data = wb.constant(rng.normal(size=(4, 8)), dtype, "w")
    inspector = Inspector(wb.Graph([], [data]), selected=0)
    written = np.array(ast.literal_eval(facts(inspector, "Values")["values"]))
    np.testing.assert_array_equal(written.astype(data.dtype.numpy), data.op.tensor.array)


def test_the_mean_is_of_every_channel():
    pixels = np.tile(np.array([1, 100, 200], "f4"), (1, 384, 384, 1))
    inspector = Inspector(case("rgb"), inputs=[pixels])
    inspector.compute_values()
    inspector.select("relu")
    assert facts(inspector, "Values")["mean"] == "100 ± 81.2"


def test_the_files_own_names_are_shown():
    inspector = Inspector(exported())
    inspector.select("group=4")
    in_file = {"op": "Conv", "group": "4", "kernel_shape": "[3, 3]"}
    assert facts(inspector, "In the ONNX file") == in_file
    inspector.select("right")
    tensors = [row["value"] for row in rows(inspector, "Outputs") if row["label"] == "tensor"]
    assert tensors == ["left", "right"]
    inspector.select("Relu")
    assert inspector.details["name"] == "/block/relu"


def test_weights_that_cannot_be_read_do_not_break_the_page():
    def read():
        raise FormatError("model.onnx has been overwritten.")

    x = wb.parameter("x", "f32", (1, 60))
    lost = Constant(LazyTensor(TensorType.of("f32", (60, 60)), read))()
    inspector = Inspector(wb.Graph([x], [ops.MatMul()(x, lost, name="product")]))
    inspector.select("product")
    assert rows(inspector, "Weights")[0]["note"] == "model.onnx has been overwritten."
    assert facts(inspector, "Inputs")
