"""What the writer makes of our own ops is what other engines run, and run well."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx import kernel_table
from tests.onnx.engines import fused_by_onnx_runtime, fused_by_openvino, run_in_openvino
from tests.onnx.models import assert_same, exported, floats, model, op_types, oracle
from tests.support import DATA, interpret
from workbench import ops
from workbench.formats.onnx.write.kernels import has_kernel

X = floats(2, 4, 6, 8)
CAUSAL = np.triu(np.full((6, 6), -np.inf, np.float32), 1)

# How to build it; the standard op and its first opset; what ONNX Runtime and OpenVINO fuse it to.
FUSED = {
    "gelu": (ops.gelu, "Gelu", 20, ["Gelu"], ["Gelu"]),
    "tanh_gelu": (lambda x: ops.gelu(x, True), "Gelu", 20, ["FastGelu"], ["Gelu"]),
    "silu": (ops.silu, "Swish", 24, ["QuickGelu"], ["Swish"]),
    "hard_swish": (ops.hard_swish, "HardSwish", 14, ["HardSigmoid", "Mul"], None),
    "layer_norm": (
        lambda x: ops.layer_norm(x, floats(8), floats(8) + 1),
        "LayerNormalization",
        17,
        ["LayerNormalization"],
        ["MVN", "Multiply", "Add"],
    ),
    "rms_norm": (
        lambda x: ops.rms_norm(x, floats(8)),
        "RMSNormalization",
        23,
        ["SimplifiedLayerNormalization"],
        None,
    ),
    "attention": (
        lambda x: ops.attention(x, x, x, CAUSAL),
        "Attention",
        23,
        ["FusedMatMul", "Add", "Softmax", "MatMul"],
        None,
    ),
}


def graph_of(build, data=X):
    x = wb.parameter("x", data.dtype, data.shape)
    return wb.Graph([x], [build(x)])


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_op_is_the_standard_op_where_there_is_one(name):
    build, op_type, since, _, _ = FUSED[name]
    graph = graph_of(build)
    saved, expected = exported(graph, since), interpret(graph, [X])
    assert op_types(saved) == [op_type]
    assert_same(oracle(saved, [X]), expected)
    assert_same(run_in_openvino(saved, [X]), expected)


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_op_is_otherwise_the_pattern_that_engines_fuse(name):
    build, _, since, in_onnx_runtime, in_openvino = FUSED[name]
    graph = graph_of(lambda x: ops.tanh(build(x)))
    for opset in (11, since - 1):
        saved = exported(graph, opset)
        assert not saved.functions and len(saved.opset_import) == 1
        assert fused_by_onnx_runtime(saved) == [*in_onnx_runtime, "Tanh"]
        assert in_openvino is None or fused_by_openvino(saved) == [*in_openvino, "Tanh"]
        assert_same(run_in_openvino(saved, [X]), interpret(graph, [X]))


def test_hard_swish_keeps_the_spelling_that_openvino_fuses():
    text = """g (float[2,4,6,8] x) => (float[2,4,6,8] y)
        <float a = {3}, float b = {0}, float c = {6}> {
        t = Add(x, a) u = Clip(t, b, c) v = Mul(x, u) y = Div(v, c)
    }"""
    graph = wb.optimize(wb.load(model(text, 13))).graph
    assert graph.op_counts() == {"HardSwish": 1}
    assert fused_by_openvino(exported(graph)) == ["HSwish"]


@pytest.mark.parametrize("after", [[], ["fuse_quantized", "default"]])
def test_a_model_that_we_quantize_runs_on_integers_in_onnx_runtime(after):
    def build(x):
        x = ops.max_pool(
            ops.relu(ops.convolution(x, floats(4, 4, 3, 3), floats(4), padding=1)), 2, 2
        )
        x = ops.convolution(x, floats(4, 4, 1, 1), floats(4))
        return ops.tanh(ops.reshape(x, 2, -1) @ floats(48, 5) / 100)

    recipe = ["default", "quantize_int8", "default", *after]
    graph = wb.optimize(graph_of(build), recipe, inputs=[X]).graph
    saved = exported(graph)
    fused = fused_by_onnx_runtime(saved)
    assert fused.count("QLinearConv") == 2
    assert {"ConvInteger", "Conv", "FusedConv", "MatMul", "Gemm"}.isdisjoint(fused)
    np.testing.assert_allclose(oracle(saved, [X])[0], interpret(graph, [X])[0], atol=0.02)


def test_integer_layers_of_the_users_own_stay_exact():
    data, filters = (abs(X) * 50).astype(np.uint8), (abs(floats(4, 4, 1, 1)) * 50).astype(np.uint8)
    graph = graph_of(lambda x: ops.integer_convolution(x, filters).astype("f32") * 0.5, data)
    assert op_types(exported(wb.optimize(graph).graph)) == ["ConvInteger", "Cast", "Mul"]


def test_a_fixed_mask_that_overwrites_is_one_where():
    graph = graph_of(lambda x: ops.Attention(0.5, mask_overwrites=True)(x, x, x, CAUSAL))
    saved = exported(graph)
    assert op_types(saved) == ["Transpose", "MatMul", "Mul", "Where", "Softmax", "MatMul"]
    assert_same(oracle(saved, [X]), interpret(graph, [X]))


def test_attention_in_f16_has_no_casts_and_does_not_overflow():
    data = (X * 150).astype(np.float16)
    graph = graph_of(lambda x: ops.attention(x, x, x, scale=1e-4), data)
    saved = exported(graph)
    assert "Cast" not in op_types(saved)
    (ours,), (theirs,) = interpret(graph, [data]), onnx_reference(saved, data)
    np.testing.assert_allclose(theirs, ours, atol=0.05 * np.abs(ours).max())


def onnx_reference(proto, data):
    """Unlike ONNX Runtime's CPU kernels, it does compute in f16."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(proto).run(None, {"x": data})


