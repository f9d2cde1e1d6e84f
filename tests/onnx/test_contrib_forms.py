"""Each attribute and optional input of ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import workbench as wb
from tests.onnx.models import assert_same, floats, oracle
from tests.onnx.test_contrib import (
    BLOCKS,
    BYTES,
    CASES,
    FINE_UNITS,
    FLAGS,
    GROUPED,
    GROUPS,
    KEYS,
    PACKED,
    PAST,
    PROJECTED,
    ROW,
    SCALES,
    TABLE,
    TABLES,
    UNITS,
    WEIGHTS,
    WIDE_TABLES,
    X,
    cache,
    i32,
    single,
    whole,
)
from tests.support import interpret, require
from workbench.formats.onnx.registry import READERS
from workbench.ir import DType
from workbench.ir.copying import inline
from workbench.runtime.backend import backend_class

HEADS, CAUSAL = {"num_heads": 2}, {"num_heads": 2, "unidirectional": 1}
CROSS = [X, KEYS, -KEYS]
PROMPT = [*GROUPED, *cache(0), i32(2, 2), np.int32(3)]
ONE_TOKEN = [x[:, :1] for x in GROUPED]
TOKEN = [*ONE_TOKEN, *cache(4), i32(4, 2), np.int32(5)]
ROOMY = [*ONE_TOKEN, *cache(7), i32(4, 2), np.int32(5)]  # the cache has unused slots
SHOWN = {**GROUPS, "outputs": "y,k,v,qk"}
ROTARY = {**GROUPS, "do_rotary": 1}
BIG = (np.abs(X) * 8000 + 35000).astype(np.float16)  # any two of these overflow f16
HALF_ROW = ROW.astype(np.float16)
SIGNED, SIGNED_UNITS = BYTES.view(np.int8) - np.int8(50), [UNITS[0], (np.int8(-3),)]
COLUMN_ZEROS, TINY = (whole("i1", 5, below=9),), np.float16(2e-4)
CUBE, I4 = (4, 32, 16), DType.i4.numpy


def gemm(activation, **coefficients):
    stated = {f"activation_{name}": value for name, value in coefficients.items()}
    return "FusedGemm", [X[0], KEYS[0]], {"transB": 1, "activation": activation, **stated}


def conv(activation, *coefficients):
    stated = {"activation_params": coefficients} if coefficients else {}
    return "FusedConv", [PAST, floats(3, 2, 3, 3)], {"activation": activation, **stated}


def attention(*inputs, **options):
    return "Attention", [*PROJECTED, *inputs], HEADS | options


def multi_head(*inputs, **options):
    return "MultiHeadAttention", list(inputs), HEADS | options


def grouped(*inputs, **options):
    return "GroupQueryAttention", list(inputs), GROUPS | options


def gathered(*inputs, **options):
    return "GatherBlockQuantized", list(inputs), {"block_size": 16} | options


def pooled(**options):
    inputs = [BYTES, *UNITS, (np.float32(0.0171),), UNITS[1]]
    return "QLinearAveragePool", inputs, {"kernel_shape": [3, 3], **options}


def n_bits(bits):
    packed = (whole("u1", 6, 3, 2 * bits, below=256),)
    zeros = (whole("u1", 6, -(-3 * bits // 8), below=256),)
    inputs = [PACKED[0], packed, (floats(18) / 2**bits,), zeros]
    return "MatMulNBits", inputs, {**BLOCKS, "bits": bits}


FORMS = {
    "padding_beyond_the_window": grouped(
        *GROUPED, *cache(0), i32(2, 0), np.int32(3), local_window_size=1
    ),
    "ends_and_starts": attention(i32(3, 2, 1, 0)),
    "lengths_with_offsets": attention(i32(3, 2, 0, 3, 6, 0, 3, 6)),
    "mask_for_each_query": attention(whole("i4", 2, 3, 3, below=2) | np.eye(3, dtype="i4")),
    "mild_filter": attention(FLAGS, mask_filter_value=-1.5),
    "causal_with_padding": attention(FLAGS, **CAUSAL),
    "narrow_values": attention(qkv_hidden_sizes=[10, 10, 4]),
    "rotary_width_with_no_rotary": attention(rotary_embedding_dim=32),
    "causal_with_more_keys": multi_head(*CROSS, **CAUSAL),
    "causal_with_fewer_keys": multi_head(KEYS, X, -X, **CAUSAL),
    "causal_with_one_query": multi_head(X[:, :1], KEYS, -KEYS, **CAUSAL),
    "causal_on_cached_keys": multi_head(X, PAST, -PAST, **CAUSAL),
    "causal_with_past_and_more_keys": multi_head(
        *CROSS, None, None, None, PAST, -PAST, outputs="y,k,v", **CAUSAL
    ),
    "cross_lengths_with_offsets": multi_head(*CROSS, None, i32(4, 2, 0, 3, 6, 0, 5, 10)),
    "cross_flags_and_bias": multi_head(
        *CROSS, None, i32([1, 0, 1, 1, 0], [0, 1, 1, 1, 1]), floats(2, 1, 3, 5), scale=0.2
    ),
    "bias_beside_cached_keys": multi_head(X, PAST, -PAST, floats(24)),
    "wider_values": multi_head(X, KEYS, floats(2, 5, 12), floats(28)),
    "cross_scores": multi_head(*CROSS, None, i32(4, 2), outputs="y,k,v,qk"),
    "soft_cap": grouped(*PROMPT, softcap=0.7),
    "smooth_softmax": grouped(*TOKEN, smooth_softmax=1),
    "head_sinks": grouped(*PROMPT, None, None, None, None, floats(2)),
    "sinks_cap_and_window": grouped(
        *ROOMY, None, None, None, None, floats(2), softcap=2.0, local_window_size=2
    ),
    "score_bias": grouped(*PROMPT, None, None, None, floats(1, 2, 3, 3)),
    "score_bias_short_of_the_cache": grouped(*ROOMY, None, None, None, floats(2, 1, 1, 5)),
    "score_bias_after_the_cap": grouped(*TOKEN, None, None, None, floats(2, 2, 1, 5), softcap=0.5),
    "bidirectional": grouped(*PROMPT, causal=0),
    "empty_window": grouped(*PROMPT, local_window_size=0),
    "scores_shown": grouped(*PROMPT, **SHOWN, qk_output=1, softcap=3.0),
    "weights_shown": grouped(*ROOMY, **SHOWN, qk_output=2),
    "token_positions": grouped(*TOKEN, *WIDE_TABLES, np.array([[7], [1]]), **ROTARY),
    "prompt_positions": grouped(*PROMPT, *WIDE_TABLES, np.array([[2, 5, 1], [0, 4, 4]]), **ROTARY),
    "interleaved_rotary": grouped(*PROMPT, *WIDE_TABLES, rotary_interleaved=1, **ROTARY),
    "shared_cache": grouped(ONE_TOKEN[0], floats(2, 0, 16), floats(2, 0, 16), *ROOMY[3:]),
    "chunks_after_unequal_pasts": grouped(
        *GROUPED, *cache(8), i32(6, 3), np.int32(8), *WIDE_TABLES, *[None] * 7, i32(3, 3), **ROTARY
    ),
    "rotary_scale": ("RotaryEmbedding", [X, np.array([2]), *TABLES], {"scale": 2.0}),
    "rotary_packed": ("RotaryEmbedding", [X, np.array([2]), *TABLES], {"is_packed_batching": 1}),
    "selu": gemm("Selu", alpha=1.2, gamma=0.7),
    "softsign": gemm("Softsign"),
    "elu": gemm("Elu", alpha=0.4),
    "thresholded_relu": gemm("ThresholdedRelu", alpha=0.5),
    "scaled_tanh": gemm("ScaledTanh", alpha=0.5, beta=0.3),
    "parametric_softplus": gemm("ParametricSoftplus", alpha=0.5, beta=0.3),
    "hard_sigmoid": gemm("HardSigmoid", alpha=0.1, beta=0.3),
    "conv_hard_sigmoid": conv("HardSigmoid", 0.1, 0.3),
    "conv_leaky_relu": conv("LeakyRelu", 0.2),
    "large_f16_skip": ("SkipLayerNormalization", [BIG, BIG[::-1].copy(), HALF_ROW], {}),
    "large_f16_rms_skip": ("SkipSimplifiedLayerNormalization", [BIG, BIG[0], HALF_ROW], {}),
    "skip_statistics": ("SkipLayerNormalization", [X, X[:1], ROW], {"outputs": "y,mean,inverse"}),
    "rms_statistics": ("SkipSimplifiedLayerNormalization", [X, X, ROW], {"outputs": "y,m,inverse"}),
    "large_f16_scores": ("FusedMatMul", [BIG, BIG / 4096], {"transB": 1, "alpha": 2.0**-12}),
    "large_f16_gelu_bias": ("BiasGelu", [-BIG, -BIG[0, 0]], {}),
    "embedding_positions": (
        "EmbedLayerNormalization",
        [FLAGS, None, floats(9, 8), floats(4, 8), None, ROW, -ROW, None, i32([3, 0, 1])],
        {"outputs": "y,lengths,sum"},
    ),
    "old_transposed_product": ("TransposeMatMul", [X, -X], {"transA": 1, "alpha": 2.0}),
    "rows_before_the_batch": ("FusedMatMul", [X, floats(8, 2, 4)], {"transBatchB": 1}),
    "transposed_vector": ("FusedMatMul", [ROW, KEYS], {"transA": 1, "transB": 1}),
    "quantize_to_16_bits": (
        "QuantizeLinear",
        [X, (np.float32([1e-3, 1e-4, 1e-5]),), (np.int16([5, -7, 0]),)],
        {"axis": 1},
    ),
    "dequantize_rows": ("DequantizeLinear", [WEIGHTS[0], SCALES, COLUMN_ZEROS], {"axis": -1}),
    "requantized_gemm": (
        "QGemm",
        [
            whole("u1", 8, 3),
            *UNITS,
            (WEIGHTS[0].T,),
            SCALES,
            COLUMN_ZEROS,
            whole("i4", 3, 1),
            *UNITS,
        ],
        {"transA": 1, "transB": 1, "alpha": 0.3},
    ),
    "zero_for_each_column": (
        "MatMulIntegerToFloat",
        [whole("u1", 2, 3, 8), WEIGHTS, UNITS[0], SCALES, UNITS[1], COLUMN_ZEROS, floats(5)],
        {},
    ),
    "dynamic_with_zeros": ("DynamicQuantizeMatMul", [X, WEIGHTS, SCALES, COLUMN_ZEROS], {}),
    "quantized_causal_attention": (
        "QAttention",
        [
            *(BYTES[0, :2], (whole("i1", 4, 24),), floats(24), UNITS[0], (abs(floats(24)) / 99,)),
            *(None, UNITS[1], (whole("i1", 24),), floats(2, 2, 2, 3, 4)),
        ],
        {**CAUSAL, "outputs": "y,present"},
    ),
    "signed_sum": (
        "QLinearAdd",
        [SIGNED, *SIGNED_UNITS, SIGNED[0], *SIGNED_UNITS * 2],
        {},
    ),
    "signed_sigmoid": ("QLinearSigmoid", [SIGNED, UNITS[0], None, *SIGNED_UNITS], {}),
    "old_softmax": ("QLinearSoftmax", [BYTES, *UNITS, *FINE_UNITS], {"axis": 2, "opset": 11}),
    "padded_pool": pooled(pads=[1, 1, 1, 1], count_include_pad=1, channels_last=1),
    "overhanging_pool": pooled(strides=[2, 2], ceil_mode=1),
    "counted_overhang": pooled(strides=[2, 2], ceil_mode=1, count_include_pad=1),
    "padded_overhang": pooled(strides=[4, 2], pads=[2, 0, 2, 1], ceil_mode=1, count_include_pad=1),
    "same_pool": pooled(strides=[2, 2], auto_pad="SAME_LOWER"),
    "two_bits": n_bits(2),
    "eight_bits": n_bits(8),
    "float_zeros": ("MatMulNBits", [*PACKED, (floats(18) + 8,)], BLOCKS),
    "reordered_blocks": ("MatMulNBits", [*PACKED, None, (whole("i4", 40, below=3),)], BLOCKS),
    "omitted_projection": (
        "MatMulNBits",
        [PACKED[0], (whole("u1", 0, 3, 8),), PACKED[2], None, None, (floats(6),)],
        BLOCKS,
    ),
    "row_out_of_range": gathered(TABLE, i32(6, -7, -6), (floats(6, 3),)),
    "byte_table": gathered(TABLE, i32(1, 4), (floats(6, 2),), bits=8),
    "two_bit_table": gathered(TABLE, i32(1, 4), (floats(6, 6),), (whole("u1", 6, 2),), bits=2),
    "inner_gather": gathered(
        (whole(I4, *CUBE, below=16),),
        i32([3, 9], [0, 15]),
        (floats(4, 2, 16),),
        (whole(I4, 4, 2, 16, below=16),),
        gather_axis=2,
    ),
    "gather_along_blocks": gathered(
        (whole(I4, *CUBE, below=16),), i32(3, 20, -1), (floats(4, 2, 16),), gather_axis=1
    ),
    "float8_table": gathered(
        (floats(6, 8).astype(DType.f8e4m3fn.numpy),), i32(5, 1), (floats(1, 1),), block_size=0
    ),
}


def built(name):
    op_type, inputs, options = FORMS[name]
    proto, fed = single(op_type, inputs, **options)
    if name == "cross_scores":  # ONNX Runtime infers no type for them
        proto.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto, fed


def with_symbolic_extents(proto):
    """All but the last of a float tensor, which is a width."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    for x in copy.graph.input:
        tensor = x.type.tensor_type
        is_integer = tensor.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
        for axis, dim in enumerate(tensor.shape.dim[: None if is_integer else -1]):
            dim.dim_param = f"{x.name}_{axis}"
    return copy


