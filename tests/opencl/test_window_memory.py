"""Convolutions and pools take memory in proportion to their data, whatever the kernel's size."""

import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.opencl.families import Problems, on_every_family
from tests.support import DATA, interpret
from workbench import ops
from workbench.ops.nn import convolution_backprop, window

SHAPE, KERNEL = (1, 16, 64, 64), (16, 1, 31, 31)
WINDOW = {"padding": 15, "groups": 16}
POOL = {"kernel": 41, "strides": 1, "padding": 20}
# On an image of ones, and what each gives in the middle.
LAYERS = {
    "convolution": (lambda x, w: ops.convolution(x, w, **WINDOW), 31**2),
    "transposed": (lambda x, w: ops.convolution_transpose(x, w, **WINDOW), 31**2),
    "data gradient": (lambda x, w: ops.convolution_backprop_data(w, x, SHAPE, **WINDOW), 31**2),
    "filter gradient": (
        lambda x, w: ops.convolution_backprop_filters(x, x, KERNEL, **WINDOW),
        4096,
    ),
    "average": (lambda x, w: ops.avg_pool(x, **POOL), 1),
    "maximum gradient": (lambda x, w: ops.max_pool_backprop(x, x, **POOL), 1),
    "average gradient": (
        lambda x, w: ops.avg_pool_backprop(x, SHAPE, **POOL, count_padding=True),
        1,
    ),
}


def with_peak_bytes(run):
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", LAYERS)
def test_the_interpreter_copies_no_more_than_a_block_of_windows(name):
    (layer, middle), x = LAYERS[name], wb.parameter("x", "f32", SHAPE)
    graph = wb.Graph([x], [layer(x, np.ones(KERNEL, np.float32))])
    [y], peak = with_peak_bytes(lambda: interpret(graph, [np.ones(SHAPE, np.float32)]))
    assert y[0, 0, y.shape[2] // 2, y.shape[3] // 2] == pytest.approx(middle)
    assert peak < (10e6 if "average" in name or "maximum" in name else 60e6)  # all windows: 250e6


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_a_large_image(backend):
    graph = wb.load(DATA / "kernel_cases" / "conv_memory.onnx")
    arrays = np.load(DATA / "kernel_cases" / "conv_memory.npz")
    [y], peak = with_peak_bytes(lambda: wb.compile(graph, backend)(arrays["in_0"]))
    np.testing.assert_allclose(y, arrays["out_0"], 1e-4, 1e-4)
    assert peak < 200e6  # the image has 38e6, and its windows 3e9


@pytest.mark.parametrize("room", [1, 200, 1000, 4000])
def test_blocks_of_any_size_make_the_same_convolution(room, monkeypatch, rng):
    x, w = (
        np.float32(rng.integers(-3, 4, (3, 4, 9, 8))),
        np.float32(rng.integers(-3, 4, (6, 2, 3, 2))),
    )
    delta = np.float32(rng.integers(-3, 4, (3, 6, 4, 6)))
    seen = np.lib.stride_tricks.sliding_window_view(x.reshape(3, 2, 2, 9, 8), (3, 3), (3, 4))
    seen = seen[:, :, :, ::2, :, :, ::2]
    options = {"strides": (2, 1), "dilations": (1, 2), "groups": 2}
    data = wb.parameter("x", "f32", x.shape)
    outputs = [
        ops.convolution(data, w, **options),
        ops.convolution_backprop_filters(data, wb.constant(delta), w.shape, **options),
    ]
    monkeypatch.setattr(window, "_MOST_COLUMN_ELEMENTS", room)
    y, gradient = interpret(wb.Graph([data], outputs), [x])
    expected = np.einsum("ngcyxij,gmcij->ngmyx", seen, w.reshape(2, 3, 2, 3, 2))
    np.testing.assert_array_equal(y, expected.reshape(delta.shape))
    expected = np.einsum("ngcyxij,ngmyx->gmcij", seen, delta.reshape(3, 2, 3, 4, 6))
    np.testing.assert_array_equal(gradient, expected.reshape(w.shape))


@on_every_family
def test_a_filter_gradient_with_too_many_patches_copies_none(target, monkeypatch):
    monkeypatch.setattr(convolution_backprop, "_MOST_PATCH_ELEMENTS", 0)
    problems = Problems(target)
    x = problems.given(problems.normal(3, 4, 12, 9), ("n", 4, 12, 9))
    delta = problems.given(problems.normal(3, 6, 6, 7), ("n", 6, 6, 7))
    options = {"strides": (2, 1), "dilations": (1, 2), "padding": [(1, 1), (1, -1)], "groups": 2}
    outputs = [ops.convolution_backprop_filters(x, delta, (6, 2, 3, 2), **options)]
    executable = problems.compile(outputs)
    actual, expected = executable(*problems.arrays), problems.interpret(outputs)
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
    assert not any("gather" in kernel.candidate for kernel in executable.kernels)
