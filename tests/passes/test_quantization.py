import numpy as np
import pytest

import workbench as wb
from tests.passes.support import (
    in_onnx_runtime,
    onnx_runtime_ops,
    ops_of,
    parse,
    specialized,
    weights,
)
from tests.passes.test_fusions import graph_of
from tests.support import interpret
from workbench import ops
from workbench.analysis import node_errors
from workbench.analysis.summaries import sizes
from workbench.ir import DType, InputError
from workbench.passes import ConvertToF16, QuantizeInt8


def real(x, scale=0.013, zero=120):
    return ops.dequantize(x, scale, zero)


def whole(x, scale=0.013, zero=120):
    return ops.quantize(x, scale, zero)


def fixed_weights(*shape, axis=0):
    # Without VNNI, ONNX Runtime sums pairs of products in i16, which larger weights overflow.
    integers = wb.constant(weights(*shape) * 63, "i8")
    return ops.dequantize(integers, weights(shape[axis], low=0.1) / 150, axis=axis)


def convolved(x):
    bias = ops.dequantize(wb.constant([100, -2000, 0, 7], "i32"), 1e-4)
    return ops.convolution(real(x), fixed_weights(4, 4, 3, 3), bias, padding=1)


SCALED = {"Convert": 1, "Multiply": 1, "Quantize": 1}


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: whole(real(x)), {}),
        (lambda x: whole(real(x), 0.02), {"Dequantize": 1, "Quantize": 1}),
        (lambda x: whole(real(x), zero=121), {"Dequantize": 1, "Quantize": 1}),
        (lambda x: whole(ops.max_pool(real(x), 3, 2, 1)), {"MaxPool": 1}),
        (lambda x: whole(ops.avg_pool(real(x), 3)), {"Convert": 1, "AvgPool": 1, "Quantize": 1}),
        (
            lambda x: whole(ops.concat([real(x), real(x).transpose(0, 1, 3, 2)], 1)),
            {"Concat": 1, "Transpose": 1},
        ),
        (
            lambda x: whole(ops.relu(convolved(x)), zero=0),
            {"IntegerConvolution": 1, "Add": 1, **SCALED},
        ),
        (
            lambda x: whole(ops.relu(convolved(x) + real(x))),
            {"IntegerConvolution": 1, "Add": 2, "Dequantize": 1, "Relu": 1, **SCALED},
        ),
        (lambda x: whole(real(x) @ fixed_weights(6, 5, axis=1)), {"IntegerMatMul": 1, **SCALED}),
        (lambda x: whole(real(x) @ real(x)), {"IntegerMatMul": 1, **SCALED}),
        (
            lambda x: whole(real(x) @ fixed_weights(6, 5, axis=0)),
            {"Dequantize": 2, "MatMul": 1, "Quantize": 1},
        ),
        (
            lambda x: whole(
                ops.gemm(
                    real(x.reshape(-1, 6)), fixed_weights(5, 6), weights(5), 0.5, transpose_b=True
                )
            ),
            {"Reshape": 1, "IntegerMatMul": 1, "Add": 1, **SCALED},
        ),
    ],
)
def test_int8_fusions_match_onnx_runtime(build, expected, rng, tmp_path):
    graph, x = (
        graph_of(build, (2, 4, 6, 6), dtype="u8"),
        rng.integers(0, 256, (2, 4, 6, 6), np.uint8),
    )
    trace = wb.analysis.check_trace(specialized(wb.optimize(graph)), [x])
    assert ops_of(trace) == expected
    assert trace.first_bad is None
    wanted = in_onnx_runtime(graph, [x], tmp_path)[0].astype(int)
    for got in (interpret(trace.graph, [x])[0], in_onnx_runtime(trace.graph, [x], tmp_path)[0]):
        assert np.abs(got - wanted).max() <= 1
        assert np.mean(got != wanted) < 0.01


