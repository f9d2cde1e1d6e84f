"""The error of a sum does not grow with its length, in any kernel.

The terms are nearly equal, so their roundings do not cancel: added one by one in f32, 40,000 of
them are wrong in the fourth digit. The expected values are NumPy's, in f64.
"""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.gpu.machines import TARGETS
from tests.opencl.families import Problems, on_every_family
from workbench import ops

TERMS = 40_000
ROW = 1_000_003  # lanes and work-items share a row


class Sums(Problems):
    def __init__(self, target):
        super().__init__(target)
        self.outputs, self.expected = {}, []

    def tenths(self, *shape):
        return np.float32(0.1 + 1e-6 * self.rng.random(shape))

    def expect(self, name, value, expected):
        self.outputs[name] = value
        self.expected.append(expected)

    def check(self, tolerance=5e-6):
        """Gives the candidates that ran. With one compute unit, no sum is split to fill a GPU."""
        executable = self.compile(self.outputs, compute_units=1)
        assert self.too_large(executable(*self.arrays), tolerance) == {}
        return {kernel.candidate for kernel in executable.kernels}

    def too_large(self, results, tolerance):
        pairs = zip(self.outputs, results, self.expected, strict=True)
        errors = {name: abs(y - exact).max() / abs(exact).max() for name, y, exact in pairs}
        return {name: error for name, error in errors.items() if not error < tolerance}


def convolved(x, filters):
    """Of one image, in f64."""
    space = tuple(range(1, x.ndim - 1))
    windows = sliding_window_view(np.float64(x[0]), filters.shape[2:], space)
    taps = range(x.ndim - 1, windows.ndim)
    return np.tensordot(np.float64(filters), windows, (range(1, x.ndim), (0, *taps)))[None]


@on_every_family
def test_products(target):
    sums = Sums(target)
    a, b = sums.tenths(11, TERMS), sums.tenths(TERMS, 19)
    row, columns = sums.tenths(1, ROW), sums.tenths(ROW, 2)
    left, exact = sums.given(a), np.float64(a) @ b
    sums.expect("weights", left @ b, exact)
    sums.expect("variable", left @ sums.given(b), exact)
    symbolic = sums.given(a, (11, "depth")) @ sums.given(b, ("depth", 19))
    sums.expect("symbolic", symbolic, exact)
    sums.expect("one row", sums.given(row) @ sums.given(columns), np.float64(row) @ columns)
    sums.check()


