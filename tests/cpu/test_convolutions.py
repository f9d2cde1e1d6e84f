import numpy as np
import pytest

from workbench import ops
from workbench.backends.opencl.lowered_ops import Reorder
from workbench.ops import convolution
from workbench.ops.nn.convolution_backprop import (
    convolution_backprop_data,
    convolution_backprop_filters,
)
from workbench.ops.nn.pooling_backprop import avg_pool_backprop, max_pool_backprop


def test_direct(cases):
    x, w = cases.input, cases.weights
    outputs = [
        ops.relu(convolution(x(2, 3, 13, 11), w(20, 3, 5, 5), w(20), strides=2, padding=2)),
        convolution(x(1, 36, 5, 7), w(68, 18, 1, 1), groups=2) + x(1, 68, 5, 7),
        convolution(x(1, 2, 6, 9), w(4, 2, 2, 3), padding=[(-1, 1), (-2, 0)]),
        convolution(x(2, 10, 23), w(9, 10, 3), padding=[(4, -1)], dilations=3),
        convolution(x(1, 9, 4, 5, 6), x(17, 9, 2, 3, 2), strides=(1, 2, 1)),
        convolution(x(1, 12, 5, 4), x(6, 6, 4, 3), padding=2, groups=2, data_dilations=(2, 3)),
    ]
    cases.check(outputs, "conv_direct")


def test_winograd(cases):
    x, w = cases.input, cases.weights
    outputs = [
        ops.relu(convolution(x(2, 37, 18, 15), w(70, 37, 3, 3), w(70), padding=1)),
        convolution(x(1, 96, 8, 8), w(120, 96, 3, 3)),
    ]
    executable = cases.check(outputs, "conv_winograd")
    sources = "".join(kernel.source for kernel in executable.kernels)
    assert "#define TILE 4" in sources and "#define TILE 2" in sources


def test_winograd_on_long_and_dilated_filters(cases):
    x, w = cases.input, cases.weights
    outputs = [
        convolution(x(2, 45, 131), w(70, 45, 11), w(70), padding=[(15, 2)], dilations=3),
        convolution(x(1, 96, 19, 9), w(96, 96, 5, 1), padding=[(2, 2), (1, -1)]),
        convolution(x(1, 64, 24, 21), w(64, 64, 5, 3), padding=2, dilations=(1, 2)),
    ]
    cases.check(outputs, "conv_winograd")


def test_depthwise(cases):
    x, w = cases.input, cases.weights
    outputs = [
        convolution(x(2, 21, 9, 19), w(21, 1, 3, 3), w(21), padding=1, groups=21),
        convolution(x(1, 5, 40), x(5, 1, 9), strides=2, padding="same", dilations=2, groups=5),
    ]
    cases.check(outputs, "conv_depthwise")


def test_small_groups_share_a_vector(cases):
    x, w = cases.input, cases.weights
    spoilt = w(1, 18, 6, 11)
    spoilt[0, 3, 2, 2] = np.nan  # which must stay in its group
    outputs = [
        convolution(cases.given(spoilt), w(18, 2, 3, 3), w(18), padding=1, groups=9),
        convolution(x(2, 11, 20), x(22, 1, 4), strides=2, groups=11),
        convolution(x(1, 7, 4, 5), w(7, 1, 3, 2), padding=2, groups=7, data_dilations=(2, 3)),
    ]
    if cases.device.vector_width >= 8:
        outputs.append(convolution(x(1, 15, 5, 9), w(20, 3, 3, 3), padding=1, groups=5))
    cases.check(outputs, "conv_depthwise")


def test_transposed_depthwise(cases):
    x, w = cases.input, cases.weights
    outputs = [
        convolution_backprop_data(
            w(20, 1, 4, 4), x(2, 20, 5, 6), (2, 20, 11, 12), strides=2, padding=1, groups=20
        ),
        convolution_backprop_data(x(6, 2, 3), x(1, 6, 7), (1, 12, 21), strides=3, groups=6),
    ]
    cases.check(outputs, "conv_transposed_depthwise")


def test_overlap_add(cases):
    x, w = cases.input, cases.weights
    frames = cases.given(w(2, 21, 7), ("n", 21, "t"))
    outputs = [
        ops.convolution_transpose(frames, w(21, 1, 50), w(1), strides=20, padding=[(23, 4)]),
        ops.convolution_transpose(x(1, 3, 5), w(3, 2, 2), strides=3, output_padding=2),
    ]
    executable = cases.check(outputs, "conv_overlap_add")
    cases.compare(executable, [w(1, 21, 1), cases.arrays[1]])


