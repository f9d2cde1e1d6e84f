"""ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.onnx.models import assert_same, check_model, floats, model, op_types, oracle
from tests.support import interpret
from workbench.formats.onnx import to_model
from workbench.ir import DType


def single(op_type, inputs, outputs="y", **attributes):
    """A model of one node and its inputs. Those in a tuple are weights, and None is left out."""
    names = [f"x{i}" * (x is not None) for i, x in enumerate(inputs)]
    named = [(name, x) for name, x in zip(names, inputs, strict=True) if name]
    fed = {name: np.asarray(x) for name, x in named if not isinstance(x, tuple)}
    results = outputs.split(",")
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain="com.microsoft", **attributes)],
        "single",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(np.asarray(x[0]), name) for name, x in named if name not in fed],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), list(fed.values())


def whole(dtype, *shape, below=100):
    return np.random.default_rng(shape).integers(below, size=shape).astype(dtype)


def i32(*numbers):
    return np.array(numbers, np.int32)


X, ROW = floats(2, 3, 8), floats(8)
KEYS, PAST = floats(2, 5, 8), floats(2, 2, 4, 4)
FLAGS = i32([1, 1, 0], [1, 1, 1])
TABLES = [(np.cos(floats(9, 2)),), (np.sin(floats(9, 2)),)]
PROJECTED = [X, (floats(8, 24),), (floats(24),)]
GROUPED = [floats(2, 3, 32), floats(2, 3, 16), floats(2, 3, 16)[::-1].copy()]
WIDE_TABLES = [(np.cos(floats(9, 8)),), (np.sin(floats(9, 8)),)]
GROUPS = {"num_heads": 2, "kv_num_heads": 1, "outputs": "y,k,v"}
PACKED = [floats(3, 40), (whole("u1", 6, 3, 8, below=256),), (floats(18) / 8,)]
BLOCKS = {"K": 40, "N": 6, "block_size": 16}
UNITS = [(np.float32(0.0313),), (np.uint8(41),)]
FINE_UNITS = [(np.float32(1 / 256),), (np.uint8(0),)]
BYTES, WEIGHTS = whole("u1", 2, 3, 4, 4), (whole("i1", 8, 5, below=50),)
TABLE = (whole("u1", 6, 24, below=256),)
SCALES = (abs(floats(5)) / 50,)


def cache(length):
    return [floats(2, 1, length, 16), floats(2, 1, length, 16) + 1]


CASES = [
    (
        "FusedConv",
        [PAST, floats(3, 2, 3, 3)],
        {"activation": "Clip", "activation_params": [0.0, 2.0]},
    ),
    ("FusedConv", [PAST, floats(2, 2, 1, 1), floats(2), PAST], {"activation": "Relu"}),
    (
        "FusedGemm",
        [X[0], KEYS[0]],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    ("FusedMatMul", [X, KEYS], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [floats(8, 2, 3), floats(2, 8, 4)], {"transA": 1, "transBatchA": 1}),
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X, ROW], {}),
    ("QuickGelu", [X], {}),
    ("SkipLayerNormalization", [X, X * X, ROW, -ROW, ROW * ROW], {"outputs": "y,,,sum"}),
    ("SkipSimplifiedLayerNormalization", [X, X * X, ROW], {"outputs": "y,,,sum", "epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [
            whole("i4", 2, 3, below=9),
            FLAGS,
            floats(9, 8),
            floats(4, 8),
            floats(2, 8),
            ROW,
            -ROW,
            FLAGS,
        ],
        {"outputs": "y,lengths"},
    ),
    ("Attention", [*PROJECTED, i32(2, 3)], {"num_heads": 2}),
    ("Attention", [*PROJECTED, FLAGS, None, floats(1, 2, 3, 3)], {"num_heads": 2, "scale": 0.1}),
    (
        "Attention",
        [*PROJECTED, None, floats(2, 2, 2, 4, 4)],
        {"num_heads": 2, "unidirectional": 1, "outputs": "y,present"},
    ),
    ("MultiHeadAttention", [X, KEYS, -KEYS, floats(24), i32(4, 2)], {"num_heads": 2}),
    ("MultiHeadAttention", [X, PAST, -PAST], {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [X, X * X, -X, None, None, None, PAST, -PAST],
        {"num_heads": 2, "unidirectional": 1, "outputs": "y,k,v"},
    ),
    ("RotaryEmbedding", [X, np.array([2]), *TABLES], {}),
    ("RotaryEmbedding", [PAST, whole("i8", 2, 4, below=9), *TABLES], {"interleaved": 1}),
    ("RotaryEmbedding", [X, np.array([1]), *TABLES], {"num_heads": 1, "rotary_embedding_dim": 4}),
    ("GroupQueryAttention", [*GROUPED, *cache(0), i32(2, 2), np.int32(3)], GROUPS),
    (
        "GroupQueryAttention",
        [floats(2, 1, 64), None, None, *cache(4), i32(4, 2), np.int32(5), *WIDE_TABLES],
        {**GROUPS, "do_rotary": 1},
    ),
    (
        "GroupQueryAttention",
        [*(x[:1] for x in GROUPED + cache(4)), i32(6), np.int32(7)],
        {**GROUPS, "local_window_size": 2},
    ),
    ("MatMulNBits", PACKED, BLOCKS),
    ("MatMulNBits", [*PACKED, (whole("u1", 12, below=256),), None, (floats(6),)], BLOCKS),
    ("GatherBlockQuantized", [TABLE, i32([5, 0], [-1, 2]), (floats(6, 3),)], {"block_size": 16}),
    (
        "GatherBlockQuantized",
        [TABLE, i32(4), (floats(6, 3),), (whole("u1", 6, 2, below=256),)],
        {"block_size": 16},
    ),
    (
        "GatherBlockQuantized",
        [(whole(DType.i4.numpy, 6, 40, below=16),), i32(3, 1), (floats(6, 3),)],
        {"block_size": 16},
    ),
    (
        "QAttention",
        [BYTES[0], (whole("i1", 4, 12),), floats(12), *UNITS[:1] * 2, i32(2, 4, 3), UNITS[1]],
        {"num_heads": 2, "scale": 0.05},
    ),
    ("QLinearWhere", [BYTES > 50, BYTES, *UNITS, BYTES[0], *FINE_UNITS, *UNITS], {}),
    ("DynamicQuantizeMatMul", [X, WEIGHTS, SCALES, None, floats(5)], {}),
    ("MatMulIntegerToFloat", [whole("u1", 3, 8), WEIGHTS, UNITS[0], SCALES, UNITS[1]], {}),
    ("QGemm", [whole("u1", 3, 8), *UNITS, WEIGHTS, UNITS[0], (np.int8(0),), whole("i4", 5)], {}),
    ("QLinearAdd", [BYTES, *UNITS, BYTES[0], *UNITS, *UNITS], {}),
    ("QLinearMul", [BYTES, *UNITS, BYTES[0], *UNITS, *UNITS], {}),
    ("QLinearSigmoid", [BYTES, *UNITS, *FINE_UNITS], {}),
    ("QLinearLeakyRelu", [BYTES, *UNITS, *UNITS], {"alpha": 0.33}),
    ("QLinearSoftmax", [BYTES, *UNITS, *FINE_UNITS], {"axis": 1, "opset": 13}),
    ("QLinearAveragePool", [BYTES, *UNITS, *UNITS], {"kernel_shape": [3, 3]}),
    ("QLinearGlobalAveragePool", [BYTES[..., :3, :], *UNITS, *UNITS], {"channels_last": 1}),
    ("QLinearConcat", [*UNITS, BYTES, *FINE_UNITS, BYTES, *UNITS], {"axis": 1}),
]


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_op_agrees_and_saves_as_it_came(op_type, inputs, options):
    proto, fed = single(op_type, inputs, **options)
    assert op_types(to_model(check_model(proto, fed))) == [op_type]


def test_a_form_that_is_not_read_is_refused_by_name():
    inputs = [*GROUPED, *cache(0), i32(2, 2), np.int32(3)]
    proto, fed = single("GroupQueryAttention", inputs, **GROUPS, k_quant_type="PER_TENSOR")
    with pytest.raises(wb.WorkbenchError, match="GroupQueryAttention"):
        interpret(wb.load(proto), fed)


def test_a_quantized_lstm_agrees_up_to_the_rounding_of_its_activations():
    weights = [(whole("i1", 2, depth, 20) - np.int8(50),) for depth in (8, 5)]
    units = [(abs(floats(2, 20)) / 200,), (np.zeros((2, 20), np.int8),)]
    inputs = [X, *weights, floats(2, 40), None, None, None, None, *units, *units]
    options = {"hidden_size": 5, "direction": "bidirectional"}
    proto, fed = single("DynamicQuantizeLSTM", inputs, "y,h,c", **options)
    for ours, theirs in zip(interpret(wb.load(proto), fed), oracle(proto, fed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_a_decoder_with_a_growing_cache_runs_on_the_device():
    text = """
    decoder (float[b, new, 64] x, float[b, 1, past, 16] keys, int64[b, all] mask, float[9, 8] table)
        => (float[b, new, 32] y, float[b, 1, all, 16] k, float[b, 1, all, 16] v)
        <int64[1] one = {1}, int64 axis = {1}> {
        count = ReduceSum(mask, one)
        last = Sub(count, one)
        last_places = Cast<to = 6>(last)
        shape = Shape(mask)
        length = Gather(shape, axis)
        total = Cast<to = 6>(length)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
            x, "", "", keys, keys, last_places, total, table, table)
    }"""
    proto = model(text, domains=["com.microsoft"])
    executable = wb.compile(wb.load(proto))
    for new, past in [(3, 0), (1, 3), (1, 4)]:
        mask = np.ones((2, new + past), np.int64)
        inputs = [floats(2, new, 64), floats(2, 1, past, 16), mask, floats(9, 8) / 2]
        assert_same(executable(*inputs), oracle(proto, inputs))
    assert not executable.host_nodes
