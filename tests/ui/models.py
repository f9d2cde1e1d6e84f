"""Small graphs for the tests of pictures and widgets."""

from pathlib import Path

import numpy as np
import onnx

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


def case(name):
    """A model on which the widgets once misled."""
    return wb.load(Path(__file__).parents[1] / "data" / "widget_cases" / f"{name}.onnx")


def exported():
    """Named as PyTorch's exporter does it, with ONNX ops that have other names here."""
    node = onnx.helper.make_node
    window = {"group": 4, "kernel_shape": [3, 3]}
    nodes = [
        node("Conv", ["x", "filters"], ["/block/conv_output_0"], "/block/conv", **window),
        node("Relu", ["/block/conv_output_0"], ["hidden"], "/block/relu"),
        node("Split", ["hidden"], ["left", "right"], "/block/split", axis=1, num_outputs=2),
        node("Relu", ["left"], ["positive"], "/block/relu_1"),
        node("Sub", ["positive", "right"], ["gap"], "/block/sub"),
        node("LayerNormalization", ["gap", "gain"], ["onnx::Cast_7"], "/block/norm", epsilon=1e-5),
        node("Cast", ["onnx::Cast_7"], ["logits"], "/block/narrow", to=10),
    ]
    weights = {"filters": np.arange(36, dtype="f4").reshape(4, 1, 3, 3), "gain": np.ones(6, "f4")}
    graph = onnx.helper.make_graph(
        nodes,
        "exported",
        [onnx.helper.make_tensor_value_info("x", 1, [1, 4, 8, 8])],
        [onnx.helper.make_tensor_value_info("logits", 10, [1, 2, 6, 6])],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return wb.load(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)]))


def deeply_nested(weight=1.0):
    """A loop of three iterations in a branch. The passes rebuild both, to move `scale` inside."""
    x, flag = wb.parameter("x", "f32", (2, 8)), wb.parameter("flag", "bool", ())
    weights = wb.constant(np.full((8, 8), weight) / 8, "f32", "inner_weights")

    def step(index, going, y, scale):
        with wb.scope("cell"):
            product = ops.MatMul()(y * 1, weights, name="project")
            return going, ops.Log()(ops.Abs()(product, name="size") * scale, name="deep_log")

    def then(y, scale):
        (last,) = ops.loop(step, 3, [y], [scale])
        return ops.Tanh()(last, name="squash")

    (y,) = ops.if_else(flag, then, lambda y, _: ops.Exp()(y, name="grow"), x, wb.constant(2, "f32"))
    return wb.Graph([x, flag], [ops.Relu()(y, name="last")], "deep")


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
