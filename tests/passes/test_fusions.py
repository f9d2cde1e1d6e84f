import math

import numpy as np
import pytest

import workbench as wb
from tests.passes.support import check_rewrite, ops_of, optimized, parse, weights
from workbench import ops

X = "x: f32[n, 3, 4]"


def graph_of(build, *shapes, dtype="f32"):
    inputs = [wb.parameter(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)]
    outputs = build(*inputs)
    return wb.Graph(inputs, outputs if isinstance(outputs, list) else [outputs])


def tanh_form(x, cubic=0.044715):
    return ops.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3))


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5, ops.Gelu()),
        (lambda x: x * 0.5 * (1 + ops.erf(x * math.sqrt(0.5))), ops.Gelu()),
        (lambda x: x * (0.5 + 0.5 * ops.erf(x / math.sqrt(2))), ops.Gelu()),
        (lambda x: 0.5 * x * (1 + tanh_form(x)), ops.Gelu(True)),
        (
            lambda x: x / 2 * (1 + ops.tanh(0.7978845608 * x * (1 + 0.044715 * x * x))),
            ops.Gelu(True),
        ),
        (lambda x: 1 / (1 + ops.exp(-x)), ops.Sigmoid()),
        (lambda x: ops.sigmoid(x) * x, ops.Silu()),
        (lambda x: x * (1 / (ops.exp(-x) + 1)), ops.Silu()),
        (lambda x: x / (1 + ops.exp(-x)), ops.Silu()),
        (lambda x: x * ops.hard_sigmoid(x, 1 / 6), ops.HardSwish()),
        (lambda x: x * ops.clamp(x + 3, 0, 6) / 6, ops.HardSwish()),
        (lambda x: (e := ops.exp(x - x.max(1, True))) / e.sum(1, True), ops.Softmax((1,))),
        (
            lambda x: (s := x - x.max(-1, True)) - ops.log(ops.exp(s).sum(-1, True)),
            ops.LogSoftmax((2,)),
        ),
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_activations(build, op, dtype):
    graph = graph_of(build, ("n", 3, 4), dtype=dtype)
    result = optimized(graph).graph
    if dtype == "f32" or op != ops.Gelu(True):  # ten digits of a constant are too few for f64
        assert result.outputs[0].op == op
        assert result.op_counts().total() == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x * (ops.erf(x / 1.41) + 1) * 0.5,
        lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.6,
        lambda x: 0.5 * x * (1 + tanh_form(x, 0.045)),
        lambda x: x * ops.sigmoid(1.702 * x),
        lambda x: x * ops.hard_sigmoid(x),
        lambda x: (e := ops.exp(x)) / e.sum(1, True),
        lambda x: (e := ops.exp(x - x.max(0, True))) / e.sum(1, True),
        lambda x: (e := ops.exp(x - x.max(1))) / e.sum(1),
    ],
)
def test_near_activations_stay(build):
    assert not optimized(graph_of(build, (3, 3)), "recognize_activations").steps


def layer_norm(x, axis=-1, keep=True):
    centred = x - x.mean(axis, keep)
    return centred / ops.sqrt((centred**2).mean(axis, keep) + 1e-3)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: layer_norm(x) * weights(4) + weights(4, seed=1), {"LayerNorm": 1}),
        (lambda x: layer_norm(x, (1, 2)) * weights(1, 3, 4), {"LayerNorm": 1}),
        (lambda x: layer_norm(x) * weights(3, 1), {"LayerNorm": 1, "Multiply": 1}),
        (lambda x: weights(4) * (x * (1 / ops.sqrt((x**2).mean(-1, True) + 1e-6))), {"RMSNorm": 1}),
        (lambda x: x * ((x * x).mean(-1, True) + 1e-6) ** -0.5, {"RMSNorm": 1}),
    ],
)
def test_normalizations(build, expected):
    assert ops_of(optimized(graph_of(build, ("n", 3, 4)))) == expected


def test_a_norm_over_a_length_that_varies_is_instance_norm():
    graph = graph_of(lambda x: layer_norm(x) * weights(3, 1) + weights(3, 1, seed=1), (2, 3, "t"))
    assert ops_of(optimized(graph)) == {"InstanceNorm": 1}


@pytest.mark.parametrize(("groups", "op"), [(2, "GroupNorm"), (6, "InstanceNorm"), (4, None)])
def test_group_norm_as_pytorch_exports_it(groups, op):
    def build(x):
        grouped = ops.Reshape(copy_zeros=True)(x, [0, groups, -1])
        normalized = ops.InstanceNorm()(grouped, weights(groups), weights(groups, seed=1))
        return ops.Reshape()(normalized, ops.shape_of(x)) * weights(6, 1, 1) + weights(6, 1, 1)

    found = ops_of(optimized(graph_of(build, ("n", 6, "h", 2))))
    assert found == {op: 1} if op else "Reshape" in found