@on_every_family
def test_convolutions(target):
    sums = Sums(target)
    shapes = {
        "pointwise": ((1, TERMS, 1, 3), (8, TERMS, 1, 1)),
        "deep": ((1, 4096, 4, 4), (8, 4096, 3, 3)),
        "long": ((1, 2, TERMS // 2 + 2), (8, 2, TERMS // 2)),
        "tall": ((1, 3, 2001, 7), (8, 3, 2000, 7)),
    }
    for name, (data, kernel) in shapes.items():
        x, filters = sums.tenths(*data), sums.tenths(*kernel)
        sums.expect(name, ops.convolution(sums.given(x), filters), convolved(x, filters))
    x, filters = sums.tenths(1, 4, 80, 81), sums.tenths(4, 1, 80, 80)
    each = [convolved(x[:, [channel]], filters[[channel]]) for channel in range(4)]
    sums.expect("depthwise", ops.convolution(sums.given(x), filters, groups=4), np.hstack(each))
    x, filters = sums.tenths(1, TERMS, 1, 1), sums.tenths(TERMS, 8, 2, 2)
    spread = np.tensordot(np.float64(x[:, :, 0, 0]), filters, 1)
    sums.expect("transposed", ops.convolution_transpose(sums.given(x), filters, strides=2), spread)
    sums.check()


def test_winograd():
    sums = Sums("cpu")
    x, filters = sums.tenths(1, 64, 2200), sums.tenths(64, 64, 1200)
    exact = sum(np.float64(filters[..., tap]) @ x[..., tap : tap + 1001] for tap in range(1200))
    sums.expect("long", ops.convolution(sums.given(x), filters), exact)
    assert "conv_winograd" in sums.check(1e-5)


@on_every_family
def test_filter_gradients_and_pools(target):
    sums = Sums(target)
    x, delta = sums.tenths(1, 4, 202, 202), sums.tenths(1, 8, 200, 200)
    exact = convolved(x.reshape(1, 1, 4, 202, 202), delta.reshape(8, 1, 1, 200, 200))[0]
    images = sums.given(x)
    gradient = ops.convolution_backprop_filters(images, sums.given(delta), (8, 4, 3, 3))
    sums.expect("filter gradient", gradient, exact)
    # Behind a convolution, a pool meets the layout that its family's kernel wants.
    copies = ops.convolution(images, np.tile(np.eye(4, dtype="f4"), (4, 1))[:, :, None, None])
    for side in 202, 80:
        means = sliding_window_view(np.float64(x), (side, side), (2, 3))[:, :, ::side, ::side]
        means = means.mean((4, 5))
        sums.expect(f"pool {side}", ops.avg_pool(images, side), means)
        sums.expect(f"pool {side} of 16", ops.avg_pool(copies, side), np.tile(means, (1, 4, 1, 1)))
    sums.check()


@on_every_family
@pytest.mark.parametrize("queries", [1, 17])
def test_attention(target, queries):
    sums = Sums(target)
    q, k, v = sums.tenths(queries, 16), sums.tenths(4 * TERMS, 16), sums.tenths(4 * TERMS, 16)
    k[1000] *= 3
    weights = np.exp(np.float64(q) @ k.T)
    exact = weights / weights.sum(1, keepdims=True) @ v
    sums.expect("attention", ops.Attention()(*map(sums.given, (q, k, v))), exact)
    sums.check()


# The Intel family runs the same files as `gpu`, and they are slow on a CPU's sub-groups.
@pytest.mark.parametrize(
    "target", ["cpu", "portable", "gpu", pytest.param("intel-gpu", marks=pytest.mark.long)]
)
def test_rows(target):
    sums = Sums(target)
    x = sums.tenths(2, ROW)
    x[:, 0] = 1
    rows, columns, wide = sums.given(x), sums.given(x.T.copy()), np.float64(x)
    one, zero = np.ones(2, "f4"), np.zeros(2, "f4")
    normal = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    sums.expect("sum", ops.sum(rows, 1), wide.sum(1))
    sums.expect("mean across", ops.mean(columns, 0), wide.mean(1))
    sums.expect("running sum", ops.cumsum(rows), wide.cumsum(1))
    sums.expect("softmax", ops.softmax(rows), softmax)
    sums.expect("softmax across", ops.softmax(columns, 0), softmax.T)
    sums.expect("log softmax", ops.log_softmax(rows), np.log(softmax))
    sums.expect("layer norm", ops.layer_norm(rows, one[:1]), normal)
    sums.expect("instance norm", ops.instance_norm(rows[None], one, zero), normal)
    scaled = wide / np.sqrt((wide * wide).mean(1, keepdims=True) + 1e-5)
    sums.expect("rms norm", ops.rms_norm(rows, one[:1]), scaled)
    sums.check()
    if target not in TARGETS:
        assert sums.too_large(sums.interpret(sums.outputs), 5e-6) == {}


@on_every_family
def test_a_long_sum_keeps_its_infinity(target):
    problems = Problems(target)
    x = np.ones((5, 5000), np.float32)
    x[0, 3], x[1, 3], x[2, 3], x[2, 4000] = np.inf, np.nan, np.inf, -np.inf
    rows = problems.given(x)
    outputs = [rows @ np.ones(5000, np.float32), ops.sum(rows, 1), ops.cumsum(rows)[:, -1]]
    for result in problems.compile(outputs, compute_units=1)(x):
        np.testing.assert_array_equal(result, [np.inf, np.nan, np.nan, 5000, 5000])


def test_a_scatter_adds_narrow_floats_in_f32():
    problems, places = Problems("portable"), np.zeros((4096, 1), np.int64)
    data, ones = (problems.given(np.full((n, 1), value, "f2")) for n, value in [(2, 0), (4096, 1)])
    outputs = [
        ops.scatter_elements(data, places, ones, 0, "add"),
        ops.scatter_nd(data, places, ones, "add"),
    ]
    for result in problems.compile(outputs)(*problems.arrays):
        assert result.tolist() == [[4096], [0]]
