"""The backward ops, against loops that follow the definitions, evaluated and decomposed."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.ngraph.cases import assert_same, run
from workbench import ops


def windows(extents, kernel, strides, dilations, padding, positions):
    """Each (position, tap, place) at which a window meets the data."""
    for position, tap in itertools.product(np.ndindex(*positions), np.ndindex(*kernel)):
        columns = zip(position, strides, tap, dilations, padding, strict=True)
        place = tuple(p * s + t * d - before for p, s, t, d, (before, _) in columns)
        if all(0 <= at < extent for at, extent in zip(place, extents, strict=True)):
            yield position, tap, place


def convolution_gradients(x, filters, delta, strides, dilations, padding, groups, data_dilations):
    for_x, for_filters = np.zeros_like(x), np.zeros_like(filters)
    spread = [(n - 1) * step + 1 for n, step in zip(x.shape[2:], data_dilations, strict=True)]
    met = windows(spread, filters.shape[2:], strides, dilations, padding, delta.shape[2:])
    for position, tap, place in met:
        if not np.any(np.remainder(place, data_dilations)):
            for m, c in np.ndindex(*filters.shape[:2]):
                channel = m // (len(filters) // groups) * filters.shape[1] + c
                source = (slice(None), channel, *np.floor_divide(place, data_dilations))
                for_x[source] += delta[:, m, *position] * filters[m, c, *tap]
                for_filters[m, c, *tap] += delta[:, m, *position] @ x[source]
    return for_x, for_filters


def declared(name, shape, symbolic):
    """A parameter whose batch size and spatial extents are symbols if `symbolic`."""
    extents = [f"d{i}" if symbolic and i != 1 else n for i, n in enumerate(shape)]
    return wb.parameter(name, "f64", extents)


def lowered(value):
    """The decomposition that a backend would run, made at the declared types."""
    return value.op.decompose(*value.inputs)


@pytest.mark.parametrize("seed", range(24))
def test_convolution_gradients(seed):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.integers(1, 3))
    kernel, strides, dilations, data_dilations = rng.integers(1, [[4], [4], [3], [3]], (4, rank))
    window = {
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "padding": rng.integers(-1, 4, (rank, 2)).tolist(),
        "groups": groups,
        "data_dilations": data_dilations.tolist() if seed % 4 == 0 else [1] * rank,
    }
    data = rng.normal(size=(2, 2 * groups, *rng.integers(7, 10 - rank + 1, rank)))
    filters = rng.normal(size=(groups * (1 + seed % 2), 2, *kernel))
    x = declared("x", data.shape, symbolic=seed % 2)
    y = ops.convolution(x, filters, **window)
    delta = ops.sin(y)
    for_x = ops.convolution_backprop_data(filters, delta, ops.shape_of(x), **window)
    for_filters = ops.convolution_backprop_filters(x, delta, filters.shape, **window)

    graph = wb.Graph([x], [delta, for_x, for_filters, lowered(for_x), lowered(for_filters)])
    seen, *gradients = run(graph, data)

    assert_same(gradients, convolution_gradients(data, filters, seen, **window) * 2, 1e-10)


def test_strided_data_gradient_multiplies_no_inserted_zeros():
    delta = wb.parameter("delta", "f32", (1, 8, 16, 16))
    filters = np.ones((8, 4, 4, 4), np.float32)
    gradient = ops.convolution_backprop_data(filters, delta, (1, 4, 32, 32), strides=2, padding=1)
    graph = wb.Graph([delta], [lowered(gradient)])

    (dense,) = (node for node in graph.order if isinstance(node.op, ops.Convolution))
    assert not dense.op.data_dilations
    assert dense.op.flops(graph.input_types(dense), dense.types) == 2 * 8 * 4 * 16 * 17 * 17


@pytest.mark.parametrize("seed", range(24))
def test_pool_gradients(seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    kernel, strides, dilations = rng.integers([[2], [1], [1]], [[4], [4], [3]], (3, rank)).tolist()
    padding = rng.integers(0, 2, (rank, 2)).tolist()
    before, after = zip(*padding, strict=True)
    window = (strides, dilations, before, after, "", kernel, seed % 5 == 0)
    # Few distinct values, so that ties are common, also with the padding.
    data = rng.choice([-np.inf, -np.inf, 0, 1], (2, 2, *rng.integers(5, 8, rank)))
    x = declared("x", data.shape, symbolic=seed % 2)
    average = ops.AvgPool(*window, count_padding=seed % 4 < 2)
    delta = wb.parameter("delta", "f64", (None,) * x.rank)
    by_max = ops.MaxPoolBackprop(ops.MaxPool(*window))(x, delta)
    by_average = ops.AvgPoolBackprop(average)(delta, ops.shape_of(x))
    seen = rng.normal(size=average.evaluate(data).shape)

    want_max, want_average, best = np.zeros_like(data), np.zeros_like(data), {}
    for position, _, place in windows(
        data.shape[2:], kernel, strides, dilations, padding, seen.shape[2:]
    ):
        for item in np.ndindex(2, 2):
            key = (*item, *position)
            if key not in best or data[*item, *place] > data[best[key]]:
                best[key] = (*item, *place)
    for key, winner in best.items():
        want_max[winner] += seen[key]
    for place in np.ndindex(*data.shape[2:]):  # the pool is linear, so probe it
        probe = np.zeros((1, 1, *data.shape[2:]))
        probe[0, 0, *place] = 1
        want_average[:, :, *place] = (average.evaluate(probe) * seen).reshape(2, 2, -1).sum(2)

    graph = wb.Graph([x, delta], [by_max, by_average, lowered(by_max), lowered(by_average)])
    assert_same(run(graph, data, seen), [want_max, want_average] * 2, 1e-10)


def test_batch_norm_gradients_match_finite_differences(rng):
    data, delta = rng.normal(size=(2, 4, 3, 5))
    scale, bias = rng.normal(size=(2, 3))
    x = wb.parameter("x", "f64", ("batch", 3, 5))
    _, mean, variance = ops.batch_norm_training(x, scale, bias)
    gradients = ops.batch_norm_training_backprop(x, scale, mean, variance, delta)

    def loss(x, scale, bias):
        centred = x - x.mean((0, 2), keepdims=True)
        unit = centred / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5)
        return ((unit * scale[:, None] + bias[:, None]) * delta).sum()

    point = [data, scale, bias]
    for index, gradient in enumerate(run(wb.Graph([x], gradients), data)):
        direction = rng.normal(size=gradient.shape)
        ahead, behind = (
            loss(*(p + step * direction if i == index else p for i, p in enumerate(point)))
            for step in (1e-6, -1e-6)
        )
        assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_a_delta_of_the_wrong_shape_is_named():
    x, delta = wb.parameter("x", "f32", (1, 1, 4, 4)), wb.parameter("d", "f32", (1, 1, 3, 3))
    with pytest.raises(wb.WorkbenchError, match=r"gives f32\[1, 1, 2, 2\], but delta is"):
        ops.max_pool_backprop(x, delta, 2)