def test_gradient_of_data(cases):
    x, w = cases.input, cases.weights
    outputs = [
        convolution_backprop_data(
            w(12, 5, 4), x(2, 12, 6), (2, 10, 13), strides=2, padding=1, groups=2
        ),
        convolution_backprop_data(x(9, 20, 3, 1), x(1, 9, 3, 3), (1, 20, 9, 8), strides=3),
        convolution_backprop_data(w(3, 7, 3, 2), x(1, 3, 3, 8), (1, 7, 5, 9)),
    ]
    cases.check(outputs, "conv_transposed")


def test_gradient_of_filters(cases):
    x, delta = cases.input(3, 11, 19, 21), cases.input(3, 37, 10, 11)
    gradient = convolution_backprop_filters(x, delta, (37, 11, 3, 3), strides=2, padding=1)
    cases.check([gradient], "conv_filter_gradient")


def test_pooling(cases):
    data = cases.weights(2, 9, 12, 19)
    data[1, 4, 5, 6] = np.nan
    images = cases.given(data).transpose(0, 3, 1, 2)
    outputs = [
        ops.max_pool(images, 3, 2, padding=1),
        ops.avg_pool(images, 3, 2, padding=1, ceil_mode=True),
        ops.avg_pool(images, (2, 4), 3, padding=1, ceil_mode=True, count_padding=True),
    ]
    cases.check(outputs, "pool_channels")


def test_gradients_of_pooling(cases):
    data = np.round(cases.weights(2, 19, 9, 12))  # with many ties
    data[0, :, :3, :3], data[1, 4, 5, 6:8] = -np.inf, np.nan
    x, delta = cases.given(data), cases.input(2, 19, 5, 7)
    window = {"kernel": 3, "strides": 2, "padding": 1, "ceil_mode": True}
    outputs = [
        max_pool_backprop(x, delta, **window),
        avg_pool_backprop(delta, x.shape, count_padding=True, **window),
        max_pool_backprop(cases.input(1, 3, 11), cases.input(1, 3, 3), 2, strides=4),
    ]
    cases.check(outputs, "pool_gradient")


def test_one_layout_lasts_across_a_network(local_cases):
    w = local_cases.weights
    x = convolution(local_cases.input(1, 12, 8, 8), w(24, 12, 1, 1))
    shuffled = x.reshape(1, 4, 6, 8, 8).transpose(0, 2, 1, 3, 4).reshape(1, 24, 8, 8)
    both = ops.concat([convolution(shuffled, w(24, 1, 3, 3), groups=24), ops.max_pool(x, 3, 1)], 1)
    executable = local_cases.compile([convolution(ops.relu(both), w(5, 48, 1, 1))])
    local_cases.compare(executable, local_cases.arrays)
    reorders = [node for node in executable.trace.graph.order if isinstance(node.op, Reorder)]
    # The input, the shuffle itself, and the output.
    assert [str(node.op.layout) for node in reorders] == [
        "channels_last",
        "order(0,3,4,1,2)",
        "None",
    ]
    assert "copy" not in [kernel.name for kernel in executable.kernels]


def test_slices_and_concatenations_of_channels_launch_nothing(local_cases):
    cases, w = local_cases, local_cases.weights
    x = cases.given(w(2, 3, 9, 9), ("batch", 3, 9, 9))
    first = convolution(x, w(72, 3, 1, 1))
    low, high = ops.split(first, [32, 40], 1)
    inner = ops.concat(
        [convolution(high, w(40, 40, 3, 3), padding=1), ops.max_pool(low, 3, 1, 1)], 1
    )
    dense = convolution(inner, w(5, 72, 3, 3), padding=1)
    whole = ops.concat([dense, inner, first], 1)
    executable = cases.compile([whole, dense, ops.concat([dense, dense], 2)])
    cases.compare(executable, cases.arrays)
    cases.compare(executable, [w(1, 3, 9, 9)])
    # `dense` is a part three times over, and can lie in only one of those places.
    assert [kernel.candidate for kernel in executable.kernels].count("concat") == 2
    assert "copy" not in [kernel.name for kernel in executable.kernels]