def test_transposes_cancel_across_a_merging_of_heads_with_two_symbols():
    def build(x):
        return (
            x.transpose(0, 1, 2, 4, 3).reshape(x.shape[0], 6, 4, x.shape[3]).transpose(0, 1, 3, 2)
        )

    assert ops_of(optimized(graph_of(build, ("n", 2, 3, "t", 4)))) == {"Dims": 1, "Reshape": 1}


def test_equal_shapes_are_computed_once():
    def build(a, b):
        caches = [ops.concat([a * k, b], 1)[:, None] for k in (2, 3)]
        return [ops.broadcast_to(x, (x.shape[0], 3, x.shape[2])) for x in caches]

    assert ops_of(optimized(graph_of(build, ("n", "past"), ("n", "new"))))["Dims"] == 1


@pytest.mark.parametrize("options", [{"axis": 0}, {"keep": False}])
def test_norms_over_other_axes_stay(options):
    assert "Mean" in ops_of(optimized(graph_of(lambda x: layer_norm(x, **options), (4, 4))))


def guarded(p):
    return ops.select(ops.is_nan(p), 0, p)


def kt(k):
    return k.transpose(0, 1, 3, 2)


CAUSAL = np.tril(np.ones((5, 5), bool))
ONE_ROW_HIDDEN = np.float32(np.where(np.arange(5)[:, None] == 2, -np.inf, weights(5, 5)))


@pytest.mark.parametrize(
    ("attend", "scale"),
    [
        (lambda q, k: ops.softmax(q @ kt(k)), 1),
        (lambda q, k: ops.softmax(q @ kt(k) / 4 + weights(1, 5)), 0.25),
        (lambda q, k: ops.softmax((weights(5, 5) + q @ kt(k)) * 0.5), 0.5),
        (lambda q, k: guarded(ops.softmax((q * 0.5) @ (kt(k) * 0.5) + ONE_ROW_HIDDEN)), 0.25),
        (lambda q, k: ops.softmax(ops.select(CAUSAL, q @ kt(k) / 2, -np.inf) + weights(5)), 0.5),
        (lambda q, k: ops.softmax(ops.select(~CAUSAL, -3e38, q @ kt(k))), 1),
    ],
)
def test_attention(attend, scale):
    graph = graph_of(lambda q, k, v: attend(q, k) @ v, *[("n", 2, 5, 4)] * 3)
    result = optimized(graph)
    assert ops_of(result) == {"Attention": 1}
    assert result.graph.outputs[0].op.scale == scale


@pytest.mark.parametrize("batch", [3, "n"])
def test_attention_whose_heads_are_folded_into_the_batch(batch):
    def build(q, k, v, mask):
        flat = (q.shape[0] * 2, 5, 4)
        scores = q.reshape(flat) @ k.reshape(flat).transpose(0, 2, 1)
        masked = (scores.reshape(batch, 2, 5, 5) + mask).reshape(scores.shape)
        return (ops.softmax(masked) @ v.reshape(flat)).reshape(q.shape)

    graph = graph_of(build, *[(batch, 2, 5, 4)] * 3, (batch, 1, 5, 5))
    assert ops_of(optimized(graph, for_backend=batch == "n")) == {"Attention": 1}


def flat_lookup(mask, rows, columns):
    return ops.gather(mask.reshape(-1), rows * ops.shape_of(mask)[1] + columns)


def lookup_by_places(mask, rows, columns):
    shape = (mask.shape[0], 1, mask.shape[1])
    places = [ops.broadcast_to(x, shape, mask)[..., None] for x in (rows, columns)]
    return ops.gather_nd(mask, ops.concat(places, -1))


@pytest.mark.parametrize("look_up", [flat_lookup, lookup_by_places])
@pytest.mark.parametrize("is_shifted", [False, True])
def test_a_padding_mask_as_transformers_builds_it(look_up, is_shifted):
    def build(x, mask):
        rows, columns = (ops.Iota()(ops.shape_of(mask)[axis]) for axis in (0, 1))
        keep = look_up(mask > 0, (rows * (1 - is_shifted))[:, None, None], columns)
        keep = (columns[:, None] - int(is_shifted) >= 0) & keep
        return ops.softmax(x @ x.transpose(0, 2, 1) + ops.select(keep, 0.0, -9.0)) @ x

    graph = graph_of(build, ("n", "t", 4), ("n", "t"))
    found = ops_of(optimized(graph, special=False, for_backend=True))
    if is_shifted:
        assert {"Iota", "And"} <= found.keys()
    else:
        assert found == {"Greater": 1, "Unsqueeze": 1, "Select": 1, "Attention": 1}


