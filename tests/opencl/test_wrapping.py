"""Integers wrap, though C lets a compiler assume that signed ones never overflow."""

import numpy as np
import pytest

import workbench as wb


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    "compute",
    [lambda x: x * 70000 % 70000, lambda x: x + 1 > x, lambda x: -x < 0, lambda x: abs(x) < 0],
    ids=["hash", "add", "negate", "abs"],
)
def test_signed_overflow_wraps_inside_a_fused_kernel(dtype, compute):
    limits = np.iinfo(dtype)
    data = np.resize(np.array([limits.max, limits.min, limits.max // 3 * 2], dtype), 67)
    x = wb.parameter("x", f"i{limits.bits}", ("n",))
    (found,) = wb.compile(wb.Graph([x], [compute(x)]), "opencl")(data)
    np.testing.assert_array_equal(found, compute(data))
