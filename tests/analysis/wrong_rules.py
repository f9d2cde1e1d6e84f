"""Deliberately wrong rules for an optimised BERT-like model, and a small such model."""

import inspect
import math
from dataclasses import replace

import numpy as np

import workbench as wb
from tests.passes.support import weights
from workbench import ops
from workbench.rewrite import Rule, fixed

GELU = ops.Gelu.of("x")
NORM = ops.LayerNorm.of("x", "a", "b", bind="op")
ATTENTION = ops.Attention.of("x", "a", "b", "mask", bind="op")
PRODUCT = ops.MatMul.of("x", fixed("a"))


def without_one_weight(data):
    data = data.copy()
    data[0, 0] = 0
    return data


WRONG_RULES = {
    "gelu_by_tanh": (GELU, lambda x, **_: ops.gelu(x, approximate=True)),
    "gelu_by_sigmoid": (GELU, lambda x, **_: x * ops.sigmoid(1.702 * x)),
    "default_epsilon": (NORM, lambda x, a, b, op, **_: replace(op, epsilon=1e-5)(x, a, b)),
    "unbiased_variance": (
        NORM,
        lambda x, a, b, op, **_: op(x, a * math.sqrt(1 - 1 / x.shape[-1]), b),
    ),
    "mean_left_in": (NORM, lambda x, a, b, op, **_: ops.rms_norm(x, a, -1, op.epsilon) + b),
    "mask_dropped": (ATTENTION, lambda x, a, b, op, **_: op(x, a, b)),
    "keys_for_queries": (ATTENTION, lambda x, a, b, mask, op: op(a, x, b, mask)),
    "scale_off_by_a_thousandth": (
        ATTENTION,
        lambda x, a, b, mask, op: replace(op, scale=op.scale * 1.001)(x, a, b, mask),
    ),
    "weights_through_f16": (PRODUCT, lambda x, a, **_: x @ a.array.astype(np.float16)),
    "one_weight_lost": (PRODUCT, lambda x, a, **_: x @ without_one_weight(a.array)),
    "bias_dropped": (ops.Add.of("x", fixed("a")), lambda x, **_: x),
    "transpose_by_reshaping": (
        ops.Transpose.of("x", bind="op"),
        lambda x, op, **_: x.reshape(op(x).shape),
    ),
}


def wrong_rule(name):
    """A rule that goes wrong at the first place where it matches, and at no other."""
    pattern, build = WRONG_RULES[name]
    labels = sorted(wb.rewrite.patterns.labels(pattern))
    fired = []

    def function(*values):
        fired.append(True)
        return None if fired[1:] else build(**dict(zip(labels, values, strict=True)))

    function.__name__ = name
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(label, inspect.Parameter.POSITIONAL_ONLY) for label in labels]
    )
    return Rule(pattern, function)


def small_bert(width=32, layers=2):
    """Spelt out as an exporter would."""
    seeds = iter(range(1000))

    def dense(x, columns):
        matrix = weights(x.shape[-1], columns, seed=next(seeds)) / math.sqrt(x.shape[-1])
        return x @ matrix + weights(columns, seed=next(seeds))

    def norm(x):
        centred = x - x.mean(-1, True)
        unit = centred / ops.sqrt((centred**2).mean(-1, True) + 1e-12)
        return unit * weights(width, seed=next(seeds)) + weights(width, seed=next(seeds))

    ids, mask = (wb.parameter(name, "i64", ("batch", "length")) for name in ("ids", "mask"))
    penalty = (1 - mask[:, None, None].astype("f32")) * -3.4e38
    x = norm(ops.gather(weights(100, width) / 4, ids))
    for _ in range(layers):
        q, k, v = (
            dense(x, width).reshape("batch", "length", 4, width // 4).transpose(0, 2, 1, 3)
            for _ in "qkv"
        )
        mixed = ops.softmax(q @ k.transpose(0, 1, 3, 2) / math.sqrt(width // 4) + penalty) @ v
        x = norm(x + dense(mixed.transpose(0, 2, 1, 3).reshape(x.shape), width))
        hidden = dense(x, 2 * width)
        x = norm(x + dense(hidden * (ops.erf(hidden / math.sqrt(2)) + 1) * 0.5, width))
    return wb.Graph([ids, mask], [x])
