"""A saved model keeps all of its source that no pass has touched."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.onnx.fidelity import differences
from tests.onnx.models import afresh, assert_same, exported, floats, model, op_types, oracle
from workbench import ops
from workbench.formats.onnx import is_as_read, to_model, writer
from workbench.ir.tools import cut_subgraph

TEXT = """g (float[n,300] x, float[300] gain, bool flag) => (float[n,300] y, float[n,1,300] z)
    <float[n,300] scaled, float[n,300] summed> {
    ["/a/Mul"] scaled = Mul(x, gain)
    ["/a/Sum"] summed = Sum(scaled, first, second)
    ["/a/Call"] called = local.Bend<slope = 0.25>(summed)
    ["/b/Copy"] copied = Identity(called)
    ["/b/Norm"] normed = SimplifiedLayerNormalization<axis = -1, epsilon = 0.5>(copied, first)
    ["/b/Gelu"] bent = com.microsoft.BiasGelu(normed, second)
    ["/c/If"] y = If(flag) <
        then_branch = yes () => (float[n,300] out) {
            ["/c/Add"] t = Add(bent, inner) out = Relu(t)
        },
        else_branch = no () => (float[n,300] out) { t = Identity(bent) ["/c/Selu"] out = Selu(t) }>
    ["/d/Axes"] axes = Constant<value_ints = [1]>()
    ["/d/Unsqueeze"] z = Unsqueeze(bent, axes)
}
<domain: "local", opset_import: ["" : 16]>
Bend <slope> (p) => (q) { r = LeakyRelu<alpha: float = @slope>(p) q = Tanh(r) }
"""
INPUTS = [floats(2, 300), np.array(True)]


def nodes_of(graph):
    inner = [node for n in graph.node for a in n.attribute for node in nodes_of(a.g)]
    return [*graph.node, *inner]


@pytest.fixture
def source():
    """It has something in each field that can hold a note."""
    proto = model(TEXT, 16, ["local", "com.microsoft"])
    graph, then = proto.graph, proto.graph.node[6].attribute[0].g
    for name in ("gain", "first", "second"):
        graph.initializer.append(numpy_helper.from_array(floats(300), name))
    then.initializer.append(numpy_helper.from_array(floats(1, 300), "inner"))
    tensors = [
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
        *then.initializer,
    ]
    for number, part in enumerate([proto, graph, then, *nodes_of(graph), *tensors]):
        part.doc_string = f"About part {number}"
        part.metadata_props.add(key="number", value=str(number))
    graph.node[4].attribute[0].doc_string = "The last axis"
    graph.input[0].type.denotation = "TENSOR"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    note = graph.quantization_annotation.add(tensor_name="scaled")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="step")
    graph.initializer.append(numpy_helper.from_array(floats(1), "step"))  # which no node reads
    return proto


def through_wbg(item, folder):
    wb.save(item, folder / "graph.wbg")
    return wb.load(folder / "graph.wbg")


def test_with_no_passes_the_model_is_its_source(source, tmp_path):
    source.graph.initializer.append(numpy_helper.from_array(floats(500), "unused"))
    graph = wb.load(source)
    for each in (graph, through_wbg(graph, tmp_path)):
        assert is_as_read(each)
        wb.save(each, tmp_path / "saved.onnx")
        assert onnx.load(tmp_path / "saved.onnx") == to_model(each) == source


def test_written_node_by_node_it_is_its_source_too(source):
    assert differences(source, to_model(afresh(wb.load(source), keep_records=True))) == []


@pytest.mark.parametrize("is_stored", [False, True])
def test_what_no_pass_touched_is_kept(source, is_stored, tmp_path):
    graph = wb.optimize(wb.load(source), ["remove_no_ops"]).graph
    saved = to_model(through_wbg(graph, tmp_path) if is_stored else graph)
    del source.graph.node[3], source.graph.node[5].attribute[1].g.node[0]
    source.graph.node[3].input[0] = "called"
    source.graph.node[5].attribute[1].g.node[0].input[0] = "bent"
    assert differences(source, saved) == []


def test_after_the_default_passes_it_gives_the_same(source):
    saved = to_model(wb.optimize(wb.load(source)).graph)
    assert {"SimplifiedLayerNormalization", "BiasGelu", "Bend"} <= set(op_types(saved))
    assert_same(oracle(saved, INPUTS), oracle(source, INPUTS))


@pytest.mark.parametrize("is_changed", [False, True])
def test_external_weights_are_found_in_every_graph(source, is_changed, tmp_path, monkeypatch):
    expected = onnx.ModelProto.FromString(source.SerializeToString())
    onnx.save(source, tmp_path / "source.onnx", save_as_external_data=True, size_threshold=0)
    graph = wb.load(tmp_path / "source.onnx")
    graph = afresh(graph, keep_records=True) if is_changed else graph
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setattr(writer, "LARGEST_SINGLE_FILE", 100)
    wb.save(graph, tmp_path / "elsewhere" / "saved.onnx")
    assert (tmp_path / "elsewhere" / "saved.onnx").stat().st_size < expected.ByteSize() - 4000
    assert differences(expected, tmp_path / "elsewhere" / "saved.onnx") == []


def test_the_external_weights_of_an_opaque_body_are_saved(tmp_path):
    text = """g (float[300] x) => (float[300] y) {
        t = Identity(x)
        y = lab.Later<body = b () => (float[300] z) { z = Add(t, w) }>()
    }"""
    proto = model(text, domains=["lab"])
    proto.graph.node[1].attribute[0].g.initializer.append(numpy_helper.from_array(floats(300), "w"))
    onnx.save(proto, tmp_path / "source.onnx", save_as_external_data=True)
    (later,) = to_model(wb.optimize(wb.load(tmp_path / "source.onnx")).graph).graph.node
    body = later.attribute[0].g
    assert body.node[0].input == ["x", "w"]
    np.testing.assert_array_equal(numpy_helper.to_array(body.initializer[0]), floats(300))


def test_a_rewritten_node_keeps_the_names_and_notes_of_the_one_that_it_replaces():
    text = """g (float[3] x) => (float[3] y) {
        [gate] s = Sigmoid(x) [product] gated = Mul(x, s) [last] y = Neg(gated)
    }"""
    proto = model(text, 24)
    proto.graph.node[1].metadata_props.add(key="stack_trace", value="model.py:7")
    graph = wb.optimize(wb.load(proto)).graph
    assert graph.node("product").tensor_names == (("gated",),)
    assert [node.op_type for node in graph.node("product").source_nodes] == ["Sigmoid", "Mul"]
    swish, _ = exported(graph).graph.node
    assert (swish.op_type, swish.name, swish.output) == ("Swish", "product", ["gated"])
    assert swish.metadata_props == proto.graph.node[1].metadata_props
    assert [node.name for node in exported(graph, 17).graph.node] == ["gate", "product", "last"]


@pytest.mark.parametrize("inner, is_kept", [("Neg(p)", True), ("Identity(p)", False)])
def test_a_function_with_control_flow_stays_until_a_pass_touches_its_body(inner, is_kept, tmp_path):
    text = f"""g (float[3] x, bool c) => (float[3] y) {{ t = Identity(x) y = local.Pick(t, c) }}
    <domain: "local", opset_import: ["" : 17]>
    Pick (p, c) => (q) {{
        q = If(c) <
            then_branch = a () => (float[3] r) {{ s = {inner} r = Abs(s) }},
            else_branch = b () => (float[3] r) {{ r = Tanh(p) }}>
    }}"""
    proto, inputs = model(text, domains=["local"]), [floats(3), np.array(True)]
    saved = exported(through_wbg(wb.optimize(wb.load(proto), ["remove_no_ops"]), tmp_path))
    assert (op_types(saved), len(saved.functions)) == ((["Pick"], 1) if is_kept else (["If"], 0))
    assert_same(oracle(saved, inputs), oracle(proto, inputs))


def test_a_node_that_was_edited_is_not_written_as_it_came():
    graph = wb.load(model("g (float[3] x) => (float[3] y) { [act] y = Elu<alpha = 2.>(x) }"))
    module = wb.ir.Module(graph)
    with module.edit("steeper") as edit:
        edit.update(graph.node("act").id, op=ops.Elu(3.0))
    assert not is_as_read(module.snapshot())
    assert exported(module.snapshot()).graph.node[0].attribute[0].f == 3


@pytest.mark.parametrize("size", [3, 3000])
def test_new_data_for_a_weight_is_saved(size):
    proto = model(f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    proto.graph.initializer.append(numpy_helper.from_array(floats(size), "w"))
    graph, ones = wb.load(proto), np.ones(size, np.float32)
    module = wb.ir.Module(graph)
    with module.edit("train") as edit:
        edit.update(graph.node("w").id, op=wb.constant(ones).op)
    (weight,) = exported(module.snapshot()).graph.initializer
    assert (weight.name, weight.raw_data) == ("w", ones.tobytes())


def test_shapes_given_at_loading_are_declared(source):
    saved = to_model(wb.load(source, shapes={"x": (2, 300)}))
    infos = [saved.graph.input[0], *saved.graph.output, *saved.graph.value_info]
    assert {info.type.tensor_type.shape.dim[0].dim_value for info in infos} == {2}
    assert infos[0].type.tensor_type.shape.dim[0].denotation == "DATA_BATCH"
    assert op_types(saved) == op_types(source)
    assert_same(oracle(saved, INPUTS), oracle(source, INPUTS))


def test_a_part_that_is_cut_out_keeps_its_nodes_and_opset(source):
    part = cut_subgraph(wb.load(source), ["/b/Gelu"], ["/b/Copy"])
    saved = to_model(part)
    assert op_types(saved) == ["SimplifiedLayerNormalization", "BiasGelu"]
    assert saved.opset_import == [
        helper.make_opsetid("", 16),
        helper.make_opsetid("com.microsoft", 1),
    ]


def test_equal_weights_of_a_built_graph_stay_apart():
    x = wb.parameter("x", "f32", (3,))
    first, second = (wb.constant(np.zeros(3, np.float32), name=name) for name in "ab")
    saved = exported(wb.Graph([x], [ops.tanh(x + first) + second]))
    assert [tensor.name for tensor in saved.graph.initializer] == ["a", "b"]


def test_a_branch_is_not_taken_because_two_extents_have_one_name():
    text = """g (float[t] a, float[t] b) => (float[?] y) {
        m = Shape(a) n = Shape(b) same = Equal(m, n)
        y = If(same) <
            then_branch = yes () => (float[?] p) { p = Neg(a) },
            else_branch = no () => (float[?] q) { q = Abs(b) }>
    }"""
    proto, inputs = model(text), [floats(2), floats(3)]
    saved = exported(afresh(wb.optimize(wb.load(proto)).graph, keep_records=True))
    assert_same(oracle(saved, inputs), [abs(inputs[1])])
