import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx.models import assert_same, exported, floats, model, op_types, oracle
from tests.support import interpret
from workbench import ops
from workbench.formats.onnx.registry import WRITERS
from workbench.ir import Terminal, dims
from workbench.ops.quantization import ROUNDINGS

IMAGE = floats(2, 4, 6, 6)
FILTERS = floats(4, 2, 3, 3)
SPECIAL = np.array([np.nan, -np.inf, -2.5, -1e-7, 0, 1e-7, 0.5, 3, np.inf], np.float32)
WHOLE = np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
HALVES = np.arange(-7, 8, dtype=np.float32) / 4


def pool(kind, **options):
    return lambda x: kind(kernel=(2, 3), strides=(2, 2), **options)(x)


# An input, and what to build on it. Most have no one ONNX node, at least in some opsets.
BUILT = {
    "dilated_data": (IMAGE, lambda x: ops.convolution(x, FILTERS, groups=2, data_dilations=2)),
    "cropping": (IMAGE, lambda x: ops.convolution(x, FILTERS, None, 2, [(-1, 2), (0, -1)], 1, 2)),
    "same_dilated": (IMAGE, lambda x: ops.convolution(x, FILTERS, None, 1, "same", 2, 2)),
    "transposed": (IMAGE, lambda x: ops.convolution_transpose(x, FILTERS, [1, 2], 2, 1, 1)),
    "transposed_wider": (IMAGE, lambda x: ops.convolution_transpose(x, FILTERS, None, 2, -1)),
    "pool_cropping": (IMAGE, pool(ops.MaxPool, pads_before=(-1, 1), ceil_mode=True)),
    "pool_last_window": (IMAGE, pool(ops.AvgPool, pads_after=(1, 2), ceil_mode=True)),
    "pool_long_pads": (IMAGE, pool(ops.AvgPool, pads_before=(2, 0), count_padding=True)),
    "relu_without_nan": (SPECIAL, ops.Relu(propagate_nan=False)),
    "maximum_without_nan": (SPECIAL, lambda x: ops.Maximum(False)(x, x[::-1])),
    "log1p": (SPECIAL, ops.log1p),
    "expm1": (SPECIAL, ops.expm1),
    "activations": (IMAGE, lambda x: ops.gelu(x) + ops.gelu(x, True) + ops.hard_swish(ops.silu(x))),
    "clamp_by_tensors": (IMAGE, lambda x: ops.Clamp()(x, x[0, 0], x[1] + 1)),
    "floor_division": (WHOLE, lambda x: ops.concat([x // 4, x // -4, x % 4, x % -4])),
    "float_remainder": (HALVES, lambda x: ops.concat([x % 0.5, x % -0.75])),
    "narrow_product": (WHOLE.astype(np.int8), lambda x: ops.negative(x @ x.T).sum(0)),
    "boolean_reductions": (WHOLE > 2, lambda x: ops.not_equal(x.max(1), x.min(1))),
    "matmul_flags": (IMAGE, lambda x: ops.MatMul(True, True)(x, x[0]) + ops.gemm(x[0, 0], x[1, 1])),
    "softmax_of_two_axes": (IMAGE, lambda x: ops.softmax(x, (1, 3)) + ops.log_softmax(x, (0, 2))),
    "norms": (IMAGE, lambda x: ops.rms_norm(ops.layer_norm(x, floats(6), floats(6)), floats(6))),
    "channel_norms": (
        IMAGE,
        lambda x: ops.group_norm(ops.instance_norm(x, *floats(2, 4)), *floats(2, 4), groups=2),
    ),
    "lrn": (IMAGE, lambda x: ops.lrn(x, 3, 0.5) + ops.lrn(x, 2, 0.5)),
    "attention": (IMAGE, lambda x: ops.attention(x, x, x, ops.triu(ops.full_like(x, -9), 1))),
    "blocks": (IMAGE, lambda x: ops.space_to_depth(ops.depth_to_space(x, 2), 3, True)),
    "resize": (IMAGE, lambda x: ops.resize(ops.resize(x, scales=1.5), (4, 5), mode="cubic")),
    "antialias": (IMAGE, lambda x: ops.resize(x, scales=0.5, mode="linear", antialias=True)),
    "reverse_sequence": (IMAGE, lambda x: ops.reverse_sequence(x, [1, 6, 3, 2], 1, 3)),
    "one_hot": (WHOLE, lambda x: ops.one_hot(x, 5, 1, "i32") + ops.one_hot(x, 5, 1).astype("i32")),
    "ranges": (HALVES, lambda x: ops.cumsum(x + ops.arange(1, 8.5, 0.5), reverse=True)),
    "empty_backward_slice": (HALVES, lambda x: ops.concat([x[-99::-1], x[3:99:-1], x[3::-2]])),
    "selection": (IMAGE, lambda x: ops.gather_elements(x, ops.top_k(x, 2, 1, False)[1], 1)),
    "unique": (WHOLE.astype(np.int64) // 3, lambda x: ops.unique(x, sorted=False)[3]),
    "scatter": (IMAGE, lambda x: ops.scatter_nd(x, [[1, 2]], ops.gather_nd(x, [[0, 1]]))),
    "roundings": (
        HALVES,
        lambda x: ops.concat([ops.quantize(x, 0.5, 1, "i8", rounding=r) for r in ROUNDINGS]),
    ),
    "scales_on_two_axes": (
        IMAGE,
        lambda x: ops.dequantize(ops.quantize(x, abs(floats(2, 6)), None, "i8", (0, 3)), 0.5),
    ),
    "integer_convolution": (
        IMAGE,
        lambda x: ops.integer_convolution(
            ops.dynamic_quantize(x)[0], abs(FILTERS * 9).astype(np.uint8), 7, 2, padding=1, groups=2
        ),
    ),
    "recurrent": (
        IMAGE,
        lambda x: (
            ops.lstm(x[0], floats(1, 8, 6), floats(1, 8, 2), peepholes=floats(1, 6))[0]
            + ops.gru(x[1], floats(1, 6, 6), floats(1, 6, 2))[0]
            + ops.rnn(x[1], floats(1, 2, 6), floats(1, 2, 2), direction="reverse")[1]
        ),
    ),
}


@pytest.mark.parametrize("opset", [11, 13, 17, 24])
@pytest.mark.parametrize("name", BUILT)
def test_built_graph_runs_alike_in_onnx_runtime(name, opset):
    data, build = BUILT[name]
    x = wb.parameter("x", data.dtype, data.shape)
    graph = wb.Graph([x], [build(x)])
    expected, saved = interpret(graph, [data]), exported(graph, opset)
    assert saved.opset_import[0].version == opset
    assert_same(oracle(saved, [data]), expected)
    assert_same(interpret(wb.load(saved), [data]), expected)


def test_every_op_can_be_written_or_is_known_not_to_be():
    lacking = {
        kind
        for kind in ops.Op.registry.values()
        if kind.__module__.startswith("workbench.ops") and kind not in WRITERS
        if not issubclass(kind, ops.FusedOp | Terminal) and kind.family != "collective"
    }
    assert lacking == {ops.Passthrough}


def test_an_op_that_onnx_lacks_is_refused_by_name():
    x = wb.parameter("x", "f32", (3,))
    with pytest.raises(wb.WorkbenchError, match="ONNX has no AllReduce"):
        exported(wb.Graph([x], [ops.all_reduce(x)]))


def test_the_opset_rises_only_when_an_op_needs_it():
    x = wb.parameter("x", "i32", (3,))
    assert exported(wb.Graph([x], [x + 1])).opset_import[0].version == 17
    assert exported(wb.Graph([x], [x & 1])).opset_import[0].version == 18
    assert exported(wb.Graph([x], [x.astype("i4")])).opset_import[0].version == 21
    with pytest.raises(wb.WorkbenchError, match="And node .* needs ONNX opset 18"):
        exported(wb.Graph([x], [x & 1]), 17)
    with pytest.raises(wb.WorkbenchError, match="`opset` must be from 11"):
        exported(wb.Graph([x], [x]), 10)


def test_a_deferred_node_of_an_old_opset_is_converted():
    proto = model("g (float[1,1,2,2] x, float[4] s) => (float[] y) { y = Upsample(x, s) }", 9)
    inputs = [floats(1, 1, 2, 2), np.array([1, 1, 2, 3], np.float32)]
    saved = exported(wb.load(proto), 13)
    assert "Resize" in op_types(saved)
    assert_same(oracle(saved, inputs), oracle(proto, inputs))


def test_names_symbols_and_metadata_are_kept():
    proto = model("g (float[batch,3] x) => (int64[2,hits] y) { t = Relu(x) y = NonZero(t) }", 19)
    proto.graph.node[0].name, proto.graph.node[1].name = "first", "second"
    proto.doc_string, proto.model_version, proto.producer_name = "About", 7, "maker"
    onnx.helper.set_model_props(proto, {"licence": "MIT"})
    saved = exported(wb.load(proto))
    for field in ("doc_string", "model_version", "producer_name", "metadata_props", "opset_import"):
        assert getattr(saved, field) == getattr(proto, field)
    assert (saved.graph.input, saved.graph.output) == (proto.graph.input, proto.graph.output)
    assert [node.name for node in saved.graph.node] == ["first", "second"]


def test_two_values_cannot_share_a_name():
    x = wb.parameter("x", "f32", (3,))
    with pytest.raises(wb.WorkbenchError, match="two different inputs or outputs named 'x'"):
        exported(wb.Graph([x], {"x": -x}))


def test_extents_take_few_nodes():
    x = wb.parameter("x", "f32", ("b", "s", 6))
    b, s, _ = x.shape
    reshaped = [ops.reshape(x, b, s, 2, 3), ops.reshape(x, b * s, 6)]
    assert op_types(exported(wb.Graph([x], reshaped))) == ["Reshape", "Reshape"]
    filled = [ops.broadcast_to(y[:1, :1, :1], (b, s, n), x) for n, y in enumerate([x, -x], 2)]
    assert op_types(exported(wb.Graph([x], filled))).count("Shape") == 1


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_any_formula_of_extents_is_written(opset):
    x = wb.parameter("x", "f32", ("b", "s"))
    b, s = x.shape
    formulas = [s, b, 3, 2 * b * s - s + 1, (b - s) // 3, dims.maximum(b - s, 1), -b]
    formulas += [dims.broadcast_dim(dims.minimum(b, 1), s), s // (b + 1)]
    outputs = [ops.shape_tensor(formulas, x), ops.shape_tensor([b + s], x, shape=())]
    graph = wb.Graph([x], [*outputs, ops.shape_tensor([s], x, shape=(1, 1))])
    for data in (floats(2, 7), floats(7, 2)):
        assert_same(oracle(exported(graph, opset), [data]), interpret(graph, [data]))
