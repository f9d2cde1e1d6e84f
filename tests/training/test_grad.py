"""`wb.grad` and `wb.split_gradient` as a user meets them, against derivatives worked by hand."""

import numpy as np
import pytest

import workbench as wb
from workbench import ops

W = np.float32([[1, 2], [3, 4], [5, 6]])
X = np.float32([[1, 0, 2], [0, 1, 1]])


def run(graph, *inputs):
    return wb.compile(graph, "interpreter")(*inputs)


@pytest.fixture
def layer():
    x, w = wb.parameter("x", "f32", ("n", 3)), wb.constant(W, name="w")
    y = ops.matmul(x, w, name="product")
    return wb.Graph([x], {"square": ops.multiply(y, y, name="squared"), "y": y})


def test_for_inputs_weights_and_inner_nodes(layer):
    graph = wb.grad(layer, ["w", "x", "product"])
    assert (graph.input_names, graph.output_names) == (("x",), ("w.grad", "x.grad", "product.grad"))
    dy = 2 * X @ W
    for result, expected in zip(run(graph, X), (X.T @ dy, dy @ W.T, dy), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_seeds_for_several_outputs(layer):
    graph = wb.grad(layer, "w", seeds={"square": [1, 0], "y": None})
    seed = np.float32([[1, 2], [3, 4]])
    assert graph.input_names == ("x", "y.seed")
    np.testing.assert_array_equal(run(graph, X, seed)[0], X.T @ (2 * X @ W * [1, 0] + seed))


def test_gradient_nodes_come_from_their_forward_nodes(layer):
    graph = wb.grad(layer, "w")
    backward = [node for node in graph.order if node.scope.startswith("backward")]
    assert graph.outputs[0].node.origins == ("product",)
    assert {node.origins for node in backward} == {("product",), ("squared",)}
    assert graph.node("product").id == layer.node("product").id


def test_an_imported_graph_with_a_function_op(tmp_path):
    from onnx import parser

    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        g (float[2] x) => (float[2] y) <float[2] w = {1, -3}> { p = Mul(x, w)  y = Softsign(p) }
    """)
    wb.save(wb.grad(wb.load(model), ["w"]), tmp_path / "gradient.onnx")
    np.testing.assert_allclose(run(wb.load(tmp_path / "gradient.onnx"), [1, 1])[0], [1 / 4, 1 / 16])


def test_a_stopped_or_absent_path_gives_zeros():
    x, unused = wb.parameter("x", "f32", (2,)), wb.parameter("unused", "f32", (3,))
    graph = wb.grad(wb.Graph([x, unused], [x * ops.stop_gradient(x)]), [x, unused])
    assert [g.tolist() for g in run(graph, [2, 3], [0, 0, 0])] == [[2, 3], [0, 0, 0]]


class WithoutGradient(ops.Op):
    def infer(self, x):
        return x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + WithoutGradient()(x, name="odd"), "WithoutGradient node 'odd'"),
        (lambda x: ops.argmax(x).astype("f32"), "only through ArgMax"),
        (
            lambda x: x + ops.Dequantize("f32")(ops.Quantize("i8")(x, 0.1), wb.constant(0.1)),
            "Dequantize",
        ),
        (lambda x: x + ops.DynamicQuantize()(x)[0].astype("f32"), "Convert.*quantized"),
        (lambda x: ops.loop(lambda i, going, y: [going, y * y], 2, [x])[0], "Loop"),
        (lambda x: x > 0, "'output' is bool"),
    ],
)
def test_no_gradient_is_never_zero_in_silence(build, message):
    x = wb.parameter("x", "f32", (2,))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.grad(wb.Graph([x], [build(x)]), ["x"])


def test_an_op_with_no_gradient_off_the_path_does_no_harm():
    x, w = wb.parameter("x", "f32", (2,)), wb.parameter("w", "f32", (2,))
    assert (
        wb.grad(wb.Graph([x, w], [WithoutGradient()(x) * w]), ["w"]).op_counts()["WithoutGradient"]
        == 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["ww"],), "Did you mean 'w'"),
        ((["w", "w"],), "twice"),
        (([],), "No input or weight"),
        (("w", {"z": 1}), "no output 'z'"),
        (("w", {"y": [1, 2, 3]}), "do not broadcast"),
    ],
)
def test_wrong_arguments_are_named(layer, arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.grad(layer, *arguments)


def test_a_row_of_attention_that_is_all_masked_adds_nothing():
    q, k, v = (wb.parameter(name, "f32", (2, 3)) for name in "qkv")
    y = ops.Attention(zero_nan_weights=True)(q, k, v, [[-np.inf, -np.inf], [0, -np.inf]])
    for_q, for_k, for_v = run(wb.grad(wb.Graph([q, k, v], [y]), ["q", "k", "v"]), X, X, X)
    assert not for_q.any() and not for_k.any()
    assert for_v.tolist() == [[1, 1, 1], [0, 0, 0]]


def test_a_softmax_row_that_is_replaced_for_being_nan_adds_nothing():
    """As exporters write attention. A row that is NaN and still in use keeps its NaN."""
    x = wb.parameter("x", "f32", (2, 2))
    weights = ops.softmax(x + np.float32([[-np.inf, -np.inf], [0, 0]]))
    guarded = ops.select(ops.is_nan(weights), 0, weights)
    zeros = np.zeros((2, 2), np.float32)
    for y, first_row in ((guarded, [0, 0]), (weights, [np.nan, np.nan])):
        (for_x,) = run(wb.grad(wb.Graph([x], [y * [1, 0]]), ["x"]), zeros)
        np.testing.assert_array_equal(for_x, [first_row, [0.25, -0.25]])


def scaled_rows():
    """w * (w * sum(x)) if x[0] is positive, else w * sum(x): w lies in three graphs."""
    x, w = wb.parameter("x", "f32", (3,)), wb.constant([2.0], name="w")

    def scanned(rows):
        return ops.scan(lambda total, row: total + row * w, [wb.constant([0.0])], [rows])

    (inner,) = ops.if_else(x[0] > 0, scanned, lambda rows: rows.sum(0, True), x)
    return wb.Graph([x], [(inner * w).sum()]), w


@pytest.mark.parametrize("ending", [None, ".wbg", ".onnx"])
def test_a_weight_in_a_body_gets_its_whole_gradient(ending, tmp_path):
    graph, w = scaled_rows()
    if ending:
        wb.save(graph, tmp_path / f"saved{ending}")
        graph, w = wb.load(tmp_path / f"saved{ending}"), "w"
    backward = wb.grad(graph, [w])
    assert run(backward, [1, 2, 3])[0].tolist() == [2 * 2 * 6]
    assert run(backward, [-1, 2, 3])[0].tolist() == [4]


def test_a_weight_that_only_a_body_holds_is_trained():
    x, w = wb.parameter("x", "f32", (3, 1)), wb.constant([2.0], name="w")
    (total,) = ops.scan(lambda total, row: total + row * w, [x[0] * 0], [x])
    model = wb.Graph([x], [total.sum()])
    trainer = wb.training.Trainer(model, wb.training.SGD(0.5), backend="interpreter")
    assert trainer.step([[1], [2], [3]]) == 12
    assert run(trainer.trained(model), [[1], [1], [1]])[0] == 3 * (2 - 0.5 * 6)


def test_repeated_names_are_told_apart_by_scope():
    graph = wb.zoo.image_classifier(size=16)
    with pytest.raises(wb.WorkbenchError, match="constants are named 'filters'.*'stem/filters#1'"):
        wb.grad(graph, ["filters"])
    assert wb.grad(graph, ["stem/filters#1"]).output_types[0].shape == (32, 3, 3, 3)


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_the_split_graphs_share_only_what_the_backward_one_reads(backend):
    x = wb.parameter("x", "f32", ("n", 3))
    hidden = ops.tanh(
        ops.matmul(ops.exp(x, name="grown"), wb.constant(W / 20, name="w")), name="hidden"
    )
    forward, backward, saved = wb.split_gradient(wb.Graph([x], [(hidden + 1).sum(0)]), ["w"])
    tensors = [y.name for y in forward.outputs[1:] if y.dtype.is_float]
    assert sorted(tensors) == ["grown", "hidden"]
    assert backward.input_names == ("output.seed", *saved)
    assert not {"Exp", "Tanh"} & backward.op_counts().keys()

    y, *values = wb.compile(forward, backend)(X)
    (gradient,) = wb.compile(backward, backend)([1, 2], *values)
    activations = np.tanh(np.exp(X) @ W / 20)
    np.testing.assert_allclose(y, (activations + 1).sum(0), rtol=1e-5)
    np.testing.assert_allclose(gradient, np.exp(X).T @ ((1 - activations**2) * [1, 2]), rtol=1e-4)
