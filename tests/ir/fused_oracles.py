"""For each fused op, cases whose expected values do not come from its decomposition.

Each case is the op, its operands, and what NumPy or ONNX Runtime makes of them.
"""

from itertools import product

import numpy as np
import onnx
from onnx import helper
from scipy import special

import workbench as wb
from tests.onnx.models import floats, oracle
from tests.packed_weights import Packed
from workbench import ops
from workbench.backends.opencl.lowered_ops import (
    FusedKernel,
    MixedAttention,
    MixedConvolution,
    MixedMatMul,
    Projection,
)
from workbench.backends.peers.tracing.grouping import EngineKernel
from workbench.ir import DType
from workbench.ops.batch_mean import BatchMean

X, IMAGE = floats(2, 3, 4), floats(2, 4, 5, 6)
GAIN, SHIFT = floats(2, 4)
VARIANCE = abs(floats(4)) + 0.5
EPSILON = 0.25  # large, so that it matters where it is added
WINDOW = {"strides": (2, 1), "dilations": (1, 2), "pads_before": (1, 0), "pads_after": (0, 2)}
ONNX_WINDOW = {"strides": (2, 1), "dilations": (1, 2), "pads": (1, 0, 0, 2)}


def onnx_runtime(op_type, *inputs, outputs=1, **attributes):
    """One standard node. An input of None is left out."""
    names = [f"x{i}" * (x is not None) for i, x in enumerate(inputs)]
    fed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in fed.items()
    ]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], "node", declared, results)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return oracle(proto, list(fed.values()))


def slopes(function, x, delta):
    """The gradient of sum(function(x) * delta), by central differences."""
    step = 1e-5

    def rise(unit):
        return ((function(x + step * unit) - function(x - step * unit)) * delta).sum()

    return np.reshape([rise(u.reshape(x.shape)) / (2 * step) for u in np.eye(x.size)], x.shape)


def transposed(function, x, delta):
    """The same for a linear function, which may work in f32."""
    units = np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)
    return np.reshape([(function(unit) * delta).sum() for unit in units], x.shape)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON)


def by_channel(x):
    return x[:, None, None]


def arrangements():
    yield ops.Range(), [np.int64(7), np.int64(-2), np.int64(-4)], [np.arange(7, -2, -4)]
    yield ops.Range(), list(np.float32([0.5, 2.1, 0.25])), [np.arange(0.5, 2.1, 0.25)]
    yield ops.Triangle(upper=True), [X, np.int64(1)], [np.triu(X, 1)]
    yield ops.Triangle(upper=False), [X], [np.tril(X)]
    hot = [np.array([[0, -1], [2, 5]]), np.int64(3), np.float32([-1, 2])]
    yield ops.OneHot(1), hot, onnx_runtime("OneHot", *hot, axis=1)
    rows = [X, np.array([2, 1, 2])]
    yield ops.ReverseSequence(1, 0), rows, onnx_runtime("ReverseSequence", *rows)
    for channels_first, mode in ((False, "DCR"), (True, "CRD")):
        deep = floats(2, 8, 3, 2)
        [wide] = onnx_runtime("DepthToSpace", deep, blocksize=2, mode=mode)
        yield ops.DepthToSpace(2, channels_first), [deep], [wide]
        yield ops.SpaceToDepth(2, channels_first), [wide], [deep]
    yield ops.StopGradient(), [X], [X]
    yield BatchMean(), [X, np.int64(2)], [X]


def bodies():
    total, row, gain = (wb.parameter(name, "f32", (3, 4)) for name in ("total", "row", "gain"))
    body = wb.Graph([total, row, gain], [total * gain + row, total - row])
    start, g = X[0] * 2, X[1] / 2
    middle = start * g + X[0]
    yield ops.Scan(body, 1), [start, X, g], [middle * g + X[1], np.stack([start, middle]) - X]
    yield (
        FusedKernel(wb.Graph([row, gain], [ops.tanh(row) * gain])),
        list(X),
        [np.tanh(X[0]) * X[1]],
    )
    engines = EngineKernel("FusedTanh", wb.Graph([row, gain], [ops.tanh(row) * gain]))
    yield engines, list(X), [np.tanh(X[0]) * X[1]]
    selu = ops.Composite("Selu", opset=21, settings=(("gamma", 2.0),), given=(True,))
    yield selu, [X], onnx_runtime("Selu", X, gamma=2.0)