@pytest.mark.parametrize("dtype", ["bool", "i8", "i16", "u16", "u32"])
def test_a_type_that_has_no_kernel_is_widened(dtype):
    data = (abs(X) * 9).astype(wb.ir.DType.of(dtype).numpy)
    graph = graph_of(lambda x: ops.select(X > 0, ops.triu(x), x.max(-1, keepdims=True)), data)
    assert_same(oracle(exported(graph), [data]), interpret(graph, [data]))


@pytest.mark.parametrize("opset", [11, 17, 24])
def test_activations_of_f64_run(opset):
    kinds = [ops.LeakyRelu(0.1), ops.Elu(0.5), ops.HardSigmoid(0.3, 0.4), ops.Softplus()]
    kinds += [ops.hard_swish, ops.silu, ops.Gelu(True), lambda x: ops.prelu(x, x[0])]
    data = X.astype(np.float64) * 3
    graph = graph_of(lambda x: ops.concat([kind(x) for kind in kinds]), data)
    assert_same(oracle(exported(graph, opset), [data]), interpret(graph, [data]))


def test_onnx_runtime_has_each_kernel_that_the_table_promises():
    missing = [
        (op_type, opset, dtype)
        for op_type, opset, inputs in kernel_table.taken_types()
        for place, (allowed, taken) in enumerate(inputs)
        for dtype in set(allowed) - set(taken)
        if has_kernel(op_type, opset, place, dtype)
    ]
    assert missing == []


def test_the_functions_of_earlier_releases_load_as_fused_ops_and_are_not_saved_again():
    path, data = DATA / "formats" / "local_functions_v1.onnx", floats(3, 4, 8)
    assert {function.domain for function in onnx.load(path).functions} == {"workbench"}
    graph = wb.load(path)
    assert list(graph.op_counts()) == ["Attention", "Gelu", "Silu", "RMSNorm"]
    saved = exported(graph)
    assert not saved.functions and len(saved.opset_import) == 1
    assert_same(run_in_openvino(saved, [data]), oracle(path, [data]))
