"""Small graphs built from `wb.ops`, each with what NumPy says it gives.

They cover what nGraph's recorded cases leave out, and what the writer must lower.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import workbench as wb
from workbench import ops

_rng = np.random.default_rng(0)
A, B = _rng.normal(size=(2, 2, 3, 4)).astype(np.float32)
IMAGE = _rng.normal(size=(2, 4, 5, 5)).astype(np.float32)
SPECIAL = np.float32([np.nan, -np.inf, np.inf, -2.5, -0.5, 0, 0.5, 1.5, 2.5, 256])
WHOLE, DIVISORS = np.int32([7, -7, 7, -7, 6, 0]), np.int32([2, 2, -2, -2, -3, 5])
BYTES = _rng.integers(0, 256, (1, 2, 4, 4), np.uint8)
FILTERS = _rng.integers(-127, 128, (3, 2, 2, 2), np.int8)
BIAS, ADDEND = np.int32([500, -900, 40]), _rng.integers(-128, 128, (1, 3, 3, 3), np.int8)
PLACES = np.int64([[[3, -1], [0, 2], [1, -4]], [[2, 0], [-3, 3], [1, 0]]])
SCALES = np.float32([1 / 256, 1 / 512, 1 / 128])


class Example(NamedTuple):
    build: Any
    inputs: tuple[np.ndarray, ...]
    expected: Any

    @property
    def graph(self):
        inputs = [wb.parameter(f"in_{i}", x.dtype, x.shape) for i, x in enumerate(self.inputs)]
        return wb.Graph(inputs, self.build(*inputs))

    @property
    def outputs(self):
        return list(self.expected) if isinstance(self.expected, list) else [self.expected]


def example(build, *inputs, gives):
    return Example(build, tuple(map(np.asarray, inputs)), gives)


def same(function, *inputs):
    """For a function that reads the same on values and on arrays."""
    return example(function, *inputs, gives=function(*inputs))


def put(x, index, patch):
    result = x.copy()
    result[index] = patch
    return result


def correlate(x, filters):
    seen = np.lib.stride_tricks.sliding_window_view(x, filters.shape[2:], (2, 3))
    return np.einsum("nchwij,mcij->nmhw", seen, filters)


def saturated(x, dtype):
    return np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def overhanging_means(x):
    """Windows of 3, 2 apart, over 4 elements with one zero on each side."""
    return np.stack([x[..., :2].sum(-1) / 3, x[..., 1:].sum(-1) / 3, x[..., 3] / 2], -1)


_TOTAL = correlate(BYTES.astype(np.int32), FILTERS.astype(np.int32))
_BIASED = (_TOTAL + BIAS[:, None, None]) * SCALES[:, None, None]
_ROWS, _WEIGHTS = BYTES.reshape(4, 8), FILTERS.reshape(8, 3)
_erf = np.vectorize(math.erf, otypes=[np.float32])

NGRAPH_OPS = {
    "dot_of_scalar": example(ops.dot, A, np.float32(2), gives=A * 2),
    "dot_3d_by_3d": example(ops.dot, A, B.T, gives=np.tensordot(A, B.T, 1)),
    "dot_of_all_axes": example(lambda a, b: ops.dot(a, b, 3), A, B, gives=(A * B).sum()),
    "dot_over_nothing": example(ops.dot, A[0, :, :0], B[0, :0], gives=np.zeros((3, 4), "f")),
    "broadcast_like": example(
        ops.broadcast_like, A[:, 0, 0], B, gives=np.broadcast_to(A[:, :1, :1], B.shape)
    ),
    "scalar_like": example(lambda x: x + ops.scalar_like(x, 3), WHOLE, gives=WHOLE + 3),
    "tile": example(lambda x: ops.tile(x, (2, 1, 3)), A, gives=np.tile(A, (2, 1, 3))),
    "numpy_transpose": example(ops.numpy_transpose, A, gives=A.T),
    "flatten": example(lambda x: ops.flatten(x, 2), A, gives=A.reshape(6, 4)),
    "replace_strided": example(
        lambda x, y: ops.replace_slice(x, y, [0, 0, 1], [2, 3, 4], [1, 2, 2]),
        *(A, B[:, :2, :2]),
        gives=put(A, np.s_[:, ::2, 1::2], B[:, :2, :2]),
    ),
    "replace_backward": example(
        lambda x, y: ops.ReplaceSlice((2, 1), (-2, 1))(x, y, [-1, 1], [0, 2]),
        *(A, B[:, :1, :2]),
        gives=put(A, np.s_[:, 1:2, -1:0:-2], B[:, :1, :2]),
    ),
    "slice_masks": example(
        lambda x: ops.dyn_slice(
            *(x, [1, 0, 0, 9], [0, 0, 0, 0], [1, 1, 1, -1]),
            shrink_axes=[0],
            new_axes=[1],
            ellipsis=[2],
            lower_mask=[3],
        ),
        A,
        gives=A[1, None, ..., :0:-1],
    ),
    "norms": example(
        lambda x: [
            ops.l0_norm(ops.relu(x), 1),
            ops.l1_norm(x, (0, 2), bias=0.5),
            ops.l2_norm(x, bias=2),
            ops.lp_norm(x, -1, p=3, bias=1, keepdims=True),
        ],
        A,
        gives=[
            np.count_nonzero(A > 0, 1).astype("f"),
            abs(A).sum((0, 2)) + 0.5,
            np.sqrt((A * A).sum() + 2),
            np.cbrt((abs(A) ** 3).sum(-1, keepdims=True) + 1),
        ],
    ),
    "moments": example(
        lambda x: [ops.mean(x, 1), ops.variance(x, (0, 2)), ops.variance(x, 1, bessel=True)],
        A,
        gives=[A.mean(1), A.var((0, 2)), A.var(1, ddof=1)],
    ),
    "filters_and_bias_gradients": example(
        lambda x, delta: [
            ops.convolution_backprop_filters(x, delta, (3, 4, 2, 2)),
            ops.convolution_backprop_bias(delta),
        ],
        *(IMAGE, IMAGE[:, :3, 1:, 1:]),
        gives=[
            correlate(IMAGE.swapaxes(0, 1), IMAGE[:, :3, 1:, 1:].swapaxes(0, 1)).swapaxes(0, 1),
            IMAGE[:, :3, 1:, 1:].sum((0, 2, 3)),
        ],
    ),
    "quantized_convolution": example(
        lambda x, addend: [
            ops.quantized_convolution(x, FILTERS, 1 / 256),
            ops.quantized_convolution(x, FILTERS, 1 / 256, relu=True),
            ops.quantized_convolution(x, FILTERS, SCALES, BIAS),
            ops.quantized_convolution(x, FILTERS, SCALES, BIAS, addend, 0.5, relu=True),
        ],
        *(BYTES, ADDEND),
        gives=[
            saturated(_TOTAL / 256, np.int8),
            saturated(_TOTAL / 256, np.uint8),
            saturated(_BIASED, np.int8),
            saturated(_BIASED + ADDEND / 2, np.uint8),
        ],
    ),
    "quantized_dot": example(
        lambda x: [
            ops.quantized_dot(x, _WEIGHTS, 1, dtype="i32"),
            ops.quantized_dot(x, _WEIGHTS, SCALES, BIAS, relu=True),
        ],
        _ROWS,
        gives=[
            _ROWS.astype("i") @ _WEIGHTS,
            saturated((_ROWS.astype("i") @ _WEIGHTS + BIAS) * SCALES, np.uint8),
        ],
    ),
    "quantized_pools": example(
        lambda x: [ops.quantized_avg_pool(x, 2), ops.max_pool(x, 2)],
        BYTES,
        gives=[
            saturated(BYTES.reshape(1, 2, 2, 2, 2, 2).mean((3, 5)), np.uint8),
            BYTES.reshape(1, 2, 2, 2, 2, 2).max((3, 5)),
        ],
    ),
    "scales_from_ranges": example(
        lambda x, q: [ops.scaled_quantize(x, (-127 / 64, 1)), ops.scaled_dequantize(q, (0, 51))],
        *(A, BYTES),
        gives=[saturated(A * 64, np.int8), BYTES.astype("f") / 5],
    ),
    "passthrough": example(
        lambda x: ops.passthrough([x], "x: f32[2, 3, 4]\ny = Sin(Abs(x))"), A, gives=np.sin(abs(A))
    ),
    "empty_reductions": example(
        lambda x: [ops.sum(x, 1), ops.max(x, 1), ops.all(x > 0, 1), ops.any(x > 0, 1)],
        A[0, :, :0],
        gives=[np.zeros(3, "f"), np.full(3, -np.inf, "f"), np.ones(3, bool), np.zeros(3, bool)],
    ),
}

# nGraph reads these, but its interpreter cannot run them.
BEYOND_NGRAPHS_INTERPRETER = {
    "dyn_reshape": example(ops.reshape, A, [4, 6], gives=A.reshape(4, 6)),
    "dyn_tile": example(ops.tile, A, [1, 2, 2], gives=np.tile(A, (1, 2, 2))),
    "dyn_broadcast_of_scalar": example(
        lambda x, shape: ops.broadcast(x, shape, [0, 1]), 5, [2, 3], gives=np.full((2, 3), 5)
    ),
    "dyn_pad": example(
        lambda x, before, after: ops.dyn_pad(x, before, after, 9),
        *(A, [0, 1, -1], [1, 0, 2]),
        gives=np.pad(A[..., 1:], [(0, 1), (1, 0), (0, 2)], constant_values=9),
    ),
    "dyn_slice": example(
        lambda x, lower, upper: ops.dyn_slice(x, lower, upper, [1, -1], shrink_axes=[0]),
        *(A, [-1, 2], [0, 0]),
        gives=A[-1, 2:0:-1],
    ),
    "stop_gradient": example(lambda x: ops.stop_gradient(x) * x, A, gives=A * A),
    "collectives_of_one_rank": example(
        lambda x: [y := ops.all_reduce(x), ops.broadcast_distributed(-x, after=[y])],
        A,
        gives=[A, -A],
    ),
}

# These run, but no file of nGraph's can state them in the form that they take here.
UNWRITABLE = {
    "dyn_broadcast": example(
        ops.broadcast, *(A[0], [3, 2, 4], [1]), gives=np.stack([A[0], A[0]], 1)
    ),
    "dyn_transpose": example(ops.numpy_transpose, A, [2, 0, 1], gives=A.transpose(2, 0, 1)),
    "dyn_strides": example(
        lambda x, *bounds: ops.dyn_slice(x, *bounds, lower_mask=[0], upper_mask=[1]),
        *(A, [0, -1, -9], [-9, 0, 9], [-1, -2, 3]),
        gives=A[:-9:-1, -1::-2, -9:9:3],
    ),
    "replace_at_run_time": example(
        ops.replace_slice,
        *(A, B[:1, :2, :2], [1, 0, 1], [2, 2, 3]),
        gives=put(A, np.s_[1:, :2, 1:3], B[:1, :2, :2]),
    ),
}

LOWERED = {
    "nan_passes_through": example(
        lambda x, y: [ops.relu(x), ops.maximum(x, y), ops.minimum(x, 1), ops.clamp(x, 0, np.inf)],
        *(SPECIAL, SPECIAL[::-1]),
        gives=[
            np.maximum(SPECIAL, 0),
            np.maximum(SPECIAL, SPECIAL[::-1]),
            np.minimum(SPECIAL, 1),
            np.maximum(SPECIAL, 0),
        ],
    ),
    "rounding_and_tests": example(
        lambda x: [ops.round(x), ops.is_nan(x), x.astype("bool"), (x > 0) ^ (x > 2)],
        SPECIAL,
        gives=[np.rint(SPECIAL), np.isnan(SPECIAL), SPECIAL != 0, (SPECIAL > 0) ^ (SPECIAL > 2)],
    ),
    "integer_division": example(
        lambda a, b: [a / b, a // b, a % b, ops.Remainder(floor=False)(a, b), ops.mean(a)],
        *(WHOLE, DIVISORS),
        gives=[
            np.trunc(WHOLE / DIVISORS).astype("i"),
            WHOLE // DIVISORS,
            WHOLE % DIVISORS,
            np.fmod(WHOLE, DIVISORS),
            np.int32(1),
        ],
    ),
    "activations": example(
        lambda x: [f(x) for f in (ops.gelu, ops.silu, ops.softplus, ops.hard_swish, ops.elu)],
        A,
        gives=[
            A * (1 + _erf(A / math.sqrt(2))) / 2,
            A / (1 + np.exp(-A)),
            np.logaddexp(A, 0),
            A * np.clip(A + 3, 0, 6) / 6,
            np.where(A > 0, A, np.expm1(A)),
        ],
    ),
    "inverse_hyperbolics": example(
        lambda x: [ops.asinh(x), ops.acosh(x + 4), ops.atanh(x / 4), ops.reciprocal(x)],
        A,
        gives=[np.arcsinh(A), np.arccosh(A + 4), np.arctanh(A / 4), 1 / A],
    ),
    "matmul_ranks": same(
        lambda a, b: [a[:, None] @ b.transpose(0, 2, 1), a[0, :, 0] @ b, a @ b[0, 0], a @ b[0].T],
        *(A, B),
    ),
    "subscripts": same(lambda x: [x[::-1, 1:, ::-3], x[-1, ..., None], x[:, [2, -3]], x[:0]], A),
    "gathers": example(
        lambda x, places: [
            ops.gather(x, places, 2),
            ops.gather_elements(x, places, 2),
            ops.gather_nd(x, places[..., :1], 2),
        ],
        *(A, PLACES),
        gives=[
            A[:, :, PLACES],
            np.take_along_axis(A, PLACES, 2),
            np.take_along_axis(A, PLACES[..., :1], 2)[..., 0],
        ],
    ),
    "scatter": example(
        lambda x, places, y: ops.scatter_nd(x, places, y),
        *(A, [[1, -1], [0, 0]], B[0, :2]),
        gives=put(A, ([1, 0], [2, 0]), B[0, :2]),
    ),
    "pads": example(
        lambda x: [ops.pad(x, [0, 1, 5], [0, 2, 1], mode=m) for m in ("edge", "reflect", "wrap")],
        A,
        gives=[np.pad(A, [(0, 0), (1, 2), (5, 1)], m) for m in ("edge", "reflect", "wrap")],
    ),
    "running_totals": example(
        lambda x: [ops.cumsum(x, 1), ops.CumProduct(2, exclusive=True, reverse=True)(x)],
        A,
        gives=[A.cumsum(1), np.stack([A[..., i + 1 :].prod(-1) for i in range(4)], -1)],
    ),
    "last_argmax": example(ops.ArgMax(0, keep_dims=True, last=True), WHOLE, gives=np.int64([2])),
    "attention": example(
        lambda q, k: ops.attention(q, k, k), A, B, gives=softmax(A @ B.mT / 2) @ B
    ),
    "grouped_convolution_with_bias": example(
        lambda x: ops.convolution(x, np.ones((2, 2, 2, 2)), [1.0, 2.0], groups=2),
        IMAGE,
        gives=np.concatenate(
            [
                correlate(IMAGE[:, g : g + 2], np.ones((1, 2, 2, 2), "f")) + 1 + g / 2
                for g in (0, 2)
            ],
            1,
        ),
    ),
    "overhanging_pools": example(
        lambda x: [
            ops.max_pool(x, 3, 2, ceil_mode=True),
            ops.avg_pool(x, 3, 2, 1, ceil_mode=True, count_padding=True),
        ],
        A,
        gives=[np.stack([A[..., :3].max(-1), A[..., 2:].max(-1)], -1), overhanging_means(A)],
    ),
    "scan": example(
        lambda first, rows: ops.scan(lambda total, row: [total + row, total], [first], [rows]),
        *(A[0], B),
        gives=[A[0] + B[0] + B[1], np.stack([A[0], A[0] + B[0]])],
    ),
    "known_branch": example(lambda x: ops.if_else(True, ops.sin, ops.cos, x), A, gives=np.sin(A)),
}

EXAMPLES = NGRAPH_OPS | BEYOND_NGRAPHS_INTERPRETER | UNWRITABLE | LOWERED
