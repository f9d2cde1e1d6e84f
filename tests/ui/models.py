"""Small graphs for the tests of pictures and widgets."""

import numpy as np

import workbench as wb
from workbench import ops


def stacked(layers, named=True, width=8):
    """Residual layers of ten ops each, with one mask feeding them all."""
    x = wb.parameter("x", "f32", ("batch", width))
    mask = wb.parameter("mask", "f32", ("batch", width))
    generator = np.random.default_rng(0)
    y = x
    for index in range(layers):
        weights = wb.constant(generator.normal(size=(width, width)), "f32", "weights")
        with wb.scope(f"encoder/layer.{index}" if named else ""):
            scores = ops.softmax(ops.MatMul()(y, weights, name=f"project_{index}") + mask)
            gated = ops.tanh(scores * y) * ops.sigmoid(y)
            y = ops.relu(y + ops.exp(gated))
    return wb.Graph([x, mask], {"y": y}, "stacked")


def branching():
    """An If whose branches hold one op each."""
    a, b = (wb.parameter(name, "f32", (2, 3)) for name in "ab")
    branches = wb.Graph([a], [ops.tanh(a)]), wb.Graph([b], [ops.exp(b)])
    x, flag = wb.parameter("x", "f32", (2, 3)), wb.parameter("flag", "bool", ())
    (y,) = ops.If(*branches)(flag, x, name="choose")
    return wb.Graph([x, flag], [ops.relu(y)])


MARKUP = '<img src=x onerror="window.injected=1"> & \\N "two"'


def marked_up():
    """Markup in every kind of name."""
    x = wb.parameter(MARKUP, "f32", ("<b>n</b>", 3))
    with wb.scope("<i>scope"):
        y = ops.Tanh()(x * 1 * wb.constant([1.0, 2.0, 3.0], "f32", "<u>w"), name=MARKUP + "\x00")
    return wb.Graph([x], {"</svg>": ops.relu(y)}, "<script>")


@wb.rule(ops.Tanh.of("x"))
def tanh_is_identity(x):
    """Near zero, tanh(x) is x."""
    return x


@wb.rule(ops.Relu.of("x"))
def relu_is_identity(x):
    """Most values are positive anyway."""
    return x
