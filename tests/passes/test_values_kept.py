"""No pass turns a finite result into NaN, or moves it by more than rounding."""

import numpy as np
import pytest

import workbench as wb
from tests.passes.support import ops_of, recorded_case, specialized, weights
from tests.passes.test_fusions import graph_of
from tests.support import interpret
from workbench import ops

KEEP = np.arange(6) < 4


def kt(k):
    return ops.transpose(k, *range(k.rank - 2), -1, -2)


def before_and_after(graph, *inputs):
    return interpret(graph, inputs)[0], interpret(specialized(wb.optimize(graph)).graph, inputs)[0]


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_junk_in_a_masked_key_stays_hidden(backend):
    graph, inputs, (expected,) = recorded_case("masked_key_leaks")
    assert ops_of(wb.optimize(graph)) == {"Select": 1, "Attention": 1}
    np.testing.assert_allclose(wb.compile(graph, backend)(*inputs)[0], expected, 1e-5, 1e-6)


@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e37])
@pytest.mark.parametrize(
    "mask",
    [
        lambda s: ops.select(KEEP, s, -1e30),
        lambda s: ops.select(~KEEP, -np.inf, s + weights(6)),
        lambda s: ops.select(KEEP, s, -3e38) + weights(6),
        lambda s: ops.select(KEEP, s, -3e38) * 0.125,
        lambda s: ops.select(KEEP, s, -1e30) * 0.125,  # which no longer swamps every score
        lambda s: ops.select(KEEP, ops.select(weights(6) > -0.9, s, -np.inf), -1e31),
    ],
)
def test_every_form_of_an_overwriting_mask_hides_junk(mask, junk):
    q, k, v = (weights(2, 6, 4, seed=seed) for seed in range(3))
    k[:, 4:] = junk
    graph = graph_of(lambda q, k, v: ops.softmax(mask(q @ kt(k))) @ v, *[(2, 6, 4)] * 3)
    expected, actual = before_and_after(graph, q, k, v)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


def test_a_scale_that_keeps_the_scores_in_range_stays_before_the_product():
    graph = graph_of(
        lambda q, k: ops.softmax((q * 1e-20) @ kt(k * 1e-20)) @ weights(6, 2), *[(6, 4)] * 2
    )
    expected, actual = before_and_after(graph, weights(6, 4) * 1e20, weights(6, 4, seed=1) * 1e20)
    np.testing.assert_allclose(actual, expected, 1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("dtype", "data", "weight", "factor"),
    [
        ("f16", 50, 0.02, 1e-6),  # ConvNeXt's layer scale
        ("f16", 1e-3, 200, 1e3),
        ("f32", 1e30, 1e-20, 1e-25),
        ("f32", 1e-30, 1e20, 1e25),
    ],
)
@pytest.mark.parametrize("layer", ["product", "convolution", "batch_norm"])
def test_a_scale_is_not_folded_out_of_the_weights_range(layer, dtype, data, weight, factor):
    kind = wb.ir.DType.of(dtype).numpy
    w, scale = (weights(8, 64) * weight).astype(kind), np.full(8, factor, kind)

    def build(x):
        if layer == "product":
            return x @ w.T * scale
        y = ops.convolution(x[:, :, None], w[:, :, None])
        zeros, ones = np.zeros(8, kind), np.ones(8, kind)
        is_norm = layer == "batch_norm"
        return ops.batch_norm(y, scale, zeros, zeros, ones) if is_norm else y * scale[:, None]

    x = (weights(4, 64) * data).astype(kind)
    found = before_and_after(graph_of(build, (4, 64), dtype=dtype), x)
    expected, actual = (y.astype(np.float64) for y in found)
    assert np.linalg.norm(actual - expected) <= 2e-3 * np.linalg.norm(expected) < np.inf


def test_an_ordinary_scale_is_still_folded_into_f16_weights():
    w, scale = weights(16, 8).astype("f2"), weights(8, low=0.5).astype("f2")
    assert ops_of(wb.optimize(graph_of(lambda x: x @ w * scale, (4, 16), dtype="f16"))) == {
        "MatMul": 1
    }


def test_rounding_by_adding_a_large_number_survives():
    w, large = weights(4, 3) * 9, np.full(3, 1.5 * 2**23, np.float32)
    x = weights(5, 4)
    _, actual = before_and_after(graph_of(lambda x: x @ w + large - large, (5, 4)), x)
    np.testing.assert_array_equal(actual, np.rint(x @ w))


def test_scales_whose_product_is_beyond_f32_stay_apart():
    def build(a, b):
        return ops.gemm(a, b, weights(3)) * 1e-25 * 1e-25

    a, b = weights(2, 4) * 1e18, weights(4, 3) * 1e18
    expected, actual = before_and_after(graph_of(build, (2, 4), (4, 3)), a, b)
    assert expected.all()
    np.testing.assert_allclose(actual, expected, 1e-5)


def test_f16_keeps_a_mask_that_it_cannot_hold_in_f32():
    graph, inputs, (expected,) = recorded_case("f16_constant_nan")
    for passes in (["convert_to_f16"], ["default", "convert_to_f16"]):
        trace = wb.optimize(graph, passes, inputs=inputs)
        np.testing.assert_allclose(interpret(trace.graph, inputs)[0], expected, atol=4e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x / ops.maximum(ops.sqrt((x * x).sum(-1, True)), 1e-12),
        lambda x: x / ops.sqrt((x * x).sum(-1, True) + 1e-12),
        lambda x: x * ops.reciprocal(ops.sqrt((x * x).sum(-1, True) + 1e-12)),
        lambda x: ops.log(abs(x) + 1e-10),
        lambda x: ops.softmax(ops.select(x > 0, x, -3.4e38).reshape(-1, 8)),
        lambda x: x * 1000 / (ops.shape_of(x)[0] * 70_000).astype("f32"),
    ],
)
def test_f16_keeps_floors_masks_and_counts_where_they_act(build):
    graph, x = graph_of(lambda x: ops.tanh(build(x + x)), ("n", 8)), weights(3, 8)
    x[0] = 0
    trace = wb.optimize(graph, "convert_to_f16", inputs=[x])
    assert any(node.type.dtype is wb.ir.DType.f16 for node in trace.graph.order)
    (expected,), (actual,) = interpret(graph, [x]), interpret(trace.graph, [x])
    np.testing.assert_allclose(actual, expected, atol=3e-3, equal_nan=False)
