"""NaN and infinity stand where the arithmetic of the op puts them, whichever kernel runs."""

import numpy as np
import pytest

import workbench as wb
from tests.opencl.families import Problems, on_every_family
from workbench import ops


def assert_alike(actual, expected, label=""):
    """NaN and each infinity in the same places, and the rest close."""
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=str(label))


def assert_as_interpreted(problems, outputs):
    executable = problems.compile(outputs)
    pairs = zip(executable(*problems.arrays), problems.interpret(outputs), strict=True)
    for number, (actual, expected) in enumerate(pairs):
        assert np.isfinite(expected).any()
        assert_alike(actual, expected, number)
    return executable


def spoilt(problems, *shape, junk=(np.nan, np.inf, -np.inf)):
    """Ordinary numbers with one of each kind of junk, the first of them in a corner."""
    x = problems.normal(*shape)
    x.flat[[0, *problems.rng.integers(x.size, size=len(junk) - 1)]] = junk
    return x


@on_every_family
def test_a_mask_that_overwrites_hides_junk_in_its_keys(target):
    problems = Problems(target)
    q, k, v = problems.normal(17, 16), problems.normal(40, 16), problems.normal(40, 16)
    k[30], k[31, 0], k[32] = np.nan, np.inf, 3e38
    mask = problems.normal(17, 40)
    mask[:, 30:], mask[:8, 30:] = -np.inf, np.finfo(np.float32).min
    weights = np.exp(np.float64(q) @ k[:30].T / 4 + mask[:, :30])
    expected = weights / weights.sum(1, keepdims=True) @ v[:30]

    outputs = [ops.Attention(0.25, mask_overwrites=True)(*map(problems.given, (q, k, v, mask)))]
    for [actual] in problems.compile(outputs)(*problems.arrays), problems.interpret(outputs):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_no_gradient_passes_through_an_overwritten_score():
    q, k = (wb.parameter(name, "f32", (2, 2)) for name in "qk")
    # With every key overwritten alike, the weights are equal whatever q and k are.
    y = ops.Attention(mask_overwrites=True)(q, k, np.float32([[1], [5]]), np.float32(-1e38))
    gradients = wb.compile(wb.grad(wb.Graph([q, k], [y]), ["q", "k"]), "interpreter")
    assert not np.any(gradients(np.eye(2, dtype="f4"), np.eye(2, dtype="f4")))


@on_every_family
def test_attention_that_zeroes_nan_weights_does_not_hide_a_nan_value(target):
    problems = Problems(target)
    q, k, v = problems.normal(17, 16), problems.normal(40, 16), problems.normal(40, 16)
    mask = np.zeros((17, 40), np.float32)
    q[[1, 16]], mask[2], mask[:, 39], v[39, :2] = np.nan, -np.inf, -np.inf, (np.nan, np.inf)
    operands = list(map(problems.given, (q, k, v, mask)))
    assert_as_interpreted(
        problems, [ops.Attention(0.25, flag)(*operands) for flag in (True, False)]
    )


@on_every_family
def test_zero_times_infinity_is_nan_in_a_product(target):
    problems = Problems(target)
    a, b = np.triu(problems.normal(9, 20)), spoilt(problems, 20, 18)
    left, right = problems.given(a), problems.given(b)
    outputs = [left @ right, left @ b, left[8] @ right, a @ right]
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    for results in problems.compile(outputs)(a, b), problems.interpret(outputs):
        for actual in results:
            assert_alike(actual, expected if actual.ndim == 2 else expected[8])


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("junk", [(np.nan, np.inf, -np.inf), (1e20, -1e30, 1e9)])
def test_winograd_keeps_an_outlier_in_its_windows(tile, junk):
    problems = Problems("cpu")
    cases = [
        ((2, 19, 13, 14), (37, 19, 3, 3), {"padding": 1}),
        ((1, 8, 17, 12), (16, 8, 4, 2), {"dilations": (2, 1)}),
        ((1, 9, 90), (8, 9, 7), {"padding": 2, "dilations": 3}),
    ]
    outputs = []
    for data, kernel, window in cases:
        filters = problems.normal(*kernel)
        if not np.isfinite(junk).all():
            filters[abs(filters) < 0.3] = 0  # as after pruning: an infinity then gives NaN
        x = problems.given(spoilt(problems, *data, junk=junk))
        outputs.append(ops.relu(ops.convolution(x, filters, **window)))
    executable = problems.compile(outputs)
    for kernel in executable.kernels:
        if kernel.candidate.startswith("conv_"):
            executable.choose_kernel(kernel.node, "conv_winograd", tile=tile)
    assert [kernel.candidate for kernel in executable.kernels].count("conv_winograd") == 3
    for pair in zip(executable(*problems.arrays), problems.interpret(outputs), strict=True):
        assert_alike(*pair)


def scattered(x, filters, strides, dilations):
    """A transposed convolution as it is defined: each tap adds its share where it falls."""
    axes = list(zip(x.shape[2:], filters.shape[2:], strides, dilations, strict=True))
    y = np.zeros(
        (len(x), filters.shape[1], *((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes))
    )
    for tap in np.ndindex(filters.shape[2:]):
        pairs = zip(tap, axes, strict=True)
        places = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, (n, _, s, d) in pairs]
        with np.errstate(invalid="ignore"):
            y[:, :, *places] += np.einsum("nc...,cm->nm...", x, filters[:, :, *tap])
    return y


@on_every_family
def test_a_transposed_convolution_spreads_junk_over_just_its_filter(target):
    problems, outputs, expected = Problems(target), [], []
    cases = [
        ((1, 9, 5, 6), (9, 8, 3, 3), (2, 2), (1, 1)),
        ((1, 3, 4, 6), (3, 2, 3, 5), (2, 3), (2, 2)),
        ((1, 5, 9), (5, 1, 10), (4,), (1,)),
    ]
    for data, kernel, strides, dilations in cases:
        x, filters = spoilt(problems, *data), problems.normal(*kernel)
        outputs.append(ops.ConvolutionTranspose(strides, dilations)(problems.given(x), filters))
        expected.append(scattered(x, filters, strides, dilations))
    for results in problems.compile(outputs)(*problems.arrays), problems.interpret(outputs):
        for pair in zip(results, expected, strict=True):
            assert_alike(*pair)


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_resizing(target):
    problems = Problems(target)
    x = problems.given(spoilt(problems, 1, 9, 7, 6))
    outputs = [
        ops.resize(x, scales=2, mode="linear"),
        ops.resize(x, (13, 6), mode="linear", coordinates="align_corners"),
        ops.resize(x, (14, 9), mode="cubic", coordinates="asymmetric"),
    ]
    assert_as_interpreted(problems, outputs)


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_quantizing_saturates_an_infinity(target):
    problems = Problems(target)
    x = problems.given(np.tile(np.float32([np.inf, -np.inf, 1]), 7))
    outputs = [ops.quantize(x, 0.5, 3, dtype) for dtype in ("i8", "u8")]
    for results in problems.compile(outputs)(*problems.arrays), problems.interpret(outputs):
        assert [y.tolist() for y in results] == [[127, -128, 5] * 7, [255, 0, 5] * 7]
