"""The steps that grow a random graph: those aimed at the rewrite rules, and every op family.

A step takes a value and gives another. It may raise, if the value does not suit it.
"""

import math

import numpy as np

import workbench as wb
from tests.onnx.models import model
from tests.passes.random_graphs import Grower
from workbench import ops
from workbench.ir import DType, inline

FLOATS = ("f32",) * 8 + ("f64", "f16", "f16", "bf16")
INTEGERS = ("i32", "i32", "i64", "i64", "i8", "u8", "i16", "u16", "u32", "u64")
UNARY = """Negative Abs Sign Floor Ceiling Round Reciprocal Sqrt Exp Log Expm1 Log1p Sin Cos Tan
    Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Relu Sigmoid Tanh Silu Gelu Softplus LeakyRelu
    Elu HardSigmoid HardSwish StopGradient""".split()  # noqa: SIM905
COMPARISONS = (ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual)
SCATTERINGS = ("none", "add", "mul", "max", "min")


class Steps(Grower):
    """`extents` holds the value that each symbol will have."""

    extents: dict

    def flip(self):
        return self.pick(False, True)

    def some(self, count, *choices):
        return tuple(self.pick(*choices) for _ in range(count))

    def axes(self, x):
        return tuple(sorted(self.random.permutation(x.rank)[: self.pick(1, 1, 2, 3)].tolist()))

    def actual(self, x):
        return x.type.substitute(self.extents).static_shape

    def data(self, x, *shape, low=-1.0):
        return super().data(x, *shape, low=low if x.dtype.limits[0] < 0 else max(low, 0))

    def integers(self, low, high, *shape, dtype="i64"):
        return self.given(self.random.integers(low, high, shape).astype(DType.of(dtype).numpy))

    def given(self, array):
        """A constant, or an input that will hold the array."""
        raise NotImplementedError

    def window(self, x):
        count = x.rank - 2
        if count < 1:
            raise ValueError("a window needs a spatial axis")
        return {
            "strides": self.some(count, 1, 1, 2, 3),
            "dilations": self.some(count, 1, 1, 1, 2),
            "pads_before": self.some(count, 0, 1, 1),
            "pads_after": self.some(count, 0, 1, 1),
        }

    def grow_function(self, x):
        return getattr(ops, self.pick(*UNARY))()(self.pick(x, x, ops.abs(x) + 1))

    grow_more_functions = grow_yet_more_functions = grow_function

    def grow_activation(self, x):
        return self.pick(
            lambda: ops.clamp(x, 0, self.pick(1, 6)),
            lambda: ops.PRelu()(x, self.data(x, 1)),
            lambda: ops.gelu(x, True),
            lambda: ops.leaky_relu(x, self.pick(0.2, 1.5)),
        )()

    def grow_division(self, x):
        divisor = self.pick(
            wb.constant(self.pick(1, 2, 3, -2), x.dtype), ops.abs(self.operand(x)) + 1
        )
        return self.pick(ops.Divide, ops.Remainder)(floor=self.flip())(x, divisor)

    def grow_power(self, x):
        return x ** self.pick(0, 1, 2, 3, *(0.5, -1.0, 1.5) * x.dtype.is_float)

    def grow_comparison(self, x):
        first, second = (self.pick(*COMPARISONS)()(x, self.operand(x)) for _ in "ab")
        mask = self.pick(first, ~first, self.pick(ops.And, ops.Or, ops.Xor)()(first, second))
        return self.pick(mask, mask.astype(x.dtype), ops.select(mask, x, self.operand(x)))

    def grow_bits(self, x):
        if self.flip():
            return self.pick(ops.ShiftLeft, ops.ShiftRight)()(x, self.pick(0, 1, 3))
        return self.pick(~x, self.pick(ops.And, ops.Or, ops.Xor)()(x, self.operand(x)))

    def grow_other_type(self, x):
        dtype = DType.of(self.pick(*FLOATS, *INTEGERS, "bool"))
        if x.dtype.is_float and dtype.is_integer:  # out of range, the result is not defined
            x = ops.clamp(x * 3, 0 if dtype.limits[0] == 0 else -100, 100)
        return x.astype(dtype)

    def grow_bit_cast(self, x):
        return ops.bit_cast(ops.bit_cast(x, f"i{x.dtype.bits}"), x.dtype)

    def grow_any_reduction(self, x):
        op = self.pick(ops.Sum, ops.Mean, ops.Product, ops.Max, ops.Min)
        return op(self.axes(x), self.flip())(x)

    def grow_arg_reduction(self, x):
        return self.pick(ops.ArgMax, ops.ArgMin)(self.axis(x), self.flip(), self.flip())(x)

    def grow_running(self, x):
        return self.pick(ops.cumsum, ops.cumprod)(x, self.axis(x), self.flip(), self.flip())

    def grow_top_k(self, x):
        axis = self.axis(x)
        count = int(self.random.integers(self.actual(x)[axis])) + 1
        return self.pick(*ops.top_k(x, count, axis, self.flip()))

    def grow_data_dependent(self, x):
        if self.flip():
            return ops.NonZero()(x)
        return self.pick(*ops.unique(x, None, self.flip()))

    def grow_gather(self, x):
        axis = self.axis(x)
        extent, shape = self.actual(x)[axis], self.some(self.pick(0, 1, 1, 2), 0, 1, 2, 3, 5)
        dtype = self.pick("i32", "i64")
        return ops.gather(x, self.integers(-extent, extent, *shape, dtype=dtype), axis)

    def grow_indexed_elements(self, x):
        axis, shape = self.axis(x), self.actual(x)
        places = self.random.random(shape).argsort(axis).take(range(shape[axis] // 2), axis)
        indices = self.given(places - self.pick(0, shape[axis]))
        if self.flip():
            return ops.gather_elements(x, indices, axis)
        updates = self.data(x, *places.shape)
        return ops.scatter_elements(x, indices, updates, axis, self.pick(*SCATTERINGS))

    def grow_indexed_slices(self, x):
        shape, depth = self.actual(x), 1 + self.axis(x) % x.rank
        flat = self.random.permutation(math.prod(shape[:depth]))[: self.pick(0, 1, 3)]
        indices = self.given(np.stack(np.unravel_index(flat, shape[:depth]), -1))
        if self.flip():
            return ops.gather_nd(x, indices)
        updates = self.data(x, len(flat), *shape[depth:])
        return ops.scatter_nd(x, indices, updates, self.pick(*SCATTERINGS))

    def grow_any_slice(self, x):
        bounds = (None, None, 0, 1, 2, -1, -3, 40, -40)
        cuts = (slice(*self.some(2, *bounds), self.pick(1, 1, 2, -1, -3)) for _ in self.axes(x))
        return x[(..., *cuts)]

    def grow_replaced_slice(self, x):
        axis, step = self.axis(x) % x.rank, self.pick(1, 2)
        patch = x[(slice(None),) * axis + (slice(1, 4, step),)]
        bounds = (wb.constant([bound], "i64") for bound in (1, 4))
        return ops.ReplaceSlice((axis,), (step,))(x, patch + patch, *bounds)

    def grow_any_pad(self, x):
        mode = self.pick("constant", "constant", "edge", "reflect", "wrap")
        amounts = (0, 0, 1, 2, -1) if mode == "constant" else (0, 0, 1)
        return ops.pad(x, self.some(x.rank, *amounts), self.some(x.rank, *amounts), 1, mode)

    def grow_repetition(self, x):
        if self.flip():
            return ops.tile(x, self.some(x.rank, 1, 1, 1, 2, 3, 0))
        wider = ops.unsqueeze(x, self.pick(0, -1, 1))
        return ops.broadcast_to(wider, [3 if extent == 1 else 1 for extent in wider.shape])

    def grow_arrangement(self, x):
        shape = self.actual(x)
        return self.pick(
            lambda: self.pick(ops.tril, ops.triu)(x, self.pick(0, 1, -1, 7)),
            lambda: ops.depth_to_space(ops.concat([x, -x] * 2, 1), 2, self.flip()),
            lambda: ops.space_to_depth(x, 2),
            lambda: ops.reverse_sequence(x, self.integers(1, shape[1] + 1, shape[0]), 0, 1),
            lambda: ops.one_hot(ops.argmax(x, -1), shape[-1], self.pick(0, -1), x.dtype),
            lambda: x + ops.arange(0, ops.shape_of(x)[-1], 1).astype(x.dtype),
        )()

    def grow_matrices(self, x):
        flipped, width = self.flip(), self.pick(1, 3, 8, 17, 33)
        rows, depth = self.actual(x)[-2:]
        other = self.data(x, *((width, depth) if flipped else (depth, width)))
        return self.pick(
            lambda: ops.MatMul(False, flipped)(x, other),
            lambda: ops.MatMul(True, False)(x, self.pick(x, self.data(x, rows, width))),
            lambda: ops.gemm(x, other, self.data(x, width), 0.5, 2.0, False, flipped),
            lambda: x @ self.data(x, depth),
            lambda: ops.einsum("...ij,...kj->...ki", x, x),
            lambda: ops.Determinant()(x[..., :2, :2]),
        )()

    def convolution(self, x):
        channels = x.shape[1]
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        count, kernel = groups * self.pick(1, 2, 5, 16), self.some(x.rank - 2, 1, 2, 3, 3)
        filters = self.data(x, count, channels // groups, *kernel)
        return ops.Convolution(**self.window(x), groups=groups), filters

    def grow_any_convolution(self, x):
        ops.tanh(x)  # which rejects integers
        op, filters = self.convolution(x)
        return op(x, filters, *[self.data(x, filters.shape[0])] * self.flip())

    grow_more_convolutions = grow_any_convolution

    def grow_transposed_convolution(self, x):
        ops.tanh(x)
        filters = self.data(x, x.shape[1], self.pick(1, 3), *self.some(x.rank - 2, 2, 3))
        return ops.ConvolutionTranspose(**self.window(x))(x, filters)

    def pooling(self, x):
        ops.tanh(x)
        options = {"kernel": self.some(x.rank - 2, 2, 3), "ceil_mode": self.flip()}
        options |= self.window(x)
        return self.pick(ops.MaxPool(**options), ops.AvgPool(**options, count_padding=self.flip()))

    def grow_pooling(self, x):
        return self.pooling(x)(x)

    grow_more_pooling = grow_pooling

    def grow_backprop(self, x):
        pool, (forward, filters) = self.pooling(x), self.convolution(x)
        if self.flip():
            if isinstance(pool, ops.MaxPool):
                return ops.MaxPoolBackprop(pool)(x, pool(x))
            return ops.AvgPoolBackprop(pool)(pool(x), ops.shape_of(x))
        delta = forward(x, filters)
        if self.flip():
            return ops.ConvolutionBackpropData(forward)(filters, delta, ops.shape_of(x))
        return ops.ConvolutionBackpropFilters(forward, filters.shape[2:])(x, delta)

    def grow_resize(self, x):
        ops.tanh(x)
        coordinates = self.pick("half_pixel", "asymmetric", "align_corners")
        scales, mode = self.some(2, 0.5, 1.0, 2.0, 2.0), self.pick("nearest", "linear", "cubic")
        return ops.Resize((2, 3), scales, mode, coordinates)(x)

    def grow_softmax(self, x):
        axes = self.pick((-1,), (self.axis(x),), self.axes(x))
        return self.pick(ops.Softmax, ops.LogSoftmax)(axes)(x)

    def grow_normalization(self, x):
        axis = self.pick(-1, -1, self.axis(x))
        rows, channels = self.actual(x)[axis:], self.actual(x)[1:2]
        scale, bias = self.data(x, *channels), self.data(x, *channels)
        return self.pick(
            lambda: ops.layer_norm(x, self.data(x, *rows), self.data(x, *rows), axis, 0.01),
            lambda: ops.rms_norm(x, self.data(x, *rows), axis, 0.01),
            lambda: ops.group_norm(x, scale, bias, self.pick(1, 2), 0.01),
            lambda: ops.instance_norm(x, scale, bias, 0.01),
            lambda: ops.lrn(x, 3, 0.1),
            lambda: ops.MVN(self.axes(x), self.flip(), 0.01)(x),
            lambda: self.pick(*ops.batch_norm_training(x, scale, bias, 0.01)),
        )()

    grow_more_normalizations = grow_normalization

    def grow_fused_attention(self, x):
        *leading, queries, depth = self.actual(x)
        keys = self.pick(1, 5, 18)
        k, v = (self.data(x, *leading, keys, n) for n in (depth, self.pick(depth, 3)))
        mask = self.pick(None, self.data(x, keys), self.data(x, queries, keys))
        return ops.attention(x, k, v, mask, 0.5)

    def grow_recurrence(self, x):
        op, gates = self.pick((ops.RNN, 1), (ops.GRU, 3), (ops.LSTM, 4))
        direction, size = self.pick("forward", "reverse", "bidirectional"), self.pick(1, 3)
        ways = 1 + (direction == "bidirectional")
        w, r = (self.data(x, ways, gates * size, n) for n in (x.shape[2], size))
        return self.pick(*op(direction=direction)(x, w, r))

    def grow_quantization(self, x):
        dtype = self.pick("u8", "i8")
        scale, zero = wb.constant(0.03, x.dtype), wb.constant(self.pick(0, 7), dtype)
        stored = ops.quantize(x, scale, zero, dtype)
        weights = self.integers(-9, 9, self.actual(x)[-1], 5, dtype="i8")
        restored = ops.dequantize(stored, scale, zero, x.dtype)
        return self.pick(
            lambda: restored,
            lambda: restored @ ops.dequantize(weights, scale, None, x.dtype),
            lambda: ops.IntegerMatMul()(stored, weights, zero),
            lambda: self.pick(*ops.DynamicQuantize()(x)),
        )()

    def grow_control_flow(self, x):
        if self.pick(0, 1, 2) == 0:
            condition = self.given(np.array(self.flip()))
            return ops.if_else(condition, lambda y: y + y, ops.abs, x)[0]
        if self.flip():
            count = self.integers(0, 4)
            return ops.loop(lambda turn, go, y: [go, y + turn.astype(y.dtype)], count, [x])[0]
        return self.pick(*ops.scan(lambda total, y: [total + y, total * y], [x.sum(0)], [x]))

    def grow_composite(self, x):
        """An ONNX op that stays one node, which only reading a file makes."""
        axis, keeps = self.random.integers(x.rank), self.pick(0, 1)
        fold = self.pick("L1", "L2", "SumSquare", "LogSumExp")
        node = self.pick(
            "Celu<alpha=2.0>(x)",
            "Shrink<lambd=0.3, bias=0.1>(x)",
            "Mean(x, x, x)",
            f"Hardmax<axis={axis}>(x)",
            f"LpNormalization<axis={axis}, p={self.pick(1, 2)}>(x)",
            *[f"Reduce{fold}<axes=[{axis}], keepdims={keeps}>(x)"] * 3,
        )
        shape = ",".join("?" * x.rank)
        graph = wb.load(model(f"g (float[{shape}] x) => (float[] y) {{ y = {node} }}"))
        return inline(graph, [x])[0]
