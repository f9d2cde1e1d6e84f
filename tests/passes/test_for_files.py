"""What the default passes keep for a model that is saved or trained, and leave to a backend."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.passes.support import (
    in_onnx_runtime,
    onnx_model,
    onnx_runtime_ops,
    ops_of,
    recorded_case,
    specialized,
    weights,
)
from tests.passes.test_fusions import graph_of
from tests.support import DATA
from workbench import ops
from workbench.backends.peers import import_peer
from workbench.ir import Constant, Tensor


def saved_bytes(item, folder):
    wb.save(item, folder / "sized.onnx")
    return (folder / "sized.onnx").stat().st_size


def constant_names(trace):
    return {node.name for node in trace.graph.order if isinstance(node.op, Constant)}


@pytest.mark.parametrize("name", ["branch_weights_twice", "weights_widened", "qdq_conv_slower"])
def test_the_saved_file_is_right_and_no_larger(name, tmp_path):
    graph, inputs, (expected,) = recorded_case(name)
    trace = wb.optimize(graph)
    size = (DATA / "pass_cases" / f"{name}.onnx").stat().st_size
    assert saved_bytes(trace, tmp_path) <= 1.02 * size + 200  # the producer, and names of nodes
    np.testing.assert_allclose(in_onnx_runtime(trace, inputs, tmp_path)[0], expected, 1e-4, 1e-4)


def many_small_fills(x):
    for seed in range(20):
        x = x * ops.tile(wb.constant(weights(8, seed=seed)), [128])
    return x


def shared_by_two_scales(x):
    w = wb.constant(weights(1024, 16))
    return ops.tanh(x @ w * weights(16)) + ops.exp(x @ w * weights(16, seed=1))


def read_both_ways(x):
    w = wb.constant(weights(1024, 16))
    return ops.tanh(x @ w) @ abs(w).T


@pytest.mark.parametrize("build", [many_small_fills, shared_by_two_scales, read_both_ways])
def test_growth_is_counted_over_the_whole_model(build, tmp_path):
    graph = graph_of(build, (2, 1024))
    assert saved_bytes(wb.optimize(graph), tmp_path) <= 1.02 * saved_bytes(graph, tmp_path)


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(x, w) y = Mul(p, two)",
        "t = Transpose(w) y = MatMul(x, t)",
        """f = Cast<to = 9>(two) y = If<then_branch = t () => (float[?, ?] p) { p = MatMul(x, w) },
           else_branch = e () => (float[?, ?] q) { q = Exp(x) }>(f)""",
    ],
)
def test_sparse_weights_stay_sparse(nodes, tmp_path):
    model = onnx_model(f"g (float[1, 500] x) => (float[?, ?] y) {{ {nodes} }}", two=np.float32(2))
    values, places = (
        numpy_helper.from_array(weights(2), "w"),
        numpy_helper.from_array(np.array([3, 1200])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [500, 500]))
    trace, inputs = wb.optimize(wb.load(model)), [weights(1, 500)]
    assert saved_bytes(trace, tmp_path) < 2 * model.ByteSize()
    got, wanted = (in_onnx_runtime(each, inputs, tmp_path)[0] for each in (trace, model))
    np.testing.assert_allclose(got, wanted, 1e-6)


def test_a_rotary_embedding_keeps_the_form_that_openvino_fuses(tmp_path):
    def build(q, k, angles):
        cosines, sines = (ops.unsqueeze(f(angles), 1) for f in (ops.cos, ops.sin))
        heads = (x.transpose(0, 2, 1, 3) for x in (q, k))
        return [x * cosines + ops.concat([-x[..., 4:], x[..., :4]], -1) * sines for x in heads]

    wb.save(wb.optimize(graph_of(build, *[(2, "t", 3, 8)] * 2, (1, "t", 8))), tmp_path / "m.onnx")
    compiled = import_peer("openvino").Core().compile_model(tmp_path / "m.onnx", "CPU")
    layers = compiled.get_runtime_model().get_ordered_ops()
    assert [each.get_rt_info()["layerType"].astype(str) for each in layers].count("RoPE") == 2


def test_no_transpose_sinks_into_a_form_that_openvino_cannot_compile():
    w, bias, x = weights(6, 6), weights(4), weights(2, 4, 6, 6)
    graph = graph_of(lambda x: ops.relu(x @ w).transpose(0, 2, 3, 1) + bias, ("n", 4, 6, 6))
    (y,) = wb.compile(graph, "openvino")(x)
    np.testing.assert_allclose(y, np.maximum(x @ w, 0).transpose(0, 2, 3, 1) + bias, 1e-5, 1e-6)


def test_the_backend_folds_what_the_file_should_not_hold():
    graph, _, _ = recorded_case("weights_widened")
    trace = wb.optimize(graph)
    cast = next(node for node in trace.graph.order if isinstance(node.op, ops.Convert))
    assert "bytes to the file" in repr(wb.why_not(trace, cast))
    assert "Convert" not in ops_of(specialized(trace))


def test_a_quantized_model_keeps_the_form_that_engines_fuse(tmp_path):
    graph, inputs, _ = recorded_case("qdq_conv_slower")
    trace = wb.optimize(graph)
    fused = onnx_runtime_ops(trace, inputs, tmp_path)
    assert fused["QLinearConv"] == ops_of(graph)["Convolution"]
    rules = {step.rule for step in wb.compile(trace).trace.steps}
    assert "convolve_as_integers" in rules


def three_products(x):
    return [ops.rms_norm(x @ weights(8, 4, seed=seed), weights(4)) for seed in range(3)]


def test_products_are_merged_for_the_backend_only_and_not_if_skipped():
    graph = graph_of(three_products, (2, 8))
    assert ops_of(wb.optimize(graph))["MatMul"] == 3
    assert ops_of(specialized(wb.optimize(graph)))["MatMul"] == 1
    for name in ("merge_products", "merge_sibling_products"):
        assert ops_of(specialized(wb.optimize(graph, skip=name)))["MatMul"] == 3
    assert not any(
        s.pass_name == "specialize" for s in wb.compile(graph, optimize=False).trace.steps
    )


def test_the_backend_does_not_undo_the_users_choice_of_passes():
    graph = graph_of(three_products, (2, 8))
    apart = wb.optimize(graph, ["default", "decompose"])
    assert "RMSNorm" not in ops_of(specialized(apart))
    assert "RMSNorm" not in ops_of(specialized(wb.optimize(apart.graph, skip="recognize_rms_norm")))
    assert "RMSNorm" in ops_of(specialized(wb.optimize(apart.graph)))


def test_a_length_is_read_from_the_input_that_the_source_read(tmp_path):
    graph, inputs, expected = recorded_case("one_name_two_extents")
    for got, wanted in zip(
        in_onnx_runtime(wb.optimize(graph), inputs, tmp_path), expected, strict=True
    ):
        np.testing.assert_allclose(got, wanted, 1e-6)
    with pytest.raises(wb.WorkbenchError, match="sequence"):
        wb.compile(graph, "interpreter")(*inputs)


TWO_INPUTS = "g (float[n, t] a, float[n, t] b) => (float[?, ?] y)"
LENGTHS = "la = Shape<start = 1>(a) lb = Shape<start = 1>(b)"
BRANCHES = """then_branch = t () => (float[?, ?] p) { p = Neg(a) },
              else_branch = e () => (float[?, ?] q) { q = Exp(a) }"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(b, zero, la, one)",
        "y = Slice(b, la, lb, one)",
        "s = Shape(b) c = Slice(a, zero, one, one) y = Expand(c, s)",
        "d = Sub(lb, la) p = Concat<axis = 0>(zero, zero, zero, d) y = Pad(a, p)",
        "d = Sub(lb, la) f = Cast<to = 1>(d) y = Add(a, f)",
        "e = Equal(la, lb) y = Where(e, a, half)",
        f"e = Equal(la, lb) y = If<{BRANCHES}>(e)",
        "fa = Cast<to = 1>(la) fb = Cast<to = 1>(lb) r = Div(fa, fb) y = Mul(a, r)",
        "s = Concat<axis = 0>(la, any) y = Reshape(b, s)",
        "s = Concat<axis = 0>(any, la) r = Reshape(b, s) t = Shape(r) y = Reshape(r, t)",
        "c = Concat<axis = 1>(a, b) y = Slice(c, zero, lb, one)",
    ],
)
def test_no_rewrite_relies_on_two_extents_having_one_name(nodes, tmp_path):
    text = f"{TWO_INPUTS} {{ {LENGTHS} {nodes} }}"
    numbers = {"zero": [0], "one": [1], "any": [-1]}
    model = onnx_model(text, half=np.float32(0.5), **{k: np.array(v) for k, v in numbers.items()})
    trace = wb.optimize(wb.load(model))
    for length in (3, 6):
        inputs = [weights(2, 3), weights(2, length, seed=1)]
        (got,), (wanted,) = (in_onnx_runtime(each, inputs, tmp_path) for each in (trace, model))
        np.testing.assert_allclose(got, wanted, 1e-6, strict=True)


