"""Which sums of products are long enough to need `kernels_cl/common/sums.cl`."""

from __future__ import annotations

# Up to here, adding f32 terms one by one is typically right to 1e-6 of the sum.
LONGEST_PLAIN_SUM = 4096


def summing(terms: int) -> dict[str, int]:
    """The define `LONG_SUM`, for a kernel that adds so many terms into one accumulator.

    It follows the value even of a size that varies, so that short sums keep their registers. Such a
    kernel is built once more, when a call first crosses the limit.
    """
    return {"LONG_SUM": terms > LONGEST_PLAIN_SUM}
