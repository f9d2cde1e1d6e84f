"""For each differentiable op: the shapes of some inputs, and an expression over them."""

import numpy as np

import workbench as wb
from workbench import ops
from workbench.ops.batch_mean import batch_mean

IMAGE, ROWS = (2, 4, 5, 4), (3, 4)
LEVELS = np.uint8([[7, 200], [33, 150], [90, 255]])
PICKS = np.array([[2, 0, 2, -1], [1, 1, 0, 2]])
TUPLES = np.array([[0, 1], [2, -1], [0, 1]])


def recurrent(op, gates, **options):
    shapes = [(3, 2, 2), (2, gates * 2, 2), (2, gates * 2, 2), (2, gates * 4)]
    layer = op(given=("bias", "lengths"), direction="bidirectional", **options)
    return shapes, lambda *xs: layer(*xs, wb.constant([3, 2], "i32"))


def scanned(state, xs, w):
    def step(h, count, row, w):
        return ops.tanh(h @ w + row), count + 1, h * row

    final, _, rows = ops.scan(step, [state, wb.constant(0)], [xs], [w])
    return final, rows


def branches(x, y):
    def either(sign):
        return ops.if_else(x[0, 0] * sign > 0, lambda a, b: a * b, lambda a, b: ops.exp(a), x, y)

    return *either(1), *either(-1)