def test_new_image_sizes_build_nothing(local_cases):
    cases, w = local_cases, local_cases.weights
    x = cases.given(w(1, 3, 20, 20), ("batch", 3, "height", "width"))
    x = convolution(x, w(32, 3, 3, 3), strides=2, padding="same")
    x = ops.max_pool(convolution(x, w(32, 32, 3, 3), padding=1), 2)
    executable = cases.compile([convolution(x, w(8, 32, 2, 2), strides=2, padding="same")])
    cases.compare(executable, cases.arrays)
    built = cases.device.session.programs.built_count
    for shape in [(2, 3, 9, 33), (1, 3, 64, 4)]:
        cases.compare(executable, [w(*shape)])
    assert cases.device.session.programs.built_count == built


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_random_convolutions(cases, seed):
    rng, outputs = np.random.default_rng(seed), []

    def pick(*values, count=None):
        return rng.choice(values, count).tolist()

    for _ in range(12):
        rank, groups = pick(1, 2, 2, 2, 3), pick(1, 1, 1, 2, 5)
        channels, features = pick(1, 1, 3, 9, 40), pick(1, 1, 7, 16, 34, 67)
        make = cases.weights if rng.random() < 0.7 else cases.input
        result = convolution(
            cases.input(pick(1, 2), groups * channels, *pick(9, 10, 13, count=rank)),
            make(groups * features, channels, *pick(1, 2, 3, 3, 4, count=rank)),
            make(groups * features),
            strides=pick(1, 1, 2, 3, count=rank),
            padding=[pick(-1, 0, 0, 1, 2, count=2) for _ in range(rank)],
            dilations=pick(1, 1, 2, count=rank),
            groups=groups,
            data_dilations=pick(1, 1, 1, 1, 2, count=rank),
        )
        outputs.append(result)
    cases.compare(cases.compile(outputs), cases.arrays)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_random_gradients(cases, seed):
    rng, outputs = np.random.default_rng(seed), []

    def pick(*values, count=None):
        return rng.choice(values, count).tolist()

    for _ in range(8):
        groups, channels, features = pick(1, 1, 2), pick(1, 3, 9, 20), pick(1, 7, 34)
        x = cases.input(pick(1, 2), groups * channels, *pick(8, 9, 13, count=2))
        make = cases.weights if rng.random() < 0.5 else cases.input
        filters = make(groups * features, channels, *pick(1, 2, 3, 4, count=2))
        window = {
            "strides": pick(1, 1, 2, 3, count=2),
            "padding": [pick(-1, 0, 0, 1, 3, count=2) for _ in range(2)],
            "dilations": pick(1, 1, 1, 2, count=2),
            "groups": groups,
            "data_dilations": pick(1, 2, count=2) if rng.random() < 0.2 else (),
        }
        delta = cases.input(*convolution(x, filters, **window).shape)
        outputs.append(convolution_backprop_data(filters, delta, x.shape, **window))
        outputs.append(convolution_backprop_filters(x, delta, filters.shape, **window))
    cases.compare(cases.compile(outputs), cases.arrays)


def test_large_filters_in_parts_and_small_ones_all_at_once(local_cases):
    x, w = local_cases.input, local_cases.weights
    outputs = [
        ops.convolution(x(1, 400, 5, 9), w(64, 400, 3, 3), strides=2, padding=1),
        ops.convolution(x(1, 3000, 3, 5), w(64, 3000, 1, 1), strides=(1, 2)),
        ops.convolution(x(2, 10, 41, 28), w(96, 10, 3, 3), strides=2, padding=1),
        ops.convolution(x(1, 20, 25, 25), w(140, 10, 1, 1), groups=2),
    ]
    kernels = local_cases.check(outputs, "conv_direct").kernels
    sources = [kernel.source for kernel in kernels if kernel.candidate == "conv_direct"]
    assert sum("#define CACHED_WEIGHTS 1" in source for source in sources) == 2


def test_channel_shuffles(cases):
    outputs = []
    for groups, length in [(4, 34), (3, 16), (2, 5)]:
        images = cases.input(2, 3, 5, groups, length).transpose(0, 1, 2, 4, 3)
        outputs.append(Reorder()(images))
    cases.check(outputs, "reorder_interleaving", tolerance=0)
