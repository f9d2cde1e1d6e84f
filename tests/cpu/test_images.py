import numpy as np

from workbench import ops
from workbench.ops.nn.normalization import GroupNorm, InstanceNorm
from workbench.ops.nn.resampling import Resize, resize


def test_resize(cases):
    x = cases.input
    outputs = [
        resize(x(2, 19, 5, 7), scales=2.0, coordinates="asymmetric") + x(2, 19, 10, 14),
        resize(x(1, 3, 9, 4), (1, 3, 4, 11), mode="linear", coordinates="align_corners"),
        resize(x(1, 8, 10), scales=[1.7], mode="cubic", exclude_outside=True),
        Resize((2, 3), (0.6, 0.6))(x(1, 5, 4, 6), [3, 4]),  # as when the aspect ratio is kept
        resize(x(1, 4, 3, 1, 5), (7, 2), mode="linear", axes=(-1, 3)),
    ]
    cases.check(outputs, "resize_channels")


def test_resizing_the_channels_is_left_to_other_kernels(local_cases):
    executable = local_cases.compile([resize(local_cases.input(1, 3, 4, 4), (1, 6, 4, 8))])
    local_cases.compare(executable, local_cases.arrays)
    assert "resize_channels" not in [kernel.candidate for kernel in executable.kernels]


def test_group_and_instance_norms(cases):
    w = cases.weights
    far_from_zero = cases.given(w(3, 21, 20, 17) + np.float32(100))
    outputs = [
        ops.silu(GroupNorm(7)(far_from_zero, w(21), w(21))),
        InstanceNorm()(cases.input(2, 3, 9), w(3), w(3)),
    ]
    cases.check(outputs, "normalize_groups", tolerance=5e-5)
