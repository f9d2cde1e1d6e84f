"""An op that is expanded anew for each input still shares its kernels among them."""

import numpy as np
import onnx.parser
import pytest

import workbench as wb
from tests.opencl.families import Problems, on_every_family
from workbench import ops


def compiled(signature, body):
    text = f'<ir_version: 9, opset_import: ["": 20]> g {signature} {{ {body} }}'
    return wb.compile(wb.load(onnx.parser.parse_model(text)))


def builds_for(executable, check, first_lengths, later_lengths):
    """How many kernels the later lengths need."""
    programs, counts = executable.device.session.programs, []
    for lengths in first_lengths, later_lengths:
        for length in lengths:
            check(length)
        counts.append(programs.built_count)
    return counts[1] - counts[0]


@pytest.mark.parametrize(
    ("first", "later"), [((20, 21), range(22, 30)), ((600, 602), (604, 605, 608, 609, 1000))]
)
def test_a_fourier_transform(first, later, rng):
    executable = compiled("(float[1,n,1] x) => (float[1,n,2] y)", "y = DFT<inverse=1>(x)")

    def check(length):
        x = rng.standard_normal((1, length, 1), np.float32)
        expected = np.fft.ifft(np.float64(x), axis=1).view(np.float64)
        np.testing.assert_allclose(executable(x)[0], expected, atol=1e-5)

    assert builds_for(executable, check, first, later) == 0


def test_a_maximum_pool_with_indices(rng):
    executable = compiled(
        "(float[1,1,n] x) => (float[1,1,m] y, int64[1,1,m] at)",
        "y, at = MaxPool<kernel_shape=[3], strides=[3]>(x)",
    )

    def check(windows):
        x = rng.standard_normal((1, 1, 3 * windows), np.float32)
        expected = x.reshape(-1, 3).argmax(1) + 3 * np.arange(windows)
        np.testing.assert_array_equal(executable(x)[1].ravel(), expected)

    assert builds_for(executable, check, (20, 21), range(22, 26)) == 0


@on_every_family
def test_filters_of_any_length(target):
    problems = Problems(target)
    x, filters = (problems.given(problems.normal(1, 1, 9), (1, 1, name)) for name in "nk")
    executable = problems.compile([ops.convolution(x, filters)])

    def check(taps):
        signal, template = problems.normal(1, 1, 50), problems.normal(1, 1, taps)
        expected = np.correlate(signal.ravel(), template.ravel())
        np.testing.assert_allclose(executable(signal, template)[0].ravel(), expected, atol=1e-5)

    assert builds_for(executable, check, [20], range(21, 24)) == 0
