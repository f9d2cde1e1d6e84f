import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.benchmarks.reducing import pairs_in
from tests.reduction.models import blocks, chain, graph_of, has, op_types, reduce_here
from workbench import ops
from workbench.formats.onnx import to_model


def run(graph, inputs):
    return wb.create_backend("interpreter").compile(graph).run(inputs)


def in_a_row(*pair, named=False):
    return lambda graph, inputs: pair in pairs_in(to_model(graph), named)


@pytest.mark.parametrize("pair", [("p0", "a0"), ("s3", "r3"), ("x3", "x4"), ("e5", "x6")])
def test_two_nodes_in_a_row_are_all_that_is_left(pair):
    small = reduce_here(wb.load(blocks()), in_a_row(*pair, named=True))
    assert [node.name for node in to_model(small.graph).graph.node] == [f"make_{x}" for x in pair]
    assert small.node_count == 2 and small.tries <= 35 and small.stopped is None


def test_the_saved_folder_is_an_onnx_test_with_the_sources_nodes(tmp_path):
    source = blocks()
    folder = reduce_here(wb.load(source), in_a_row("p2", "a2", named=True)).save(tmp_path / "bug")
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert list(model.graph.node) == list(source.graph.node[12:14])
    x, y = (onnx.load_tensor(folder / f"test_data_set_0/{end}_0.pb") for end in ("input", "output"))
    assert (x.name, y.name) == ("x2", "a2")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (actual,) = session.run(None, dict(np.load(folder / "inputs.npz")))
    np.testing.assert_allclose(actual, numpy_helper.to_array(y), atol=1e-6)


def test_a_cut_is_fed_with_what_reached_it_and_keeps_its_symbols(rng):
    x = rng.normal(size=(3, 8)).astype(np.float32)
    graph = chain("Neg", "Exp", "Sin", "Abs", shape="n, 8")
    small = reduce_here(graph, has("Sin"), [x], shrink_extents=False)
    np.testing.assert_allclose(small.inputs[0], np.exp(-x), rtol=1e-6)
    assert str(small.graph.parameters[0].type) == "f32[n, 8]"


def test_inputs_by_name_stay_by_name():
    def fails(graph, inputs):
        return list(inputs) == list(graph.input_names) and "Sin" in op_types(graph)

    small = reduce_here(chain("Neg", "Sin", "Abs"), fails, {"t0": np.ones((2, 8), np.float32)})
    assert small.inputs == {"t1": -1}


def test_nodes_far_apart_lose_all_between_them():
    small = reduce_here(chain("Neg", "Sin", *["Abs"] * 40, "Cos", "Neg"), has("Sin", "Cos"))
    assert sorted(op_types(small.graph)) == ["Cos", "Sin"] and small.tries <= 50


def test_a_gap_is_bridged_if_the_fault_needs_a_path():
    def fails(graph, inputs):
        behind_sin = set()
        for node in to_model(graph).graph.node:
            if node.op_type == "Cos" and node.input[0] in behind_sin:
                return True
            if node.op_type == "Sin" or node.input[0] in behind_sin:
                behind_sin.update(node.output)
        return False

    small = reduce_here(chain("Neg", "Sin", *["Abs", "Neg"] * 10, "Cos", "Neg"), fails)
    assert op_types(small.graph) == ["Sin", "Cos"] and len(small.inputs) == 1


def test_a_users_test_for_nan_ends_at_the_node_and_the_element_that_make_it():
    x = np.ones((16, 64), np.float32)
    x[11, 37] = -2
    graph = chain("Neg", "Neg", "Sqrt", "Exp", "Abs", "Sin", shape="16, 64")
    small = reduce_here(graph, lambda g, xs: any(np.isnan(y).any() for y in run(g, xs)), [x])
    assert op_types(small.graph) == ["Sqrt"] and small.inputs[0].tolist() == [[-2]]


def test_an_extent_that_the_fault_needs_stays_while_its_equals_shrink():
    def fails(graph, inputs):
        return "Gemm" in op_types(graph) and inputs[0].shape[-1] == 16

    small = reduce_here(wb.load(blocks(2)), fails, [np.ones((16, 16), np.float32)])
    assert small.inputs[0].shape == (1, 16) and small.graph.output_types[0].shape == (1, 1)


def test_a_reshape_and_a_table_shrink_with_their_operands():
    graph = graph_of(
        """m (int64[2, 10] ids) => (float[2, 4, 10, 6] y) {
            rows = Gather(table, ids)
            heads = Reshape(rows, shape)
            y = Transpose<perm = [0, 2, 1, 3]>(heads)
        }""",
        table=np.ones((100, 24), np.float32),
        shape=np.array([2, 10, 4, 6]),
    )
    small = reduce_here(graph, has("Gather", "Reshape", "Transpose"), [np.full((2, 10), 99)])
    assert [y.shape for y in run(small.graph, small.inputs)] == [(1, 1, 1, 1)]
    assert max(np.prod(x.dims) for x in to_model(small.graph).graph.initializer) <= 4


