import numpy as np
import pytest

from workbench import ops


def rearranged(x, rng):
    """One random step that moves, joins, cuts or reduces."""
    axis = int(rng.integers(x.rank))
    shape, extent = list(x.shape), x.shape[axis]
    match rng.integers(7):
        case 0:
            return ops.transpose(x, rng.permutation(x.rank).tolist())
        case 1 if axis:
            return x.reshape(*shape[: axis - 1], -1, *shape[axis + 1 :])
        case 2 if extent % 2 == 0:
            return x.reshape(*shape[:axis], 2, extent // 2, *shape[axis + 1 :])
        case 3 if extent > 2:
            return x[(*[slice(None)] * axis, slice(1, None))]
        case 4:
            return ops.concat([ops.relu(x), x * 2], axis)
        case 5:
            return ops.Max((axis,), keep_dims=True)(x) + x
    return ops.softmax(x, axis)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 8))]
)
def test_any_chain_after_a_channels_last_tensor_is_right(local_cases, seed):
    rng, cases = np.random.default_rng(seed), local_cases
    images = ops.convolution(cases.input(2, 3, 4, 6), cases.weights(8, 3, 1, 1))
    outputs = []
    for _ in range(6):
        x = images
        for _ in range(5):
            x = rearranged(x, rng)
        outputs.append(x)
    cases.compare(cases.compile(outputs), cases.arrays)


def test_the_reorder_of_an_output_belongs_to_the_node_before_it(local_cases):
    images = local_cases.input(1, 8, 6, 6)
    y = ops.Resize((2, 3), scales=(2.0, 2.0))(images, name="resize")
    executable = local_cases.compile([y])
    assert executable.kernels[-1].candidate == "reorder"
    assert {kernel.origins for kernel in executable.kernels} == {("resize",)}


def test_a_pixel_shuffle_between_convolutions_is_one_copy(local_cases):
    x, w = local_cases.input(1, 4, 9, 7), local_cases.weights
    wide = ops.convolution(x, w(48, 4, 1, 1)).reshape(1, 12, 2, 2, 9, 7)
    shuffled = wide.transpose(0, 1, 4, 2, 5, 3).reshape(1, 12, 18, 14)
    executable = local_cases.compile([ops.convolution(shuffled, w(1, 12, 1, 1))])
    local_cases.compare(executable, local_cases.arrays)
    assert [kernel.name for kernel in executable.kernels].count("reorder") == 1


def test_channels_last_images_are_padded_as_they_lie(local_cases):
    x, w = local_cases.input(2, 8, 23, 19), local_cases.weights
    images = ops.convolution(x, w(16, 8, 1, 1))
    padded = [
        ops.pad(images, [0, 0, 2, 0], [0, 0, 1, 3], mode=mode)
        for mode in ("constant", "edge", "reflect")
    ]
    executable = local_cases.compile([ops.convolution(y, w(8, 16, 3, 3)) for y in padded])
    local_cases.compare(executable, local_cases.arrays)
    assert not [
        k for k in executable.kernels if k.name == "copy" and isinstance(k.node.op, ops.Pad)
    ]


def test_a_pixel_shuffle_and_long_gathers(local_cases):
    x = local_cases.given(local_cases.weights(2, 3, 3, 21, 37), (2, 3, 3, "height", "width"))
    picks = np.arange(-36, 37, dtype=np.int64) * 5 % 21
    outputs = [x.transpose(0, 3, 1, 4, 2), ops.gather(x, picks, 3), ops.gather(x, picks - 21, 4)]
    local_cases.compare(local_cases.compile(outputs), local_cases.arrays)
