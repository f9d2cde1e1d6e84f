import numpy as np
import scipy.special

from workbench import ops


def test_normalisations(cases):
    x, w = cases.input, cases.weights
    far_from_zero = cases.given(w(5, 100) + np.float32(300))
    outputs = [
        ops.layer_norm(far_from_zero, w(100), w(100)),
        ops.tanh(ops.rms_norm(x(3, 2, 7), w(7), axis=1)),
    ]
    cases.check(outputs, "normalize_rows", tolerance=5e-5)


def test_softmax(cases):
    scores = 30 * cases.weights(4, 37)
    scores[0, :30], scores[1, 36], scores[2] = -np.inf, np.nan, -np.inf
    cases.check(
        [ops.softmax(cases.given(scores)), ops.log_softmax(cases.input(2, 3))], "softmax_rows"
    )


def test_reductions(cases):
    data = cases.weights(3, 300, 21)
    data[1, 299, 20] = np.nan
    x = cases.given(data)
    outputs = [ops.sum(x, (1, 2)), ops.max(x, 1), ops.min(x, 2), ops.mean(x.transpose(0, 2, 1), 2)]
    cases.check(outputs, "reduce_vectors")


def test_exp_erf_and_tanh_are_accurate_everywhere(cases):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e38, 4000), np.linspace(0, 110, 100_000)])
    points = np.float32([*magnitudes, *-magnitudes, np.inf, -np.inf, np.nan])
    x = cases.given(points)
    executable = cases.compile([ops.exp(x), ops.erf(x), ops.tanh(x)])
    results = executable(points)
    assert {kernel.name for kernel in executable.kernels} == {"elementwise_functions"}
    for got, exact in zip(results, (np.exp, scipy.special.erf, np.tanh), strict=True):
        with np.errstate(over="ignore"):
            wanted = exact(points.astype(np.float64))
        wanted[wanted > np.finfo(np.float32).max] = np.inf
        np.testing.assert_allclose(got, wanted, rtol=4e-7, atol=2e-45)


def test_sigmoid_and_silu_are_accurate_everywhere(local_cases):
    points = np.float32([*np.linspace(-110, 110, 50_001), 1e38, -1e38, np.inf, -np.inf, np.nan])
    x = local_cases.given(points)
    sigmoid, silu = local_cases.compile([ops.sigmoid(x), ops.silu(x)])(points)
    wanted = scipy.special.expit(points.astype(np.float64))
    np.testing.assert_allclose(sigmoid, wanted, rtol=4e-7, atol=1e-38)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(silu, points * wanted, rtol=4e-7, atol=1e-36)


def test_log_softmax_keeps_a_tiny_loss(local_cases):
    scores = np.float32([[20, 0, 1], [3, 3, -50]])
    (got,) = local_cases.compile([ops.log_softmax(local_cases.given(scores))])(scores)
    np.testing.assert_allclose(got, scipy.special.log_softmax(np.float64(scores), 1), rtol=1e-6)