def test_a_convolution_keeps_the_window_that_its_attribute_states():
    graph = graph_of(
        """m (float[1, 4, 9, 9] x) => (float[1, 6, 9, 9] y) {
            y = Conv<kernel_shape = [3, 3], auto_pad = "SAME_UPPER">(x, w, b)
        }""",
        w=np.ones((6, 4, 3, 3), np.float32),
        b=np.ones(6, np.float32),
    )
    small = reduce_here(graph, has("Conv"))
    session = onnxruntime.InferenceSession(to_model(small.graph).SerializeToString())
    assert session.run(None, {"x": small.inputs[0]})[0].shape == (1, 1, 1, 1)


def test_one_of_several_outputs_is_left():
    graph = graph_of("""m (float[6] x) => (float[2] a, float[2] b, float[2] y) {
        a, b, c = Split(x)
        y = Neg(c)
    }""")
    small = reduce_here(graph, has("Split"))
    assert op_types(small.graph) == ["Split"] and len(small.graph.results) == 1


def test_a_graph_built_by_hand_is_reduced():
    x = wb.parameter("x", "f32", (4, 4))
    graph = wb.Graph([x], [ops.tanh(ops.exp(x + 1) @ x) * 2])
    small = reduce_here(graph, lambda graph, inputs: "MatMul" in graph.op_counts())
    assert small.graph.op_counts() == {"MatMul": 1}


def test_the_values_behind_an_op_that_nothing_runs_are_made_up_and_that_is_said(tmp_path):
    graph = chain("Neg", "vendor.Secret", "Abs", "Sin", "Neg")
    small = reduce_here(graph, has("Sin"))
    assert op_types(small.graph) == ["Sin"] and "Nothing could run Secret" in str(small)

    folder = reduce_here(graph, has("Secret")).save(tmp_path)
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Secret"]
    assert [path.name for path in (folder / "test_data_set_0").iterdir()] == ["input_0.pb"]


def test_a_peer_records_the_values_of_an_op_that_only_it_knows():
    model = blocks(1)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.node[1].op_type, model.graph.node[1].domain = "Inverse", "com.microsoft"
    x = np.random.default_rng(1).normal(size=(16, 16)).astype(np.float32)
    small = reduce_here(wb.load(model), has("Softmax"), [x], shrink_extents=False)
    w, b = map(numpy_helper.to_array, model.graph.initializer)
    np.testing.assert_allclose(small.inputs[0], np.linalg.inv(x @ w.T + b), atol=1e-2)
    assert not small.made_up


LOOP = """m (float[4] x) => (float[4] y) {
    start = Neg(x)
    end = Loop(count, "", start) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t) {
        on = Identity(go)
        lower = Sub(s, one)
        root = Sqrt(lower)
        bent = Sin(root)
        none = Mul(bent, zero)
        t = Add(lower, none)
    }>
    y = Abs(end)
}"""


def loop():
    return graph_of(LOOP, count=np.array(9), one=np.float32([1]), zero=np.float32([0]))


def test_a_fault_in_a_late_iteration_is_lifted_out_of_its_loop():
    small = reduce_here(loop(), wb.reduction.gives_nan(), [np.float32([-20, -4.5, -20, -20])])
    assert op_types(small.graph) == ["Sqrt"] and small.inputs[0].tolist() == [-0.5]


def test_a_loop_that_the_fault_needs_keeps_little_of_its_body():
    small = reduce_here(loop(), has("Loop", "Sin"), [np.float32([-20] * 4)])
    assert [op for op in op_types(small.graph) if op != "Identity"] == ["Loop", "Sin"]
    onnx.checker.check_model(to_model(small.graph), full_check=True)


@pytest.mark.parametrize("wanted", [["Sin"], ["Cos"], ["If", "Cos"]])
def test_either_branch_of_an_if_is_searched(wanted):
    graph = graph_of("""m (float[4] x, bool c) => (float[4] y) {
        y = If(c) <
            then_branch = a () => (float[4] a2) { a1 = Neg(x)  a2 = Sin(a1) },
            else_branch = b () => (float[4] b2) { b1 = Cos(x)  b2 = Abs(b1) }
        >
    }""")
    small = reduce_here(graph, has(*wanted), [np.ones(4, np.float32), np.array(True)])
    assert [op for op in op_types(small.graph) if op != "Identity"] == wanted


def test_a_scan_is_searched():
    graph = graph_of("""m (float[2] s, float[5, 2] x) => (float[2] y) {
        y = Scan(s, x) <num_scan_inputs = 1, body = b (float[2] sum, float[2] row) => (float[2] t) {
            log = Log(row)
            t = Add(sum, log)
        }>
    }""")
    x = np.ones((5, 2), np.float32)
    x[3, 1] = -3
    small = reduce_here(graph, wb.reduction.gives_nan(), [np.zeros(2, np.float32), x])
    assert op_types(small.graph) == ["Log"] and small.inputs[0].tolist() == [-3]
