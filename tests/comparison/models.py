"""Small ONNX models with the patterns that optimisers and quantizers rewrite."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """`b.Relu(x)` adds a node and gives its output. Arrays among the operands become weights."""

    def __init__(self):
        self.nodes, self.weights, self.generator = [], [], np.random.default_rng(0)

    def random(self, *shape, scale=1.0, mean=0.0):
        return self.generator.normal(mean, scale, shape).astype(np.float32)

    def __getattr__(self, op):
        def add(*operands, name=None, **attributes):
            name = name or f"{op}{len(self.nodes)}"
            inputs = [x if isinstance(x, str) else self._weight(x) for x in operands]
            self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
            return f"{name}_out"

        return add

    def _weight(self, data):
        array = np.asarray(data, np.float32) if isinstance(data, float) else np.asarray(data)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, feed, *outputs, batch=None):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [batch or len(x), *x.shape[1:]]
            )
            for name, x in feed.items()
        ]
        results = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in outputs]
        graph = helper.make_graph(self.nodes, "model", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def encoder(layers=2):
    """As an exporter writes a transformer: shapes computed, normalisation and GELU spelled out."""
    b, width, heads = Builder(), 32, 4
    feed = {"x": b.random(2, 8, width), "mask": np.array([[1] * 8, [1] * 6 + [0] * 2], np.float32)}

    def dense(x, rows, columns):
        return b.Add(b.MatMul(x, b.random(rows, columns, scale=rows**-0.5)), b.random(columns) / 4)

    def norm(x):
        centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
        variance = b.ReduceMean(b.Pow(centred, 2.0), axes=[-1])
        scaled = b.Div(centred, b.Sqrt(b.Add(variance, 1e-5)))
        return b.Add(b.Mul(scaled, b.random(width, scale=0.1, mean=1)), b.random(width, scale=0.1))

    def reshaped(x, *last):
        return b.Reshape(x, b.Concat(b.Slice(b.Shape(x), [0], [2]), last, axis=0))

    x, mask = "x", b.Mul(b.Sub(1.0, b.Unsqueeze("mask", [1, 2])), -3e38)
    for _ in range(layers):
        q, k, v = (
            b.Transpose(reshaped(dense(x, width, width), heads, width // heads), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        weights = b.Softmax(b.Add(b.Div(b.MatMul(q, k), 8**0.5), mask), axis=-1)
        weights = b.Where(b.IsNaN(weights), 0.0, weights)
        mixed = reshaped(b.Transpose(b.MatMul(weights, v), perm=[0, 2, 1, 3]), width)
        x = norm(b.Add(dense(mixed, width, width), x))
        wide = dense(x, width, 2 * width)
        gelu = b.Mul(b.Mul(wide, b.Add(b.Erf(b.Div(wide, 2**0.5)), 1.0)), 0.5)
        x = norm(b.Add(dense(gelu, 2 * width, width), x))
    return b.model(feed, x), feed


def convnet():
    b = Builder()
    feed = {"x": b.random(1, 3, 12, 12)}

    def conv(x, channels, name):
        filters = b.random(16, channels, 3, 3, scale=(9 * channels) ** -0.5)
        y = b.Conv(x, filters, pads=[1, 1, 1, 1], name=name)
        shifts = b.random(16, scale=0.3), b.random(16, scale=0.3)
        return b.BatchNormalization(
            y, b.random(16, scale=0.2, mean=1), *shifts, b.random(16) ** 2 + 1
        )

    x = b.Relu(conv("x", 3, "stem"))
    for block in "ab":
        inner = b.Relu(conv(x, 16, f"{block}1"), name=f"{block}_relu")
        x = b.Relu(b.Add(conv(inner, 16, f"{block}2"), x))
    pooled = b.Flatten(b.GlobalAveragePool(x))
    return b.model(feed, b.Gemm(pooled, b.random(16, 10), b.random(10), name="head")), feed


def perceptron(depth=4, width=16, rows=8):
    b = Builder()
    feed, x = {"x": b.random(rows, width)}, "x"
    for layer in range(depth):
        product = b.MatMul(x, b.random(width, width, scale=1.5 * width**-0.5), name=f"mm{layer}")
        x = b.Tanh(b.Add(product, b.random(width) / 4, name=f"bias{layer}"), name=f"act{layer}")
    return b.model(feed, x), feed


def node_named(model, name):
    return next(node for node in model.graph.node if node.name == name)


def change_weight(model, node, place, change):
    name = node_named(model, node).input[place]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor).copy()), name))
    return model