def test_attention_with_its_softmax_in_f32():
    def build(q, k, v):
        return ops.softmax((q @ kt(k)).astype("f32")).astype("f16") @ v

    trace = wb.optimize(graph_of(build, *[(1, 2, 5, 4)] * 3, dtype="f16"), check=True)
    assert (ops_of(trace), trace.first_bad) == ({"Attention": 1}, None)


def test_a_channels_last_block_keeps_its_transposes_only_at_the_ends():
    def layer(x, seed):
        y = ops.convolution(x.transpose(0, 3, 1, 2), weights(4, 4, 1, 1, seed=seed))
        return y.transpose(0, 2, 3, 1) + weights(4, seed=seed)

    def build(x):
        y = ops.clamp(layer(x, 0), 0, 6)
        return layer(y * ops.sigmoid(layer(y.mean((1, 2), True), 1)), 2)

    counts = ops_of(optimized(graph_of(build, (2, 5, 6, 4))))
    assert counts["Transpose"] == 2


def test_guarded_attention_keeps_its_meaning_on_nan():
    graph = graph_of(lambda q, k, v: guarded(ops.softmax(q @ kt(k))) @ v, *[(2, 2, 5, 4)] * 3)
    assert optimized(graph).graph.outputs[0].op.zero_nan_weights


@pytest.mark.parametrize(
    "build",
    [
        lambda q, k, v: ops.softmax(q @ kt(k), 2) @ v,
        lambda q, k, v: ops.softmax(ops.select(CAUSAL, q @ kt(k), -1.0)) @ v,
        lambda q, k, v: [(p := ops.softmax(q @ kt(k))) @ v, p],
    ],
)
def test_near_attention_stays(build):
    assert "Softmax" in ops_of(optimized(graph_of(build, *[(1, 2, 5, 4)] * 3)))


def test_q_k_and_v_become_one_product_whose_heads_are_read_in_place():
    def build(x):
        def heads(seed, count, bias=True):
            y = x @ weights(8, 4 * count, seed=seed)
            y = y + weights(4 * count, seed=seed) if bias else y
            return y.reshape("b", "t", count, 4).transpose(0, 2, 1, 3)

        return ops.softmax(heads(0, 2) @ kt(heads(1, 2, bias=False))) @ heads(2, 2)

    result = optimized(graph_of(build, ("b", "t", 8)), for_backend=True).graph
    assert list(ops_of(result).items()) == [
        (op, 1) for op in ("MatMul", "Add", "Reshape", "Transpose", "Split", "Attention")
    ]


def normalized(y, channels, variance=None):
    statistics = [weights(channels, seed=seed) for seed in range(3)]
    variance = weights(channels, low=0.1) if variance is None else variance
    return ops.batch_norm(y, *statistics, variance, epsilon=1e-2)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (
            lambda x: normalized(ops.convolution(x, weights(8, 1, 3, 3), groups=4, padding=1), 8),
            "Convolution",
        ),
        (
            lambda x: normalized(ops.convolution(x, weights(6, 4, 1, 1), weights(6)), 6),
            "Convolution",
        ),
        (
            lambda x: normalized(
                ops.convolution_transpose(x, weights(4, 3, 2, 2), strides=2, groups=2), 6
            ),
            "ConvolutionTranspose",
        ),
        (
            lambda x: (
                ops.convolution(x, weights(5, 4, 1, 1)) / weights(5, 1, 1) - weights(1, 5, 1, 1)
            ),
            "Convolution",
        ),
        (lambda x: normalized(x, 4) * weights(4, 1, 1) + 2, "BatchNorm"),
        (
            lambda x: ops.convolution(
                ops.pad(x, (0, 0, 1, 0), (0, 0, 0, 2)), weights(2, 4, 3, 3), padding=1
            ),
            "Convolution",
        ),
    ],
)
@pytest.mark.parametrize("special", [False, True])
def test_folding_into_convolutions(build, expected, special):
    assert ops_of(optimized(graph_of(build, ("n", 4, 5, 5)), special=special)) == {expected: 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.convolution(x, weights(5, 4, 1, 1)) * weights(5),
        lambda x: [normalized(y := ops.convolution(x, weights(6, 4, 1, 1)), 6), y],
        lambda x: normalized(ops.convolution(x, weights(2, 4, 1, 1)), 2, np.float32([-1, 1])),
        lambda x: ops.convolution(ops.pad(x, (0, 0, -1, 0), (0, 0, 0, 0)), weights(2, 4, 3, 3)),
        lambda x: ops.convolution(ops.pad(x, (0, 0, 1, 1), (0, 0, 1, 1), 1), weights(2, 4, 3, 3)),
        lambda x: ops.max_pool(ops.pad(x, (0, 0, 1, 1), (0, 0, 1, 1)), 3),
    ],
)
def test_what_does_not_fold_into_convolutions(build):
    assert not optimized(graph_of(build, (1, 4, 5, 5)), "fold_into_weights").steps


