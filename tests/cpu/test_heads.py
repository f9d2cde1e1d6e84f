import numpy as np
import pytest

from workbench import ops


def rotated(x, cosines, sines):
    half = x.shape[-1] // 2
    return x * cosines + ops.concat([-x[..., half:], x[..., :half]], -1) * sines


def repeated(x, times):
    batch, heads, *rest = x.shape
    spread = ops.broadcast_to(x[:, :, None], (batch, heads, times, *rest))
    return ops.reshape(spread, batch, heads * times, *rest)


@pytest.mark.parametrize("mask_heads", [1, 6])
def test_grouped_heads_copy_only_what_is_joined(local_cases, mask_heads):
    """The new keys come first, so this is no KV cache, and CachedAttention does not take it."""
    cases = local_cases

    def arrays(new, past):
        shapes = [(2, new, 10, 8), (new, 8), (2, 1, new, 8), (2, 2, past, 8), (2, 2, past, 8)]
        return [cases.weights(*shape) for shape in [*shapes, (mask_heads, new, 1)]]

    declared = [("n", "new", 10, 8), ("new", 8), ("n", 1, "new", 8), *[("n", 2, "past", 8)] * 2]
    x, cosines, sines, keys, values, mask = map(
        cases.given, arrays(3, 5), [*declared, (mask_heads, "new", 1)]
    )
    q, k, v = ops.split(x.transpose(0, 2, 1, 3), [6, 2, 2], 1)
    keys, values = ops.concat([rotated(k, cosines, sines), keys], 2), ops.concat([v, values], 2)
    y = ops.attention(rotated(q, cosines, sines), repeated(keys, 3), repeated(values, 3), mask)
    joined = ops.Reshape(copy_zeros=True)(y.transpose(0, 2, 1, 3), [0, 0, 48])
    executable = cases.compile([joined, keys, values])
    for new, past in [(3, 5), (1, 40), (18, 0)]:
        cases.compare(executable, arrays(new, past))
    cases.compare(executable, cases.arrays)
    launched = [kernel.name for kernel in executable.kernels]
    assert sorted(launched) == ["attention_lanes", *["concat"] * 4, *["elementwise"] * 2]


def test_lookalikes_keep_their_values(local_cases):
    x, other, table = (local_cases.input(1, 4, 3, 8) for _ in range(3))
    keys = local_cases.input(1, 2, 5, 8)
    tiled = ops.broadcast_to(keys[:, None], (1, 2, 2, 5, 8)).reshape(1, 4, 5, 8)
    outputs = [
        x * table + ops.concat([-other[..., 4:], other[..., :4]], -1) * table,
        x * table + ops.concat([-x[..., :4], x[..., 4:]], -1) * table,
        rotated(x, np.float32(0.6), table[..., :1]),
        ops.attention(x, tiled, repeated(keys, 2)),
    ]
    local_cases.compare(local_cases.compile(outputs), local_cases.arrays)