def test_dynamically_quantized_q_k_and_v_become_one_product(rng):
    def build(x):
        data, scale, zero = ops.dynamic_quantize(x)

        def layer(width, weight_zero):
            matrix = wb.constant(weights(8, width) * 127, "i8")
            total = ops.integer_matmul(data, matrix, zero, np.int8(weight_zero))
            return weights(width) + total.astype("f32") * (scale * weights(width, seed=1))

        return [layer(4, 0), layer(6, 3), layer(2, [1, -2])]

    graph = graph_of(build, ("n", 3, 8))
    merged = specialized(wb.optimize(graph)).graph
    once = dict.fromkeys(["DynamicQuantize", "IntegerMatMul", "Convert", "Add", "Split"], 1)
    assert ops_of(merged) == {**once, "Multiply": 2}
    inputs = [rng.standard_normal((2, 3, 8), np.float32)]
    expected = interpret(graph, inputs)
    for got, wanted in zip(interpret(merged, inputs), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_quantized_layer_with_its_add_and_relu_is_fused_whole(rng):
    graph = graph_of(lambda x: whole(ops.relu(convolved(x) + real(x))), (1, 4, 6, 6), dtype="u8")
    executable = wb.compile(graph)
    (layer,) = {k.node for k in executable.kernels if "Convolution" in k.node.op.label}
    assert layer.type.dtype is DType.u8
    assert wb.compare(executable, [rng.integers(0, 256, (1, 4, 6, 6), np.uint8)]).first_bad is None


def network():
    text = """x: f32[n, 3, 8, 8]
        first = Convolution(x, a, bias, pads_before=[1, 1], pads_after=[1, 1])
        second = Convolution(Relu(first), b)
        head = Gemm(Mean(Relu(second), axes=[2, 3]), c, transpose_b=True)"""
    arrays = {"a": (16, 3, 3, 3), "bias": (16,), "b": (32, 16, 3, 3), "c": (10, 32)}
    return parse(text, **{name: weights(*shape) / 4 for name, shape in arrays.items()})


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_int8_is_calibrated_small_close_and_reports_each_node(tmp_path):
    graph = network()
    samples = [wb.random_inputs(graph, seed, extents=4) for seed in range(3)]
    trace = wb.optimize(graph, [QuantizeInt8(samples), "default"])
    assert ops_of(specialized(trace))["IntegerConvolution"] == 2
    assert sizes(trace)[-1][1].constant_bytes < 0.3 * sizes(trace)[0][1].constant_bytes
    unseen = wb.random_inputs(graph, 9, extents=2)
    expected = in_onnx_runtime(graph, unseen, tmp_path)[0]
    assert 1e-4 < relative_error(in_onnx_runtime(trace.graph, unseen, tmp_path)[0], expected) < 0.02
    errors = {row.node.name: row.error for row in node_errors(trace)}
    assert errors.keys() == {"first", "second", "head"}
    assert all(1e-4 < error < 0.02 for error in errors.values())
    assert trace.first_bad is None


def residual_network(x):
    def layer(x, *shape, seed):
        return ops.convolution(x, weights(*shape, seed=seed) / 6, weights(shape[0]), padding=1)

    stem = ops.max_pool(ops.relu(layer(x, 8, 3, 3, 3, seed=0)), 2, 2)
    block = layer(ops.clamp(layer(stem, 8, 8, 3, 3, seed=1), 0, 6), 8, 8, 3, 3, seed=2)
    joined = ops.concat([ops.relu(block + stem), layer(stem, 4, 8, 3, 3, seed=3)], 1)
    pooled = layer(joined, 8, 12, 3, 3, seed=4).mean((2, 3))
    return ops.gemm(pooled, weights(8, 6), weights(6)) @ weights(6, 5)


def test_onnx_runtime_runs_the_whole_int8_recipe_on_integers(tmp_path):
    graph = graph_of(residual_network, (2, 3, 8, 8))
    samples = [wb.random_inputs(graph, seed) for seed in range(3)]
    trace = wb.optimize(graph, ["default", QuantizeInt8(samples), "default"])
    fused = onnx_runtime_ops(trace, samples[0], tmp_path)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (5, 1, 1)
    assert fused.keys().isdisjoint({"Conv", "FusedConv", "Gemm", "MatMul", "Relu", "Clip"})
    actual, expected = (in_onnx_runtime(each, samples[0], tmp_path)[0] for each in (trace, graph))
    assert relative_error(actual, expected) < 0.03


@pytest.mark.parametrize("rows", [5, "n"])
def test_a_product_with_a_bias_runs_on_integers_here_and_in_onnx_runtime(rows, tmp_path):
    w, bias, x = weights(8, 4), weights(4), weights(2, 5, 8)
    graph = graph_of(lambda x: ops.tanh(x @ w + bias), (2, rows, 8))
    trace = wb.optimize(graph, ["default", QuantizeInt8([[x]]), "default"])
    assert [row.node.op.label for row in node_errors(trace)] == ["MatMul"]
    assert trace.verdicts.ok
    assert onnx_runtime_ops(trace, [x], tmp_path).keys().isdisjoint({"Gemm", "MatMul"})
    integer = specialized(trace).graph
    assert "Dequantize" not in ops_of(integer)
    assert relative_error(interpret(integer, [x])[0], np.tanh(x @ w + bias)) < 0.02


def test_a_reduced_range_is_right_in_onnx_runtimes_integer_kernels(tmp_path):
    w, x = np.ones((16, 4), np.float32), np.ones((2, 16), np.float32)  # the worst case for i16
    trace = wb.optimize(graph_of(lambda x: x @ w, (2, 16)), QuantizeInt8([[x]], reduce_range=True))
    (y,) = in_onnx_runtime(trace, [x], tmp_path, tmp_path / "fused.onnx")
    np.testing.assert_allclose(y, x @ w, 1e-5)


def test_a_channel_with_next_to_no_weights_keeps_its_bias():
    w, bias = weights(2, 3, 1, 1) * np.float32([1, 1e-12]).reshape(2, 1, 1, 1), np.float32([0, 2])
    graph, x = graph_of(lambda x: ops.convolution(x, w, bias), (1, 3, 4, 4)), weights(1, 3, 4, 4)
    (y,) = interpret(wb.optimize(graph, "quantize_int8", inputs=[x]).graph, [x])
    np.testing.assert_allclose(y[0, 1], 2, atol=0.02)


def test_the_error_of_a_node_is_what_numpy_gives():
    w, x = weights(8, 4), np.abs(weights(5, 8))
    graph = parse("x: f32[5, 8]; y = MatMul(x, w)", w=w)
    trace = wb.optimize(graph, QuantizeInt8(reduce_range=False), inputs=[x])
    steps, step = np.abs(w).max(0) / 127, x.max() / 255
    rounded = (np.rint(x / step) * step) @ (np.rint(w / steps) * steps)
    assert node_errors(trace)[0].error == pytest.approx(relative_error(rounded, x @ w), rel=1e-2)


def test_int8_needs_data_and_keeps_what_it_is_told_to():
    graph = network()
    inputs = wb.random_inputs(graph)
    with pytest.raises(InputError, match="real data"):
        wb.optimize(graph, "quantize_int8")
    with pytest.raises(InputError, match="Did you mean 'first'"):
        wb.optimize(graph, QuantizeInt8(keep="frist"), inputs=inputs)
    with pytest.raises(InputError, match="NaN or infinity"):
        wb.optimize(graph, "quantize_int8", inputs=[inputs[0] * np.nan])
    trace = wb.optimize(graph, QuantizeInt8(keep=["first", "head"]), inputs=inputs)
    assert [row.node.name for row in node_errors(trace)] == ["second"]


def test_f16_halves_the_weights_and_converts_only_at_the_ends(tmp_path):
    graph = network()
    trace = wb.optimize(graph, "convert_to_f16")
    assert ops_of(trace) == {**ops_of(graph), "Convert": 2}
    assert sizes(trace)[-1][1].constant_bytes == sizes(trace)[0][1].constant_bytes / 2
    inputs = wb.random_inputs(graph)
    actual, expected = (in_onnx_runtime(each, inputs, tmp_path)[0] for each in (trace.graph, graph))
    assert actual.dtype == np.float32
    assert 0 < relative_error(actual, expected) < 2e-3
    assert len(node_errors(trace)) == graph.op_counts().total()


def test_f16_overflow_is_found_at_its_node():
    graph, inputs = parse("x: f32[2]; big = Multiply(x, x); y = Sqrt(big)"), {"x": [1, 300]}
    bad = wb.optimize(graph, "convert_to_f16", inputs=inputs).first_bad
    assert "overflows" in repr(bad)
    assert "'big'" in repr(bad)
    assert wb.optimize(graph, ConvertToF16(keep=["big", "y"]), inputs=inputs).first_bad is None


def test_f16_leaves_what_it_cannot_hold_and_shape_arithmetic():
    extent = "Multiply(Convert(ShapeOf(x), dtype=f32), 2)"
    graph = parse(f"x: f32[n]; return Multiply(x, 1e9), Add(x, 1e-12), {extent}")
    assert not wb.optimize(graph, "convert_to_f16").steps


def test_a_saved_trace_remembers_which_passes_change_values(tmp_path):
    trace = wb.optimize(parse("x: f32[3, 8]; y = MatMul(x, w)", w=weights(8, 4)), "convert_to_f16")
    wb.save(trace, tmp_path / "trace.wbg")
    loaded = wb.load_trace(tmp_path / "trace.wbg")
    assert [row.error for row in node_errors(loaded)] == [node_errors(trace)[0].error]
    assert wb.analysis.check_trace(loaded).first_bad is None
