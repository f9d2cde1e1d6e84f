import numpy as np
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.onnx.models import assert_same, exported, floats, model, op_types, oracle
from tests.support import interpret
from workbench import ops

UNKNOWN = model(
    """g (float[3] x) => (float[3] y) {
        same = Identity(x)
        a, "", b = lab.Blend<ratio=0.5, names=["p", "q"], table=float[2]{1, 2}>(same, "", x)
        c = lab.Wobble<gain=3.0, flip=1>(b)
        d = Softmax(c)
        y = Add(a, d)
    }""",
    domains=["lab"],
)


@pytest.fixture(autouse=True)
def forget_new_ops(monkeypatch):
    monkeypatch.setattr(ops.Op, "registry", dict(ops.Op.registry))


def test_unknown_ops_survive_passes_and_every_save(tmp_path):
    wb.save(wb.optimize(wb.load(UNKNOWN)), tmp_path / "kept.wbg")
    saved = exported(wb.load(tmp_path / "kept.wbg"))
    assert op_types(saved) == ["Blend", "Wobble", "Softmax", "Add"]
    before, after = UNKNOWN.graph.node[1], saved.graph.node[0]
    ratio, names, table = after.attribute
    assert (ratio, names) == tuple(before.attribute[:2])
    assert numpy_helper.to_array(table.t).tolist() == [1, 2]
    assert (after.domain, after.input, after.output[1]) == ("lab", ["x", "", "x"], "")
    wb.draw(wb.load(UNKNOWN), tmp_path / "picture.svg")
    assert "Wobble" in (tmp_path / "picture.svg").read_text()


def test_running_lists_all_unknown_ops_in_one_error():
    with pytest.raises(wb.WorkbenchError, match="Blend.*Wobble"):
        wb.compile(wb.load(UNKNOWN), "interpreter")


def test_an_unknown_op_keeps_its_subgraph_and_what_that_reads():
    text = """g (float[3] x) => (float[3] y) {
        t = Relu(x)
        y = lab.Later<body = b () => (float[3] z) { z = Neg(t) }>()
    }"""
    relu, later = exported(wb.optimize(wb.load(model(text, domains=["lab"]))).graph).graph.node
    assert later.attribute[0].g.node[0].input == relu.output


def test_control_flow_that_stays_opaque_is_converted_to_the_saved_opset():
    text = """g (bool c, float[2] x) => (float[?,?] y) {
        t = Neg(x)
        s = If(c) <
            then_branch = a () => (seq(float[1,2]) p) {
                u = Unsqueeze<axes=[0]>(t) p = SequenceConstruct(u, u)
            },
            else_branch = b () => (seq(float[1,2]) q) { q = SequenceEmpty() }>
        y = ConcatFromSequence<axis=0>(s)
    }"""
    proto, inputs = model(text, 12), [np.array(True), floats(2)]
    assert_same(oracle(exported(wb.load(proto), 17), inputs), [-np.stack([inputs[1]] * 2)])


def test_an_attribute_that_we_do_not_know_is_never_ignored():
    graph = wb.load(model("g (float[3] x) => (float[3] y) { y = Exp<base=2.>(x) }"))
    assert isinstance(graph.outputs[0].op, ops.Opaque)


def test_strings_and_sequences_pass_through():
    text = """g (string[2] s, float[4] x) => (string[2] t, seq(float[?]) parts)
        <string[2] end = {"a", "b"}> { t = StringConcat(s, end) parts = SplitToSequence(x) }"""
    inputs = [np.array(["1", "2"], object), np.arange(4, dtype=np.float32)]
    joined, parts = oracle(exported(wb.load(model(text, 20))), inputs)
    assert (joined.tolist(), np.array(parts).tolist()) == (["1a", "2b"], [[0], [1], [2], [3]])


WOBBLE = model(
    "g (float[3] x) => (float[3] y) { y = lab.Wobble<gain=3.0, flip=1>(x) }", domains=["lab"]
)


def test_a_class_of_the_same_name_defines_the_op():
    class Wobble(ops.Op):
        gain: float
        flip: bool = False

        def infer(self, x):
            return x

        def evaluate(self, x):
            return x[:: -1 if self.flip else 1] * self.gain

    graph, x = wb.load(WOBBLE), floats(3)
    assert graph.outputs[0].op == Wobble(3.0, True)
    assert_same(interpret(graph, [x]), [x[::-1] * 3])
    (node,) = exported(graph).graph.node
    assert (node.domain, node.op_type, len(node.attribute)) == ("lab", "Wobble", 2)


def test_a_custom_op_may_have_the_name_of_one_of_ours():
    class Steep(ops.FusedOp):
        onnx_name = "Sigmoid"

        def decompose(self, x):
            return ops.sigmoid(x * 4)

    text = "g (float[3] x) => (float[3] y) { t = lab.Sigmoid(x) y = Sigmoid(t) }"
    graph = wb.load(model(text, domains=["lab"]))
    assert graph.op_counts() == {"Steep": 1, "Sigmoid": 1}
    nodes = exported(graph).graph.node
    assert [(node.domain, node.op_type) for node in nodes] == [("lab", "Sigmoid"), ("", "Sigmoid")]


def test_a_class_that_does_not_fit_is_named():
    class Wobble(ops.Op):
        pass

    with pytest.raises(wb.WorkbenchError, match="Wobble cannot take its attributes"):
        wb.load(WOBBLE)


def test_a_fused_op_of_the_user_saves_as_its_parts():
    class Bump(ops.FusedOp):
        def decompose(self, x):
            return ops.exp(-x * x)

    x, data = wb.parameter("x", "f32", (3,)), floats(3)
    saved = exported(wb.Graph([x], [Bump()(x)]))
    assert op_types(saved) == ["Neg", "Mul", "Exp"]
    assert_same(oracle(saved, [data]), [np.exp(-data * data)])
