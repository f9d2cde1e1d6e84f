"""Seeded chains of views, copies, elementwise ops and reductions: strides are easily wrong."""

import numpy as np
import pytest

from tests.opencl.checking import Inputs
from workbench import ops


def concrete(x):
    """`Inputs` names each symbol after its extent."""
    return x.type.substitute({name: int(name[1:]) for name in x.type.symbols}).static_shape


def transposed(x, rng, inputs):
    return x.transpose(rng.permutation(x.rank).tolist())


def sliced(x, rng, inputs):
    axis = int(rng.integers(x.rank))
    step = int(rng.choice([1, 1, 2, -1, -3]))
    edge = int(rng.integers(concrete(x)[axis]))
    part = slice(edge, None, step) if rng.random() < 0.5 else slice(None, None, step)
    return x[(slice(None),) * axis + (part,)]


def reshaped(x, rng, inputs):
    left, extents = int(np.prod(concrete(x))), []
    for _ in range(rng.integers(4)):
        extents.append(int(rng.choice([n for n in range(1, left + 1) if left % n == 0])))
        left //= extents[-1]
    return x.reshape(*extents, -1)


def broadcast(x, rng, inputs):
    axis = int(rng.integers(x.rank + 1))
    wider = ops.unsqueeze(x, axis)
    return ops.broadcast_to(wider, [3 if n == axis else 1 for n in range(wider.rank)])


def combined(x, rng, inputs):
    shape = [extent if rng.random() < 0.6 else 1 for extent in concrete(x)]
    return ops.maximum(x, inputs.random("f32", *shape[rng.integers(x.rank) :])) * 0.5


def joined(x, rng, inputs):
    return ops.concat([x, -x], int(rng.integers(x.rank)))


def padded(x, rng, inputs):
    before, after = rng.integers(0, 3, (2, x.rank)).tolist()
    return ops.pad(x, before, after, 1, str(rng.choice(["constant", "edge"])))


def reduced(x, rng, inputs):
    axes = rng.permutation(x.rank)[: rng.integers(1, 3)].tolist()
    return (ops.mean, ops.max)[rng.integers(2)](x, axes, keepdims=True)


def multiplied(x, rng, inputs):
    return x @ inputs.random("f32", concrete(x)[-1], int(rng.integers(1, 20)), low=-0.3, high=0.3)


def normalized(x, rng, inputs):
    return ops.softmax(x, int(rng.integers(x.rank)))


STEPS = [transposed, sliced, reshaped] * 3
STEPS += [broadcast, combined, combined, joined, padded, reduced, multiplied, normalized]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 64))]
)
def test_random_chains_agree_with_the_interpreter(seed):
    rng, inputs, outputs = np.random.default_rng(seed), Inputs(symbolic=seed % 2), []
    for _ in range(6):
        x = inputs.random("f32", *rng.choice([1, 2, 3, 4, 6, 16, 17], rng.integers(1, 5)).tolist())
        for _ in range(6):
            if x.rank < 6 and np.prod(concrete(x)) < 20000:
                x = STEPS[rng.integers(len(STEPS))](x, rng, inputs)
        outputs.append(x)
    kind, target = ("gpu", "cpu")[seed % 4 < 2], ("portable", "cpu")[seed % 8 in (1, 4)]
    inputs.check(outputs, kind, 1e-4, target=target)