ANYWHERE = ["negative", "abs", "exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "asinh", "erf"]
ANYWHERE += ["relu", "sigmoid", "tanh", "silu", "gelu", "softplus", "leaky_relu", "elu", "identity"]
ANYWHERE += ["hard_sigmoid", "hard_swish", "softmax", "log_softmax", "reciprocal", "all_reduce"]
CASES = {name: ([ROWS], lambda x, name=name: vars(ops)[name](x * 4)) for name in ANYWHERE}
for name in ["tan", "asin", "acos", "atanh", "log1p"]:
    CASES[name] = [ROWS], lambda x, name=name: vars(ops)[name](x * 0.9)
for name in ["sqrt", "log", "acosh"]:
    CASES[name] = [ROWS], lambda x, name=name: vars(ops)[name](x + 2.5)
for name in ["sign", "floor", "ceiling", "round"]:
    CASES[name] = [ROWS], lambda x, name=name: vars(ops)[name](x * 3) * x
for name in ["add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "prelu"]:
    CASES[name] = [(2, 1, 4), (3, 1)], getattr(ops, name)
for name in ["sum", "mean", "product", "max", "min"]:
    reduction = getattr(ops, name)
    CASES[name] = [(2, 3, 4)], lambda x, f=reduction: (f(x, (0, -1)), f(x, 1, True))
for kind in ["none", "add", "mul", "max", "min"]:
    CASES[f"scatter_elements_{kind}"] = (
        [ROWS, (2, 4)],
        lambda x, u, kind=kind: ops.scatter_elements(x, PICKS, u, 0, kind),
    )
    CASES[f"scatter_nd_{kind}"] = (
        [(3, 4, 2), (3, 2)],
        lambda x, u, kind=kind: ops.scatter_nd(x, TUPLES, u, kind),
    )
for mode in ["constant", "edge", "reflect", "wrap"]:
    CASES[f"pad_{mode}"] = (
        [ROWS, ()],
        lambda x, f, mode=mode: ops.pad(x, [2, -1], [1, 2], f, mode) * f,
    )
for a, b in [(0, 0), (0, 1), (1, 0), (1, 1)]:
    product = ops.MatMul(bool(a), bool(b))
    CASES[f"matmul_{a}{b}"] = (
        [(2, 1, 3, 3), (2, 3, 3), (3, 3)],
        lambda x, y, w, op=product: (op(x, y), op(x, w), op(w, x)),
    )
CASES |= {
    "gelu_tanh": ([ROWS], lambda x: ops.gelu(x * 3, approximate=True)),
    "power": ([ROWS, (4,)], lambda x, y: ((x + 2) ** y, x**2, x**0)),
    "clamp": ([ROWS, (4,), ()], lambda x, low, high: ops.Clamp()(x, low - 0.5, high + 0.5)),
    "select": ([ROWS, (4,)], lambda x, y: ops.select(x > y, x * x, y)),
    "convert": ([ROWS], lambda x: ops.Convert(x.dtype)(x)),
    "views": ([ROWS], lambda x: ops.squeeze(ops.unsqueeze(x.reshape(2, -1), (0, 2)), 0)),
    "broadcast": ([(3, 1)], lambda x: ops.broadcast_to(x, (2, 1, 4))),
    "transpose": ([(2, 3, 4)], lambda x: x.transpose(1, 2, 0)),
    "concat": ([ROWS, (3, 2)], lambda x, y: ops.concat([x, y, x], -1)),
    "slice": ([IMAGE], lambda x: x[1:, ::-2, 1:4:2]),
    "split": ([ROWS], lambda x: ops.split(x, [1, 2, 1], 1)[::2]),
    "tile": ([ROWS], lambda x: ops.tile(x, (2, 3))),
    "gather": ([(2, 3, 4)], lambda x: (ops.gather(x, PICKS, 1), x[1], x[..., [0, 0]])),
    "gather_elements": ([ROWS], lambda x: ops.gather_elements(x, PICKS, 0)),
    "gather_nd": ([(3, 4, 2)], lambda x: (ops.gather_nd(x, TUPLES), ops.gather_nd(x, TUPLES, 1))),
    "top_k": ([ROWS], lambda x: ops.top_k(x, 2)[0]),
    "unique": ([ROWS], lambda x: (ops.unique(x)[0] ** 3).sum()),
    "vectors": ([(3,), (2, 3, 3)], lambda v, m: (v @ m, m @ v, v @ v)),
    "gemm": ([(4, 3), (2, 4), (2,)], lambda a, b, c: ops.gemm(a, b, c, 0.5, 2.0, True, True)),
    "determinant": ([(2, 3, 3)], ops.Determinant()),
    "einsum": ([(2, 3, 4), (4, 3)], lambda a, b: ops.einsum("bij,ji->bi", a, b)),
    "cumsum": ([ROWS], lambda x: (ops.cumsum(x), ops.cumsum(x, 0, True, True))),
    "cumprod": ([ROWS], lambda x: (ops.cumprod(x), ops.cumprod(x, 0, True, True))),
    "convolution": (
        [IMAGE, (6, 2, 3, 2), (6,)],
        lambda *xs: ops.convolution(*xs, (2, 1), [(1, 2), (-1, 1)], (1, 2), groups=2),
    ),
    "convolution_same": ([IMAGE, (3, 4, 3, 3)], lambda x, w: ops.convolution(x, w, padding="same")),
    "convolution_dilated_data": (
        [(1, 2, 5), (3, 2, 3)],
        lambda x, w: ops.convolution(x, w, data_dilations=2),
    ),
    "convolution_transpose": (
        [(1, 2, 3, 3), (2, 3, 3, 3), (3,)],
        ops.ConvolutionTranspose(strides=(2, 2)),
    ),
    "max_pool": ([IMAGE], lambda x: ops.max_pool(x, 3, 2, padding=1, ceil_mode=True)),
    "avg_pool": ([IMAGE], lambda x: ops.avg_pool(x, (3, 2), 2, padding=1)),
    "resize": ([(1, 2, 3, 4)], lambda x: ops.resize(x, sizes=(5, 3), axes=(2, 3), mode="linear")),
    "layer_norm": ([ROWS, (4,), (4,)], ops.layer_norm),
    "rms_norm": ([ROWS, (4,)], ops.rms_norm),
    "batch_norm": ([IMAGE, *[(4,)] * 4], lambda x, s, b, m, v: ops.batch_norm(x, s, b, m, v + 2)),
    "batch_norm_training": ([IMAGE, (4,), (4,)], ops.batch_norm_training),
    "group_norm": ([IMAGE, (4,), (4,)], ops.GroupNorm(2)),
    "instance_norm": ([IMAGE, (4,), (4,)], ops.InstanceNorm()),
    "lrn": ([IMAGE], ops.LRN(3, alpha=0.5)),
    "mvn": ([ROWS], ops.mvn),
    "attention": ([(2, 3, 4), (2, 5, 4), (2, 5, 2), (3, 5)], ops.attention),
    "cached_attention": ([(1, 2, 2, 2), *[(1, 1, 2, 2)] * 4], ops.cached_attention),
    "blocks": ([(1, 4, 2, 2)], lambda x: (ops.depth_to_space(x, 2), ops.space_to_depth(x, 2))),
    "triangle": ([ROWS], ops.Triangle()),
    "reverse_sequence": ([ROWS], lambda x: ops.reverse_sequence(x, [2, 4, 1], 0, 1)),
    "one_hot": ([(2,)], lambda v: ops.OneHot()(wb.constant([1, 0, 2]), 3, v)),
    "range": ([()], lambda x: ops.Range()(x, x + 3.5, wb.constant(1, x.dtype))),
    "replace_slice": ([ROWS, (3, 2)], lambda x, p: ops.ReplaceSlice((1,), (2,))(x, p, [0], [4])),
    "block_quantized_matmul": (
        [(2, 4), (3, 2)],
        lambda x, scales: ops.block_quantized_matmul(x, LEVELS, scales, block_size=2),
    ),
    "block_quantized_gather": (
        [(3, 2)],
        lambda scales: ops.block_quantized_gather(LEVELS, np.array([2, 0]), scales, block_size=2),
    ),
    "dequantize": (
        [()],
        lambda scale: ops.Dequantize(scale.dtype)(wb.constant([3, -2], "i8"), scale),
    ),
    "batch_mean": ([ROWS], lambda x: batch_mean(x, 3)),
    "lstm_cell": ([(2, 3), (2, 2), (2, 2), (8, 3), (8, 2), (8,)], ops.LSTMCell()),
    "rnn": recurrent(ops.RNN, 1),
    "gru": recurrent(ops.GRU, 3),
    "lstm": recurrent(ops.LSTM, 4),
    "scan": ([(2,), (3, 2), (2, 2)], scanned),
    "if": ([ROWS, (4,)], branches),
}