@pytest.mark.parametrize("name", FORMS)
def test_form_agrees_with_fixed_and_with_symbolic_extents(name):
    proto, fed = built(name)
    expected = oracle(proto, fed)
    for graph in map(wb.load, (proto, with_symbolic_extents(proto))):
        assert_same(interpret(graph, fed), expected)
        assert_same(wb.compile(graph, "interpreter")(*fed), expected)


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.long)])
def test_forms_agree_on_opencl(step):
    """As one graph, since building a program is what takes time."""
    require(backend_class("opencl").devices(), "an OpenCL device")
    parameters, outputs, inputs, expected = [], [], [], []
    for name in list(FORMS)[::step]:
        proto, fed = built(name)
        graph = wb.load(proto)
        own = [wb.parameter(f"{name}.{x.name}", x.dtype, x.shape) for x in graph.inputs]
        parameters, inputs = parameters + own, inputs + fed
        outputs += inline(graph, own)
        expected += oracle(proto, fed)
    assert_same(wb.compile(wb.Graph(parameters, outputs), "opencl")(*inputs), expected)


def ours(op_type, inputs, options):
    proto, fed = single(op_type, inputs, **options)
    return interpret(wb.load(proto), fed)


def theirs(op_type, inputs, options):
    return oracle(*single(op_type, inputs, **options))