def products():
    for flip_a, flip_b in product([False, True], repeat=2):
        a, b = floats(3, 5), floats(5, 4)
        operands = [a.T if flip_a else a, b.T if flip_b else b, GAIN]
        yield ops.Gemm(flip_a, flip_b, 0.5, -2.0), operands, [0.5 * a @ b - 2 * GAIN]
    for equation, operands in {
        "bij,bkj,j->kib": [X, floats(2, 5, 4), GAIN],
        "...ii->...": [floats(2, 3, 3)],
        "ij,kj": [X[0], X[1]],
    }.items():
        yield ops.Einsum(equation), operands, [np.einsum(equation, *operands)]


def projections():
    weights, bias = floats(4, 6), floats(6)
    op = Projection("f32", ("gain", "shift", "bias"), norm="layer", epsilon=EPSILON, gate="silu")
    gate, up = np.split((standardized(X, -1) * GAIN + SHIFT) @ weights + bias, 2, -1)
    yield op, [X, weights, GAIN, SHIFT, bias], [gate * special.expit(gate) * up]
    packed = Packed(6, 4, block_size=16)
    op = Projection("f32", ("scales",), bits=4, block_size=16, gate="relu", gate_is_last=True)
    up, gate = np.split(X @ packed.matrix.T, 2, -1)
    yield op, [X, *packed.operands], [np.maximum(gate, 0) * up]


def normalizations():
    for axes in ((-1,), (0, 2)):
        yield ops.Softmax(axes), [X * 50], [special.softmax(X * 50.0, axes)]
        yield ops.LogSoftmax(axes), [X * 50], [special.log_softmax(X * 50.0, axes)]
    yield ops.LayerNorm(1, EPSILON), [X, GAIN, SHIFT], [standardized(X, (1, 2)) * GAIN + SHIFT]
    roots = np.sqrt((X * X).mean(-1, keepdims=True) + EPSILON)
    yield ops.RMSNorm(-1, EPSILON), [X, GAIN], [X / roots * GAIN]
    operands, gain, shift = [IMAGE, GAIN, SHIFT], by_channel(GAIN), by_channel(SHIFT)
    known = [*operands, -GAIN, VARIANCE]
    yield ops.BatchNorm(EPSILON), known, onnx_runtime("BatchNormalization", *known, epsilon=EPSILON)
    grouped = standardized(IMAGE.reshape(2, 2, -1), 2).reshape(IMAGE.shape)
    yield ops.GroupNorm(2, EPSILON), operands, [grouped * gain + shift]
    yield ops.InstanceNorm(EPSILON), operands, [standardized(IMAGE, (2, 3)) * gain + shift]
    for size in (3, 4):  # ONNX Runtime takes only odd sizes
        near = [IMAGE[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(4)]
        squares = np.stack([(x * x).sum(1) for x in near], 1)
        yield ops.LRN(size, 0.5, 0.6, 2.0), [IMAGE], [IMAGE / (2 + 0.5 * squares / size) ** 0.6]
    centred = X - X.mean((0, 2), keepdims=True)
    yield ops.MVN((0, 2), False), [X], [centred]
    yield ops.MVN((0, 2), True, EPSILON), [X], [centred / (X.std((0, 2), keepdims=True) + EPSILON)]


def batch_statistics():
    x, axes, delta = (
        np.float64(floats(3, 4, 2, 1)),
        (0, 2, 3),
        np.float64(floats(4, 3, 2)[..., None]),
    )
    gain, shift, delta = np.float64(GAIN), np.float64(SHIFT), delta.swapaxes(0, 1)

    def forward(x=x, gain=gain, shift=shift):
        return standardized(x, axes) * by_channel(gain) + by_channel(shift)

    moments = [x.mean(axes), x.var(axes)]
    yield ops.BatchNormTraining(EPSILON), [x, gain, shift], [forward(), *moments]
    gradients = [
        slopes(forward, x, delta),
        slopes(lambda moved: forward(gain=moved), gain, delta),
        slopes(lambda moved: forward(shift=moved), shift, delta),
    ]
    yield ops.BatchNormTrainingBackprop(EPSILON), [x, gain, *moments, delta], gradients


def attentions():
    q, k, v, mask = X, floats(2, 5, 4), floats(1, 5, 2), floats(3, 5)
    scores = 0.3 * q @ k.mT
    yield ops.Attention(0.3), [q, k, v], [special.softmax(scores, -1) @ v]
    mask[0] = -np.inf
    with np.errstate(invalid="ignore"):
        expected = special.softmax(scores + mask, -1) @ v
    yield ops.Attention(0.3), [q, k, v, mask], [expected]
    yield ops.Attention(0.3, zero_nan_weights=True), [q, k, v, mask], [np.nan_to_num(expected)]
    junk = np.where(np.arange(5)[:, None] == 4, np.float32(np.nan), k)
    operands = [q, junk, v, np.float32([0, 0, 0, 0, -3e38])]
    expected = special.softmax(scores[..., :4], -1) @ v[:, :4]
    yield ops.Attention(0.3, mask_overwrites=True), operands, [expected]


def convolutions():
    x, filters = IMAGE[:1, :, :4, :3], floats(6, 2, 2, 2)

    def forward(x=x, filters=filters):
        """Two groups, through WINDOW."""
        padded = np.pad(x, ((0, 0), (0, 0), (1, 0), (0, 2))).reshape(1, 2, 2, 5, 5)
        taps = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (3, 4))[..., ::2, :, :, ::2]
        y = np.einsum("ngchwij,gmcij->ngmhw", taps, filters.reshape(2, 3, 2, 2, 2))
        return y.reshape(1, 6, 2, 3)

    op, delta = ops.Convolution(groups=2, **WINDOW), floats(1, 6, 2, 3)
    for_data = transposed(forward, x, delta)
    yield ops.ConvolutionBackpropData(op), [filters, delta, np.array(x.shape)], [for_data]
    for_filters = transposed(lambda unit: forward(filters=unit), filters, delta)
    yield ops.ConvolutionBackpropFilters(op, (2, 2)), [x, delta], [for_filters]
    operands = [delta, filters, GAIN]
    yield (
        ops.ConvolutionTranspose(groups=2, output_padding=(1, 0), **WINDOW),
        operands,
        onnx_runtime("ConvTranspose", *operands, group=2, output_padding=(1, 0), **ONNX_WINDOW),
    )


