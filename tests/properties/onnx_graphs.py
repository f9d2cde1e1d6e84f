"""Random ONNX models, spelt as exporters spell them and made without any of our code.

Each piece keeps the shape of what it takes, so any piece can follow any other, in the main graph,
a branch, a loop or a local function. Many are patterns that our passes fuse.
"""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SHAPE = (2, 4, 6, 6)
OPSETS = (11, 11, 12, 13, 14, 16, 17, 18, 20, 21, 23, 24)


def random_model(seed):
    """A model and its feed. ONNX Runtime lacks the kernels for some of them."""
    dice = random.Random(seed)
    dtype = np.dtype(dice.choice(["f4", "f4", "f4", "f8", "f2"]))
    main = _Builder(dice, dice.choice(OPSETS), dtype)
    y = main.chain("x", dice.randint(2, 5))
    declared = [dice.choice([2, "n"]), *SHAPE[1:]]
    code = helper.np_dtype_to_tensor_dtype(dtype)
    inputs = [helper.make_tensor_value_info(name, code, declared) for name in ("x", "z")]
    inputs.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    inputs += [
        helper.make_tensor_value_info(t.name, t.data_type, t.dims)
        for t in main.weights
        if t.data_type == code and dice.random() < 0.1
    ]
    outputs = [helper.make_tensor_value_info(y, code, declared)]
    graph = helper.make_graph(main.nodes, "random", inputs, outputs, main.weights)
    opsets = [helper.make_opsetid("", main.opset), helper.make_opsetid("local", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=main.functions)
    feed = {name: main.numbers.uniform(-2, 2, SHAPE).astype(dtype) for name in ("x", "z")}
    return model, feed | {"flag": np.array(dice.random() < 0.5)}


class _Builder:
    def __init__(self, dice, opset, dtype, outer=None, is_closed=False):
        self.dice, self.opset, self.dtype = dice, opset, dtype
        self.numbers = np.random.default_rng(dice.getrandbits(32))
        self.root = outer.root if outer else self
        self.depth = outer.depth + 1 if outer else 0
        self.is_closed = is_closed or bool(outer and outer.is_closed)  # inside a function
        self.nodes, self.weights, self.functions, self.count = [], [], [], 0

    def chain(self, x, length):
        pieces = [getattr(self, name) for name in dir(self) if name.startswith("piece_")]
        nests = [self.branch, self.loop, self.function] * (self.depth < 2)
        for _ in range(length):
            x = self.dice.choice(pieces + nests)(x)
        return x

    def name(self):
        self.root.count += 1
        return f"t{self.root.count}"

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        node = helper.make_node(op_type, inputs, names, f"node_{names[0]}", **attributes)
        self.nodes.append(node)
        return names[0] if outputs == 1 else names

    def constant(self, data):
        is_typed = isinstance(data, np.ndarray | np.generic)
        array = np.asarray(data, None if is_typed or isinstance(data, list) else self.dtype)
        tensor = numpy_helper.from_array(array, self.name())
        if self.is_closed or self.dice.random() < 0.3:
            return self.op("Constant", value=tensor)
        self.dice.choice([self, self.root]).weights.append(tensor)
        return tensor.name

    def weight(self, *shape, low=-0.5, high=0.5):
        return self.numbers.uniform(low, high, shape).astype(self.dtype)

    def listed(self, op_type, x, name, values, since, **attributes):
        """An op whose list of integers became an input in the opset `since`."""
        if self.opset >= since:
            return self.op(op_type, x, values, **attributes)
        return self.op(op_type, x, **{name: values}, **attributes)

    def mean(self, x, axes=(-1,)):
        return self.listed("ReduceMean", x, "axes", list(axes), 18)

    def other(self, x):
        return x if self.is_closed else "z"

    def body(self, inner, inputs, outputs):
        return helper.make_graph(inner.nodes, self.name(), inputs, outputs, inner.weights)

    def info(self, name, code=None, shape=None):
        code = code or helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(name, code, shape)

    def inner(self, is_closed=False):
        return _Builder(self.dice, self.opset, self.dtype, self, is_closed)

    def branch(self, x):
        bodies = {}
        for role in ("then_branch", "else_branch"):
            inner = self.inner()
            bodies[role] = self.body(
                inner, [], [self.info(inner.chain(x, self.dice.randint(1, 2)))]
            )
        is_known = self.is_closed or self.dice.random() < 0.3
        return self.op("If", np.array(self.dice.random() < 0.5) if is_known else "flag", **bodies)

    def loop(self, x):
        inner, (index, going, state) = self.inner(), (self.name() for _ in range(3))
        y = inner.op("Tanh", inner.chain(state, self.dice.randint(1, 2)))
        counters = [self.info(index, TensorProto.INT64, []), self.info(going, TensorProto.BOOL, [])]
        outputs = [self.info(inner.op("Identity", going), TensorProto.BOOL, []), self.info(y)]
        body = self.body(inner, [*counters, self.info(state)], outputs)
        return self.op("Loop", np.int64(2), self.dice.choice(["", np.array(True)]), x, body=body)

    def function(self, x):
        inner, name = self.inner(is_closed=True), self.name()
        y = inner.chain("input", self.dice.randint(1, 2))
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        function = helper.make_function("local", name, ["input"], [y], inner.nodes, opsets)
        self.root.functions.append(function)
        return self.op(name, x, domain="local")

    def piece_unary(self, x):
        kinds = ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Identity", "Softplus", "Selu", "Dropout"]
        return self.op(self.dice.choice(kinds), x)

    def piece_binary(self, x):
        other = self.dice.choice([self.other(x), self.weight(6), self.weight(4, 1, 1), 1.0, 0.0])
        return self.op(self.dice.choice(["Add", "Sub", "Mul", "Max", "Sum"]), x, other)

    def piece_silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def piece_spelt_out(self, x):
        kind = self.dice.randrange(4)
        if kind == 0:
            return self.op("Where", self.op("Greater", x, 0.0), x, self.op("Mul", x, 0.1))
        if kind == 1:
            return self.op(
                "Min", self.op("Max", self.op("Add", self.op("Mul", x, 0.2), 0.5), 0.0), 1.0
            )
        curve = self.op("Add", self.op("Exp", self.op("Neg", self.op("Tanh", x))), 1.0)
        return self.op("Log", curve) if kind == 2 else self.op("Div", 1.0, curve)

    def piece_hard_swish(self, x):
        gate = self.op("Clip", self.op("Add", x, 3.0), 0.0, 6.0)
        return self.op("Div", self.op("Mul", x, gate), 6.0)

    def piece_gelu(self, x):
        if self.dice.random() < 0.5:
            curve = self.op("Erf", self.op("Div", x, math.sqrt(2)))
        else:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
            curve = self.op("Tanh", self.op("Mul", cubic, math.sqrt(2 / math.pi)))
        return self.op("Mul", self.op("Mul", x, 0.5), self.op("Add", curve, 1.0))

    def piece_norm(self, x):
        is_centred = self.dice.random() < 0.5
        x = self.op("Sub", x, self.mean(x)) if is_centred else x
        spread = self.op("Sqrt", self.op("Add", self.mean(self.op("Pow", x, 2.0)), 0.1))
        scaled = self.op("Mul", self.op("Div", x, spread), self.weight(6))
        return self.op("Add", scaled, self.weight(6)) if is_centred else scaled

    def piece_attention(self, x):
        q, k = self.op("Tanh", x), self.other(x)
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Div", scores, 4.0)
        lower = np.tri(6, dtype=bool)
        if (kind := self.dice.randrange(3)) == 1:
            scores = self.op("Add", scores, np.where(lower, 0, -np.inf).astype(self.dtype))
        elif kind == 2:
            scores = self.op("Where", lower, scores, -math.inf)
        return self.op("MatMul", self.op("Softmax", scores, axis=3), x)

    def piece_softmax(self, x):
        return self.op("Softmax", x, axis=self.dice.randint(1, 3))

    def piece_linear(self, x):
        return self.op("Add", self.op("MatMul", x, self.weight(6, 6)), self.weight(6))

    def piece_flat_linear(self, x):
        rows = self.op("Gemm", self.op("Flatten", x, axis=3), self.weight(6, 6), transB=1)
        return self.op("Reshape", rows, self.op("Shape", x))

    def piece_convolution(self, x):
        x = self.op("Conv", x, self.weight(4, 4, 3, 3, low=-0.2, high=0.2), pads=[1] * 4)
        statistics = (self.weight(4, low=0.5, high=1) for _ in range(4))
        return self.op("BatchNormalization", x, *statistics)

    def piece_transposed(self, x):
        turned = self.op("Transpose", x, perm=[0, 2, 3, 1])
        turned = self.op("Add", self.op("Relu", turned), self.weight(4))
        return self.op("Transpose", turned, perm=[0, 3, 1, 2])

    def piece_computed_shape(self, x):
        batch = self.op("Gather", self.op("Shape", x), np.int64(0))
        batch = self.listed("Unsqueeze", batch, "axes", [0], 13)
        flat = self.op("Reshape", x, self.op("Concat", batch, [-1], axis=0))
        return self.op("Reshape", self.op("Neg", flat), self.op("Concat", batch, [4, 6, 6], axis=0))

    def piece_split(self, x):
        a, b = self.listed("Split", x, "split", [1, 3], 13, axis=1, outputs=2)
        return self.op("Concat", self.op("Tanh", b), a, axis=1)

    def piece_padded_pool(self, x):
        padded = self.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
        return self.op("AveragePool", padded, kernel_shape=[3, 3])

    def piece_resize(self, x):
        empty, scales = np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)
        large = self.op("Resize", x, empty, scales, mode="nearest")
        return self.op("Slice", large, [1, 0], [12, 12], [2, 3], [2, 2])

    def piece_gate(self, x):
        return self.op("Mul", x, self.op("Sigmoid", self.mean(x, (2, 3))))

    def piece_sequence(self, x):
        rows = self.op("SplitToSequence", x, axis=1)
        return self.op("Add", x, self.op("SequenceAt", rows, np.int64(2)))

    def piece_cast(self, x):
        wide = self.op("Cast", x, to=TensorProto.DOUBLE)
        return self.op("Cast", self.op("Abs", wide), to=helper.np_dtype_to_tensor_dtype(self.dtype))