def test_packed_operands_agree_with_the_same_ones_apart():
    """ONNX Runtime runs the packed forms only on CUDA."""

    def packed(*parts):
        return np.stack([x.reshape(*x.shape[:2], 2, 4) for x in parts], 3)

    assert_same(ours(*multi_head(packed(X, -X, X * X))), theirs(*multi_head(X, -X, X * X)))
    assert_same(ours(*multi_head(X, packed(KEYS, -KEYS))), theirs(*multi_head(*CROSS)))


def test_normalised_queries_and_keys_agree_with_ones_normalised_beforehand():
    """ONNX Runtime takes the gains only on a GPU."""

    def normalised(x, gain, epsilon):
        heads = x.reshape(2, 3, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain).reshape(
            x.shape
        )

    (q, k, *rest), gains = PROMPT + WIDE_TABLES, floats(2, 16)
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    assert_same(
        ours(*grouped(q, k, *rest, *[None] * 5, *gains, **ROTARY, **epsilons)),
        theirs(*grouped(normalised(q, gains[0], 0.5), normalised(k, gains[1], 2), *rest, **ROTARY)),
    )


def test_a_padded_chunk_agrees_in_its_valid_rows():
    case = grouped(*GROUPED, *cache(8), i32(5, 2), np.int32(8), *[None] * 9, i32(2, 1))
    (y, k, _), (expected, keys, _) = ours(*case), theirs(*case)
    assert_same([y[0, :2], y[1, :1]], [expected[0, :2], expected[1, :1]])
    assert_same([k[0, :, :6], k[1, :, :3]], [keys[0, :, :6], keys[1, :, :3]])


