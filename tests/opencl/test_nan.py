"""NaN and infinity stand where the arithmetic of the op puts them, whichever kernel runs."""

import numpy as np

import workbench as wb
from tests.opencl.families import Problems, on_every_family
from workbench import ops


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
