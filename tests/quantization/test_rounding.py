"""Rounded weights, against the arithmetic that they are made for."""

import numpy as np
import pytest

import workbench as wb
from tests.quantization.models import convolutional, encoder, images, normal, quantize, sentences
from workbench import ops
from workbench.ir import DType
from workbench.passes import QuantizeInt8
from workbench.passes.precision.rounding import compensated, round_by_block, round_by_channel


def largest_pair_sum(graph):
    """The worst that `vpmaddubsw` can meet: 255 times two neighbours along the input channels."""
    worst = 0
    for node in graph.order:
        if isinstance(node.op, ops.Convolution | ops.MatMul | ops.Gemm | ops.IntegerMatMul):
            weights = graph.call(node.id).inputs[1]
            levels = weights if weights.dtype is DType.i8 else weights.inputs[0]
            rows = levels.array.T if levels.rank == 2 else np.moveaxis(levels.array, 1, -1)
            rows = rows.reshape(len(rows), -1).astype(int)
            rows = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)])
            worst = max(worst, np.abs(rows[:, ::2] + rows[:, 1::2]).max())
    return 255 * worst


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: quantize(convolutional(), "int8", images(12), **options),
        lambda **options: quantize(encoder(), "dynamic", sentences(12), **options),
        lambda **options: wb.optimize(convolutional(), QuantizeInt8(images(2), **options)),
    ],
)
def test_by_default_no_pair_of_products_saturates_16_bits(make):
    assert 30000 < largest_pair_sum(make().graph) < 2**15
    assert largest_pair_sum(make(reduce_range=True).graph) < 2**15
    assert largest_pair_sum(make(reduce_range=False).graph) > 2**15


def test_limiting_pairs_loses_less_than_halving_the_range():
    matrix = normal(512, 16)
    paired, halved = round_by_channel(matrix, pair_stride=1), round_by_channel(matrix, 64)
    assert np.std(paired.real() - matrix) < 0.75 * np.std(halved.real() - matrix)


@pytest.mark.parametrize("depth", [64, 75])
def test_searched_block_scales_beat_those_of_the_peak(depth):
    matrix = normal(depth, 40)
    plain = []
    for start in range(0, depth, 32):
        block = matrix[start : start + 32]
        step = np.take_along_axis(block, np.abs(block).argmax(0)[None], 0) / -8
        plain.append(np.clip(np.rint(block / step), -8, 7) * step)
    np.testing.assert_allclose(round_by_block(matrix, 4, 32).real(), np.vstack(plain), 1e-6)
    rounded = round_by_block(matrix, 4, 32, np.ones(depth))
    assert (rounded.levels.min(), rounded.levels.max()) == (-8, 7)
    assert np.std(rounded.real() - matrix) < 0.98 * np.std(np.vstack(plain) - matrix)
    assert not round_by_block(matrix * 0, 4, 32, np.ones(depth)).real().any()


def test_compensation_is_gptq_as_its_paper_gives_it():
    matrix, data = (
        normal(100, 6),
        normal(400, 100) @ normal(100, 100) + 3 * normal(400, 100, seed=1),
    )
    covariance = (data.T @ data).astype(np.float64)
    nearest = round_by_channel(matrix)
    order = np.argsort(-covariance.diagonal())
    rest, inverse = matrix[order].astype(float), np.linalg.inv(covariance[np.ix_(order, order)])
    expected = np.zeros(matrix.shape)
    for row, place in enumerate(order):
        expected[place] = np.clip(np.rint(rest[row] / nearest.scales[0]), -127, 127)
        error = rest[row] - expected[place] * nearest.scales[0]
        rest -= np.outer(inverse[row], error) / inverse[row, row]
        inverse = inverse - np.outer(inverse[row], inverse[row]) / inverse[row, row]
    assert np.mean(compensated(matrix, nearest, [covariance]).levels == expected) > 0.98
    assert np.mean(nearest.levels == expected) < 0.9