@pytest.mark.parametrize(("capacity", "first"), [(3, 2), (5, 4), (5, 7), (0, 2)])
def test_a_cache_of_the_window_s_size_evicts_as_in_onnx_runtime(capacity, first):
    """ONNX Runtime refuses one that is shorter than the window. Ours grows to that size."""
    options = ROTARY | {"local_window_size": 3, "sliding_window_cache": 1}
    own, other, end = cache(capacity), cache(max(capacity, 3)), 0
    for count in first, *[1] * (9 - first):
        end += count
        new = [floats(2, 9, x.shape[2])[:, end - count : end] for x in GROUPED]
        rest = [i32(end - 1, end - 1), np.int32(end), *WIDE_TABLES]
        y, *own = ours(*grouped(*new, *own, *rest, **options))
        expected, *other = theirs(*grouped(*new, *other, *rest, **options))
        kept = np.s_[:, :, : min(end, 3)]  # later slots may be unspecified
        assert_same([y, *(x[kept] for x in own)], [expected, *(x[kept] for x in other)])
    assert own[0].shape == other[0].shape


def test_tiny_f16_scales_do_not_underflow():
    a, b = whole("u1", 3, 8), WEIGHTS[0]
    [y] = ours("MatMulIntegerToFloat", [a, (b,), (TINY,), (TINY,)], {})
    np.testing.assert_allclose(y, a.astype("f8") @ b * float(TINY) ** 2, rtol=2e-3)