def test_the_backend_may_rely_on_names_as_it_checks_them():
    text = f"{TWO_INPUTS} {{ {LENGTHS} y = Slice(b, z, la, o) }}"
    trace = wb.optimize(wb.load(onnx_model(text, z=np.array([0]), o=np.array([1]))))
    assert "Slice" in ops_of(trace)
    assert not ops_of(specialized(trace))


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(x, b1) t = Tanh(a) c = Add(t, b2) d = Mul(c, g1) e = Tanh(d) y = Mul(e, g2)",
        "a = LayerNormalization(x, g1, b1) t = Tanh(a) y = LayerNormalization(t, g2, b2)",
        "a = LayerNormalization(x, g1) t = Mul(a, g2) c = Max(t, b1) y = Sub(c, b2)",
    ],
)
def test_named_weights_are_neither_tied_nor_dropped_for_their_first_values(nodes):
    arrays = {name: np.full(4, name[0] == "g", np.float32) for name in ("b1", "b2", "g1", "g2")}
    graph = wb.load(onnx_model(f"g (float[2, 4] x) => (float[2, 4] y) {{ {nodes} }}", **arrays))
    trace = wb.optimize(graph)
    assert constant_names(trace) == arrays.keys()
    assert len(constant_names(specialized(trace))) <= 2
    assert len(constant_names(wb.optimize(trace, "merge_equal_weights"))) == 2


def test_a_bias_of_zeros_is_kept_through_a_reshape():
    text = "g (float[2, 4, 3] x) => (float[2, 4, 3] y) { c = Unsqueeze(b, axes) y = Add(x, c) }"
    graph = wb.load(onnx_model(text, b=np.zeros(4, np.float32), axes=np.array([1])))
    assert wb.optimize(graph).graph.outputs[0].inputs[1].shape == (4, 1)


def test_sparse_constants_are_not_compared_each_with_each(monkeypatch):
    x = y = wb.parameter("x", "f32", (4096,))
    for place in [*range(1, 200), 7]:
        y = y + (np.arange(4096) == place).astype("f4")
    compared, equals = [], Tensor.__eq__
    monkeypatch.setattr(Tensor, "__eq__", lambda a, b: compared.append(a) or equals(a, b))
    trace = wb.optimize(wb.Graph([x], [y]), "merge_duplicates")
    assert len(constant_names(trace)) == 199
    assert len(compared) < 200