def pools():
    x, delta = np.float64(IMAGE[:1, :2]), np.float64(floats(1, 2, 3, 5))
    window = {"kernel": (3, 2), "strides": (2, 1), "pads_before": (1, 0), "pads_after": (1, 0)}

    def pooled(reduction, fill):
        def forward(x):
            padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)), constant_values=fill)
            taps = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))
            return reduction(taps[:, :, ::2], (4, 5))

        return [slopes(forward, x, delta)]

    yield ops.MaxPoolBackprop(ops.MaxPool(**window)), [x, delta], pooled(np.max, -np.inf)
    for counts, fill in ((True, 0), (False, np.nan)):
        op = ops.AvgPoolBackprop(ops.AvgPool(count_padding=counts, **window))
        yield op, [delta, np.array(x.shape)], pooled(np.nanmean, fill)


def quantizations():
    scales, zeros = np.float32([0.01, 0.02, 0.005]), np.int8([3, -100, 0])
    [levels] = onnx_runtime("QuantizeLinear", X, scales, zeros)
    yield ops.Quantize("i8", (1,)), [X, scales, zeros], [levels]
    operands = [levels, scales, zeros]
    yield ops.Dequantize("f32", (1,)), operands, onnx_runtime("DequantizeLinear", *operands)
    blocks = abs(floats(2, 3, 2)) / 50
    yield ops.Dequantize("f32", (2,), 3), [levels, blocks], [levels * blocks[..., [0, 0, 0, 1]]]
    halves = [np.float32([-2.5, -1.5, -0.7, 0.2, 0.5, 1.5]), np.float32(1)]
    for rounding, expected in {
        "half_away": [-3, -2, -1, 0, 1, 2],
        "half_toward_zero": [-2, -1, -1, 0, 0, 1],
        "half_up": [-2, -1, -1, 0, 1, 2],
        "half_down": [-3, -2, -1, 0, 0, 1],
        "half_even": [-2, -2, -1, 0, 0, 2],
        "away": [-3, -2, -1, 1, 1, 2],
        "toward_zero": [-2, -1, 0, 0, 0, 1],
        "up": [-2, -1, 0, 1, 1, 2],
        "down": [-3, -2, -1, 0, 0, 1],
    }.items():
        yield ops.Quantize("i8", rounding=rounding), halves, [np.array(expected)]
    for x in (X, abs(X) + 1):
        yield ops.DynamicQuantize(), [x], onnx_runtime("DynamicQuantizeLinear", x, outputs=3)
    a, b = levels[0].view(np.uint8), levels[1].T
    expected = (np.int32(a) - np.int32([[7], [200], [0]])) @ (np.int32(b) - zeros)
    yield ops.IntegerMatMul(), [a, b, np.uint8([7, 200, 0]), zeros], [expected]
    image, filters = (np.uint8(abs(x) * 50) for x in (IMAGE, floats(6, 2, 2, 2)))
    operands = [image, filters, np.uint8(40), np.uint8(9)]
    expected = onnx_runtime("ConvInteger", *operands, group=2, **ONNX_WINDOW)
    yield ops.IntegerConvolution(groups=2, **WINDOW), operands, expected