def test_the_rms_norm_that_onnx_runtime_adds_to_the_standard_domain():
    proto, fed = single("SimplifiedLayerNormalization", [X, floats(3, 8)], "y,inverse", axis=1)
    proto.graph.node[0].domain = ""
    assert_same(interpret(wb.load(proto), fed), oracle(proto, fed))


def test_every_op_that_is_read_has_a_case():
    covered = {op_type for op_type, _, _ in (*CASES, *FORMS.values())}
    read = {op_type for domain, op_type in READERS if domain == "com.microsoft"}
    assert read - covered == {"DynamicQuantizeLSTM"}  # which has a test of its own


SCHEMAS = {
    schema.name: schema
    for schema in get_all_operator_schema()
    if schema.domain == "com.microsoft" and (schema.domain, schema.name) in READERS
}
# Defaults that a schema gives only in words.
_UNSTATED = {
    **dict.fromkeys(("do_rotary", "rotary_interleaved", "past_present_share_buffer"), 0),
    **dict.fromkeys(("interleaved", "is_packed_batching", "rotary_embedding_dim"), 0),
    "kv_cache_bit_width": 0,
    "mask_index_type": 1,
    "mask_filter_value": -10000.0,
    "softcap": 0.0,
    "activation_gamma": 0.0,
}


def defaults_of(schema):
    stated = {
        n: onnx.AttributeProto.FromString(a._default_value) for n, a in schema.attributes.items()
    }
    defaults = {name: x for name, x in _UNSTATED.items() if name in stated}
    return defaults | {n: onnx.helper.get_attribute_value(a) for n, a in stated.items() if a.type}


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_attributes_spelt_out_at_their_defaults_change_nothing(op_type, inputs, options):
    spelt_out = defaults_of(SCHEMAS[op_type]) | options
    assert_same(ours(op_type, inputs, spelt_out), ours(op_type, inputs, options))