def test_weights_that_would_overflow_f16_stay():
    graph = graph_of(lambda x: (x @ np.full((2, 2), 300, np.float16)) * 300, (1, 2), dtype="f16")
    assert not wb.optimize(graph, "fold_into_weights").steps


def test_a_bias_need_not_be_constant():
    graph = graph_of(lambda x, w, b: ops.convolution(x, w) + b, (1, 2, 4), (3, 2, 1), (3, 1))
    assert ops_of(optimized(graph)) == {"Convolution": 1, "Reshape": 1}


def test_products():
    matrices = "a: f32[2, 3]; b: f32[3, 4]; c: f32[4]"
    after = "y = Gemm(a, b, c, alpha=2.0, beta=2.0)"
    check_rewrite("fuse_gemm", matrices, "y = Multiply(Add(c, MatMul(a, b)), 2)", after)
    check_rewrite(
        "fuse_gemm", "a: f32[1, 3]; b: f32[3, 4]; c: f32[5, 4]", "y = Add(MatMul(a, b), c)"
    )
    flattened = "y = Reshape(Gemm(Reshape(x, [10, 3]), b, c), [2, 5, 4])"
    check_rewrite(
        "unflatten_products", f"x: f32[2, 5, 3]; {matrices}", flattened, "y = Add(MatMul(x, b), c)"
    )
    scaled = graph_of(lambda x: (x @ weights(4, 6) + weights(6)) * weights(6, seed=1), (2, 3, 4))
    assert ops_of(optimized(scaled)) == {"MatMul": 1, "Add": 1}
    assert ops_of(optimized(graph_of(lambda x: normalized(x @ weights(4, 6), 6), (2, 4)))) == {
        "Gemm": 1
    }


@pytest.mark.parametrize(("order", "expected"), [((0, 1, 2), 1), ((1, 0, 2), 3)])
def test_grouped_convolution_from_slices(order, expected):
    def build(x):
        parts = [
            ops.convolution(x[:, 2 * i : 2 * i + 2], weights(3, 2, 2, seed=i), weights(3))
            for i in order
        ]
        return ops.concat(parts, 1)

    assert ops_of(optimized(graph_of(build, ("n", 6, 5))))["Convolution"] == expected


def test_batched_product_from_slices():
    def build(a, b):
        products = (a[i : i + 1].reshape(4, 2) @ b[i : i + 1].reshape(5, 2).T for i in range(3))
        return ops.concat([product.reshape(1, 4, 5) for product in products])

    assert ops_of(optimized(graph_of(build, (3, 4, 2), (3, 5, 2)))) == {"MatMul": 1}


def unrolled_lstm(order="ifgo", feed_back=False, batch=2):
    def build(xs, h, c, w, r, b):
        outputs = []
        for t in range(3):
            x = ops.tanh(h) if feed_back else xs[t]
            sums = (x @ w.T + b) + h @ r.T
            gates = {name: sums[:, 4 * n : 4 * n + 4] for n, name in enumerate(order)}
            i, f, o = (1 / (1 + ops.exp(-gates[name])) for name in "ifo")
            c = f * c + i * ops.tanh(gates["g"])
            outputs.append(h := o * ops.tanh(c))
        return [*outputs, c]

    return graph_of(build, (3, batch, 4), (batch, 4), (batch, 4), (16, 4), (16, 4), (16,))


@pytest.mark.parametrize(("order", "batch"), [("ifgo", 2), ("ogif", "n")])
def test_lstm_cells_and_layers(order, batch):
    cells = optimized(unrolled_lstm(order, batch=batch))
    assert ops_of(cells) == {"Gather": 3, "LSTMCell": 3}
    layer = ops_of(optimized(cells.graph, "fuse_lstm_layers"))
    assert layer["LSTM"] == 1
    assert "LSTMCell" not in layer


def test_a_decoder_that_feeds_itself_stays_in_cells():
    trace = optimized(unrolled_lstm(feed_back=True), ["default", "fuse_lstm_layers"])
    assert ops_of(trace)["LSTMCell"] == 3


def test_decomposing_and_optimising_again_finds_the_ops_again():
    graph = parse(f"{X}; y = Softmax(LayerNorm(x, s, s), axes=[2])", s=weights(4))
    parts = optimized(graph, "decompose").graph
    assert "Mean" in ops_of(parts)
    assert ops_of(optimized(parts)) == ops_of(graph)