def recurrences():
    x, lengths, state = floats(4, 2, 3), np.int32([4, 2]), floats(2, 2, 5)
    for kind, gates, ours, theirs in [
        (ops.RNN, 1, {}, {}),
        (ops.GRU, 3, {}, {}),
        (ops.GRU, 3, {"linear_before_reset": True}, {"linear_before_reset": 1}),
        (ops.LSTM, 4, {}, {}),
        (ops.LSTM, 4, {"coupled": True}, {"input_forget": 1}),
    ]:
        weights = [floats(2, 5 * gates, 3), floats(2, 5 * gates, 5), floats(2, 10 * gates)]
        operands = [x, *weights, lengths, state, *[-state, floats(2, 15)] * (kind is ops.LSTM)]
        options = {"hidden_size": 5, "direction": "bidirectional", "outputs": 1 + len(kind.states)}
        expected = onnx_runtime(kind.__name__, *operands, **options, **theirs)
        yield kind(kind.optional, "bidirectional", **ours), operands, expected
    (hidden, cell), w, r, bias = state, floats(20, 3), floats(20, 5), floats(20)
    o, g, i, f = np.split(x[0] @ w.T + hidden @ r.T + bias, 4, 1)
    kept = special.expit(f) * cell + special.expit(i) * np.tanh(g)
    expected = [special.expit(o) * np.tanh(kept), kept]
    yield ops.LSTMCell("ogif"), [x[0], hidden, cell, w, r, bias], expected
    yield ops.LSTMCell("ogif", transposed=False), [x[0], hidden, cell, w.T, r.T, bias], expected


def resizes():
    sizes = np.array([8, 4])
    for mode, coordinates, antialias in [
        ("nearest", "asymmetric", False),
        ("linear", "half_pixel", False),
        ("linear", "half_pixel", True),
        ("cubic", "align_corners", False),
    ]:
        op = ops.Resize((2, 3), mode=mode, coordinates=coordinates, antialias=antialias)
        options = {"coordinate_transformation_mode": coordinates, "antialias": int(antialias)}
        full = np.array([2, 4, *sizes])
        yield (
            op,
            [IMAGE, sizes],
            onnx_runtime("Resize", IMAGE, None, None, full, mode=mode, **options),
        )


def mixed_products():
    q, k, v, image, filters = narrow = [
        x.astype(DType.bf16.numpy)
        for x in (X, floats(2, 5, 4), floats(2, 5, 3), IMAGE, floats(4, 4, 2, 2))
    ]
    wide_q, wide_k, wide_v, *wide = (x.astype(np.float32) for x in narrow)
    scores = wide_q @ wide_k.mT
    yield MixedMatMul(transpose_b=True), [q, k], [scores]
    yield MixedAttention(0.3), [q, k, v], [special.softmax(0.3 * scores, -1) @ wide_v]
    yield MixedConvolution(), [image, filters, GAIN], onnx_runtime("Conv", *wide, GAIN)


FAMILIES = (
    projections,
    mixed_products,
    *(arrangements, bodies, products, normalizations, batch_statistics, attentions),
    *(convolutions, pools, quantizations, recurrences, resizes),
)
